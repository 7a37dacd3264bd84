// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The examples in the documentation of `kernel_ext` and `rdma`.
//!
//! `doctests.awk` turns each example into a function. `make lint` compiles them, and a kernel with
//! KUnit runs them when the module is loaded.

// An example often only defines what a driver would call.
#![allow(dead_code)]

use kernel::prelude::*;

const __LOG_PREFIX: &[u8] = b"rdma_doctests\0";

/// Stands in for the type that `module!` declares in a driver.
struct LocalModule;

impl kernel::ModuleMetadata for LocalModule {
    const NAME: &'static CStr = c"rdma_doctests";
    #[cfg(not(LINUX_7_2))]
    const THIS_MODULE: ThisModule = {
        // SAFETY: The kernel takes a null module pointer to mean code that is built in.
        unsafe { ThisModule::from_ptr(core::ptr::null_mut()) }
    };
}

include!(env!("RDMA_DOCTESTS_SOURCE"));
