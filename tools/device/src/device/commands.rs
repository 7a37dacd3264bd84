// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Executing the commands in the command queue.

use std::task::Poll;

use ferrule_hw::cmd::{Command, CommandError, Firmware, GetStats, Reply};
use ferrule_hw::extended::{
    DetachGroup, Enable, FEATURE_ATTRIBUTES, FEATURE_EQ_DB_SUPPRESSION, FEATURE_MR_EXTENSIONS,
    FEATURE_SOURCE_MAC, ReregisterRegion, Side,
};
use ferrule_transport::Mac;
use tracing::debug;

use super::Device;
use crate::card::RuleViolation;
use crate::dma::Dma;
use crate::limits::{CAPABILITIES, FIRMWARE_VERSION, LIMITS, path_mtu};
use crate::refusal::{Result, require};
use crate::srq::Srq;
use crate::variation::Variation;

/// The data or the error code for a command's reply, or `Pending` if the command needs another
/// round.
pub(super) type CommandResult = Result<Poll<[u64; 2]>>;

/// The most commands that a device runs in one round.
const COMMANDS_PER_ROUND: usize = 8;

impl Device {
    /// Runs the next few commands, and posts their replies.
    pub(super) fn run_commands(&mut self, memory: &impl Dma) {
        for _ in 0..COMMANDS_PER_ROUND {
            let resumed = (self.commands.as_ref()).is_some_and(|queue| queue.unfinished.is_some());
            let next =
                (self.commands.as_mut()).and_then(|queue| queue.pop(self.config.protocol, memory));
            let Some((index, command)) = next else {
                return;
            };
            if command == Err(CommandError::Invalid) {
                self.report_violation(RuleViolation::UnknownCommand);
            }
            let outcome = command.and_then(|command| match resumed {
                true => self.execute(&command, memory),
                false => self.execute_with_sabotage(&command, memory),
            });
            self.update_other_qps(memory);
            let (Some(queue), resources) = (&mut self.commands, &mut self.resources) else {
                return;
            };
            let (error, data) = match outcome {
                Ok(Poll::Ready(data)) => (0, data),
                Ok(Poll::Pending) => {
                    queue.unfinished = command.ok().map(|command| (index, command));
                    return;
                }
                Err(refusal) => {
                    let mac = resources.port.mac;
                    debug!("{mac}: refused as {refusal:?}: {command:x?}");
                    (refusal as u8, [0; 2])
                }
            };
            let index = match resources.variations.has(Variation::WrappedIndices) {
                true => u16::try_from(queue.ring.depth.slot(index.into())).unwrap_or(index),
                false => index,
            };
            let encode = |owner| Reply { index, error, data }.encode(owner);
            (queue.replies).push(memory, &mut resources.events, false, encode);
            // The link must see a connection event before the next command can replace that
            // connection.
            if self.has_connection_events() {
                return;
            }
        }
    }

