// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that tie queues to each other: who uses what, and what may be destroyed.

use ferrule_hw::cmd::{CreateCq, CreateQp, ModifyQp, QpState, Service, SetGid};
use ferrule_hw::extended::{
    AttachGroup, CreateExtendedCq, CreateExtendedQp, FEATURE_ATTRIBUTES, Format, ModifyExtendedQp,
};
use ferrule_hw::regs::Protocol;
use ferrule_hw::{Cqn, Qpn};

use super::cq::Cq;
use super::eq::{ASYNC_EQ, Subject};
use super::qp::{Birth, Identity, Qp, Serial};
use super::refusal::{Refusal, require};
use super::{Function, Shared};
use crate::dma::AddressSpace;
use crate::mac::Mac;

impl Function {
    pub(super) fn set_gid(
        &mut self,
        command: &SetGid,
        vlan: Option<u16>,
        mac: Option<Mac>,
    ) -> Result<(), Refusal> {
        self.gids_changed = true;
        self.shared.addresses.set_gid(command, vlan, mac)
    }

    pub(super) fn create_cq(
        &mut self,
        command: &CreateCq,
        extension: Option<&CreateExtendedCq>,
    ) -> Result<(), Refusal> {
        let owner = self.contexts.owner(command.doorbell)?;
        let cq = Cq::create(command, extension, owner, &self.shared.events)?;
        self.shared.cqs.insert(command.cqn.0, cq)?;
        self.contexts.hold(owner);
        Ok(())
    }

    pub(super) fn destroy_cq(&mut self, cqn: Cqn) -> Result<(), Refusal> {
        if self.shared.cqs.find(cqn.0)?.is_in_use() {
            return Err(Refusal::Busy);
        }
        let mut cq = self.shared.cqs.remove(cqn.0)?;
        cq.forget_events(&mut self.shared.events);
        self.contexts.release(cq.owner);
        // Whoever still waits for it finds that it has gone.
        self.shared.chains.reach(cqn, u64::MAX);
        Ok(())
    }

    pub(super) fn create_qp(
        &mut self,
        command: &CreateQp,
        extension: Option<&CreateExtendedQp>,
    ) -> Result<(), Refusal> {
        let pages = command
            .doorbells
            .into_iter()
            .flat_map(|pages| [pages.send, pages.receive]);
        let owner = self.contexts.owner(pages)?;
        let serial = Serial(self.qps_made);
        let state = match (self.protocol, command.service) {
            (Protocol::RoceV2, _) => QpState::Reset,
            (Protocol::Iwarp, Service::Reliable) => QpState::Init,
            (Protocol::Iwarp, _) => return Err(Refusal::Invalid),
        };
        let birth = Birth {
            owner,
            serial,
            features: self.features,
        };
        let qp = Qp::new(command, extension, birth, state, &self.shared.srqs)?;
        let identity = qp.identity();
        for cqn in identity.cqns() {
            require(self.shared.cqs.find(cqn.0)?.format == identity.format)?;
        }
        self.qps.insert(command.qpn.0, qp)?;
        self.qps_made += 1;
        self.contexts.hold(owner);
        self.shared.add_user(&identity);
        Ok(())
    }

    pub(super) fn modify_qp(
        &mut self,
        change: &ModifyQp,
        extension: Option<&ModifyExtendedQp>,
        memory: &AddressSpace,
    ) -> Result<(), Refusal> {
        let qp = self.qps.find(change.qpn.0)?;
        if let (Some(extension), Format::Base) = (extension, qp.identity().format) {
            // A base queue pair has no event with which to say that it has drained.
            require(self.features & FEATURE_ATTRIBUTES != 0 && !extension.notify_drained)?;
        }
        qp.modify(change, extension, &mut self.shared, memory)?;
        self.schedule.wake(change.qpn);
        Ok(())
    }

    pub(super) fn destroy_qp(&mut self, qpn: Qpn, memory: &AddressSpace) -> Result<(), Refusal> {
        let mut qp = self.qps.remove(qpn.0)?;
        let identity = qp.identity();
        qp.leave(&mut self.shared);
        qp.withdraw_hints(&mut self.shared, memory);
        qp.abandon_receive(&mut self.shared, memory);
        self.schedule.set_alarm(qpn, None);
        self.shared.events.forget(ASYNC_EQ, Subject::Qp(qpn));
        self.contexts.release(qp.owner);
        self.shared.remove_user(&identity);
        if identity.service == Service::Datagram {
            self.groups.detach_from_all(qpn);
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, command: &AttachGroup) -> Result<(), Refusal> {
        let identity = self.qps.find(command.qpn.0)?.identity();
        require((identity.service, identity.format) == (Service::Datagram, Format::Extended))?;
        self.groups.attach(command.gid, command.qpn)
    }

    /// Fails the queue pairs whose completion queue or shared queue has failed, and wakes those
    /// that a chain has let go on.
    ///
    /// It comes between any two steps or commands, so none that is to fail runs again.
    #[inline]
    pub(super) fn follow_up(&mut self, memory: &AddressSpace) {
        while let Some(qpn) = self.shared.doomed.pop() {
            if let Some(qp) = self.qps.get_mut(qpn.0) {
                qp.abort(&mut self.shared, memory);
                self.schedule.wake(qpn);
            }
        }
        self.pass_signals();
    }
}

impl Shared {
    /// Makes a new queue pair known to the queues that it needs.
    fn add_user(&mut self, qp: &Identity) {
        for cqn in qp.cqns() {
            if let Some(cq) = self.cqs.get_mut(cqn.0) {
                cq.add_user(qp);
            }
        }
        if let Some(srq) = qp.srqn.and_then(|srqn| self.srqs.get_mut(srqn.0)) {
            srq.users.insert(qp.qpn);
        }
        self.chains.add(qp);
    }

    fn remove_user(&mut self, qp: &Identity) {
        for cqn in qp.cqns() {
            if let Some(cq) = self.cqs.get_mut(cqn.0) {
                cq.remove_user(qp);
            }
        }
        if let Some(srq) = qp.srqn.and_then(|srqn| self.srqs.get_mut(srqn.0)) {
            srq.users.remove(&qp.qpn);
        }
        self.chains.remove(qp.qpn);
    }
}
