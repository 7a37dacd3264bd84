// SPDX-License-Identifier: GPL-2.0 OR MIT

//! WAIT and ENABLE: the two requests by which one queue affects another.
//!
//! A step holds only its own queue pair, so what it does to another waits here for the step's end.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_hw::extended::{Managed, Side};
use ferrule_hw::{Cqn, Pdn, Qpn};
use ferrule_transport::{SendError, Violation};

/// Something for another queue pair.
pub(crate) enum Signal {
    Wake,
    Enable(Side, u64),
}

/// What a function's chains wait for and may enable.
#[derive(Default)]
pub(crate) struct Chains {
    /// The queue pairs that have a managed queue.
    managed: BTreeMap<Qpn, (Pdn, Managed)>,
    /// What each stalled send queue waits for.
    stalled: BTreeMap<Qpn, (Cqn, u64)>,
    /// The same, in the order in which they become due.
    waits: BTreeSet<(Cqn, u64, Qpn)>,
    /// What the last step has left for other QPs.
    pub(crate) signals: Vec<(Qpn, Signal)>,
}

impl Chains {
    pub(crate) fn add(&mut self, qpn: Qpn, pdn: Pdn, managed: Managed) {
        if managed != Managed::default() {
            self.managed.insert(qpn, (pdn, managed));
        }
    }

    pub(crate) fn remove(&mut self, qpn: Qpn) {
        self.managed.remove(&qpn);
        self.stop_waiting(qpn);
    }

    /// Has `qpn` woken once the CQ has had `count` CQEs.
    pub(crate) fn wait(&mut self, qpn: Qpn, cqn: Cqn, count: u64) {
        self.stalled.insert(qpn, (cqn, count));
        self.waits.insert((cqn, count, qpn));
    }

    pub(crate) fn stop_waiting(&mut self, qpn: Qpn) {
        if let Some((cqn, count)) = self.stalled.remove(&qpn) {
            self.waits.remove(&(cqn, count, qpn));
        }
    }

    /// Wakes the queues that wait for `cqn` to have had no more than `count` entries.
    #[inline]
    pub(crate) fn reach(&mut self, cqn: Cqn, count: u64) {
        let due = (cqn, 0, Qpn(0))..=(cqn, count, Qpn(u32::MAX));
        while let Some(&(.., qpn)) = self.waits.range(due.clone()).next() {
            self.stop_waiting(qpn);
            self.signals.push((qpn, Signal::Wake));
        }
    }

    /// Carries out an ENABLE of the domain `pdn`.
    pub(crate) fn enable(
        &mut self,
        pdn: Pdn,
        qpn: Qpn,
        side: Side,
        count: u64,
    ) -> Result<(), SendError> {
        let is_managed = |managed: &Managed| match side {
            Side::Send => managed.send,
            Side::Receive => managed.receive,
        };
        (self.managed.get(&qpn))
            .filter(|(domain, managed)| *domain == pdn && is_managed(managed))
            .ok_or(SendError::LocalProtection(Violation::Domain))?;
        self.signals.push((qpn, Signal::Enable(side, count)));
        Ok(())
    }
}
