// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command queue. Commands run in order, each between two steps of the queue pairs.

use std::task::Poll;

use ferrule_hw::cmd::{self, Command, Reply};
use ferrule_hw::regs::Protocol;
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress};
use tracing::debug;

use super::Function;
use super::card::{Variation, Violation};
use super::contexts::Owner;
use super::cq::Cq;
use super::eq::REPLY_EQ;
use super::limits::LOG2_SHORT_RING;
use super::pages::Ring;
use super::refusal::{Refusal, require};
use crate::dma::AddressSpace;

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
            let resumed = (self.commands.as_ref()).is_some_and(|queue| queue.unfinished.is_some());
            let next = (self.commands.as_mut()).and_then(|queue| queue.pop(self.protocol, memory));
            let Some((index, command)) = next else {
                return;
            };
            if command == Err(Refusal::Invalid) {
                self.report_violation(Violation::UnknownCommand);
            }
            let outcome = command.and_then(|command| match resumed {
                true => self.execute(&command, memory),
                false => self.execute_or_refuse(&command, memory),
            });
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
            let index = match shared.variations.has(Variation::WrappedIndices) {
                true => u16::try_from(queue.ring.depth.slot(index.into())).unwrap_or(index),
                false => index,
            };
            let encode = |owner| Reply { index, error, data }.encode(owner);
            (queue.replies).push(memory, &mut shared.events, shared.now, false, encode);
            // A notice is about the connections of now, which the next command might replace.
            if self.has_notices() {
                return;
            }
        }
    }
}
