// SPDX-License-Identifier: GPL-2.0 OR MIT

//! WAIT and ENABLE: the two requests by which one queue affects another.
//!
//! A step holds only its own queue pair, so what it does to another waits here for the step's end.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_hw::extended::{Managed, Side};
use ferrule_hw::{Cqn, Pdn, Qpn};
use ferrule_transport::{SendError, Violation};

use super::qp::Identity;
use super::{Function, Shared};

/// Something for another queue pair.
enum Signal {
    Wake,
    Enable(Side, u64),
}

/// What a function's chains wait for and may enable.
#[derive(Default)]
pub(super) struct Chains {
    /// The queue pairs that have a managed queue.
    managed: BTreeMap<Qpn, (Pdn, Managed)>,
    /// What each stalled send queue waits for.
    stalled: BTreeMap<Qpn, (Cqn, u64)>,
    /// The same, in the order in which they become due.
    waits: BTreeSet<(Cqn, u64, Qpn)>,
    signals: Vec<(Qpn, Signal)>,
}

impl Chains {
    pub(super) fn add(&mut self, qp: &Identity) {
        if qp.managed != Managed::default() {
            self.managed.insert(qp.qpn, (qp.accessor.pdn, qp.managed));
        }
    }

    pub(super) fn remove(&mut self, qpn: Qpn) {
        self.managed.remove(&qpn);
        self.stop_waiting(qpn);
    }

    fn stop_waiting(&mut self, qpn: Qpn) {
        if let Some((cqn, count)) = self.stalled.remove(&qpn) {
            self.waits.remove(&(cqn, count, qpn));
        }
    }

    /// Wakes the queues that wait for `cqn` to have had no more than `count` entries.
    #[inline]
    pub(super) fn reach(&mut self, cqn: Cqn, count: u64) {
        let due = (cqn, 0, Qpn(0))..=(cqn, count, Qpn(u32::MAX));
        while let Some(&(.., qpn)) = self.waits.range(due.clone()).next() {
            self.stop_waiting(qpn);
            self.signals.push((qpn, Signal::Wake));
        }
    }

    /// Carries out an ENABLE of the domain `pdn`.
    pub(super) fn enable(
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

    pub(super) fn has_signals(&self) -> bool {
        !self.signals.is_empty()
    }
}

impl Shared {
    /// Returns whether a WAIT of `qp` may complete. If not, `qp` is woken when it may.
    pub(super) fn has_reached(
        &mut self,
        qp: &Identity,
        cqn: Cqn,
        count: u64,
    ) -> Result<bool, SendError> {
        let cq = (self.cqs.get(cqn.0))
            .filter(|cq| cq.serves(qp.accessor.pdn))
            .ok_or(SendError::LocalProtection(Violation::Domain))?;
        let reached = cq.count() >= count;
        self.chains.stop_waiting(qp.qpn);
        if !reached {
            self.chains.stalled.insert(qp.qpn, (cqn, count));
            self.chains.waits.insert((cqn, count, qp.qpn));
        }
        Ok(reached)
    }
}

impl Function {
    /// Passes on what the last step has left for other queue pairs.
    #[inline]
    pub(super) fn pass_signals(&mut self) {
        while let Some((qpn, signal)) = self.shared.chains.signals.pop() {
            if let (Some(qp), Signal::Enable(side, count)) = (self.qps.get_mut(qpn.0), signal) {
                qp.enable(side, count);
            }
            self.wake(qpn);
        }
    }
}
