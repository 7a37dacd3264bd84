// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands and doorbells that a card has received since its last reset.
//!
//! The rules and the trace use this history and not the objects themselves, whose states also
//! change for reasons that the driver cannot know of yet.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_hw::cmd::{Command, CreateCq, CreateQp, IwarpState, MrType, QpState};
use ferrule_hw::doorbell::{CompletionDoorbell, WorkDoorbell};
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_hw::{Cqn, Eqn, Qpn, regs};

use crate::user_context::{DoorbellType, QueueOwner, UserContexts};

/// A 64-bit write to the register BAR, decoded by its offset alone.
pub(crate) struct Doorbell {
    pub(crate) kind: DoorbellKind,
    /// The owner of the page that was written. The page of the registers belongs to the kernel.
    pub(crate) owner: QueueOwner,
    /// The offset of the write within a page of 4 KiB.
    pub(crate) offset: usize,
}

pub(crate) enum DoorbellKind {
    Send(WorkDoorbell),
    Receive(WorkDoorbell),
    Completion(CompletionDoorbell),
    /// The doorbell of the command queue, of its CQ or of an EQ, by its name in the trace.
    Register(&'static str),
    Nowhere,
}

impl Doorbell {
    pub(crate) fn decode(
        offset: usize,
        value: u64,
        page: Option<(QueueOwner, DoorbellType)>,
    ) -> Self {
        let work = WorkDoorbell::decode(&[value]);
        let kind = match (page.map(|(_, purpose)| purpose), offset) {
            (Some(DoorbellType::Send), _) => work.map(DoorbellKind::Send),
            (Some(DoorbellType::Receive), _) => work.map(DoorbellKind::Receive),
            (Some(DoorbellType::Completion), _) => {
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
            owner: page.map_or(QueueOwner::Kernel, |(owner, _)| owner),
            offset: offset % PAGE_SIZE,
        }
    }
}

/// The state that the driver last asked a QP to enter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestedState {
    Nothing,
    Roce(QpState),
    Iwarp(IwarpState),
}

pub(crate) struct QpHistory {
    pub(crate) created: CreateQp,
    pub(crate) owner: QueueOwner,
    pub(crate) state: RequestedState,
    /// The source GID index of the QP's address vector.
    gid_index: Option<u16>,
    /// The producer index in the QP's last SQ doorbell.
    pub(crate) sends: u16,
    /// The producer index in the QP's last RQ doorbell.
    pub(crate) receives: u16,
    /// Whether the QP has been reset since its last RQ doorbell, so that the index may restart from
    /// zero.
    pub(crate) may_restart: bool,
}

pub(crate) struct CqHistory {
    pub(crate) created: CreateCq,
    pub(crate) owner: QueueOwner,
    /// The sequence number that the CQ's next doorbell should have.
    pub(crate) sequence: u8,
}

#[derive(Default)]
pub(crate) struct History {
    pub(crate) has_queried_device: bool,
    pub(crate) has_configured_device: bool,
    pub(crate) eqs: BTreeSet<Eqn>,
    pub(crate) cqs: BTreeMap<Cqn, CqHistory>,
    pub(crate) qps: BTreeMap<Qpn, QpHistory>,
    /// The key tag that each fast-registration MR was created with, by the key's index.
    pub(crate) fast_regions: BTreeMap<u32, u8>,
}

impl History {
    /// Returns whether a QP in the RTR or RTS state has the source GID with this `index`.
    pub(crate) fn uses_gid(&self, index: u16) -> bool {
        let active = [QpState::ReadyToReceive, QpState::ReadyToSend].map(RequestedState::Roce);
        (self.qps.values()).any(|qp| qp.gid_index == Some(index) && active.contains(&qp.state))
    }

    pub(crate) fn note_doorbell(&mut self, doorbell: &Doorbell) -> Option<()> {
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

    /// Records a command. A request for the error state is recorded even if `worked` is false,
    /// because the rules concern only what the driver asked for.
    pub(crate) fn note_command(
        &mut self,
        command: &Command,
        worked: bool,
        contexts: &UserContexts,
    ) -> Option<()> {
        match *command {
            Command::ModifyQp(change) if worked || change.state == Some(QpState::Error) => {
                let qp = self.qps.get_mut(&change.qpn)?;
                qp.state = change.state.map_or(qp.state, RequestedState::Roce);
                qp.may_restart |= change.state == Some(QpState::Reset);
                qp.gid_index = change.path.map(|path| path.gid_index).or(qp.gid_index);
            }
            Command::ModifyIwarpQp(change) if worked || change.state == IwarpState::Error => {
                self.qps.get_mut(&change.qpn)?.state = RequestedState::Iwarp(change.state);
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
                    state: RequestedState::Nothing,
                    gid_index: None,
                    sends: 0,
                    receives: 0,
                    may_restart: false,
                };
                self.qps.insert(created.qpn, qp);
            }
            Command::DestroyQp(qp) => _ = self.qps.remove(&qp.qpn),
            Command::RegisterRegion(region) if region.kind == MrType::Fast => {
                (self.fast_regions).insert(region.key.index(), region.key.tag());
            }
            Command::DeregisterRegion(region) => _ = self.fast_regions.remove(&region.key.index()),
            _ => {}
        }
        Some(())
    }
}
