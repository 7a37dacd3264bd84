// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI function: its identity, and the registers in its first BAR.
//!
//! Registers are 32 bits wide unless they say otherwise. A ring's address is a pair of registers,
//! low half first.

use crate::{limits::PAGE_SIZE, DoorbellPage, Eqn};

/// The PCI vendor, Alibaba.
pub const VENDOR_ID: u16 = 0x1ded;
/// The PCI device.
pub const DEVICE_ID: u16 = 0x107f;
/// The BAR with the registers and doorbells.
pub const REGISTER_BAR: u32 = 0;
/// The BAR with the MSI-X table. There is no other memory BAR.
pub const MSIX_BAR: u32 = 2;
/// MSI-X vectors. Vector 0 serves commands and asynchronous events.
pub const MSIX_VECTORS: u32 = 32;

/// The interface's version; zero on a function that does not work.
pub const VERSION: usize = 0x00;
/// The [`Protocol`] that the function speaks.
pub const PROTOCOL: usize = 0x0c;
/// Takes [`RESET`] or [`INIT`].
pub const CONTROL: usize = 0x10;
/// Shows which of [`RESET`] and [`INIT`] has finished.
pub const STATUS: usize = 0x14;
/// The last four bytes of the paired Ethernet device's address; see [`mac_from_registers`].
pub const MAC_LOW: usize = 0x18;
/// The first two bytes of that address.
pub const MAC_HIGH: usize = 0x1c;
/// The address of the command ring.
pub const COMMAND_RING: usize = 0x20;
/// The address of the reply ring.
pub const REPLY_RING: usize = 0x28;
/// The blocks in the command ring, and the entries in the reply ring.
pub const COMMAND_DEPTH: usize = 0x30;
/// The entries in event queue 0, which announces replies.
pub const REPLY_EQ_DEPTH: usize = 0x34;
/// The address of event queue 0.
pub const REPLY_EQ_RING: usize = 0x38;
/// The address of the asynchronous event queue.
pub const AEQ_RING: usize = 0x40;
/// The entries in the asynchronous event queue.
pub const AEQ_DEPTH: usize = 0x48;
/// 64 bits: the asynchronous event queue's [`EventDoorbell`](crate::doorbell::EventDoorbell).
pub const AEQ_DOORBELL: usize = 0x50;
/// 64 bits: the address of the command ring's doorbell record.
pub const COMMAND_RECORD: usize = 0x60;
/// 64 bits: the address of the reply ring's doorbell record.
pub const REPLY_RECORD: usize = 0x68;
/// 64 bits: the address of event queue 0's doorbell record.
pub const REPLY_EQ_RECORD: usize = 0x70;
/// 64 bits: the address of the asynchronous event queue's doorbell record.
pub const AEQ_RECORD: usize = 0x78;
/// 64 bits each: an [`EventDoorbell`](crate::doorbell::EventDoorbell) per event queue.
pub const EQ_DOORBELLS: usize = 0x100;
/// 64 bits: the command ring's [`WorkDoorbell`](crate::doorbell::WorkDoorbell), with no QPN.
pub const COMMAND_DOORBELL: usize = 0x200;
/// 64 bits: the reply ring's [`CompletionDoorbell`](crate::doorbell::CompletionDoorbell).
pub const REPLY_DOORBELL: usize = 0x300;

/// In [`CONTROL`], forgets every object and ring. In [`STATUS`], that is done.
pub const RESET: u32 = 1 << 0;
/// In [`CONTROL`], starts the rings that the registers name. In [`STATUS`], that is done.
pub const INIT: u32 = 1 << 1;

/// What [`VERSION`] reads as on a function that must be reset before it is started. The register
/// is big-endian.
pub const VERSION_NEEDING_RESET: u32 = 2u32.swap_bytes();

// The pages of 4 KiB for queues that were created with no doorbell pages of their own.

/// The first send doorbell page. Processes use it if the function has no context doorbells.
pub const KERNEL_FIRST_PAGE: DoorbellPage = DoorbellPage(1);
/// The send doorbell page that the kernel's queue pairs share. After
/// [`ConfigureDevice`](crate::cmd::ConfigureDevice) it alone is counted in the CPU's pages.
pub const KERNEL_SEND_PAGE: DoorbellPage = DoorbellPage(95);
/// The first receive doorbell page.
pub const KERNEL_RECEIVE_PAGE: DoorbellPage = DoorbellPage(97);
/// The completion doorbell page, and the last of these pages.
pub const KERNEL_COMPLETION_PAGE: DoorbellPage = DoorbellPage(121);

codes! {
    /// The transport of a function.
    pub enum Protocol {
        /// RDMA over TCP.
        Iwarp = 0,
        /// RDMA over UDP.
        RoceV2 = 1,
    }
}

impl DoorbellPage {
    /// The page's offset in the BAR, if pages are 4 KiB.
    pub const fn offset(self) -> usize {
        self.offset_in(PAGE_SIZE)
    }

    /// The page's offset in the BAR, if pages are `page_size` bytes.
    pub const fn offset_in(self, page_size: usize) -> usize {
        self.0 as usize * page_size
    }
}

/// The offset of an event queue's doorbell.
pub const fn eq_doorbell(eqn: Eqn) -> usize {
    EQ_DOORBELLS + eqn.0 as usize * 8
}

/// The Ethernet address that [`MAC_LOW`] and [`MAC_HIGH`] hold.
pub const fn mac_from_registers(low: u32, high: u32) -> [u8; 6] {
    let ([_, _, a, b], [c, d, e, f]) = (high.to_be_bytes(), low.to_be_bytes());
    [a, b, c, d, e, f]
}

/// The values of [`MAC_LOW`] and [`MAC_HIGH`], in that order.
pub const fn mac_to_registers([a, b, c, d, e, f]: [u8; 6]) -> (u32, u32) {
    (
        u32::from_be_bytes([c, d, e, f]),
        u32::from_be_bytes([0, 0, a, b]),
    )
}
