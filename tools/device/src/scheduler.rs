// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scheduler, which chooses the QP that runs next.

mod policy;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use ferrule_hw::Qpn;

pub use policy::{CLASSES, Policy};

/// The approximate cost of a packet's headers, or of a WQE that sends no packet, in bytes.
pub const OVERHEAD: u32 = 64;
/// A waiting traffic class earns one byte of credit each time that a higher class sends this many
/// bytes.
const SHARE_DIVISOR: u32 = 16;
/// The credit that buys one quantum. A shorter quantum counts as this many bytes, so that small
/// messages cannot keep a lower class waiting for long.
const QUANTUM_COST: u32 = 4096;

#[derive(Clone, Copy, Default)]
struct Slot {
    class: u8,
    ready: bool,
    blocked: bool,
    alarm: Option<Duration>,
}

/// A round robin of QPs for each traffic class, and the QPs' timers. Each QPN is queued at most
/// once, and it is harmless to run a QP that has nothing to do or no longer exists.
#[derive(Default)]
pub(crate) struct Scheduler {
    slots: Vec<Slot>,
    ready: [VecDeque<Qpn>; CLASSES],
    blocked: VecDeque<Qpn>,
    /// The virtual time of each class: the bytes that it has sent, divided by its weight.
    served: [u128; CLASSES],
    /// The virtual time at which the last quantum began. An idle class cannot save up time from
    /// before that.
    clock: u128,
    /// Under [`Policy::Priority`], the bytes that each class may send ahead of higher ones.
    credit: [i64; CLASSES],
    /// Whether the current quantum was given ahead of a higher class.
    on_credit: bool,
    alarms: BTreeSet<(Duration, Qpn)>,
}

impl Scheduler {
    /// Returns the state for a QPN. Callers pass only numbers that a QP has had, which bounds the
    /// table.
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

    /// Sets the traffic class in which a QP is next woken, from its service level.
    pub(crate) fn set_class(&mut self, qpn: Qpn, level: u8) {
        self.slot(qpn).class = level & 7;
    }

    pub(crate) fn block(&mut self, qpn: Qpn) {
        if !std::mem::replace(&mut self.slot(qpn).blocked, true) {
            self.blocked.push_back(qpn);
        }
    }

    /// Wakes the blocked QPs, ahead of all others and in the order in which they blocked.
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

    /// Accounts for a quantum in which a QP of `class` has moved `bytes`.
    pub(crate) fn charge(&mut self, policy: Policy, class: usize, bytes: u32) {
        // A quantum that moves nothing has a cost too. Otherwise useless doorbells could take every
        // quantum.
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
                self.credit[class] -= i64::from(if bytes > 0 {
                    cost.max(QUANTUM_COST)
                } else {
                    cost
                });
            }
            Policy::Priority => {
                if bytes > 0 {
                    self.credit[class] = 0;
                }
                let earned = i64::from(cost.max(QUANTUM_COST) / SHARE_DIVISOR);
                for (credit, ready) in self.credit.iter_mut().zip(&self.ready).take(class) {
                    *credit += if ready.is_empty() { 0 } else { earned };
                }
            }
        }
    }

    /// Forgets what each class has sent, because the policy has changed.
    pub(crate) fn forget_shares(&mut self) {
        (self.served, self.clock, self.credit) = ([0; CLASSES], 0, [0; CLASSES]);
    }

    /// Sets or cancels the time at which a QP is woken.
    pub(crate) fn set_alarm(&mut self, qpn: Qpn, alarm: Option<Duration>) {
        let old = std::mem::replace(&mut self.slot(qpn).alarm, alarm);
        if old != alarm {
            if let Some(time) = old {
                self.alarms.remove(&(time, qpn));
            }
            self.alarms.extend(alarm.map(|time| (time, qpn)));
        }
    }

    /// Returns when a QP is next to run, or zero if one is ready.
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
                let owed = waiting.find(|class| self.credit[*class] >= QUANTUM_COST.into());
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
