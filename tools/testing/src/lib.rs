// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A driver in user space for the devices of a `ferrule_engine::Engine`, for tests and examples.
//!
//! It runs the engine on simulated time, on the caller's thread, and panics if a device misbehaves.

#![allow(missing_docs)]

pub mod base;
pub mod extended;
pub mod guest;
pub mod setup;
