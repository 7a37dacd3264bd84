// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command queue. Commands run in order, each between two steps of the queue pairs.

use ferrule_hw::cmd::{self, Command, CreateCq, CreateQp, Firmware, GetStats, ModifyQp, Reply};
use ferrule_hw::extended::{ConnectionAttributes, Enable, FEATURE_CORE, Format};
use ferrule_hw::limits::PAGE_SHIFT;
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress, Qpn};
use tracing::debug;

use super::Function;
use super::contexts::Owner;
use super::cq::Cq;
use super::eq::{ASYNC_EQ, REPLY_EQ, Subject};
use super::limits::{self, CAPABILITIES, FIRMWARE_VERSION, LOG2_SHORT_RING};
use super::pages::Ring;
use super::qp::Qp;
use super::refusal::{Refusal, require};
use crate::dma::AddressSpace;

/// Commands that a function may run in one turn.
const BUDGET: usize = 8;

pub(super) struct CommandQueue {
    ring: Ring,
    producer: u16,
    consumer: u16,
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
        self.producer.wrapping_sub(self.consumer) >= cmd::BLOCKS
    }

    /// Takes the next command, with its index.
    fn pop(&mut self, memory: &AddressSpace) -> Option<(u16, Result<Command, Refusal>)> {
        if !self.has_work() {
            return None;
        }
        let index = self.consumer;
        self.consumer = index.wrapping_add(cmd::BLOCKS);
        let mut words = [0; cmd::WORDS];
        let read = self
            .ring
            .read(memory, index.into(), &mut words)
            .map_err(Refusal::from);
        Some((index, read.and_then(|()| Ok(Command::decode(&words)?))))
    }
}

impl Function {
    pub(crate) fn run_commands(&mut self, memory: &AddressSpace) {
        for _ in 0..BUDGET {
            let Some((index, command)) = self.commands.as_mut().and_then(|queue| queue.pop(memory))
            else {
                return;
            };
            let reply = match command.and_then(|command| self.execute(&command, memory)) {
                Ok(data) => Reply {
                    index,
                    error: 0,
                    data,
                },
                Err(refusal) => {
                    debug!("{}: refused as {refusal:?}: {command:x?}", self.mac());
                    Reply {
                        index,
                        error: refusal as u8,
                        data: [0; 2],
                    }
                }
            };
            if let Some(queue) = &mut self.commands {
                queue
                    .replies
                    .push(memory, &mut self.shared.events, false, |owner| {
                        reply.encode(owner)
                    });
            }
        }
    }

    fn execute(&mut self, command: &Command, memory: &AddressSpace) -> Result<[u64; 2], Refusal> {
        let shared = &mut self.shared;
        let extended = self.features & FEATURE_CORE != 0;
        match command {
            Command::Enable(Enable { features }) => {
                // A function that announces nothing does not know the command.
                require(
                    self.announcement
                        .is_some_and(|offer| features & !offer.features == 0),
                )?;
                self.features |= features;
            }
            Command::CreateExtendedCq(_)
            | Command::CreateExtendedQp(_)
            | Command::ModifyExtendedQp(_)
            | Command::SetVlanGid(_)
            | Command::GetWireStats(_)
                if !extended =>
            {
                return Err(Refusal::Invalid);
            }
            Command::CreateExtendedCq(cq) => self.create_cq(&cq.base, Format::Extended)?,
            Command::CreateExtendedQp(qp) => {
                self.create_qp(&qp.base, Some([qp.send_order, qp.receive_order]))?
            }
            Command::ModifyExtendedQp(change) => {
                self.modify_qp(&change.base, Some(&change.connection), memory)?
            }
            Command::SetVlanGid(gid) => shared.addresses.set_gid(&gid.base, Some(gid.vlan))?,
            Command::GetWireStats(buffer) => {
                write_stats(&shared.counters.encode(), &buffer.base, memory)?
            }
            Command::QueryDevice(_) => return Ok(CAPABILITIES.encode()),
            Command::QueryFirmware(_) => {
                return Ok(Firmware {
                    version: FIRMWARE_VERSION,
                }
                .encode());
            }
            Command::QueryQp(query) => {
                return Ok(self
                    .qps
                    .get(query.qpn.0)
                    .ok_or(Refusal::Missing)?
                    .status()
                    .encode());
            }
            Command::AllocDoorbells(_) => return Ok(self.contexts.allocate()?.encode()),
            Command::FreeDoorbells(pages) => self.contexts.free(pages)?,
            Command::ConfigureDevice(device) => {
                require(device.page_shift.is_none_or(|shift| shift == PAGE_SHIFT))?;
            }
            Command::ConfigureMtu(ethernet) => shared.mtu = limits::path_mtu(ethernet.mtu),
            Command::GetStats(buffer) => write_stats(&shared.stats.encode(), buffer, memory)?,
            Command::CreateEq(eq) => shared.events.create(eq)?,
            Command::DestroyEq(eq) => shared.events.destroy(eq.eqn)?,
            Command::CreateCq(cq) => self.create_cq(cq, Format::Base)?,
            Command::DestroyCq(cq) => self.destroy_cq(cq.cqn)?,
            Command::RegisterRegion(region) => shared.regions.register(region)?,
            Command::DeregisterRegion(region) => shared.regions.deregister(region.key)?,
            Command::SetGid(gid) => shared.addresses.set_gid(gid, None)?,
            Command::CreateAh(ah) => shared.addresses.create_handle(ah)?,
            Command::DestroyAh(ah) => shared.addresses.destroy_handle(ah)?,
            Command::CreateQp(qp) => self.create_qp(qp, None)?,
            Command::DestroyQp(qp) => self.destroy_qp(qp.qpn)?,
            Command::ModifyQp(change) => self.modify_qp(change, None, memory)?,
            Command::Reflush(flush) => {
                // Drivers send it from delayed work, which a reset may have overtaken.
                let qp = self.qps.get_mut(flush.qpn.0).ok_or(Refusal::Missing)?;
                if qp.has_failed() {
                    qp.announce_sends(flush.send_producer);
                    qp.announce_receives(flush.receive_producer);
                    self.schedule.wake(flush.qpn);
                }
            }
        }
        Ok([0; 2])
    }

