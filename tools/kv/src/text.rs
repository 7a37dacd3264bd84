// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memcached's text protocol, over TCP.

mod classic;
mod command;
mod counters;
mod dump;
mod framing;
mod listener;
mod meta;
mod operations;
mod session;
mod stats;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Clock, Store};
use counters::Statistics;
use listener::Connections;

/// The version that the server reports. Clients choose their commands by it, so it names the
/// release of Memcached whose commands are implemented.
const VERSION: &str = "1.6.38-ferrule-kv";

/// A text protocol server: the store, and the state that all connections share.
pub struct Cache {
    store: Mutex<Store>,
    clock: Clock,
    started: u64,
    statistics: Statistics,
    connections: Mutex<Connections>,
}

/// Locks `mutex` and ignores poisoning. The data must stay valid wherever a holder might panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cache {
    /// Creates a server for `store`, with all statistics at zero.
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self {
            clock: store.clock().clone(),
            started: store.clock().now(),
            store: store.into(),
            statistics: Statistics::default(),
            connections: Mutex::default(),
        })
    }

    /// Locks the store.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        lock(&self.store)
    }
}
