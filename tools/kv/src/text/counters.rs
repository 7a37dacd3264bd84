// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The server's statistics counters, which start from zero in each server process.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::lock;
use crate::Key;

/// The maximum number of key prefixes for which `stats detail` keeps counts.
const MAX_PREFIXES: usize = 4096;

macro_rules! counters {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Counter { $($variant),* }

        /// Each counter, with its name in the reply to `stats`.
        pub(super) const COUNTERS: &[(Counter, &str)] = &[$((Counter::$variant, $name)),*];
    };
}

counters! {
    TotalConnections "total_connections"
    RejectedConnections "rejected_connections"
    CmdSet "cmd_set"
    CmdFlush "cmd_flush"
    GetHits "get_hits"
    GetMisses "get_misses"
    DeleteHits "delete_hits"
    DeleteMisses "delete_misses"
    IncrHits "incr_hits"
    IncrMisses "incr_misses"
    DecrHits "decr_hits"
    DecrMisses "decr_misses"
    CasHits "cas_hits"
    CasMisses "cas_misses"
    CasBadval "cas_badval"
    TouchHits "touch_hits"
    TouchMisses "touch_misses"
    StoreTooLarge "store_too_large"
    BytesRead "bytes_read"
    BytesWritten "bytes_written"
    TotalItems "total_items"
}

/// The events that `stats detail` counts for each key prefix.
#[derive(Clone, Copy)]
pub(super) enum KeyEvent {
    Hit,
    Miss,
    Set,
    Delete,
}

#[derive(Default)]
pub(super) struct Statistics {
    counts: [AtomicU64; COUNTERS.len()],
    /// True after `stats detail on`, until `stats detail off`.
    pub(super) detailed: AtomicBool,
    /// For each key prefix, the count of each [`KeyEvent`]. A prefix ends at the first colon.
    pub(super) prefixes: Mutex<BTreeMap<Vec<u8>, [u64; 4]>>,
}

impl Statistics {
    pub(super) fn add(&self, counter: Counter, amount: usize) {
        self.counts[counter as usize].fetch_add(amount as u64, Relaxed);
    }

    pub(super) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    pub(super) fn count_prefix(&self, key: &Key, what: KeyEvent) {
        if !self.detailed.load(Relaxed) {
            return;
        }
        let colon = key.bytes().iter().position(|byte| *byte == b':');
        let prefix = colon.map(|end| &key.bytes()[..end]);
        // The prefix is printed as a word of the text protocol, so it must be valid as a key.
        if let Some(prefix) = prefix.filter(|prefix| Key::new(prefix).is_ok()) {
            let mut prefixes = lock(&self.prefixes);
            if prefixes.len() < MAX_PREFIXES || prefixes.contains_key(prefix) {
                prefixes.entry(prefix.into()).or_default()[what as usize] += 1;
            }
        }
    }

    pub(super) fn get(&self, counter: Counter) -> u64 {
        self.counts[counter as usize].load(Relaxed)
    }

    pub(super) fn reset(&self) {
        self.counts.iter().for_each(|count| count.store(0, Relaxed));
        lock(&self.prefixes).clear();
    }
}
