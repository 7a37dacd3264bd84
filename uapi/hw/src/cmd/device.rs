// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that query and configure the device, and that allocate doorbell pages.

use crate::{
    layout::{bit, bits, bytes, Field, Span},
    DoorbellPage, Key, Malformed,
};

/// Declares commands that have no fields.
macro_rules! bare_commands {
    ($($(#[$meta:meta])* $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name;

        impl Field for $name {
            fn put(&self, _: &mut [u64], _: Span) {}

            fn get(_: &[u64], _: Span) -> Result<Self, Malformed> {
                Ok(Self)
            }
        }
    )*};
}

bare_commands! {
    /// Queries the device's [`Capabilities`].
    QueryDevice;
    /// Queries the device's [`Firmware`] version.
    QueryFirmware;
    /// Queries the [`Limits`](crate::extended::Limits) of the extensions.
    QueryLimits;
}

layout! {
    /// The reply to [`QueryDevice`]: the device's limits and optional features.
    pub struct Capabilities[2] {
        /// log2 of the maximum MR size in bytes.
        pub log2_mr_size: u8 = bits(0, 7, 0),
        /// log2 of the maximum number of address handles.
        pub log2_address_handles: u8 = bits(0, 15, 8),
        /// log2 of the maximum number of WQEs in an RQ.
        pub log2_receive_depth: u8 = bits(0, 23, 16),
        /// Whether [`AllocDoorbells`] is supported.
        pub context_doorbells: bool = bit(0, 27),
        /// Whether an MR's page table may have several levels.
        pub table_levels: bool = bit(0, 29),
        /// Whether atomics are supported.
        pub atomics: bool = bit(0, 31),
        /// log2 of the maximum number of CQEs in a CQ.
        pub log2_completion_depth: u8 = bits(0, 47, 40),
        /// log2 of the size of the GID table.
        pub log2_gids: u8 = bits(0, 51, 48),
        /// log2 of the maximum number of memory windows. No base command can create one.
        pub log2_mws: u8 = bits(8, 7, 0),
        /// The maximum number of QPs, in units of 1024.
        pub qp_blocks: u16 = bits(8, 27, 16),
        /// The default congestion control algorithm, for iWARP.
        pub congestion_control: u8 = bits(8, 31, 28),
        /// The local DMA L_Key, with which a privileged QP can access any DMA address.
        pub dma_key: Key = bits(8, 63, 32),
    }

    /// The reply to [`QueryFirmware`].
    pub struct Firmware[2] {
        /// The firmware version.
        pub version: u32 = bytes(0, 4),
    }

    /// Tells the adapter the CPU's page size.
    pub struct ConfigureDevice[2] {
        /// log2 of the CPU's page size, which becomes the unit of doorbell page indices.
        pub page_shift: Option<u8> = bits(8, 4, 0).when(bit(8, 31)),
    }

    /// Tells the adapter the MTU of the paired Ethernet device.
    pub struct ConfigureMtu[2] {
        /// The MTU, in bytes.
        pub mtu: u32 = bytes(8, 4),
    }

    /// Allocates [`Doorbells`] for a user context.
    pub struct AllocDoorbells[2] {
        /// Whether to allocate an SQ doorbell page.
        pub send: bool = bit(8, 0),
        /// Whether to allocate an RQ doorbell page.
        pub receive: bool = bit(8, 1),
        /// Whether to allocate a CQ doorbell page.
        pub completion: bool = bit(8, 2),
    }

    /// The reply to [`AllocDoorbells`]: a context's doorbell pages, as they are named in commands.
    ///
    /// The RQ and CQ pages swap roles when doorbells are rung; see [`Self::rq_doorbell_page`].
    pub struct Doorbells[2] {
        /// The page to name for an SQ.
        pub send: DoorbellPage = bits(0, 15, 0),
        /// The page to name for a CQ.
        pub completion: DoorbellPage = bits(0, 47, 32),
        /// The page to name for an RQ.
        pub receive: DoorbellPage = bits(0, 63, 48),
    }

    /// Frees a user context's doorbell pages.
    pub struct FreeDoorbells[3] {
        /// The RQ doorbell page.
        pub receive: Option<DoorbellPage> = bytes(12, 2).when(bit(8, 1)),
        /// The SQ doorbell page.
        pub send: Option<DoorbellPage> = bytes(14, 2).when(bit(8, 0)),
        /// The CQ doorbell page.
        pub completion: Option<DoorbellPage> = bytes(18, 2).when(bit(8, 2)),
    }
}

impl Doorbells {
    /// Returns the page on which RQ doorbells are rung.
    ///
    /// Upstream's driver passes `receive` to the command that creates a QP, and `completion` to the
    /// one that creates a CQ. However, RQ doorbells are then rung on `completion`, and CQ doorbells
    /// on `receive`. No other arrangement is known to work on a card.
    pub const fn rq_doorbell_page(&self) -> DoorbellPage {
        self.completion
    }

    /// Returns the page on which CQ doorbells are rung.
    pub const fn cq_doorbell_page(&self) -> DoorbellPage {
        self.receive
    }
}

impl Capabilities {
    /// Returns the maximum number of QPs, which also bounds QP numbers.
    pub const fn queue_pairs(&self) -> u32 {
        self.qp_blocks as u32 * 1024
    }

    /// Returns the maximum number of CQs, which also bounds CQ numbers.
    pub const fn completion_queues(&self) -> u32 {
        self.queue_pairs() * 2
    }

    /// Returns the maximum number of MRs, which also bounds MR indices.
    pub const fn regions(&self) -> u32 {
        self.queue_pairs() * 2
    }
}
