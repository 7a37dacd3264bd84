// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the cache that need no adapter. `workloads/kv` tests the gets over RDMA.

mod meta;
mod processes;
mod protocol;
mod stats;
mod store;

use ferrule_kv::{Layout, Store};
use ferrule_verbs::Memory;

/// Returns an empty cache of 1 MiB.
fn new_store() -> (Store, Memory) {
    let (layout, memory) = (Layout::new(1, 1).unwrap(), Memory::new(1 << 20).unwrap());
    (Store::open(memory.clone(), layout), memory)
}
