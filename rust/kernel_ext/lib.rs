// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Safe abstractions that an RDMA driver needs and the `kernel` crate does not have yet.
//!
//! Nothing here is specific to RDMA. Where the `kernel` crate has a similar type, the documentation
//! of the type here says what that one lacks.

use bindings_ext as bindings;

const __LOG_PREFIX: &[u8] = b"kernel_ext\0";

pub mod dma;
pub mod log;
pub mod net;
pub mod ordering;
pub mod pci;
pub mod random;
pub mod sync;
pub mod task;
pub mod tcp;
