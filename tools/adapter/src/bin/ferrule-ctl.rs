// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command-line client for the control socket of `ferrule-adapter`.

fn main() -> std::process::ExitCode {
    ferrule_control::ctl_main()
}
