// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chains: programs made of RDMA work requests, which an adapter runs with no help from a CPU.
//!
//! A [`Builder`] constructs a [`Program`] through method calls, and [`language`] compiles one from
//! source text. A program serves one RC connection: it waits for the client's *request*, which is
//! the payload of a SEND, computes, and sends one reply. The crate `ferrule-chain-host` loads
//! programs on an adapter and calls them. The *host* is the process that loads a program, and runs
//! on a CPU.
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
//! A program runs on the *ring*: a managed send queue of [`RING_DEPTH`] WQEs. The ring's QP is
//! connected to a second QP of the same process, so its RDMA READs, WRITEs and atomics reach the
//! program's own memory, which includes the ring.
//!
//! The adapter executes the ring again and again, and each pass runs one *page* of the program. The
//! last WQE of a page is an RDMA WRITE that copies the next page over the ring. A branch is a
//! compare-and-swap on the header of a later WQE, which turns a NOOP into an RDMA WRITE or back. If
//! that WRITE runs, it replaces the rest of the page by NOOPs and a load of the branch's target.
//! Pointers and variable operands work by one WQE overwriting a field of a later WQE.

#![forbid(unsafe_code)]

mod assemble;
mod builder;
pub mod counters;
mod group;
mod image;
pub mod language;
mod limits;
mod listing;
mod place;
mod request;

pub use assemble::Program;
pub use builder::{Builder, Condition, Label, Loop};
pub use image::{Bindings, Image, Keys, keepalive_header};
pub use limits::{MAX_COPY, MAX_DATA, MAX_WORK_REQUESTS, TooLarge};
pub use place::{Place, Segment, Value, Word};

/// The number of WQEs in the send queue on which a program runs.
pub const RING_DEPTH: u32 = 16;
/// The size in bytes of each WQE in the ring.
pub const WQE_SIZE: u32 = 256;
/// The `max_send_sge` with which the ring's QP must be created to have WQEs of [`WQE_SIZE`].
pub const RING_MAX_SEND_SGE: u32 = 14;
