// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running the command: passing signals on to it, and ending whatever it leaves behind.

#![allow(unsafe_code, reason = "signal masks have no safe interface")]

use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, mem, ptr};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::{FromRawFd, OwnedFd};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use crate::{FAILURE, report};

/// The signals that are passed on to the command.
const FORWARDED: [Signal; 6] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
];

/// The signals that this process has blocked, and its mask before that.
pub(super) struct Signals {
    blocked: libc::sigset_t,
    original: libc::sigset_t,
    /// What `SIGCHLD` was set to. If it stayed ignored, no exit status could be had.
    on_child: libc::sighandler_t,
}

impl Signals {
    /// Blocks the signals that [`run`] handles. The fabric inherits the mask, and so outlasts them.
    pub(super) fn block() -> Self {
        let (mut blocked, mut original) = (MaybeUninit::uninit(), MaybeUninit::zeroed());
        // SAFETY: `sigemptyset` fills in the first set, and zeros are a valid second one.
        unsafe {
            libc::sigemptyset(blocked.as_mut_ptr());
            for signal in FORWARDED.into_iter().chain([Signal::CHILD]) {
                libc::sigaddset(blocked.as_mut_ptr(), signal.as_raw());
            }
            libc::sigprocmask(libc::SIG_BLOCK, blocked.as_ptr(), original.as_mut_ptr());
            Self {
                blocked: blocked.assume_init(),
                original: original.assume_init(),
                on_child: libc::signal(libc::SIGCHLD, libc::SIG_DFL),
            }
        }
    }

    fn open(&self) -> io::Result<OwnedFd> {
        // SAFETY: The set is valid, and a result other than -1 is a new descriptor.
        unsafe {
            match libc::signalfd(-1, &raw const self.blocked, libc::SFD_CLOEXEC) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(OwnedFd::from_raw_fd(fd)),
            }
        }
    }
}

/// Takes a signal, and returns it if it should be passed on. One from the terminal has reached the
/// command by itself.
fn take_signal(signals: &OwnedFd) -> io::Result<Option<Signal>> {
    let mut info = [[0; 4]; size_of::<libc::signalfd_siginfo>() / 4];
    rustix::io::read(signals, info.as_flattened_mut())?;
    let field = |offset: usize| i32::from_ne_bytes(info[offset / 4]);
    let number = field(mem::offset_of!(libc::signalfd_siginfo, ssi_signo));
    let is_sent = field(mem::offset_of!(libc::signalfd_siginfo, ssi_code)) != libc::SI_KERNEL;
    Ok((FORWARDED.into_iter()).find(|it| it.as_raw() == number && (is_sent || *it == Signal::HUP)))
}

/// Returns the status as a shell would give it.
fn to_code(status: WaitStatus) -> u8 {
    let code = (status.exit_status()).or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok())
        .unwrap_or(FAILURE)
}

/// Returns the children of this process.
fn children() -> impl Iterator<Item = Pid> {
    let own = process::getpid().as_raw_nonzero().to_string();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let line = fs::read(entry.path().join("stat")).ok()?;
        // The name, which is in parentheses, is followed by the state and the parent.
        let fields = line.rsplit(|byte| *byte == b')').next()?;
        (fields.split(|byte| *byte == b' ').nth(2)? == own.as_bytes()).then_some(pid)
    })
}

/// Kills every descendant but the fabric. An orphan becomes a child of this process.
fn kill_descendants(fabric: Option<Pid>) {
    loop {
        let is_killed = |pid: &Pid| process::kill_process(*pid, Signal::KILL).is_ok();
        let killed = Vec::from_iter(
            children()
                .filter(|pid| Some(*pid) != fabric)
                .filter(is_killed),
        );
        if killed.is_empty() {
            return;
        }
        for pid in killed {
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

/// Runs `command` until it or the fabric ends, and returns its exit status. `fabric` is the fabric's
/// process, if that is a child of this one.
pub(super) fn run(
    mut command: Command,
    signals: &Signals,
    lease: &UnixStream,
    fabric: Option<Pid>,
) -> io::Result<u8> {
    let (pending, original, on_child) = (signals.open()?, signals.original, signals.on_child);
    process::set_child_subreaper(Some(process::getpid()))?;
    let prepare = move || {
        // SAFETY: The set is valid, and the handler is one of the two that survive `exec`.
        unsafe {
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const original, ptr::null_mut());
        }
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
            return Ok(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            });
        }
    };
    let wait = || loop {
        let mut ready = [
            PollFd::new(&pending, PollFlags::IN),
            PollFd::new(lease, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        if !ready[1].revents().is_empty() {
            return Err(io::Error::other(
                "the fabric's process has died, so the command was killed",
            ));
        }
        if let Some(signal) = take_signal(&pending)? {
            let _ = process::kill_process(child, signal);
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(to_code(status));
            }
        }
    };
    let status = wait();
    kill_descendants(fabric);
    status
}
