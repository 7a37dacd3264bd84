// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes what a run needs, in the cache, unless it is there already.

mod cache;
mod checkout;
mod cross;
mod kernel;
mod own_kernel;
mod root;
mod sandbox;

pub(crate) use cache::{Cache, lock};
pub(crate) use checkout::{install, install_adapter};
pub(crate) use cross::{guest_files, run_root};
pub(crate) use kernel::Kernel;
pub(crate) use root::{Root, rdma_core_source};
pub(crate) use sandbox::{Sandbox, script, tail};
