// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The registers at the start of the first BAR, and the clock.

use ferrule_hw::DmaAddress;
use ferrule_hw::extended::CLOCK_OFFSET;
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_hw::regs;
use ferrule_hw::ring::Depth;
use tracing::debug;

use super::card::{Variation, Violation};
use super::commands::CommandQueue;
use super::eq::{ASYNC_EQ, Events, REPLY_EQ};
use super::refusal::Refusal;
use super::{Function, limits, ticks};
use crate::dma::AddressSpace;

/// The end of the registers that describe rings.
const END: usize = regs::AEQ_RECORD + 8;

/// What the driver wrote about its rings. It takes effect at INIT.
#[derive(Clone, Copy, Default)]
pub(super) struct Registers([u32; END / 4]);

impl Registers {
    fn index(offset: usize) -> Option<usize> {
        ((regs::COMMAND_RING..END).contains(&offset) && offset % 4 == 0).then_some(offset / 4)
    }

    fn get(&self, offset: usize) -> u32 {
        Self::index(offset).map_or(0, |index| self.0[index])
    }

    fn address(&self, offset: usize) -> DmaAddress {
        DmaAddress(u64::from(self.get(offset)) | (u64::from(self.get(offset + 4)) << 32))
    }

    fn depth(&self, offset: usize) -> Result<Depth, Refusal> {
        Depth::exactly(self.get(offset)).ok_or(Refusal::Invalid)
    }

    /// Returns whether each ring and each record has been given an address.
    fn are_complete(&self) -> bool {
        let rings = [
            regs::COMMAND_RING,
            regs::REPLY_RING,
            regs::REPLY_EQ_RING,
            regs::AEQ_RING,
        ];
        let records = (regs::COMMAND_RECORD..END).step_by(8);
        (rings.into_iter().chain(records)).all(|offset| self.address(offset).0 != 0)
    }

    fn rings(&self) -> Result<(CommandQueue, Events), Refusal> {
        let mut events = Events::new();
        events.add(
            REPLY_EQ,
            self.address(regs::REPLY_EQ_RING),
            self.depth(regs::REPLY_EQ_DEPTH)?,
            0,
        )?;
        events.add(
            ASYNC_EQ,
            self.address(regs::AEQ_RING),
            self.depth(regs::AEQ_DEPTH)?,
            0,
        )?;
        let commands = CommandQueue::new(
            self.address(regs::COMMAND_RING),
            self.address(regs::REPLY_RING),
            self.address(regs::REPLY_RECORD),
            self.depth(regs::COMMAND_DEPTH)?,
        )?;
        Ok((commands, events))
    }
}

impl Function {
    /// Reads the 8 bytes at `offset`, all at one moment.
    pub(crate) fn read(&self, offset: usize) -> u64 {
        if self.is_extended() && self.contexts.classify(offset).is_some() {
            return match (offset % PAGE_SIZE).checked_sub(CLOCK_OFFSET) {
                Some(byte @ (0 | 4)) => ticks(self.shared.now, self.shared.paused) >> (8 * byte),
                _ => 0,
            };
        }
        u64::from(self.read32(offset)) | (u64::from(self.read32(offset.saturating_add(4))) << 32)
    }

    fn read32(&self, offset: usize) -> u32 {
        let (mac_low, mac_high) = regs::mac_to_registers(self.mac().0);
        match offset {
            regs::VERSION if self.shared.variations.has(Variation::StaleStatus) => {
                regs::VERSION_NEEDING_RESET
            }
            regs::VERSION => limits::INTERFACE_VERSION,
            regs::PROTOCOL => self.protocol as u32,
            regs::STATUS if self.commands.is_some() || self.is_stale => regs::INIT,
            regs::STATUS => regs::RESET,
            regs::MAC_LOW => mac_low,
            regs::MAC_HIGH => mac_high,
            _ => self.registers.get(offset),
        }
    }

    pub(crate) fn write32(&mut self, offset: usize, value: u32) {
        self.trace_register(offset, Some(value));
        match (offset, Registers::index(offset)) {
            (regs::CONTROL, _) if value & regs::RESET != 0 => {
                self.reset();
                self.is_stale = false;
            }
            (regs::CONTROL, _) if value & regs::INIT != 0 && !self.is_stale => self.init(),
            (_, Some(index)) => self.registers.0[index] = value,
            (_, None) => {}
        }
    }

    pub(crate) fn write64(&mut self, offset: usize, value: u64, memory: &AddressSpace) {
        if offset < END && offset != regs::AEQ_DOORBELL {
            self.write32(offset, (value & 0xffff_ffff) as u32);
            self.write32(offset + 4, (value >> 32) as u32);
        } else if offset % 8 == 0 {
            self.ring(offset, value, memory);
        }
    }

    /// Starts afresh on the rings that the registers name, even if no reset came first.
    fn init(&mut self) {
        let registers = self.registers;
        self.reset();
        self.registers = registers;
        if !registers.are_complete() {
            self.report_violation(Violation::EarlyInit);
        }
        match registers.rings() {
            Ok((commands, events)) if self.bus_master => {
                self.commands = Some(commands);
                self.shared.events = events;
            }
            Ok(_) => debug!("{}: INIT refused: bus mastering is off", self.mac()),
            Err(_) => debug!("{}: INIT refused: a ring's depth is invalid", self.mac()),
        }
    }
}
