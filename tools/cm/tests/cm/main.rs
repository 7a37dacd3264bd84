// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the connection manager through its public interface.
//!
//! Commands, events and MADs are built and read by byte offset, so that the tests share no layout
//! with the code.

mod commands;
mod connections;
mod datagrams;
mod ids;
mod loss;
mod network;
mod random;
mod wire;
