// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands about the whole function, and its doorbell pages.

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
    /// Asks for the [`Capabilities`].
    QueryDevice;
    /// Asks for the [`Firmware`].
    QueryFirmware;
    /// Asks for the [`Limits`](crate::extended::Limits) of the extensions.
    QueryLimits;
}

layout! {
    /// What a function can do.
    pub struct Capabilities[2] {
        /// log2 of the bytes in the largest region.
        pub log2_region_size: u8 = bits(0, 7, 0),
        /// log2 of the number of address handles.
        pub log2_address_handles: u8 = bits(0, 15, 8),
        /// log2 of the entries in the deepest receive queue.
        pub log2_receive_depth: u8 = bits(0, 23, 16),
        /// It has [`AllocDoorbells`].
        pub context_doorbells: bool = bit(0, 27),
        /// A region's table may have several levels.
        pub table_levels: bool = bit(0, 29),
        /// It has atomics.
        pub atomics: bool = bit(0, 31),
        /// log2 of the entries in the deepest completion queue.
        pub log2_completion_depth: u8 = bits(0, 47, 40),
        /// log2 of the number of GIDs.
        pub log2_gids: u8 = bits(0, 51, 48),
        /// log2 of the number of memory windows, which no base command makes.
        pub log2_windows: u8 = bits(8, 7, 0),
        /// The number of queue pairs, in units of 1024.
        pub qp_blocks: u16 = bits(8, 27, 16),
        /// The default congestion control algorithm, for iWARP.
        pub congestion_control: u8 = bits(8, 31, 28),
        /// The local key under which a privileged queue pair names any bus address.
        pub dma_key: Key = bits(8, 63, 32),
    }

    /// The firmware's identity.
    pub struct Firmware[2] {
        /// Its version.
        pub version: u32 = bytes(0, 4),
    }

    /// Tells the adapter about the machine.
    pub struct ConfigureDevice[2] {
        /// log2 of the CPU's page size, in which doorbell pages are then counted.
        pub page_shift: Option<u8> = bits(8, 4, 0).when(bit(8, 31)),
    }

    /// Tells the adapter the paired Ethernet device's MTU.
    pub struct ConfigureMtu[2] {
        /// The MTU, in bytes.
        pub mtu: u32 = bytes(8, 4),
    }

    /// Asks for a context's own [`Doorbells`].
    pub struct AllocDoorbells[2] {
        /// A page for send queues is wanted.
        pub send: bool = bit(8, 0),
        /// A page for receive queues is wanted.
        pub receive: bool = bit(8, 1),
        /// A page for completion queues is wanted.
        pub completion: bool = bit(8, 2),
    }

    /// A context's doorbell pages, by the names that the commands give them.
    ///
    /// Two of them are rung crosswise: see [`Self::rung_for_receives`].
    pub struct Doorbells[2] {
        /// For send queues.
        pub send: DoorbellPage = bits(0, 15, 0),
        /// For completion queues.
        pub completion: DoorbellPage = bits(0, 47, 32),
        /// For receive queues.
        pub receive: DoorbellPage = bits(0, 63, 48),
    }

    /// Returns doorbell pages.
    pub struct FreeDoorbells[3] {
        /// The page for receive queues.
        pub receive: Option<DoorbellPage> = bytes(12, 2).when(bit(8, 1)),
        /// The page for send queues.
        pub send: Option<DoorbellPage> = bytes(14, 2).when(bit(8, 0)),
        /// The page for completion queues.
        pub completion: Option<DoorbellPage> = bytes(18, 2).when(bit(8, 2)),
    }
}

impl Doorbells {
    /// The page that takes receive doorbells.
    ///
    /// Upstream's driver names `receive` when it creates a queue pair and `completion` when it
    /// creates a completion queue, but has each kind of doorbell rung on the other's page. Nothing
    /// else is known to work on a card.
    pub const fn rung_for_receives(&self) -> DoorbellPage {
        self.completion
    }

    /// The page that takes completion doorbells.
    pub const fn rung_for_completions(&self) -> DoorbellPage {
        self.receive
    }
}

impl Capabilities {
    /// Queue pair numbers are below this.
    pub const fn queue_pairs(&self) -> u32 {
        self.qp_blocks as u32 * 1024
    }

    /// Completion queue numbers are below this.
    pub const fn completion_queues(&self) -> u32 {
        self.queue_pairs() * 2
    }

    /// Region indices are below this.
    pub const fn regions(&self) -> u32 {
        self.queue_pairs() * 2
    }
}
