// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The BAR that holds the control registers and the doorbells.

pub(crate) mod timeout;

use crate::{
    io::ring::Ring,
    prelude::*, //
};
use ferrule_hw::{
    limits,
    regs,
    DmaAddress, //
};
use kernel::{
    device::Bound,
    io::Io,
    pci,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use timeout::Timeout;

/// The smallest BAR that holds the registers and the doorbell pages that have fixed offsets.
const MIN_BAR_SIZE: usize = regs::KERNEL_COMPLETION_PAGE.offset() + limits::PAGE_SIZE;

const RESET_TIMEOUT_SECONDS: u32 = 2;

/// The mapped register BAR. Dropping it resets the adapter and disables bus mastering.
pub(crate) struct Registers<'a> {
    pub(crate) pdev: &'a pci::Device<Bound>,
    bar: pci::Bar<'a, MIN_BAR_SIZE>,
}

impl<'a> Registers<'a> {
    pub(crate) fn new(pdev: &'a pci::Device<Bound>) -> Result<Self> {
        let bar = pdev.iomap_region_sized(regs::REGISTER_BAR, c"ferrule")?;
        Ok(Self { pdev, bar })
    }

    /// Returns whether the BAR is large enough to have a doorbell at `offset`.
    pub(crate) fn has_doorbell(&self, offset: usize) -> bool {
        let length = self.pdev.resource_len(regs::REGISTER_BAR);
        length.is_ok_and(|length| offset as u64 + 8 <= length)
    }

    pub(crate) fn read(&self, offset: usize) -> Result<u32> {
        self.bar.try_read32(offset)
    }

    pub(crate) fn write(&self, offset: usize, value: u32) -> Result {
        self.bar.try_write32(value, offset)
    }

    /// Writes the DMA addresses of `ring` and of its doorbell record to the given registers.
    pub(crate) fn set_ring(&self, ring: &Ring, ring_reg: usize, record_reg: usize) -> Result {
        let DmaAddress(address) = ring.address();
        self.write(ring_reg + 4, (address >> 32) as u32)?;
        self.write(ring_reg, address as u32)?;
        self.bar.try_write64(ring.record_address().0, record_reg)
    }

    /// Stores `value` in the doorbell record of `ring`, and writes it to the doorbell at `offset`.
    #[inline]
    pub(crate) fn ring_doorbell(&self, ring: &Ring, offset: usize, value: u64) {
        ring.write_doorbell_record(value);
        self.write_doorbell(offset, value);
    }

    /// Stores `value` in the doorbell record of `ring`, and writes it to the doorbell at `offset`
    /// unless the adapter is polling that record. The check costs a full memory barrier, and only an
    /// extended adapter ever polls.
    pub(crate) fn ring_unless_suppressed(&self, ring: &Ring, offset: usize, value: u64) {
        ring.write_doorbell_record(value);
        if !ring.is_doorbell_suppressed() {
            self.write_doorbell(offset, value);
        }
    }

    #[inline]
    fn write_doorbell(&self, offset: usize, value: u64) {
        // The write cannot fail, because callers pass only kernel doorbells, which are in the BAR.
        let _ = self.bar.try_write64(value, offset);
    }

    /// Resets an adapter whose version requires it, or that an earlier kernel has left running.
    pub(crate) fn reset_if_needed(&self, sleep: &MaySleep) -> Result {
        if self.read(regs::VERSION)? == regs::VERSION_NEEDING_RESET {
            return self.control(regs::RESET, RESET_TIMEOUT_SECONDS, sleep);
        }
        if self.read(regs::STATUS)? & regs::INIT != 0 {
            // Other versions are not known to report the end of a reset, so a timeout is no error.
            let _ = self.control(regs::RESET, RESET_TIMEOUT_SECONDS, sleep);
        }
        Ok(())
    }

    /// Requests [`regs::INIT`] or [`regs::RESET`], and waits up to `seconds` for it to finish.
    pub(crate) fn control(&self, request: u32, seconds: u32, _: &MaySleep) -> Result {
        self.write(regs::CONTROL, request)?;
        let mut timeout = Timeout::start(seconds);
        loop {
            let expired = timeout.has_expired(self);
            match self.read(regs::STATUS)? {
                // A PCI function that has been removed reads as all ones.
                u32::MAX => return Err(ENODEV),
                status if status & request != 0 => return Ok(()),
                _ if expired => return Err(ETIMEDOUT),
                _ => fsleep(Delta::from_millis(1)),
            }
        }
    }
}

impl Drop for Registers<'_> {
    fn drop(&mut self) {
        // Even if the reset fails, the adapter cannot reach memory once bus mastering is off.
        let _ = self.control(regs::RESET, RESET_TIMEOUT_SECONDS, &MaySleep::check());
        kernel_ext::pci::stop_dma(self.pdev);
    }
}
