// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The parts of the lab that run inside a guest: init, which sets up the system, and its child the
//! agent, which brings up RDMA and runs the task.

mod agent;
mod init;
mod rdma;

use std::{fs, path::Path, process::Command, thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use crate::protocol::GUEST_ERROR;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";

/// How long a device may take to appear.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_PERIOD: Duration = Duration::from_millis(10);

pub(crate) fn init() -> Result<u8> {
    ensure!(
        std::process::id() == 1,
        "only a guest's kernel may start this"
    );
    init::run().inspect_err(log_error)
}

pub(crate) fn agent() -> Result<u8> {
    ensure!(
        std::os::unix::process::parent_id() == 1,
        "only a guest's init may start this"
    );
    agent::run().inspect_err(log_error)
}

/// Writes the error to the kernel log, where the supervisor finds it after the guest has died.
fn log_error(error: &anyhow::Error) {
    let text = format!("{error:#}").replace('\n', " ");
    let _ = log(&format!("{GUEST_ERROR}{text:.800}"));
}

fn log(line: &str) -> Result<()> {
    write("/dev/kmsg", &format!("<2>{line}\n"))
}

fn write(path: &str, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write to {path}"))
}

/// Reads a sysfs attribute.
fn attribute(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().into())
}

/// Runs a command line whose arguments are separated by single spaces, without a shell.
fn system(line: &str) -> Result<()> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    let output = command
        .args(words)
        .output()
        .with_context(|| format!("cannot run `{line}`"))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        stderr.trim()
    );
    Ok(())
}

/// Calls `poll` until it returns a value. The timeout counts polls instead of reading the clock,
/// because the clock advances while QEMU is stopped.
fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> Result<T> {
    for _ in 0..DEVICE_TIMEOUT.as_millis() / POLL_PERIOD.as_millis() {
        if let Some(found) = poll() {
            return Ok(found);
        }
        thread::sleep(POLL_PERIOD);
    }
    bail!(
        "{what} did not appear within {} s",
        DEVICE_TIMEOUT.as_secs()
    )
}
