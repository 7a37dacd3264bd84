// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Signal handling. The adapter catches fatal signals, so that it can complete its capture and
//! remove its sockets before it exits.

#![allow(
    unsafe_code,
    reason = "reading a signal's action has no safe interface"
)]

use std::ffi::c_int;
use std::io;

use libc::{
    SIGALRM, SIGHUP, SIGINT, SIGIO, SIGPROF, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM,
    SIGXCPU, SIGXFSZ,
};
use signal_hook::iterator::Signals;

/// Signals whose default action ends a process. Each is caught only if it still has that action, so
/// that `nohup` and profilers keep working.
const FATAL_BY_DEFAULT: [c_int; 10] = [
    SIGHUP, SIGQUIT, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGXFSZ, SIGIO, SIGPWR,
];

fn has_default_action(signal: c_int) -> bool {
    // SAFETY: Zeros are a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
    }
}

/// Starts catching the signals.
pub(crate) fn catch() -> io::Result<Signals> {
    let others = (FATAL_BY_DEFAULT.into_iter()).filter(|signal| has_default_action(*signal));
    Signals::new(others.chain([SIGINT, SIGTERM, SIGUSR1]))
}

/// Calls `report` for each SIGUSR1, until another signal ends the adapter. Returns an error unless
/// that signal is SIGHUP, SIGINT or SIGTERM.
pub(crate) fn wait(signals: &mut Signals, mut report: impl FnMut()) -> io::Result<()> {
    for signal in signals.forever() {
        match signal {
            SIGUSR1 => report(),
            // An output file has outgrown `ulimit -f`. The write fails too, and is reported there.
            SIGXFSZ => {}
            SIGHUP | SIGINT | SIGTERM => break,
            _ => return Err(io::Error::other(format!("ended by signal {signal}"))),
        }
    }
    Ok(())
}
