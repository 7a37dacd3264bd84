// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a guest has told a card since its last reset.
//!
//! The rules and the trace go by this and not by the objects themselves, whose states also change
//! for reasons that the guest cannot yet know of.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_hw::cmd::{Command, CreateCq, CreateQp, IwarpState, QpState, RegionKind};
use ferrule_hw::doorbell::{CompletionDoorbell, WorkDoorbell};
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_hw::{Cqn, Eqn, Qpn, regs};

use crate::function::contexts::{Contexts, Owner, Purpose};

/// A 64-bit write to the register BAR, understood by its place alone.
pub(super) struct Doorbell {
    pub(super) kind: DoorbellKind,
    /// Whose page it is on. The registers are the kernel's.
    pub(super) owner: Owner,
    /// Its offset in a page of 4 KiB.
    pub(super) offset: usize,
}

pub(super) enum DoorbellKind {
    Send(WorkDoorbell),
    Receive(WorkDoorbell),
    Completion(CompletionDoorbell),
    /// The doorbell of the command ring, of the reply ring or of an event queue, by its name.
    Register(&'static str),
    Nowhere,
}

impl Doorbell {
    pub(super) fn decode(offset: usize, value: u64, page: Option<(Owner, Purpose)>) -> Self {
        let work = WorkDoorbell::decode(&[value]);
        let kind = match (page.map(|(_, purpose)| purpose), offset) {
            (Some(Purpose::Send), _) => work.map(DoorbellKind::Send),
            (Some(Purpose::Receive), _) => work.map(DoorbellKind::Receive),
            (Some(Purpose::Completion), _) => {
                CompletionDoorbell::decode(&[value]).map(DoorbellKind::Completion)
            }
            (None, regs::COMMAND_DOORBELL) => Ok(DoorbellKind::Register("CMDQ_SQ")),
            (None, regs::REPLY_DOORBELL) => Ok(DoorbellKind::Register("CMDQ_CQ")),
            (None, regs::EQ_DOORBELLS) => Ok(DoorbellKind::Register("CMDQ_EQ")),
            (None, regs::AEQ_DOORBELL) => Ok(DoorbellKind::Register("AEQ")),
            (None, regs::EQ_DOORBELLS..regs::COMMAND_DOORBELL) => Ok(DoorbellKind::Register("CEQ")),
            (None, _) => Ok(DoorbellKind::Nowhere),
        };
        Self {
            kind: kind.unwrap_or(DoorbellKind::Nowhere),
            owner: page.map_or(Owner::Kernel, |(owner, _)| owner),
            offset: offset % PAGE_SIZE,
        }
    }
}

/// The state that a queue pair was last told to enter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Told {
    Nothing,
    Roce(QpState),
    Iwarp(IwarpState),
}

pub(super) struct QpHistory {
    pub(super) created: CreateQp,
    pub(super) owner: Owner,
    pub(super) state: Told,
    /// The GID that its path starts from.
    gid_index: Option<u16>,
    /// The index in its last send doorbell.
    pub(super) sends: u16,
    /// The index in its last receive doorbell.
    pub(super) receives: u16,
    /// Whether it has been reset since that receive doorbell, so that it may start again from zero.
    pub(super) may_restart: bool,
}

pub(super) struct CqHistory {
    pub(super) created: CreateCq,
    pub(super) owner: Owner,
    /// The sequence number that its next doorbell should have.
    pub(super) sequence: u8,
}

#[derive(Default)]
pub(super) struct History {
    pub(super) has_queried_device: bool,
    pub(super) has_configured_device: bool,
    pub(super) eqs: BTreeSet<Eqn>,
    pub(super) cqs: BTreeMap<Cqn, CqHistory>,
    pub(super) qps: BTreeMap<Qpn, QpHistory>,
    /// The tag that each fast region was created with, by its index.
    pub(super) fast_regions: BTreeMap<u32, u8>,
}

impl History {
    /// Returns whether a queue pair that is ready to receive or to send has a path from that GID.
    pub(super) fn uses_gid(&self, index: u16) -> bool {
        let active = [QpState::ReadyToReceive, QpState::ReadyToSend].map(Told::Roce);
        (self.qps.values()).any(|qp| qp.gid_index == Some(index) && active.contains(&qp.state))
    }

    pub(super) fn note_doorbell(&mut self, doorbell: &Doorbell) -> Option<()> {
        match doorbell.kind {
            DoorbellKind::Send(work) => self.qps.get_mut(&work.qpn)?.sends = work.producer,
            DoorbellKind::Receive(work) => {
                let qp = self.qps.get_mut(&work.qpn)?;
                (qp.receives, qp.may_restart) = (work.producer, false);
            }
            DoorbellKind::Completion(arm) => {
                self.cqs.get_mut(&arm.cqn)?.sequence = arm.sequence.wrapping_add(1);
            }
            DoorbellKind::Register(_) | DoorbellKind::Nowhere => {}
        }
        Some(())
    }

    /// Notes a command. A driver has done its part by asking for ERROR, even if that has not `worked`.
    pub(super) fn note_command(
        &mut self,
        command: &Command,
        worked: bool,
        contexts: &Contexts,
    ) -> Option<()> {
        match *command {
            Command::ModifyQp(change) if worked || change.state == Some(QpState::Error) => {
                let qp = self.qps.get_mut(&change.qpn)?;
                qp.state = change.state.map_or(qp.state, Told::Roce);
                qp.may_restart |= change.state == Some(QpState::Reset);
                qp.gid_index = change.path.map(|path| path.gid_index).or(qp.gid_index);
            }
            Command::ModifyIwarpQp(change) if worked || change.state == IwarpState::Error => {
                self.qps.get_mut(&change.qpn)?.state = Told::Iwarp(change.state);
            }
            _ if !worked => {}
            Command::QueryDevice(_) => self.has_queried_device = true,
            Command::ConfigureDevice(_) => self.has_configured_device = true,
            Command::CreateEq(eq) => _ = self.eqs.insert(eq.eqn),
            Command::DestroyEq(eq) => _ = self.eqs.remove(&eq.eqn),
            Command::CreateCq(created) => {
                let cq = CqHistory {
                    created,
                    owner: contexts.owner(created.doorbell).ok()?,
                    sequence: 0,
                };
                self.cqs.insert(created.cqn, cq);
            }
            Command::DestroyCq(cq) => _ = self.cqs.remove(&cq.cqn),
            Command::CreateQp(created) => {
                let qp = QpHistory {
                    created,
                    owner: (contexts.owner(created.doorbells.map(|pages| pages.send))).ok()?,
                    state: Told::Nothing,
                    gid_index: None,
                    sends: 0,
                    receives: 0,
                    may_restart: false,
                };
                self.qps.insert(created.qpn, qp);
            }
            Command::DestroyQp(qp) => _ = self.qps.remove(&qp.qpn),
            Command::RegisterRegion(region) if region.kind == RegionKind::Fast => {
                (self.fast_regions).insert(region.key.index(), region.key.tag());
            }
            Command::DeregisterRegion(region) => _ = self.fast_regions.remove(&region.key.index()),
            _ => {}
        }
        Some(())
    }
}
