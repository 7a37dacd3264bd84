// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ferrule's libibverbs provider.
//!
//! `verbs` is the C interface, with a module for each verbs object. `queue` is the data path, in
//! safe code, and `memory` manages the memory that is shared with the adapter. Layouts and ring
//! arithmetic come from [`ferrule_hw`]. `libibverbs` adapts to the release of rdma-core that is
//! loaded.
//!
//! The library exports only the direct verbs of `ferruledv.h`. It registers itself with libibverbs
//! when it is loaded.

mod errno;
mod libibverbs;
mod lock;
mod memory;
mod queue;
mod sys;
mod users;
mod verbs;
