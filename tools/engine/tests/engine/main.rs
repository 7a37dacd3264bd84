// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests that drive the functions as a driver would, over memory that stands in for a guest's.

mod arsenal;
mod card;
mod chains;
mod commands;
mod completions;
mod datagrams;
mod elements;
mod events;
mod extended;
mod faults;
mod framed;
mod hints;
mod hostile;
mod iwarp;
mod memory;
mod multicast;
mod noise;
mod outcomes;
mod pauses;
mod placement;
mod protection;
mod qos;
mod report;
mod sabotage;
mod shared;
mod socket;
mod states;
mod strangers;
mod transfers;
mod unreliable;
mod windows;
mod wire;

use ferrule_testing::setup::guests;
