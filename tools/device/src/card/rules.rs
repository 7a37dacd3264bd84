// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules that all of the [reference implementations](crate::card) keep.

use std::fmt::{self, Display, Formatter};

use ferrule_hw::cmd::{Command, CreateQp, IwarpState, QpState};
use ferrule_hw::doorbell::{self, CompletionDoorbell, WorkDoorbell};
use ferrule_hw::{DmaAddress, Key};

use super::history::{Doorbell, DoorbellKind, History, RequestedState};
use crate::dma::Dma;
use crate::resources::Resources;
use crate::variation::Variation;
use RuleViolation::*;

/// Something that a driver or a provider has done, and that no reference implementation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RuleViolation {
    EarlyInit,
    UnknownCommand,
    EarlyCommand,
    EarlyDoorbellAllocation,
    NoExtendDb,
    WrongPage,
    WrongOffset,
    MissingRecord,
    SkippedReceiveDoorbell,
    WrongSequence,
    WrongFirstRecord,
    WrongIwarpState,
    ActiveQpDestroyed,
    StaleTag,
}

impl Display for RuleViolation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::EarlyInit => "INIT came before each ring and record had an address",
            Self::UnknownCommand => "a command is unknown to a card, or malformed",
            Self::EarlyCommand => "a command other than CREATE_EQ came before QUERY_DEVICE",
            Self::EarlyDoorbellAllocation => "ALLOC_DB came before CONF_DEVICE",
            Self::NoExtendDb => "a command needs EXTEND_DB, which this card lacks",
            Self::WrongPage => "a doorbell was rung on a page that does not serve its queue",
            Self::WrongOffset => "a doorbell was rung at the wrong offset in its page",
            Self::MissingRecord => "a doorbell was rung before its record had been written",
            Self::SkippedReceiveDoorbell => "an RQ doorbell did not announce exactly one WQE",
            Self::WrongSequence => "a CQ doorbell did not count on from the last",
            Self::WrongFirstRecord => "the doorbell record of a new queue has the wrong value",
            Self::WrongIwarpState => "an iWARP QP was told to make a move that no driver asks for",
            Self::ActiveQpDestroyed => "a QP was destroyed before it had been moved to ERROR",
            Self::StaleTag => "a fast MR was deregistered with the key that it was created with",
        })
    }
}

fn require(condition: bool, otherwise: RuleViolation) -> Result<(), RuleViolation> {
    condition.then_some(()).ok_or(otherwise)
}

/// Reads a doorbell record. A record that cannot be read has been logged as a DMA fault, and counts
/// as zero.
pub(crate) fn record(memory: &impl Dma, address: DmaAddress) -> u64 {
    memory.read(address).map_or(0, |[word]| word)
}

pub(crate) fn check_doorbell(
    doorbell: &Doorbell,
    history: &History,
    memory: &impl Dma,
) -> Result<(), RuleViolation> {
    let qp = |work: WorkDoorbell| {
        let qp = history.qps.get(&work.qpn);
        (qp.filter(|qp| qp.owner == doorbell.owner)).ok_or(WrongPage)
    };
    // Kernel drivers ring at the start of a page, and providers at an offset that depends on the
    // queue's number.
    let at = |place| require([0, place].contains(&doorbell.offset), WrongOffset);
    // The record may already hold a later doorbell, but every doorbell has the queue's number in
    // its upper half.
    let recorded = |address| require(record(memory, address) >> 32 != 0, MissingRecord);
    match doorbell.kind {
        DoorbellKind::Send(work) => {
            recorded(qp(work)?.created.send.record)?;
            require(doorbell.offset % 128 == 0, WrongOffset)
        }
        DoorbellKind::Receive(work) => {
            let qp = qp(work)?;
            recorded(qp.created.receive.record)?;
            at(doorbell::receive_offset(work.qpn))?;
            let restarts = qp.may_restart && work.producer == 1;
            let is_next = work.producer == qp.receives.wrapping_add(1);
            require(is_next || restarts, SkippedReceiveDoorbell)
        }
        DoorbellKind::Completion(arm) => {
            // The reference implementations set the arm bit in every CQ doorbell, so a doorbell
            // without it was meant for an RQ.
            let cq = (history.cqs.get(&arm.cqn)).filter(|cq| cq.owner == doorbell.owner && arm.arm);
            let cq = cq.ok_or(WrongPage)?;
            recorded(cq.created.record)?;
            at(doorbell::completion_offset(arm.cqn))?;
            require(arm.sequence == cq.sequence, WrongSequence)
        }
        DoorbellKind::Register(_) => Ok(()),
        DoorbellKind::Nowhere => Err(WrongPage),
    }
}

