// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The same tests again on the wire link, which must change no outcome.

#![allow(clippy::duplicate_mod, reason = "each copy has its own `guests`")]

use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests_on};

use super::wire;

fn guests() -> [Guest; 2] {
    guests_on(Setup::WIRE)
}

#[path = "datagrams.rs"]
mod datagrams;
#[path = "elements.rs"]
mod elements;
#[path = "multicast.rs"]
mod multicast;
#[path = "outcomes.rs"]
mod outcomes;
#[path = "placement.rs"]
mod placement;
#[path = "protection.rs"]
mod protection;
#[path = "shared.rs"]
mod shared;
#[path = "states.rs"]
mod states;
#[path = "transfers.rs"]
mod transfers;
#[path = "unreliable.rs"]
mod unreliable;
#[path = "windows.rs"]
mod windows;
