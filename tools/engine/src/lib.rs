// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs emulated RDMA devices, and links them to each other and to an Ethernet switch.
//!
//! An [`Engine`] needs no VM, socket or thread. Its owner maps memory and accesses registers with
//! [`Engine::handle`], and calls [`Engine::run_round`] whenever [`Engine::deadline`] has passed, on
//! any clock. `examples/rdma_write.rs` does that. Alternatively, a thread calls [`Engine::step`] in a
//! loop, and other threads send it requests through a [`Handle`].

#![deny(unsafe_code)]

mod address_space;
mod engine;
mod interrupts;
mod iwarp;
mod link;
mod ram;
mod request;
mod roce;

pub use address_space::Mapping;
pub use engine::{Config, Engine, Handle, Inbox, channel};
pub use link::LinkKind;
pub use ram::Ram;
pub use request::Request;

// The engine, and so its devices and their transports, can move to another thread.
const _: fn(Engine) -> Box<dyn Send> = |engine| Box::new(engine);
