// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The supervisor's side of one guest: its QEMU, and the connection to its agent.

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
use crate::protocol::{self, GuestId, Order, Plan, Report, Setup};

/// How far a guest has come.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Booting,
    Ready,
    Exited,
    Finished,
    /// Its kernel log is complete.
    Logged,
}

/// What a guest's relay thread tells the supervisor.
pub(super) enum Event {
    Connected(UnixStream),
    Ready,
    Exited(u8),
    Finished,
    OutputFailed(io::Error),
    /// QEMU has ended, and all of the guest's output has been written.
    Disconnected,
}

pub(super) struct Guest {
    pub(super) id: GuestId,
    pub(super) qemu: Child,
    pub(super) control: Option<UnixStream>,
    pub(super) stage: Stage,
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
        let setup = Setup {
            guest: id,
            plan: plan.clone(),
        };
        let boot = scratch(id, "boot");
        fs::create_dir(&boot)?;
        initramfs::write(&setup, &format!("{boot}/initramfs"))?;
        // For kexec, which the debug kernel lacks.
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
            stage: Stage::Booting,
            reboots: 0,
            pauses: Vec::new(),
            log_length: 0,
        })
    }

    pub(super) fn order(&self, order: &Order) {
        if let Some(control) = &self.control {
            // This fails only if QEMU is gone, which the supervisor sees for itself.
            let _ = protocol::send(control, order);
        }
    }

    /// The name of its kernel log.
    pub(super) fn log(&self) -> String {
        format!("{}.log", self.id)
    }

    /// Notes how far the kernel log has grown, and whether a pause explains stalls in the new part.
    pub(super) fn follow_log(&mut self, is_near_pause: bool) {
        let new = self.log_length..logs::length(&self.log());
        self.log_length = new.end;
        if is_near_pause && !new.is_empty() {
            self.pauses.push(new);
        }
    }
}

/// Writes the guest's output and passes on its other reports, until QEMU ends.
///
/// Each guest has a thread for this. Output that nobody reads therefore holds up the guest, but
/// never the supervisor, which enforces the time limits.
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