    fn create_cq(&mut self, command: &CreateCq, format: Format) -> Result<(), Refusal> {
        let owner = self.contexts.owner(command.doorbell)?;
        let cq = Cq::create(command, format, owner, &self.shared.events)?;
        self.shared.cqs.insert(command.cqn.0, cq)?;
        self.contexts.hold(owner);
        Ok(())
    }

    fn destroy_cq(&mut self, cqn: Cqn) -> Result<(), Refusal> {
        if self.shared.cqs.get(cqn.0).is_some_and(|cq| cq.users > 0) {
            return Err(Refusal::Busy);
        }
        let cq = self.shared.cqs.remove(cqn.0)?;
        cq.forget_events(&mut self.shared.events);
        self.contexts.release(cq.owner);
        Ok(())
    }

    /// Creates an extended queue pair if there are `orders` for its send and receive entries.
    fn create_qp(&mut self, command: &CreateQp, orders: Option<[u8; 2]>) -> Result<(), Refusal> {
        let pages = command
            .doorbells
            .into_iter()
            .flat_map(|pages| [pages.send, pages.receive]);
        let owner = self.contexts.owner(pages)?;
        let qp = Qp::new(command, orders, owner)?;
        let cqns = qp.cqns();
        for cqn in cqns {
            require(self.shared.cqs.get(cqn.0).ok_or(Refusal::Missing)?.format == qp.format())?;
        }
        self.qps.insert(command.qpn.0, qp)?;
        self.contexts.hold(owner);
        self.count_users(cqns, |users| users + 1);
        Ok(())
    }

    fn modify_qp(
        &mut self,
        change: &ModifyQp,
        attributes: Option<&ConnectionAttributes>,
        memory: &AddressSpace,
    ) -> Result<(), Refusal> {
        let qp = self.qps.get_mut(change.qpn.0).ok_or(Refusal::Missing)?;
        qp.modify(change, attributes, &mut self.shared, memory)?;
        self.schedule.wake(change.qpn);
        Ok(())
    }

    fn destroy_qp(&mut self, qpn: Qpn) -> Result<(), Refusal> {
        let qp = self.qps.remove(qpn.0)?;
        self.schedule.set_alarm(qpn, None);
        self.shared.events.forget(ASYNC_EQ, Subject::Qp(qpn));
        self.contexts.release(qp.owner);
        self.count_users(qp.cqns(), |users| users - 1);
        Ok(())
    }

    fn count_users(&mut self, cqns: [Cqn; 2], change: impl Fn(u32) -> u32) {
        for cqn in cqns {
            if let Some(cq) = self.shared.cqs.get_mut(cqn.0) {
                cq.users = change(cq.users);
            }
        }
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
