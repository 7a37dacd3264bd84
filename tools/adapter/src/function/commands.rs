// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command queue. Commands run in order, each between two steps of the queue pairs.

use std::task::Poll;

use ferrule_hw::cmd::{self, Command, Firmware, GetStats, Reply};
use ferrule_hw::extended::{DetachGroup, Enable, FEATURE_EVENT_HINTS, ReregisterRegion};
use ferrule_hw::limits::PAGE_SHIFT;
use ferrule_hw::regs::Protocol;
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress};
use tracing::debug;

use super::Function;
use super::contexts::Owner;
use super::cq::Cq;
use super::eq::REPLY_EQ;
use super::limits::{self, CAPABILITIES, FIRMWARE_VERSION, LIMITS, LOG2_SHORT_RING};
use super::pages::Ring;
use super::refusal::{Refusal, require};
use super::srq::Srq;
use crate::dma::AddressSpace;

/// What a command has come to: a reply's data or error code, or that it needs another turn.
pub(super) type Outcome = Result<Poll<[u64; 2]>, Refusal>;

/// Commands that a function may run in one turn.
const BUDGET: usize = 8;

pub(super) struct CommandQueue {
    ring: Ring,
    producer: u16,
    consumer: u16,
    /// A command that needs more turns, with its index. Later ones wait for it.
    unfinished: Option<(u16, Command)>,
    pub(super) replies: Cq,
}

impl CommandQueue {
    pub(super) fn new(
        commands: DmaAddress,
        replies: DmaAddress,
        reply_record: DmaAddress,
        depth: Depth,
    ) -> Result<Self, Refusal> {
        require(depth.entries() >= cmd::BLOCKS.into() && depth.log2() <= LOG2_SHORT_RING)?;
        let replies = Ring::contiguous(replies, depth);
        Ok(Self {
            ring: Ring::contiguous(commands, depth),
            producer: 0,
            consumer: 0,
            unfinished: None,
            replies: Cq::new(Cqn(0), replies, REPLY_EQ, reply_record, Owner::Kernel),
        })
    }

    /// Takes a doorbell's index, unless it claims more than the ring holds.
    pub(super) fn announce(&mut self, producer: u16) {
        if u32::from(producer.wrapping_sub(self.consumer)) <= self.ring.depth.entries() {
            self.producer = producer;
        }
    }

    pub(super) fn has_work(&self) -> bool {
        self.unfinished.is_some() || self.producer.wrapping_sub(self.consumer) >= cmd::BLOCKS
    }

    /// Takes the next command, with its index.
    fn pop(
        &mut self,
        protocol: Protocol,
        memory: &AddressSpace,
    ) -> Option<(u16, Result<Command, Refusal>)> {
        if !self.has_work() {
            return None;
        }
        if let Some((index, command)) = self.unfinished.take() {
            return Some((index, Ok(command)));
        }
        let index = self.consumer;
        self.consumer = index.wrapping_add(cmd::BLOCKS);
        let mut words = [0; cmd::WORDS];
        let read = self
            .ring
            .read(memory, index.into(), &mut words)
            .map_err(Refusal::from);
        Some((
            index,
            read.and_then(|()| Ok(Command::decode(&words, protocol)?)),
        ))
    }
}

impl Function {
    pub(super) fn run_commands(&mut self, memory: &AddressSpace) {
        for _ in 0..BUDGET {
            let next = (self.commands.as_mut()).and_then(|queue| queue.pop(self.protocol, memory));
            let Some((index, command)) = next else {
                return;
            };
            let outcome = command.and_then(|command| self.execute_or_refuse(&command, memory));
            self.follow_up(memory);
            let (Some(queue), shared) = (&mut self.commands, &mut self.shared) else {
                return;
            };
            let (error, data) = match outcome {
                Ok(Poll::Ready(data)) => (0, data),
                Ok(Poll::Pending) => {
                    queue.unfinished = command.ok().map(|command| (index, command));
                    return;
                }
                Err(refusal) => {
                    debug!("{}: refused as {refusal:?}: {command:x?}", shared.mac);
                    (refusal as u8, [0; 2])
                }
            };
            let encode = |owner| Reply { index, error, data }.encode(owner);
            (queue.replies).push(memory, &mut shared.events, shared.now, false, encode);
        }
    }

