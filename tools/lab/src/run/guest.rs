// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The supervisor's view of one guest: its QEMU process and the connection to its agent.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    ops::Range,
    os::unix::net::{UnixListener, UnixStream},
    path::Path,
    process::Child,
    sync::mpsc::SyncSender,
    thread,
};

use anyhow::{Context, Result};

use super::{initramfs, logs, output::Output, paths, qemu, scratch};
use crate::{
    guest_id::GuestId,
    protocol::{self, GuestConfig, Plan, Report, Request},
};

/// The phases that a guest passes through, in order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Phase {
    Booting,
    /// The RDMA port is active, and the task is running or may start.
    Ready,
    /// The task has ended.
    Exited,
    /// The agent has made its final checks.
    Finished,
    /// The host has the complete kernel log.
    Logged,
}

/// A message from a guest's relay thread to the supervisor.
pub(super) enum Event {
    Connected(UnixStream),
    Ready,
    Exited(u8),
    Finished,
    OutputFailed(io::Error),
    /// QEMU has exited, and all of the guest's output has been written.
    Disconnected,
}

pub(super) struct Guest {
    pub(super) id: GuestId,
    pub(super) qemu: Child,
    pub(super) control: Option<UnixStream>,
    pub(super) phase: Phase,
    pub(super) reboots: u8,
    /// The byte ranges of the kernel log that were written during a pause, or soon after one.
    pub(super) pauses: Vec<Range<u64>>,
    /// The length of the kernel log at the last call of [`Self::follow_log`].
    log_length: u64,
}

impl Guest {
    pub(super) fn boot(
        plan: &Plan,
        id: GuestId,
        events: SyncSender<(GuestId, Event)>,
    ) -> Result<Self> {
        let config = GuestConfig {
            guest: id,
            plan: plan.clone(),
        };
        let boot = scratch(id, "boot");
        fs::create_dir(&boot)?;
        initramfs::write(&config, &format!("{boot}/initramfs"))?;
        // kexec needs the compressed kernel image, which only Debian's kernels have.
        if plan.options.reboots != 0 && plan.options.kernel.is_packaged() {
            let image = format!("{}/vmlinuz", paths::kernel(plan.options.arch(id)));
            fs::copy(image, format!("{boot}/vmlinuz"))?;
        }

        let listener = UnixListener::bind(scratch(id, "control"))?;
        let prefix = (plan.options.drivers().len() > 1).then(|| format!("{id}: "));
        thread::spawn(move || {
            let notify = |event| drop(events.send((id, event)));
            if let Err(error) = relay(&listener, prefix, notify) {
                notify(Event::OutputFailed(error));
            }
            notify(Event::Disconnected);
        });

        let log = File::create(Path::new(paths::LOGS).join(format!("{id}-qemu.log")))?;
        let qemu = qemu::command(plan, id).stderr(log).spawn();
        Ok(Self {
            id,
            qemu: qemu.context("cannot start QEMU")?,
            control: None,
            phase: Phase::Booting,
            reboots: 0,
            pauses: Vec::new(),
            log_length: 0,
        })
    }

    pub(super) fn send(&self, request: &Request) {
        if let Some(control) = &self.control {
            // Sending fails only if QEMU has exited, which the supervisor detects separately.
            let _ = protocol::send(control, request);
        }
    }

    /// Returns the file name of the guest's kernel log.
    pub(super) fn log(&self) -> String {
        format!("{}.log", self.id)
    }

    /// Updates the length of the kernel log. If `is_near_pause`, stalls in the new part are
    /// excused.
    pub(super) fn follow_log(&mut self, is_near_pause: bool) {
        let new = self.log_length..logs::length(&self.log());
        self.log_length = new.end;
        if is_near_pause && !new.is_empty() {
            self.pauses.push(new);
        }
    }
}

/// Writes the guest's output and forwards its other reports, until QEMU exits.
///
/// Each guest has its own relay thread. Output that nobody reads therefore blocks the guest, but
/// never the supervisor, which enforces the timeouts.
fn relay(
    listener: &UnixListener,
    prefix: Option<String>,
    notify: impl Fn(Event),
) -> io::Result<()> {
    let (stream, _) = listener.accept()?;
    notify(Event::Connected(stream.try_clone()?));
    let mut stdout = Output::new(io::stdout(), prefix.clone());
    let mut stderr = Output::new(io::stderr(), prefix);
    let mut stream = BufReader::new(stream);
    while let Ok(report) = protocol::receive(&mut stream) {
        match report {
            Report::Stdout(bytes) => stdout.write(&bytes)?,
            Report::Stderr(bytes) => stderr.write(&bytes)?,
            Report::Ready => notify(Event::Ready),
            Report::Exited(status) => notify(Event::Exited(status)),
            Report::Finished => notify(Event::Finished),
        }
    }
    stdout.end_line()?;
    stderr.end_line()
}
