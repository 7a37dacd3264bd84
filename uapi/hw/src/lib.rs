// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The interface of the ERDMA adapter: registers, commands, queue entries and ring arithmetic.
//!
//! The driver, the provider and the emulated adapter all encode and decode through this crate, so
//! each layout is defined once. Shared memory is accessed as little-endian 64-bit words: a reader
//! copies the words out, and then decodes the copy. No input makes a decoder panic. Decoders ignore
//! reserved bits, because other drivers leave them uninitialised.
//!
//! The *base* interface is what a physical card has. The *extensions*, in [`extended`], exist only
//! in the emulated adapter.
//!
//! Both Kbuild and cargo compile this crate, so it depends only on `core`.

// Kbuild sets `no_std` itself.
#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]

#[macro_use]
mod layout;

pub mod abi;
pub mod cmd;
pub mod cqe;
pub mod doorbell;
pub mod driver;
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
