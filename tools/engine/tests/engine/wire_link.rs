// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs other modules' tests again on the wire link, where every result must be the same.

#![allow(clippy::duplicate_mod, reason = "each copy has its own `guests`")]

use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests_on};

use super::roce_peer;

fn guests() -> [Guest; 2] {
    guests_on(Setup::WIRE)
}

#[path = "mr_extensions.rs"]
mod mr_extensions;
#[path = "multicast.rs"]
mod multicast;
#[path = "mw.rs"]
mod mw;
#[path = "protection.rs"]
mod protection;
#[path = "qp_states.rs"]
mod qp_states;
#[path = "rc.rs"]
mod rc;
#[path = "srq.rs"]
mod srq;
#[path = "statuses.rs"]
mod statuses;
#[path = "uc.rs"]
mod uc;
#[path = "ud.rs"]
mod ud;
#[path = "wqe_sizes.rs"]
mod wqe_sizes;
