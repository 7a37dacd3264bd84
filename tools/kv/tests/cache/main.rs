// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the cache that need no adapter. `workloads/kv` tests the gets over RDMA.

mod processes;
mod store;
#[path = "../support/text_client.rs"]
mod text_client;
