// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receiving the signals that are meant for the command.

#![allow(unsafe_code, reason = "signal masks have no safe interface")]

use std::mem::{self, MaybeUninit};
use std::os::fd::{FromRawFd, OwnedFd};
use std::{io, ptr};

use rustix::process::Signal;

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
#[derive(Clone, Copy)]
pub(super) struct Signals {
    blocked: libc::sigset_t,
    original: libc::sigset_t,
    /// What `SIGCHLD` was set to. If it stayed ignored, no exit status could be had.
    on_child: libc::sighandler_t,
}

impl Signals {
    /// Blocks the signals that are passed on, and `SIGCHLD`.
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

    /// Undoes [`Self::block`]. This only makes system calls.
    pub(super) fn restore(&self) {
        // SAFETY: The set is valid, and the handler is one of the two that survive `exec`.
        unsafe {
            libc::signal(libc::SIGCHLD, self.on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const self.original, ptr::null_mut());
        }
    }

    /// Returns a descriptor for [`take_signal`].
    pub(super) fn open(&self) -> io::Result<OwnedFd> {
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
pub(super) fn take_signal(signals: &OwnedFd) -> io::Result<Option<Signal>> {
    let mut info = [[0; 4]; size_of::<libc::signalfd_siginfo>() / 4];
    rustix::io::read(signals, info.as_flattened_mut())?;
    let field = |offset: usize| i32::from_ne_bytes(info[offset / 4]);
    let number = field(mem::offset_of!(libc::signalfd_siginfo, ssi_signo));
    let is_sent = field(mem::offset_of!(libc::signalfd_siginfo, ssi_code)) != libc::SI_KERNEL;
    Ok((FORWARDED.into_iter()).find(|it| it.as_raw() == number && (is_sent || *it == Signal::HUP)))
}
