// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running a program on an adapter, and calling it.
//!
//! A [`Server`] loads a copy of the program for each connection. It takes no part in the requests,
//! and only checks from time to time that an idle client is still there.

#![forbid(unsafe_code)]

mod client;
mod instance;
mod keepalive;
mod server;

pub use client::Client;
pub use server::{Server, Service};
