// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The same tests again on the wire link, which must change no outcome.

#![allow(clippy::duplicate_mod, reason = "each copy has its own `guests`")]

use super::queue_pair;

mod guest {
    pub(super) use crate::tests::guest::*;

    pub(super) fn guests() -> [Guest; 2] {
        guests_on(Setup::WIRE)
    }
}

#[path = "datagrams.rs"]
mod datagrams;
#[path = "protection.rs"]
mod protection;
#[path = "states.rs"]
mod states;
#[path = "transfers.rs"]
mod transfers;
