// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The value of `--arch`.

use std::fmt;

use clap::ValueEnum;
use ferrule_qemu::Machine;
use serde::{Deserialize, Serialize};

/// A guest's CPU and page size, by the name of Debian's flavour of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Arch {
    Amd64,
    Arm64,
    #[value(name = "arm64-16k")]
    Arm64With16kPages,
}

impl Arch {
    /// Whether the guest's programs are not the host's, and so are cross-compiled.
    pub(crate) fn is_foreign(self) -> bool {
        self != Self::Amd64
    }

    pub(crate) fn machine(self) -> Machine {
        match self.is_foreign() {
            true => Machine::Virt,
            false => Machine::Q35,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
