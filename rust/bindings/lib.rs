// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Raw bindings that `kernel::bindings` lacks, chiefly those of the RDMA core.
//!
//! Only the crates `kernel_ext` and `rdma` use them. This crate re-exports `kernel::bindings`, and
//! a name that is generated here shadows the one there. That matters for `ib_device`, which is
//! only a forward declaration in `kernel::bindings`.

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