    pub(super) fn execute(&mut self, command: &Command, memory: &AddressSpace) -> Outcome {
        let (extended, shared) = (self.is_extended(), &mut self.shared);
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
                require(device.page_shift.is_none_or(|shift| shift == PAGE_SHIFT))?;
            }
            Command::ConfigureMtu(ethernet) => shared.mtu = limits::path_mtu(ethernet.mtu),
            Command::GetStats(buffer) => write_stats(&shared.stats.encode(), buffer, memory)?,
            Command::CreateEq(eq) => shared.events.create(eq)?,
            Command::DestroyEq(eq) => shared.events.destroy(eq.eqn)?,
            Command::CreateCq(cq) => self.create_cq(cq, None)?,
            Command::DestroyCq(cq) => self.destroy_cq(cq.cqn)?,
            Command::RegisterRegion(region) => shared.regions.register(region, region.access)?,
            Command::DeregisterRegion(region) => shared.regions.deregister(region.key)?,
            Command::SetGid(gid) => shared.addresses.set_gid(gid, None)?,
            Command::CreateAh(ah) => shared.addresses.create_handle(ah)?,
            Command::DestroyAh(ah) => shared.addresses.destroy_handle(ah)?,
            Command::CreateQp(qp) => self.create_qp(qp, None)?,
            Command::DestroyQp(qp) => self.destroy_qp(qp.qpn, memory)?,
            Command::ModifyQp(change) => self.modify_qp(change, None, memory)?,
            Command::ModifyIwarpQp(change) => self.modify_iwarp_qp(change, memory)?,
            Command::Reflush(flush) => {
                // Drivers send it from delayed work, which a reset may have overtaken.
                let qp = self.qps.find(flush.qpn.0)?;
                if qp.has_failed() {
                    qp.announce_sends(flush.send_producer);
                    qp.announce_receives(flush.receive_producer);
                    self.schedule.wake(flush.qpn);
                }
            }
            Command::Enable(Enable { features }) => {
                // A function that announces nothing does not know the command.
                require((self.announcement).is_some_and(|offer| features & !offer.features == 0))?;
                self.features |= features;
                shared.events.hints = self.features & FEATURE_EVENT_HINTS != 0;
            }

            // Every command below is an extension.
            _ if !extended => return Err(Refusal::Invalid),
            Command::QueryLimits(_) => return answer(LIMITS.encode()),
            Command::GetWireStats(buffer) => {
                write_stats(&shared.counters.encode(), &buffer.base, memory)?;
            }
            Command::SetVlanGid(gid) => shared.addresses.set_gid(&gid.base, Some(gid.vlan))?,
            Command::CreateExtendedCq(cq) => self.create_cq(&cq.base, Some(cq))?,
            Command::ResizeCq(change) => {
                let progress = shared
                    .cqs
                    .find(change.cqn.0)?
                    .resize(&change.ring, memory)?;
                return Ok(progress.map(|()| [0; 2]));
            }
            Command::ModerateCq(change) => {
                (shared.cqs.find(change.cqn.0)?).moderate(change, memory, &mut shared.events)?;
            }
            Command::RegisterExtendedRegion(region) => {
                shared.regions.register(&region.base, region.access)?;
            }
            Command::ReregisterRegion(ReregisterRegion { region }) => {
                shared.regions.reregister(&region.base, region.access)?;
            }
            Command::AllocWindow(window) => shared.regions.allocate_window(window)?,
            Command::CreateSrq(srq) => shared.srqs.insert(srq.srqn.0, Srq::new(srq)?)?,
            Command::ModifySrq(change) => {
                shared.srqs.find(change.srqn.0)?.modify(change, memory)?
            }
            Command::QuerySrq(srq) => {
                return answer(shared.srqs.find(srq.srqn.0)?.status().encode());
            }
            Command::DestroySrq(srq) => shared.destroy_srq(srq.srqn)?,
            Command::CreateExtendedQp(qp) => self.create_qp(&qp.base, Some(qp))?,
            Command::ModifyExtendedQp(change) => {
                self.modify_qp(&change.base, Some(change), memory)?
            }
            Command::ConnectIwarpQp(handover) => self.connect_qp(handover, memory)?,
            Command::AttachGroup(member) => self.attach(member)?,
            Command::DetachGroup(DetachGroup { member }) => {
                self.groups.detach(member.gid, member.qpn)?
            }
        }
        answer([0; 2])
    }
}

fn write_stats(words: &[u64], buffer: &GetStats, memory: &AddressSpace) -> Result<(), Refusal> {
    require(buffer.length as usize >= size_of_val(words))?;
    // Word by word, because the buffer may cross pages.
    for (offset, word) in (0..).step_by(size_of::<u64>()).zip(words) {
        memory.publish(buffer.address.offset(offset), &[*word])?;
    }
    Ok(())
}
