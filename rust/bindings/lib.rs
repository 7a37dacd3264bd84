// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Raw bindings to the RDMA core, on top of the kernel crate's.
//!
//! Only the `rdma` crate uses these. A name generated here hides the kernel crate's, which for
//! `ib_device` is a mere placeholder.

#![allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use kernel::ffi;

pub use kernel::bindings::*;

include!(env!("RDMA_BINDINGS"));
