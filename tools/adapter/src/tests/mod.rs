// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests that drive the functions as a driver would, over memory that stands in for a guest's.

mod commands;
mod datagrams;
mod events;
mod extended;
mod faults;
mod framed;
mod guest;
mod hostile;
mod protection;
mod qos;
mod queue_pair;
mod states;
mod transfers;
mod wire;
