// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which of a function's queue pairs runs next.

mod policy;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use ferrule_hw::Qpn;

pub use policy::{CLASSES, Policy};

/// The approximate cost of a packet's headers, or of a WQE that sends no packet, in bytes.
pub const OVERHEAD: u32 = 64;
/// A class that waits for a higher one earns one byte of credit for this many that the higher sends.
const SHARE_DIVISOR: u32 = 16;
/// The credit that buys a turn. A shorter turn counts as this many bytes, so that small messages
/// cannot keep a lower class waiting for long.
const PACKET: u32 = 4096;

#[derive(Clone, Copy, Default)]
struct Slot {
    class: u8,
    ready: bool,
    blocked: bool,
    alarm: Option<Duration>,
}

/// A round robin for each class, with timers. It holds each number at most once, and a turn for a
/// queue pair that has nothing to do, or is gone, is harmless.
#[derive(Default)]
pub(crate) struct Scheduler {
    slots: Vec<Slot>,
    ready: [VecDeque<Qpn>; CLASSES],
    blocked: VecDeque<Qpn>,
    /// For each class, the bytes that it has sent over its weight: its virtual time.
    served: [u128; CLASSES],
    /// The virtual time at which the last turn began. An idle class saves up nothing before it.
    clock: u128,
    /// Under [`Policy::Priority`], the bytes that each class may send ahead of higher ones.
    credit: [i64; CLASSES],
    /// Whether the present turn was taken ahead of a higher class.
    on_credit: bool,
    alarms: BTreeSet<(Duration, Qpn)>,
}

impl Scheduler {
    /// Returns the slot of a number that a queue pair has had, which bounds it.
    fn slot(&mut self, qpn: Qpn) -> &mut Slot {
        let index = qpn.0 as usize;
        if index >= self.slots.len() {
            self.slots.resize(index + 1, Slot::default());
        }
        &mut self.slots[index]
    }

    pub(crate) fn wake(&mut self, qpn: Qpn) {
        let slot = self.slot(qpn);
        if !std::mem::replace(&mut slot.ready, true) {
            let class = usize::from(slot.class);
            self.ready[class].push_back(qpn);
        }
    }

    /// Sets the class in which a queue pair is next woken, from a service level.
    pub(crate) fn set_class(&mut self, qpn: Qpn, level: u8) {
        self.slot(qpn).class = level & 7;
    }

    pub(crate) fn block(&mut self, qpn: Qpn) {
        if !std::mem::replace(&mut self.slot(qpn).blocked, true) {
            self.blocked.push_back(qpn);
        }
    }

    /// Wakes the parked queue pairs, those that have waited longest first.
    pub(crate) fn unblock(&mut self) {
        while let Some(qpn) = self.blocked.pop_back() {
            let slot = self.slot(qpn);
            slot.blocked = false;
            if !std::mem::replace(&mut slot.ready, true) {
                let class = usize::from(slot.class);
                self.ready[class].push_front(qpn);
            }
        }
    }

    /// Accounts for a turn in which a queue pair of `class` moved `bytes`.
    pub(crate) fn charge(&mut self, policy: Policy, class: usize, bytes: u32) {
        // A turn that moves nothing costs something, or useless doorbells could take every turn.
        let cost = bytes.max(OVERHEAD);
        match policy {
            Policy::Weights(weights) => {
                let start = self.clock.max(self.served[class]);
                if bytes > 0 {
                    self.clock = start;
                }
                let cost = (u64::from(cost) << 8) / u64::from(weights[class].get());
                self.served[class] = start + u128::from(cost);
            }
            Policy::Priority if self.on_credit => {
                self.credit[class] -= i64::from(if bytes > 0 { cost.max(PACKET) } else { cost });
            }
            Policy::Priority => {
                if bytes > 0 {
                    self.credit[class] = 0;
                }
                let earned = i64::from(cost.max(PACKET) / SHARE_DIVISOR);
                for (credit, ready) in self.credit.iter_mut().zip(&self.ready).take(class) {
                    *credit += if ready.is_empty() { 0 } else { earned };
                }
            }
        }
    }

    /// Sets or cancels a queue pair's alarm.
    pub(crate) fn set_alarm(&mut self, qpn: Qpn, alarm: Option<Duration>) {
        let old = std::mem::replace(&mut self.slot(qpn).alarm, alarm);
        if old != alarm {
            if let Some(time) = old {
                self.alarms.remove(&(time, qpn));
            }
            self.alarms.extend(alarm.map(|time| (time, qpn)));
        }
    }

    /// Returns when a queue pair is next due; zero if one is ready.
    pub(crate) fn next_due(&self) -> Option<Duration> {
        match self.ready.iter().all(VecDeque::is_empty) {
            true => self.alarms.first().map(|(time, _)| *time),
            false => Some(Duration::ZERO),
        }
    }

    pub(crate) fn pop(&mut self, policy: Policy, now: Duration) -> Option<(Qpn, usize)> {
        while let Some(&(_, qpn)) = self.alarms.first().filter(|(time, _)| *time <= now) {
            self.set_alarm(qpn, None);
            self.wake(qpn);
        }
        let mut waiting = (0..CLASSES)
            .rev()
            .filter(|class| !self.ready[*class].is_empty());
        let class = match policy {
            Policy::Priority => {
                let highest = waiting.next();
                let owed = waiting.find(|class| self.credit[*class] >= PACKET.into());
                self.on_credit = owed.is_some();
                owed.or(highest)
            }
            Policy::Weights(_) => waiting.min_by_key(|class| self.served[*class]),
        }?;
        let qpn = self.ready[class].pop_front()?;
        self.slot(qpn).ready = false;
        Some((qpn, class))
    }
}
