// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running the command under a supervisor.
//!
//! The supervisor is a process between the launcher and the command. Both pass signals on. It
//! adopts the command's orphans, and kills them all when the command or the launcher has ended,
//! however that has happened. It shares the launcher's lease, so the fabric outlasts them.

#![allow(unsafe_code, reason = "forking has no safe interface")]

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::descendants;
use super::signals::{Signals, take_signal};
use crate::{FAILURE, report};

/// Returns the status as a shell would give it.
fn to_code(status: WaitStatus) -> u8 {
    let code = (status.exit_status()).or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok())
        .unwrap_or(FAILURE)
}

/// Passes the `pending` signals on to `child` until it ends. Returns `None` if the other end of
/// `lifeline` is closed first.
fn wait_for(child: Pid, pending: &OwnedFd, lifeline: impl AsFd) -> io::Result<Option<WaitStatus>> {
    loop {
        let mut ready = [
            PollFd::new(pending, PollFlags::IN),
            PollFd::new(&lifeline, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[1].revents().is_empty() {
            return Ok(None);
        }
        if let Some(signal) = take_signal(pending)? {
            let _ = process::kill_process(child, signal);
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(Some(status));
            }
        }
    }
}

/// Does the work of the supervisor's process, and returns its exit status.
fn supervise(
    mut command: Command,
    signals: Signals,
    pending: &OwnedFd,
    launcher: OwnedFd,
) -> io::Result<u8> {
    process::set_child_subreaper(Some(process::getpid()))?;
    let prepare = move || {
        signals.restore();
        Ok(process::set_parent_process_death_signal(Some(
            Signal::KILL,
        ))?)
    };
    // SAFETY: The closure only makes system calls, which are safe after `fork`.
    let child = match unsafe { command.pre_exec(prepare) }.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            let program = command.get_program().to_string_lossy();
            report(format_args!("cannot run {program}: {error}"));
            let is_missing = error.kind() == ErrorKind::NotFound;
            return Ok(if is_missing { 127 } else { 126 });
        }
    };
    // The command stays in the launcher's process group. This process outlasts a signal to that.
    let _ = process::setsid();
    let status = wait_for(child, pending, launcher);
    descendants::kill_all_but(None);
    Ok(status?.map_or(FAILURE, to_code))
}

/// The launcher's hold on the supervisor, which kills the command if this is dropped.
pub(super) struct Supervisor {
    pid: Pid,
    pending: OwnedFd,
    lifeline: OwnedFd,
}

impl Supervisor {
    /// Starts `command`.
    ///
    /// # Safety
    ///
    /// This process has only one thread.
    pub(super) unsafe fn start(command: Command) -> io::Result<Self> {
        let signals = Signals::block();
        let (pending, (launcher, lifeline)) = (signals.open()?, pipe_with(PipeFlags::CLOEXEC)?);
        process::set_child_subreaper(Some(process::getpid()))?;
        // SAFETY: The caller guarantees that no other thread can hold a lock.
        let pid = unsafe { fork() }?;
        let Some(pid) = pid else {
            drop(lifeline);
            let status = supervise(command, signals, &pending, launcher);
            std::process::exit(
                status
                    .inspect_err(|it| report(it))
                    .unwrap_or(FAILURE)
                    .into(),
            )
        };
        Ok(Self {
            pid,
            pending,
            lifeline,
        })
    }

    /// Waits until the command or the fabric ends, and returns the command's exit status. `fabric`
    /// is the fabric's process, if that is a child of this one.
    pub(super) fn wait(self, lease: &UnixStream, fabric: Option<Pid>) -> io::Result<u8> {
        let status = wait_for(self.pid, &self.pending, lease);
        drop(self.lifeline);
        let Ok(Some(status)) = status else {
            let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
            let why = "the fabric's process has died, so the command was killed";
            return status.and(Err(io::Error::other(why)));
        };
        // The orphans of a supervisor that has been killed are this process's.
        if status.signaled() {
            descendants::kill_all_but(fabric);
        }
        Ok(to_code(status))
    }
}

/// Forks this process. Returns the child's ID, or `None` in the child.
///
/// # Safety
///
/// This process has only one thread.
pub(super) unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: The caller guarantees that no other thread can hold a lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}
