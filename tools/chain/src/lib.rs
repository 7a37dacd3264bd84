// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Programs made of RDMA work requests, which an adapter runs with no help from a CPU.
//!
//! A [`Builder`] makes a [`Program`] from typed parts, and [`language`] compiles one from source.
//! A program serves one connection: it waits for a message, computes, and sends one reply.
//! The crate `ferrule-chain-host` loads it on an adapter, and calls it.
//!
//! ```
//! use ferrule_chain::{Builder, Condition, Place};
//!
//! // Follows a list of (key, value, next) from the pointer at address 8.
//! let mut chain = Builder::new(8);
//! let (key, node) = (chain.request(), chain.word());
//! chain.copy(node, Place::memory(8, 8));
//! chain.while_loop(
//!     |_| Condition::not_equal(node, 0),
//!     |chain, exit| {
//!         let found = Condition::equal(Place::at(node, 0, 8), key);
//!         chain.if_then(found, |chain| chain.break_from(exit));
//!         chain.copy(node, Place::at(node, 16, 8));
//!     },
//! );
//! chain.if_then(Condition::not_equal(node, 0), |chain| {
//!     chain.reply(Place::at(node, 8, 8));
//! });
//! let program = chain.finish()?;
//! assert!(program.to_string().contains("WAIT"));
//! # Ok::<(), ferrule_chain::TooLarge>(())
//! ```
//!
//! # How a program runs
//!
//! It runs on a managed send queue of [`RING_DEPTH`] entries, whose connection leads back to its
//! own memory. The ring is recycled for ever, and each lap runs one *page* of the program: the last
//! request of a page is a WRITE that copies another over the ring. A branch is a compare-and-swap
//! on a request's header, which turns a NOOP into a WRITE or back. That WRITE replaces the rest of
//! the page by NOOPs and the load of the branch's target. Everything else is a request that edits an
//! address or an operand of a later one.

#![forbid(unsafe_code)]

mod assemble;
mod builder;
pub mod counters;
mod group;
mod image;
pub mod language;
mod listing;
mod place;
mod request;

pub use assemble::Program;
pub use builder::{
    Builder, Condition, Label, Loop, MAX_COPY, MAX_DATA, MAX_WORK_REQUESTS, TooLarge,
};
pub use image::{Bindings, Image, Keys, keepalive_header};
pub use place::{Place, Segment, Value, Word};

/// The entries in the ring on which a program runs.
pub const RING_DEPTH: u32 = 16;
/// The bytes in one of them.
pub const WQE_SIZE: u32 = 256;
/// The elements that a send queue must be created with, to have entries of that size.
pub const RING_MAX_SEND_SGE: u32 = 14;
