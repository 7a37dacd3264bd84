// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers that describe the command queue and the first two EQs.

use ferrule_hw::DmaAddress;
use ferrule_hw::cmd::CommandError;
use ferrule_hw::regs;
use ferrule_hw::ring::Depth;

use crate::command_queue::CommandQueue;
use crate::eq::{ASYNC_EQ, EventQueues, REPLY_EQ};
use crate::refusal::Result;

/// The offset of the end of those registers.
pub(crate) const REGISTERS_END: usize = regs::AEQ_RECORD + 8;

/// The values that the driver has written. They take effect at INIT.
#[derive(Clone, Copy, Default)]
pub(crate) struct Registers([u32; REGISTERS_END / 4]);

impl Registers {
    fn index(offset: usize) -> Option<usize> {
        ((regs::COMMAND_RING..REGISTERS_END).contains(&offset) && offset % 4 == 0)
            .then_some(offset / 4)
    }

    pub(crate) fn set(&mut self, offset: usize, value: u32) {
        if let Some(index) = Self::index(offset) {
            self.0[index] = value;
        }
    }

    pub(crate) fn get(&self, offset: usize) -> u32 {
        Self::index(offset).map_or(0, |index| self.0[index])
    }

    fn address(&self, offset: usize) -> DmaAddress {
        DmaAddress(u64::from(self.get(offset)) | (u64::from(self.get(offset + 4)) << 32))
    }

    fn depth(&self, offset: usize) -> Result<Depth> {
        Depth::exactly(self.get(offset)).ok_or(CommandError::Invalid)
    }

    /// Returns whether every queue and every doorbell record has been given an address.
    pub(crate) fn are_complete(&self) -> bool {
        let rings = [
            regs::COMMAND_RING,
            regs::REPLY_RING,
            regs::REPLY_EQ_RING,
            regs::AEQ_RING,
        ];
        let records = (regs::COMMAND_RECORD..REGISTERS_END).step_by(8);
        (rings.into_iter().chain(records)).all(|offset| self.address(offset).0 != 0)
    }

    /// Sets up the command queue, its EQ and the asynchronous EQ.
    pub(crate) fn rings(&self) -> Result<(CommandQueue, EventQueues)> {
        let mut events = EventQueues::new();
        for (eqn, ring, depth) in [
            (REPLY_EQ, regs::REPLY_EQ_RING, regs::REPLY_EQ_DEPTH),
            (ASYNC_EQ, regs::AEQ_RING, regs::AEQ_DEPTH),
        ] {
            events.add(eqn, self.address(ring), self.depth(depth)?, 0)?;
        }
        let commands = CommandQueue::new(
            self.address(regs::COMMAND_RING),
            self.address(regs::REPLY_RING),
            self.address(regs::REPLY_RECORD),
            self.depth(regs::COMMAND_DEPTH)?,
        )?;
        Ok((commands, events))
    }
}
