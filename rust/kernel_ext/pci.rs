// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI: function-level reset and shutdown, bus mastering, and pages of a BAR.
//!
//! C header: [`include/linux/pci.h`](srctree/include/linux/pci.h)

mod adapter;

pub use adapter::{
    Adapter,
    Driver, //
};

use crate::bindings;
use kernel::{
    device::{
        self,
        Bound,
        Core, //
    },
    page::PAGE_SIZE,
    pci,
    prelude::*, //
};

/// One page of a device's I/O memory, which [`bar_page`] returns.
///
/// # Invariants
///
/// `address` is the start of a page of I/O memory that belongs to `device`.
#[derive(Clone, Copy)]
pub struct IoPage<'bound> {
    address: bindings::phys_addr_t,
    device: &'bound device::Device<Bound>,
}

impl IoPage<'_> {
    /// Returns the page's physical address, if the page belongs to `device`.
    pub fn address_in(&self, device: *const bindings::device) -> Option<bindings::phys_addr_t> {
        core::ptr::addr_eq(device, self.device).then_some(self.address)
    }
}

fn as_raw(pdev: &pci::Device<Bound>) -> *mut bindings::pci_dev {
    // `pci::Device` is a transparent wrapper around an `Opaque<pci_dev>`.
    core::ptr::from_ref(pdev).cast_mut().cast()
}

/// Disables bus mastering, after which memory that the PCI device was using may be freed.
///
/// MSI-X interrupts are memory writes, so they stop too. It may be called in any context.
///
/// Corresponds to the C `pci_clear_master`.
pub fn stop_dma(pdev: &pci::Device<Bound>) {
    // SAFETY: The device is valid, and bound to the caller.
    unsafe { bindings::pci_clear_master(as_raw(pdev)) }
}

/// Returns the page at `offset` in a BAR, or fails with `EINVAL` unless a whole page starts there.
pub fn bar_page(pdev: &pci::Device<Bound>, bar: u32, offset: usize) -> Result<IoPage<'_>> {
    // Higher indices are the expansion ROM and the SR-IOV BARs, which may be unassigned.
    if bar >= bindings::PCI_STD_NUM_BARS {
        return Err(EINVAL);
    }
    let (start, length) = (pdev.resource_start(bar)?, pdev.resource_len(bar)?);
    let (offset, size) = (u64::try_from(offset)?, u64::try_from(PAGE_SIZE)?);
    // An I/O port BAR is at most 256 bytes, so it has no whole page.
    if offset.checked_add(size).is_none_or(|end| end > length) || (start + offset) % size != 0 {
        return Err(EINVAL);
    }
    // INVARIANT: The page is aligned, and inside a BAR of the bound device.
    Ok(IoPage {
        address: start + offset,
        device: pdev.as_ref(),
    })
}

/// An enabled PCI device. Dropping it calls `pci_disable_device`.
///
/// # Invariants
///
/// The value owns one count of the PCI device's enable counter.
pub struct Enabled<'bound>(&'bound pci::Device<Bound>);

impl<'bound> Enabled<'bound> {
    /// Enables the PCI device's memory BARs.
    pub fn new(pdev: &'bound pci::Device<Core<'_>>) -> Result<Self> {
        pdev.enable_device_mem()?;
        // INVARIANT: The call above succeeded.
        Ok(Self(pdev))
    }
}

impl Drop for Enabled<'_> {
    fn drop(&mut self) {
        // SAFETY: The device is valid, and this value owns one count of its enable counter.
        unsafe { bindings::pci_disable_device(as_raw(self.0)) }
    }
}
