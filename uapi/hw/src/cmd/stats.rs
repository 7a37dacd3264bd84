// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The port's counters.

use crate::{
    layout::{bytes, Field, Span},
    DmaAddress, Malformed,
};

layout! {
    /// Has the adapter write its [`Stats`] to memory.
    pub struct GetStats[4] {
        /// Where they go.
        pub address: DmaAddress = bytes(16, 8),
        /// The room there, in bytes.
        pub length: u32 = bytes(24, 4),
    }
}

/// The one list that gives the counters their order, their fields and their names for users.
macro_rules! counters {
    ($($(#[$meta:meta])* $field:ident = $name:literal,)*) => {
        /// The port's counters.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Stats {$(
            $(#[$meta])*
            pub $field: u64,
        )*}

        impl Stats {
            /// The counters' names in `rdma statistic`, which are the same on every ERDMA driver.
            pub const NAMES: &'static [&'static core::ffi::CStr] = &[$($name),*];

            /// The counters, in the order of [`Self::NAMES`].
            pub const fn values(&self) -> [u64; Self::NAMES.len()] {
                [$(self.$field),*]
            }

            const fn from_values([$($field),*]: [u64; Self::NAMES.len()]) -> Self {
                Self { $($field),* }
            }
        }
    };
}

counters! {
    /// Send requests taken.
    tx_requests = c"tx_reqs_cnt",
    /// Packets sent.
    tx_packets = c"tx_packets_cnt",
    /// Bytes sent.
    tx_bytes = c"tx_bytes_cnt",
    /// Packets that could not be sent.
    tx_drops = c"tx_disable_drop_cnt",
    /// Outgoing packets over the limit on bytes per second.
    tx_byte_limit_drops = c"tx_bps_limit_drop_cnt",
    /// Outgoing packets over the limit on packets per second.
    tx_packet_limit_drops = c"tx_pps_limit_drop_cnt",
    /// Packets received.
    rx_packets = c"rx_packets_cnt",
    /// Bytes received.
    rx_bytes = c"rx_bytes_cnt",
    /// Packets that no queue pair could take.
    rx_drops = c"rx_disable_drop_cnt",
    /// Incoming packets over the limit on bytes per second.
    rx_byte_limit_drops = c"rx_bps_limit_drop_cnt",
    /// Incoming packets over the limit on packets per second.
    rx_packet_limit_drops = c"rx_pps_limit_drop_cnt",
}

impl Stats {
    /// Words in the buffer that [`GetStats`] fills.
    pub const WORDS: usize = 32;

    const MAGIC: u16 = 0x5566;
    const MAGIC_AT: Span = bytes(0, 2);
    const VALUES_AT: Span = bytes(16, 8);

    /// The buffer's words.
    pub fn encode(&self) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        Self::MAGIC.put(&mut words, Self::MAGIC_AT);
        self.values().put(&mut words, Self::VALUES_AT);
        words
    }

    /// The counters in a buffer.
    pub fn decode(words: &[u64]) -> Result<Self, Malformed> {
        if u16::get(words, Self::MAGIC_AT)? != Self::MAGIC {
            return Err(Malformed("Stats"));
        }
        Field::get(words, Self::VALUES_AT).map(Self::from_values)
    }
}
