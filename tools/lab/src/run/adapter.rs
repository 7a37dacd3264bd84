// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starts and stops the adapter processes: one for all guests or, with `--uplink`, one for each.
//!
//! Several adapters form a star, with guest 1's adapter as the hub. Every frame between two guests
//! passes through the hub exactly once, so only the hub injects faults and captures frames.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    clock::{Clock, is_stopped},
    paths, scratch,
};
use crate::{
    build::{script, tail},
    guest_id::GuestId,
    options::{Link, Options, Uplink},
};

const HUB: GuestId = GuestId(1);
/// How long an adapter may take to exit after SIGTERM.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Adapter {
    pub(super) process: Child,
    /// The file name of the adapter's log.
    pub(super) log: String,
    /// Whether the adapter exited during the run, which has been reported as a failure.
    pub(super) has_failed: bool,
}

impl Adapter {
    /// Sends SIGTERM, on which the adapter completes its capture and exits. Returns the exit
    /// status, or `None` on a timeout, in which case the adapter is killed with the sandbox.
    pub(super) fn stop(&mut self) -> Option<ExitStatus> {
        if let Ok(None) = self.process.try_wait() {
            // A stopped process does not handle SIGTERM until it is continued.
            for signal in [Signal::TERM, Signal::CONT] {
                kill_process(Pid::from_child(&self.process), signal).ok()?;
            }
        }
        let mut clock = Clock::start();
        while clock.now() < STOP_TIMEOUT {
            if let Some(status) = self.process.try_wait().ok()? {
                return Some(status);
            }
            thread::sleep(Duration::from_millis(5));
            clock.tick(is_stopped(&self.process));
        }
        None
    }
}

/// Starts the adapters, and waits until they listen on their sockets.
pub(super) fn start(options: &Options) -> Result<Vec<Adapter>> {
    let Some(uplink) = options.link.uplink else {
        return Ok(vec![spawn(command(options, HUB), "adapter.log".into())?]);
    };
    if uplink == Uplink::Tap {
        let mut join = Command::new(script("join-by-tap"));
        let output = join
            .args(options.guests().map(|guest| guest.to_string()))
            .output()?;
        ensure!(
            output.status.success(),
            "cannot create the network for --uplink tap:\n{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    let start = |guest| spawn(command(options, guest), format!("{guest}-adapter.log"));
    options.guests().map(start).collect()
}

/// Returns the command that runs the adapter of the guest `owner`.
fn command(options: &Options, owner: GuestId) -> Command {
    let link = &options.link;
    let program = format!("{}/ferrule-adapter", paths::STAGING);
    let mut command = Command::new(&program);
    if link.uplink == Some(Uplink::Tap) {
        command = Command::new("nsenter");
        command.args([format!("--net=/run/netns/{owner}"), program]);
    }
    command.arg(format!("--mode={}", options.mode()));
    command.arg(format!("--profile={}", options.profile()));
    command.args((options.variations.iter()).map(|name| format!("--variation={name}")));
    command.args((options.trace.as_ref()).map(|_| format!("--trace={}", paths::TRACE)));
    command.args(options.sabotage.then_some("--sabotage"));
    if link.kind() == Link::Wire {
        command.arg("--link=wire");
    }

    for (guest, driver) in options.guests().zip(options.drivers()) {
        match link.uplink.filter(|_| guest != owner) {
            None => {
                let mut port = format!("mac={},net={}", guest.mac(), scratch(guest, "net"));
                if driver.is_pci() {
                    port += &format!(",pci={}", scratch(guest, "pci"));
                }
                command.arg(format!("--port={port}"))
            }
            Some(_) if owner != HUB && guest != HUB => continue,
            Some(Uplink::Tap) => command.arg(format!("--uplink=tap=to-{guest}")),
            Some(Uplink::Socket) if owner == HUB => {
                command.arg(format!("--uplink=listen={}", scratch(guest, "uplink")))
            }
            Some(Uplink::Socket) => {
                command.arg(format!("--uplink=connect={}", scratch(owner, "uplink")))
            }
        };
    }

    if owner == HUB && link.kind() == Link::Wire {
        let faults = link.faults();
        command.args(faults.map(|(name, percent)| format!("--{name}={percent}")));
        command.args(options.seed.map(|seed| format!("--seed={seed}")));
        if link.pcap.is_some() {
            command.arg(format!("--pcap={}", paths::CAPTURE));
        }
    }
    command
}

fn spawn(mut command: Command, log: String) -> Result<Adapter> {
    let path = Path::new(paths::LOGS).join(&log);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::create(&path)?);
    let mut process = command.spawn().context("cannot start the adapter")?;
    let mut line = String::new();
    if let Some(stdout) = &mut process.stdout {
        BufReader::new(stdout).read_line(&mut line)?;
    }
    ensure!(
        line == "ready\n",
        "the adapter did not start:\n{}",
        tail(&path, 20)
    );
    Ok(Adapter {
        process,
        log,
        has_failed: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::parse;

    /// Returns the adapter's arguments after the mode and the profile.
    fn arguments(options: &str, owner: u8) -> Vec<String> {
        let command = command(&parse(options).unwrap(), GuestId(owner));
        let words = command.get_args().map(|word| word.to_str().unwrap().into());
        words
            .skip_while(|word: &String| !word.starts_with("--link"))
            .collect()
    }

    #[test]
    fn adapters_form_a_star_whose_hub_injects_the_faults() {
        let options = "--guests 3 --driver rxe --uplink socket --loss 0.5 --seed 7 --pcap file";
        assert_eq!(
            arguments(options, 1),
            [
                "--link=wire",
                "--port=mac=02:fe:00:00:00:01,net=/run/guest1.net",
                "--uplink=listen=/run/guest2.uplink",
                "--uplink=listen=/run/guest3.uplink",
                "--loss=0.5",
                "--seed=7",
                "--pcap=/run/capture",
            ]
        );
        assert_eq!(
            arguments(options, 3),
            [
                "--link=wire",
                "--uplink=connect=/run/guest3.uplink",
                "--port=mac=02:fe:00:00:00:03,net=/run/guest3.net",
            ]
        );
    }
}
