// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running a program on an adapter, and calling it.
//!
//! A [`Server`] loads a copy of the program for each connection. From then until the connection
//! ends, it takes no part.

mod client;
mod instance;
mod server;

pub use client::Client;
pub use server::{Server, Service};
