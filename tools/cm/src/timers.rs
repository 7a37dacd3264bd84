// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A set of timers, with at most one for each ID.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::handle::Handle;

#[derive(Default)]
pub(crate) struct Timers {
    in_order: BTreeSet<(Duration, Handle)>,
    deadlines: HashMap<Handle, Duration>,
}

impl Timers {
    /// Replaces the timer of `handle`, or stops it if `deadline` is `None`.
    pub(crate) fn set(&mut self, handle: Handle, deadline: Option<Duration>) {
        if let Some(old) = self.deadlines.remove(&handle) {
            self.in_order.remove(&(old, handle));
        }
        if let Some(deadline) = deadline {
            self.deadlines.insert(handle, deadline);
            self.in_order.insert((deadline, handle));
        }
    }

    pub(crate) fn earliest(&self) -> Option<Duration> {
        self.in_order.first().map(|&(deadline, _)| deadline)
    }

    /// Stops the earliest timer and returns its ID, if it has expired by `now`.
    pub(crate) fn pop_expired(&mut self, now: Duration) -> Option<Handle> {
        let &(_, handle) = self.in_order.first().filter(|timer| timer.0 <= now)?;
        self.set(handle, None);
        Some(handle)
    }
}
