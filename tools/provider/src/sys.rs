// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The interface of libibverbs to providers, with the layouts of rdma-core 56 on 64-bit Linux.
//!
//! No package installs the headers of that interface, so the part that the provider uses is
//! declared here, with C's names. A field whose name starts with an underscore stands for members
//! that the provider does not use. A test compares every layout and constant with the headers.

#![expect(non_camel_case_types, reason = "the types have their C names")]

#[macro_use]
mod declare;

mod attributes;
mod commands;
mod constants;
mod data_path;
mod driver;
mod functions;
mod objects;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    attributes::*, commands::*, constants::*, data_path::*, driver::*, functions::*, objects::*,
};
pub(crate) use libc::timespec;

use libc::{pthread_cond_t, pthread_mutex_t};
use std::{
    ffi::{c_char, c_int, c_void},
    mem::MaybeUninit,
};

const _: () = assert!(size_of::<usize>() == 8, "the layouts are for 64-bit CPUs");
