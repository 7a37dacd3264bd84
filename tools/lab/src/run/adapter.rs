// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's process.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{paths, scratch};
use crate::{build::tail, options::Options, protocol::GuestId};

pub(super) const LOG: &str = "adapter.log";

/// Starts the adapter with a port for each guest, and waits until it listens.
pub(super) fn start(options: &Options) -> Result<Child> {
    let mut command = Command::new(format!("{}/local/bin/ferrule-adapter", paths::STAGE));
    command.args(["--mode", &options.mode.to_string()]);
    command.args(["--profile", &options.profile.to_string()]);
    for (guest, driver) in GuestId::all().zip(options.drivers()) {
        let mut port = format!("mac={},net={}", guest.mac(), scratch(guest, "net"));
        if driver.is_pci() {
            port += &format!(",pci={}", scratch(guest, "pci"));
        }
        command.args(["--port", &port]);
    }

    let log = Path::new(paths::LOGS).join(LOG);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::create(&log)?);
    let mut child = command.spawn().context("cannot start the adapter")?;
    let mut line = String::new();
    if let Some(stdout) = &mut child.stdout {
        BufReader::new(stdout).read_line(&mut line)?;
    }
    ensure!(
        line == "ready\n",
        "the adapter did not start:\n{}",
        tail(&log, 20)
    );
    Ok(child)
}
