// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command queue. Commands run in order, and never in the middle of a QP's step.

use ferrule_hw::cmd::{self, Command, CommandError};
use ferrule_hw::regs::Protocol;
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress};

use crate::cq::Cq;
use crate::dma::Dma;
use crate::eq::REPLY_EQ;
use crate::limits::LOG2_SHORT_RING;
use crate::page_table::Ring;
use crate::refusal::{Result, require};
use crate::user_context::QueueOwner;

/// The queue of the driver's commands, and the CQ for their replies.
pub(crate) struct CommandQueue {
    pub(crate) ring: Ring,
    producer: u16,
    consumer: u16,
    /// A command that needs more than one round, with its index. Later commands wait for it.
    pub(crate) unfinished: Option<(u16, Command)>,
    pub(crate) replies: Cq,
}

impl CommandQueue {
    pub(crate) fn new(
        commands: DmaAddress,
        replies: DmaAddress,
        reply_record: DmaAddress,
        depth: Depth,
    ) -> Result<Self> {
        require(depth.entries() >= cmd::BLOCKS.into() && depth.log2() <= LOG2_SHORT_RING)?;
        let replies = Ring::contiguous(replies, depth);
        Ok(Self {
            ring: Ring::contiguous(commands, depth),
            producer: 0,
            consumer: 0,
            unfinished: None,
            replies: Cq::new(Cqn(0), replies, REPLY_EQ, reply_record, QueueOwner::Kernel),
        })
    }

    /// Sets the producer index from a doorbell, unless it announces more than the queue can hold.
    pub(crate) fn set_producer(&mut self, producer: u16) {
        if u32::from(producer.wrapping_sub(self.consumer)) <= self.ring.depth.entries() {
            self.producer = producer;
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.unfinished.is_some() || self.producer.wrapping_sub(self.consumer) >= cmd::BLOCKS
    }

    /// Consumes the next command, and returns it with its index.
    pub(crate) fn pop(
        &mut self,
        protocol: Protocol,
        memory: &impl Dma,
    ) -> Option<(u16, Result<Command>)> {
        if !self.has_work() {
            return None;
        }
        if let Some((index, command)) = self.unfinished.take() {
            return Some((index, Ok(command)));
        }
        let index = self.consumer;
        self.consumer = index.wrapping_add(cmd::BLOCKS);
        let mut words = [0; cmd::WORDS];
        let read = self.ring.read(memory, index.into(), &mut words);
        let decode = |()| Ok(Command::decode(&words, protocol)?);
        Some((index, read.map_err(CommandError::from).and_then(decode)))
    }
}
