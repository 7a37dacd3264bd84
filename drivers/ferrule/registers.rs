// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The register BAR.

use crate::{
    ring::Ring,
    timeout::Timeout, //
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
    prelude::*,
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use kernel_ext::sync::MaySleep;

/// The least that the BAR holds: the registers, and the doorbell pages that have fixed places.
const SIZE: usize = regs::KERNEL_COMPLETION_PAGE.offset() + limits::PAGE_SIZE;

const RESET_SECONDS: u32 = 2;

/// The function's registers. Dropping them resets it, and takes it off the bus.
pub(crate) struct Registers<'a> {
    pub(crate) pdev: &'a pci::Device<Bound>,
    bar: pci::Bar<'a, SIZE>,
}

impl<'a> Registers<'a> {
    pub(crate) fn new(pdev: &'a pci::Device<Bound>) -> Result<Self> {
        let bar = pdev.iomap_region_sized(regs::REGISTER_BAR, c"ferrule")?;
        Ok(Self { pdev, bar })
    }

    /// Whether the BAR has a doorbell at `offset`.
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

    /// Tells the adapter where `ring` and its doorbell record are.
    pub(crate) fn place(&self, ring: &Ring, ring_offset: usize, record_offset: usize) -> Result {
        let DmaAddress(address) = ring.address();
        self.write(ring_offset + 4, (address >> 32) as u32)?;
        self.write(ring_offset, address as u32)?;
        self.bar.try_write64(ring.record_address().0, record_offset)
    }

    /// Stores `doorbell` in `ring`'s record, and writes it at `offset` unless the adapter is
    /// watching that record.
    pub(crate) fn ring(&self, ring: &Ring, offset: usize, doorbell: u64) {
        ring.set_record(doorbell);
        if ring.is_watched() {
            return;
        }
        // Every caller's offset is that of a kernel doorbell, which is in the BAR.
        let _ = self.bar.try_write64(doorbell, offset);
    }

    /// Resets a function that asks for it, or that an earlier kernel has left running.
    pub(crate) fn reset_if_in_use(&self, sleep: &MaySleep) -> Result {
        if self.read(regs::VERSION)? == regs::VERSION_NEEDING_RESET {
            return self.control(regs::RESET, RESET_SECONDS, sleep);
        }
        if self.read(regs::STATUS)? & regs::INIT != 0 {
            // Other versions are not known to say when they are done.
            let _ = self.control(regs::RESET, RESET_SECONDS, sleep);
        }
        Ok(())
    }

    /// Asks for [`regs::INIT`] or [`regs::RESET`], and waits up to `seconds` until it is done.
    pub(crate) fn control(&self, request: u32, seconds: u32, _: &MaySleep) -> Result {
        self.write(regs::CONTROL, request)?;
        let mut timeout = Timeout::start(seconds);
        loop {
            let late = timeout.has_expired(self);
            match self.read(regs::STATUS)? {
                // This is what a function that has left the bus reads as.
                u32::MAX => return Err(ENODEV),
                status if status & request != 0 => return Ok(()),
                _ if late => return Err(ETIMEDOUT),
                _ => fsleep(Delta::from_millis(1)),
            }
        }
    }
}

impl Drop for Registers<'_> {
    fn drop(&mut self) {
        // Whether or not it answers, the function reaches no memory after the second step.
        let _ = self.control(regs::RESET, RESET_SECONDS, &MaySleep::claim());
        kernel_ext::pci::stop_dma(self.pdev);
    }
}
