// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Gives any process an RDMA device, with no VM, kernel module or root.
//!
//! Three parts work together. The [`launcher`] starts the command, with a library preloaded that
//! forwards its system calls on RDMA devices. The [`fabric`] is a process that answers them, as the
//! kernel's RDMA core and Ferrule's driver would. It also runs the engine, which does the work of the
//! adapters. The command's own libibverbs and librdmacm, and Ferrule's provider, run unchanged.

#![deny(unsafe_code)]

mod cli;
mod device;
mod directory;
mod driver;
mod fabric;
mod files;
mod launcher;
mod netlink;
mod network;
mod process;
mod sysfs;
mod uverbs;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

/// The exit status if `ferrule-run` itself fails, as for `env` and `timeout`.
const FAILURE: u8 = 125;

/// Prints a message. Nothing can be done if that fails.
fn report(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "ferrule-run: {message}");
}

fn main() -> ExitCode {
    let name = std::env::args_os().next().unwrap_or_default();
    if Path::new(&name).ends_with(directory::CTL) {
        return ferrule_control::ctl_main();
    }
    launcher::run(&cli::Options::from_command_line()).unwrap_or_else(|error| {
        report(error);
        ExitCode::from(FAILURE)
    })
}
