// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads and writes of the register BAR.

use ferrule_hw::extended::CLOCK_OFFSET;
use ferrule_hw::limits::PAGE_SIZE;
use ferrule_hw::regs;
use tracing::debug;

use super::Device;
use crate::card::RuleViolation;
use crate::dma::Dma;
use crate::limits::INTERFACE_VERSION;
use crate::registers::REGISTERS_END;
use crate::resources::ticks;
use crate::sabotage::Behavior;
use crate::variation::Variation;

impl Device {
    /// Reads the 8 bytes at `offset`, so that both halves of the clock are from one moment.
    pub fn mmio_read(&self, offset: usize) -> u64 {
        if self.behavior() == Behavior::Dead {
            return u64::MAX;
        }
        self.trace_register(offset, None);
        if self.is_extended() && self.contexts.classify(offset).is_some() {
            return match (offset % PAGE_SIZE).checked_sub(CLOCK_OFFSET) {
                Some(byte @ (0 | 4)) => {
                    ticks(self.resources.now, self.resources.paused) >> (8 * byte)
                }
                _ => 0,
            };
        }
        u64::from(self.read32(offset)) | (u64::from(self.read32(offset.saturating_add(4))) << 32)
    }

    fn read32(&self, offset: usize) -> u32 {
        let (mac_low, mac_high) = regs::mac_to_registers(self.mac().0);
        match offset {
            regs::VERSION if self.resources.variations.has(Variation::StaleStatus) => {
                regs::VERSION_NEEDING_RESET
            }
            regs::VERSION => INTERFACE_VERSION,
            regs::PROTOCOL => self.config.protocol as u32,
            regs::STATUS if self.commands.is_some() || self.is_stale => regs::INIT,
            regs::STATUS => regs::RESET,
            regs::MAC_LOW => mac_low,
            regs::MAC_HIGH => mac_high,
            _ => self.registers.get(offset),
        }
    }

    /// Writes a 32-bit register.
    pub fn mmio_write32(&mut self, offset: usize, value: u32) {
        if self.behavior().ignores_writes() {
            return;
        }
        self.trace_register(offset, Some(value));
        match offset {
            regs::CONTROL if value & regs::RESET != 0 => {
                self.reset();
                self.is_stale = false;
            }
            regs::CONTROL if value & regs::INIT != 0 && !self.is_stale => self.init(),
            _ => self.registers.set(offset, value),
        }
    }

    /// Rings a doorbell, or writes two adjacent registers.
    pub fn mmio_write64(&mut self, offset: usize, value: u64, memory: &impl Dma) {
        if offset < REGISTERS_END && offset != regs::AEQ_DOORBELL {
            self.mmio_write32(offset, (value & 0xffff_ffff) as u32);
            self.mmio_write32(offset + 4, (value >> 32) as u32);
        } else if offset % 8 == 0 && !self.behavior().ignores_writes() {
            self.ring(offset, value, memory);
        }
    }

    /// Handles INIT: starts on the queues that the registers describe, even if no reset came first.
    fn init(&mut self) {
        let registers = self.registers;
        self.reset();
        self.registers = registers;
        if !registers.are_complete() {
            self.report_violation(RuleViolation::EarlyInit);
        }
        match registers.rings() {
            Ok((commands, events)) if self.bus_master => {
                self.commands = Some(commands);
                self.resources.events = events;
            }
            Ok(_) => debug!("{}: INIT refused: bus mastering is off", self.mac()),
            Err(_) => debug!("{}: INIT refused: a ring's depth is invalid", self.mac()),
        }
    }
}
