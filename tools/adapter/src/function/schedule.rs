// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which of a function's queue pairs runs next.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use ferrule_hw::Qpn;

#[derive(Clone, Copy, Default)]
struct Slot {
    ready: bool,
    alarm: Option<Duration>,
}

/// A round robin with timers. It holds each number at most once, and a turn for a queue pair that
/// has nothing to do, or is gone, is harmless.
#[derive(Default)]
pub(super) struct Schedule {
    slots: Vec<Slot>,
    ready: VecDeque<Qpn>,
    alarms: BTreeSet<(Duration, Qpn)>,
}

impl Schedule {
    /// Returns the slot of a number that a queue pair has had, which bounds it.
    fn slot(&mut self, qpn: Qpn) -> &mut Slot {
        let index = qpn.0 as usize;
        if index >= self.slots.len() {
            self.slots.resize(index + 1, Slot::default());
        }
        &mut self.slots[index]
    }

    pub(super) fn wake(&mut self, qpn: Qpn) {
        if !std::mem::replace(&mut self.slot(qpn).ready, true) {
            self.ready.push_back(qpn);
        }
    }

    /// Sets or cancels a queue pair's alarm.
    pub(super) fn set_alarm(&mut self, qpn: Qpn, alarm: Option<Duration>) {
        let old = std::mem::replace(&mut self.slot(qpn).alarm, alarm);
        if old != alarm {
            if let Some(time) = old {
                self.alarms.remove(&(time, qpn));
            }
            self.alarms.extend(alarm.map(|time| (time, qpn)));
        }
    }

    /// Returns when a queue pair is next due; zero if one is ready.
    pub(super) fn next_due(&self) -> Option<Duration> {
        match self.ready.is_empty() {
            true => self.alarms.first().map(|(time, _)| *time),
            false => Some(Duration::ZERO),
        }
    }

    pub(super) fn pop(&mut self, now: Duration) -> Option<Qpn> {
        while let Some(&(_, qpn)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.set_alarm(qpn, None);
            self.wake(qpn);
        }
        let qpn = self.ready.pop_front()?;
        self.slot(qpn).ready = false;
        Some(qpn)
    }
}