    pub(super) fn execute(&mut self, command: &Command, memory: &impl Dma) -> CommandResult {
        let (extended, resources) = (self.is_extended(), &mut self.resources);
        let answer = |data| Ok(Poll::Ready(data));
        match command {
            Command::QueryDevice(_) => return answer(CAPABILITIES.encode()),
            Command::QueryFirmware(_) => {
                let version = FIRMWARE_VERSION;
                return answer(Firmware { version }.encode());
            }
            Command::QueryQp(query) => {
                return answer(self.qps.find(query.qpn.0)?.status().encode());
            }
            Command::AllocDoorbells(_) => return answer(self.contexts.allocate()?.encode()),
            Command::FreeDoorbells(pages) => self.contexts.free(pages)?,
            Command::ConfigureDevice(device) => {
                (device.page_shift).map_or(Ok(()), |shift| self.contexts.set_page_shift(shift))?;
            }
            Command::ConfigureMtu(ethernet) => resources.port.mtu = path_mtu(ethernet.mtu),
            Command::GetStats(buffer) => {
                write_stats(&resources.port.stats.encode(), buffer, memory)?
            }
            Command::CreateEq(eq) => resources.events.create(eq)?,
            Command::DestroyEq(eq) => resources.events.destroy(eq.eqn)?,
            Command::CreateCq(cq) => self.create_cq(cq, None)?,
            Command::DestroyCq(cq) => self.destroy_cq(cq.cqn)?,
            Command::RegisterRegion(region) => resources.mrs.register(region, region.access)?,
            Command::DeregisterRegion(region) => resources.mrs.deregister(region.key)?,
            Command::SetGid(gid) => resources.port.set_gid(gid, None, None)?,
            Command::CreateAh(ah) => resources.port.create_ah(ah)?,
            Command::DestroyAh(ah) => resources.port.destroy_ah(ah)?,
            Command::CreateQp(qp) => self.create_qp(qp, None)?,
            Command::DestroyQp(qp) => self.destroy_qp(qp.qpn, memory)?,
            Command::ModifyQp(change) => self.modify_qp(change, None, memory)?,
            Command::ModifyIwarpQp(change) => self.modify_iwarp_qp(change, memory)?,
            Command::Reflush(flush) => {
                // Drivers send this command from delayed work, which a reset of the QP may have
                // overtaken.
                let qp = self.qps.find(flush.qpn.0)?;
                if qp.has_failed() {
                    qp.with_queue(Side::Send, |sq| sq.set_producer(flush.send_producer));
                    qp.with_queue(Side::Receive, |rq| rq.set_producer(flush.receive_producer));
                    self.scheduler.wake(flush.qpn);
                }
            }
            Command::Enable(Enable { features }) => {
                // A device that announces no extensions does not know this command.
                let offer = self.config.profile.announcement();
                require(offer.is_some_and(|offer| features & !offer.features == 0))?;
                self.features |= features;
                resources.events.suppression = self.features & FEATURE_EQ_DB_SUPPRESSION != 0;
            }

            // Every command below is an extension.
            _ if !extended => return Err(CommandError::Invalid),
            Command::QueryLimits(_) => return answer(LIMITS.encode()),
            Command::GetWireStats(buffer) => {
                write_stats(&resources.port.counters.encode(), &buffer.base, memory)?;
            }
            Command::SetVlanGid(gid) => resources.port.set_gid(&gid.base, Some(gid.vlan), None)?,
            Command::SetGidWithMac(gid) => {
                require(self.features & FEATURE_SOURCE_MAC != 0)?;
                resources
                    .port
                    .set_gid(&gid.base, gid.vlan, Some(Mac(gid.mac)))?;
            }
            Command::QueryRegion(region) => {
                require(self.features & FEATURE_MR_EXTENSIONS != 0)?;
                return answer(resources.mrs.status(region.key)?.encode());
            }
            Command::CreateExtendedCq(cq) => self.create_cq(&cq.base, Some(cq))?,
            Command::ResizeCq(change) => {
                let cq = resources.cqs.find(change.cqn.0)?;
                return Ok(cq.resize(&change.ring, memory)?.map(|()| [0; 2]));
            }
            Command::ModerateCq(change) => {
                let cq = resources.cqs.find(change.cqn.0)?;
                cq.moderate(change, memory, &mut resources.events)?;
            }
            Command::RegisterExtendedRegion(region) => {
                resources.mrs.register(&region.base, region.access)?;
            }
            Command::ReregisterRegion(ReregisterRegion { region }) => {
                resources.mrs.reregister(&region.base, region.access)?;
            }
            Command::AllocWindow(window) => resources.mrs.allocate_window(window)?,
            Command::CreateSrq(srq) => resources.srqs.insert(srq.srqn.0, Srq::new(srq)?)?,
            Command::ModifySrq(change) => {
                resources.srqs.find(change.srqn.0)?.modify(change, memory)?
            }
            Command::QuerySrq(srq) => {
                return answer(resources.srqs.find(srq.srqn.0)?.status().encode());
            }
            Command::DestroySrq(srq) => resources.destroy_srq(srq.srqn)?,
            Command::CreateExtendedQp(qp) => self.create_qp(&qp.base, Some(qp))?,
            Command::ModifyExtendedQp(change) => {
                self.modify_qp(&change.base, Some(change), memory)?
            }
            Command::ConnectIwarpQp(handover) => self.connect_qp(handover, memory)?,
            Command::SetIwarpAccess(change) => {
                require(self.features & FEATURE_ATTRIBUTES != 0)?;
                self.qps.find(change.qpn.0)?.set_access(change.access);
            }
            Command::AttachGroup(member) => self.attach(member)?,
            Command::DetachGroup(DetachGroup { member }) => {
                self.groups.detach(member.gid, member.qpn)?
            }
        }
        answer([0; 2])
    }
}

fn write_stats(words: &[u64], buffer: &GetStats, memory: &impl Dma) -> Result {
    require(buffer.length as usize >= size_of_val(words))?;
    // The words are written one by one, because the buffer may cross a page boundary.
    for (offset, word) in (0..).step_by(size_of::<u64>()).zip(words) {
        memory.publish(buffer.address.offset(offset), &[*word])?;
    }
    Ok(())
}
