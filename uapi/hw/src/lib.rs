// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The interface of the ERDMA adapter: registers, commands, queue entries and ring arithmetic.
//!
//! The driver, the provider and the emulated adapter all encode and decode through this crate, so
//! each layout is stated once. Everything in memory is handled as little-endian 64-bit words: a
//! reader copies the words out of shared memory, then decodes the copy. No input makes a decoder
//! panic, and none looks at reserved bits, which other drivers leave uninitialised.
//!
//! Kbuild and cargo both compile the crate, so it uses nothing but `core`.

// Kbuild sets `no_std` itself.
#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]

#[macro_use]
mod layout;

pub mod abi;
pub mod cmd;
pub mod cqe;
pub mod doorbell;
pub mod eqe;
pub mod extended;
mod ids;
pub mod limits;
pub mod mpa;
pub mod queue;
pub mod regs;
pub mod ring;
pub mod rqe;
pub mod sqe;

pub use ids::{Access, Ahn, Cqn, DmaAddress, DoorbellPage, Eqn, Key, Pdn, Qpn, Sge, Srqn};
pub use layout::Malformed;
