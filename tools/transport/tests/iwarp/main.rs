// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two iWARP endpoints, joined directly or by simulated TCP streams.

mod golden;
#[path = "../connection/host.rs"]
mod host;
mod link;
mod machine;
mod model;
mod protocol;
mod terminate;