/// Checks the doorbell records of a new QP and of its CQs. A CQ's record cannot be checked sooner,
/// because a provider can write it only after the command that creates the CQ.
fn check_records(qp: &CreateQp, history: &History, memory: &impl Dma) -> Result<(), RuleViolation> {
    [qp.send, qp.receive].iter().try_for_each(|ring| {
        require(record(memory, ring.record) == 0, WrongFirstRecord)?;
        let Some(cq) = history.cqs.get(&ring.cqn) else {
            return Ok(());
        };
        let word = record(memory, cq.created.record);
        let is_armed =
            CompletionDoorbell::decode(&[word]).is_ok_and(|arm| arm.arm && arm.cqn == ring.cqn);
        // The kernel's erdma driver, and providers before rdma-core 65, leave a new CQ's record
        // zero.
        let is_new = [[0], CompletionDoorbell::before_first(ring.cqn).encode()].contains(&[word]);
        require(is_armed || is_new, WrongFirstRecord)
    })
}

/// Checks the key with which an MR is deregistered.
///
/// Drivers send the consumer's current key, whose REG_MR request may have been flushed. A tag is
/// therefore reported as wrong only if it is the MR's initial tag, and is neither the card's
/// current tag nor the next one.
fn check_tag(key: Key, history: &History, resources: &Resources) -> Result<(), RuleViolation> {
    let is_first = history.fast_regions.get(&key.index()) == Some(&key.tag());
    let current = resources.mrs.tag(key.index());
    let is_current = current.is_none_or(|tag| key.tag().wrapping_sub(tag) <= 1);
    require(!is_first || is_current, StaleTag)
}

pub(crate) fn check_command(
    command: &Command,
    history: &History,
    resources: &Resources,
    memory: &impl Dma,
) -> Result<(), RuleViolation> {
    let state = |qpn| history.qps.get(qpn).map(|qp| qp.state);
    match command {
        _ if command.is_extension() => Err(UnknownCommand),
        Command::QueryDevice(_) | Command::CreateEq(_) | Command::DestroyEq(_) => Ok(()),
        _ if !history.has_queried_device => Err(EarlyCommand),
        Command::ConfigureDevice(_) | Command::AllocDoorbells(_)
            if resources.variations.has(Variation::NoExtendDb) =>
        {
            Err(NoExtendDb)
        }
        Command::AllocDoorbells(_) => {
            require(history.has_configured_device, EarlyDoorbellAllocation)
        }
        Command::CreateQp(qp) => check_records(qp, history, memory),
        Command::ModifyIwarpQp(change) => {
            let is_connected =
                state(&change.qpn) == Some(RequestedState::Iwarp(IwarpState::ReadyToSend));
            let is_known = match change.state {
                IwarpState::Idle | IwarpState::ReadyToReceive => false,
                IwarpState::Closing | IwarpState::Terminate => is_connected,
                IwarpState::ReadyToSend | IwarpState::Error => true,
            };
            require(is_known, WrongIwarpState)
        }
        Command::DestroyQp(qp) => match state(&qp.qpn) {
            None
            | Some(RequestedState::Roce(QpState::Error))
            | Some(RequestedState::Iwarp(IwarpState::Error | IwarpState::Terminate)) => Ok(()),
            Some(_) => Err(ActiveQpDestroyed),
        },
        Command::DeregisterRegion(region) => check_tag(region.key, history, resources),
        _ => Ok(()),
    }
}
