// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The supervisor's view of one guest: its QEMU process and the connection to its agent.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    ops::Range,
    os::unix::net::UnixListener,
    path::Path,
    process::Child,
    thread,
};

use anyhow::{Context, Result};

use super::{
    initramfs, logs,
    outcome::Outcome,
    paths, qemu, scratch,
    services::{Event, GuestEvent, Services},
    shares,
};
use crate::{
    guest_id::GuestId,
    protocol::{
        GuestConfig, Plan,
        mux::{End, Incoming, Mux, Notice},
    },
};

/// The phases that a guest passes through, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Booting,
    /// The RDMA ports are active, and the task is running or may start.
    Ready,
    /// The task has ended.
    Exited,
    /// The agent has made its final checks.
    Finished,
    /// The host has the complete kernel log and output.
    Logged,
    /// QEMU has exited, in a lab that stays up without this guest.
    Dead,
}

pub(super) struct Guest {
    pub(super) id: GuestId,
    pub(super) qemu: Child,
    /// The connection to the agent, while QEMU runs.
    pub(super) mux: Option<Mux>,
    /// The number of tasks whose output has not ended. One from before a reboot may be among them.
    pub(super) open_tasks: usize,
    /// What became of the latest task whose output has ended.
    pub(super) outcome: Outcome,
    pub(super) phase: Phase,
    pub(super) reboots: u8,
    /// The byte ranges of the kernel log that were written during a pause, or soon after one.
    pub(super) pauses: Vec<Range<u64>>,
    /// The length of the kernel log at the last call of [`Self::follow_log`].
    log_length: u64,
}

impl Guest {
    pub(super) fn boot(plan: &Plan, id: GuestId, services: Services) -> Result<Self> {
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
        thread::spawn(move || {
            // A guest that cannot be reached never becomes ready, which the supervisor reports.
            let _ = relay(&listener, id, &services);
            services.notify(Event::Guest(id, GuestEvent::Disconnected));
        });

        let log = File::create(Path::new(paths::LOGS).join(format!("{id}-qemu.log")))?;
        shares::start_daemons(plan, id, &log)?;
        let qemu = qemu::command(plan, id).stderr(log).spawn();
        Ok(Self {
            id,
            qemu: qemu.context("cannot start QEMU")?,
            mux: None,
            open_tasks: 0,
            outcome: Outcome::default(),
            phase: Phase::Booting,
            reboots: 0,
            pauses: Vec::new(),
            log_length: 0,
        })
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

/// Handles what a guest's agent sends, until QEMU exits.
fn relay(listener: &UnixListener, id: GuestId, services: &Services) -> io::Result<()> {
    let notify = |event| services.notify(Event::Guest(id, event));
    let (stream, _) = listener.accept()?;
    let mux = Mux::new(stream.try_clone()?, End::Supervisor);
    notify(GuestEvent::Connected(mux.clone()));
    let mut stream = BufReader::new(stream);
    while let Ok(incoming) = mux.receive(&mut stream) {
        match incoming {
            Incoming::Notice(Notice::Ready) => {
                mux.welcome();
                notify(GuestEvent::Ready);
            }
            Incoming::Notice(Notice::Finished) => notify(GuestEvent::Finished),
            Incoming::Notice(Notice::Finish | Notice::Welcome) => {}
            Incoming::Connection(service, stream) => {
                let services = services.clone();
                let _ =
                    thread::Builder::new().spawn(move || services.serve_guest(id, service, stream));
            }
        }
    }
    mux.reset();
    Ok(())
}
