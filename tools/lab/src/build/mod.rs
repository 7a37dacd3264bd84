// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds what a run needs and keeps it in the cache.

mod cache;
mod checkout;
mod cross;
mod kernel;
mod own_system;
mod root;
mod sandbox;
mod user_kernel;

pub(crate) use cache::{Cache, try_lock};
pub(crate) use checkout::{install_adapter, install_guest};
pub(crate) use cross::{guest_dirs, qemu_root};
pub(crate) use kernel::Kernel;
pub(crate) use own_system::own_system;
pub(crate) use root::rdma_core_source;
pub(crate) use sandbox::{Sandbox, script, tail};
