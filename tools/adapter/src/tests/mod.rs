// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests that drive the functions as a driver would, over memory that stands in for a guest's.

mod arsenal;
mod commands;
mod completions;
mod datagrams;
mod elements;
mod events;
mod extended;
mod faults;
mod framed;
mod guest;
mod hostile;
mod iwarp;
mod multicast;
mod outcomes;
mod placement;
mod protection;
mod qos;
mod queue_pair;
mod sabotage;
mod shared;
mod socket;
mod software;
mod states;
mod transfers;
mod unreliable;
mod windows;
mod wire;
