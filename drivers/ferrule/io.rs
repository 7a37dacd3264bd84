// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Layer 1: the registers and the DMA memory through which the driver talks to the adapter.
//!
//! This layer knows nothing of verbs objects, and leaves it to its callers to handle an adapter
//! that has failed.

pub(crate) mod cmdq;
pub(crate) mod eq;
pub(crate) mod mtt;
pub(crate) mod registers;
pub(crate) mod ring;
pub(crate) mod ring_pages;
