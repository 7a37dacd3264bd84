// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that every guest has for tests. Each is this program under another name.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::{net::UnixStream, process::ExitStatusExt},
    path::Path,
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Parser, value_parser};

use super::RUNTIME_DIR;
use crate::protocol::{self, mux::Service};

/// The names under which this program is one of the tools.
pub(crate) const NAMES: [&str; 4] = [
    "ferrule-ctl",
    "ferrule-barrier",
    "ferrule-expect-rdma",
    "ferrule-traffic",
];

/// The name of each socket in [`RUNTIME_DIR`], and the service that it leads to.
pub(super) const SOCKETS: [(&str, Service); 3] = [
    ("control", Service::Orders),
    ("barrier", Service::Barrier),
    ("traffic", Service::Traffic),
];

/// Waits until every guest of the lab has reached the barrier, and fails if one has ended instead.
#[derive(Parser)]
#[command(name = "ferrule-barrier")]
struct Barrier {
    /// The barrier, which can be used again and again
    #[arg(default_value = "", hide_default_value = true)]
    name: String,
    /// Fail if the others take longer
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    timeout: Option<u64>,
}

/// Prints how many bytes of payload RDMA has carried to and from this guest.
#[derive(Parser)]
#[command(name = "ferrule-traffic")]
struct Traffic {
    /// Count packets instead
    #[arg(long)]
    packets: bool,
}

/// Runs COMMAND, and fails unless RDMA has carried enough to and from this guest meanwhile.
#[derive(Parser)]
#[command(name = "ferrule-expect-rdma")]
struct Expect {
    /// The least bytes of payload, with an optional suffix K, M or G
    #[arg(value_parser = amount)]
    amount: u64,
    /// Count packets instead
    #[arg(long)]
    packets: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn amount(text: &str) -> Result<u64, String> {
    let units = [("K", 10), ("M", 20), ("G", 30), ("", 0)];
    let text = text.to_ascii_uppercase();
    (units.into_iter())
        .find_map(|(suffix, shift)| {
            text.strip_suffix(suffix)?
                .parse::<u64>()
                .ok()?
                .checked_mul(1 << shift)
        })
        .ok_or_else(|| "expected a number such as 4096 or 16M".into())
}

fn connect(socket: &str) -> Result<UnixStream> {
    UnixStream::connect(Path::new(RUNTIME_DIR).join(socket)).context("cannot reach the lab's agent")
}

fn barrier(Barrier { name, timeout }: Barrier) -> Result<u8> {
    ensure!(name.len() <= 255, "a barrier's name has at most 255 bytes");
    let stream = connect("barrier")?;
    stream.set_read_timeout(timeout.map(Duration::from_secs))?;
    protocol::send(&stream, &name)?;
    match protocol::receive::<Result<(), String>>(&stream) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!("timed out"),
        outcome => outcome?.map(|()| 0).map_err(|reason| anyhow!(reason)),
    }
}

/// Returns the bytes or the `packets` that RDMA has carried for this guest so far.
fn total(packets: bool) -> Result<u64> {
    let totals: Result<[u64; 2], String> = protocol::receive(connect("traffic")?)?;
    Ok(totals.map_err(|reason| anyhow!(reason))?[usize::from(packets)])
}

fn traffic(Traffic { packets }: Traffic) -> Result<u8> {
    writeln!(io::stdout(), "{}", total(packets)?)?;
    Ok(0)
}

fn expect(
    Expect {
        amount,
        packets,
        command,
    }: Expect,
) -> Result<u8> {
    let before = total(packets)?;
    let status = Command::new(&command[0]).args(&command[1..]).status();
    let status = status.with_context(|| format!("cannot run {}", command[0].to_string_lossy()))?;
    if !status.success() {
        let status = status.code().or(status.signal().map(|signal| 128 + signal));
        return Ok(status.and_then(|it| it.try_into().ok()).unwrap_or(u8::MAX));
    }
    let (moved, unit) = (
        total(packets)?.saturating_sub(before),
        if packets { "packets" } else { "bytes" },
    );
    ensure!(
        moved >= amount,
        "RDMA carried only {moved} {unit} of {amount}"
    );
    Ok(0)
}

/// Runs the tool by whose name this program was called, or returns `None` if it is none of them.
pub(crate) fn run_if_called() -> Option<ExitCode> {
    let called = env::args_os().next()?;
    let name = Path::new(&called).file_name()?.to_str()?;
    let result = match name {
        "ferrule-ctl" => return Some(ferrule_control::ctl_main()),
        "ferrule-barrier" => barrier(Barrier::parse()),
        "ferrule-expect-rdma" => expect(Expect::parse()),
        "ferrule-traffic" => traffic(Traffic::parse()),
        _ => return None,
    };
    Some(ExitCode::from(result.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        1
    })))
}
