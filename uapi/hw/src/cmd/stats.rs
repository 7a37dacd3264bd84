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

const MAGIC: u16 = 0x5566;
const MAGIC_AT: Span = bytes(0, 2);
const VALUES_AT: Span = bytes(16, 8);

/// The one list that gives a set of counters their order, their fields and their names for users.
macro_rules! counters {
    ($(#[$set_meta:meta])* $set:ident; $($(#[$meta:meta])* $field:ident = $name:literal,)*) => {
        $(#[$set_meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $set {$(
            $(#[$meta])*
            pub $field: u64,
        )*}

        impl $set {
            /// Words in the buffer that the adapter fills.
            pub const WORDS: usize = 32;

            /// The counters' names in `rdma statistic`.
            pub const NAMES: &'static [&'static core::ffi::CStr] = &[$($name),*];

            /// The counters, in the order of [`Self::NAMES`].
            pub const fn values(&self) -> [u64; Self::NAMES.len()] {
                [$(self.$field),*]
            }

            /// The buffer's words.
            pub fn encode(&self) -> [u64; Self::WORDS] {
                let mut words = [0; Self::WORDS];
                MAGIC.put(&mut words, MAGIC_AT);
                self.values().put(&mut words, VALUES_AT);
                words
            }

            /// The counters in a buffer.
            pub fn decode(words: &[u64]) -> Result<Self, Malformed> {
                if u16::get(words, MAGIC_AT)? != MAGIC {
                    return Err(Malformed(stringify!($set)));
                }
                let [$($field),*] = Field::get(words, VALUES_AT)?;
                Ok(Self { $($field),* })
            }
        }
    };
}

counters! {
    /// The port's counters. They have the same names on every ERDMA driver.
    Stats;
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

counters! {
    /// The transport's counters, which only an extended adapter has.
    WireStats;
    /// Request packets sent again.
    retransmissions = c"retransmissions",
    /// Times that an acknowledgement was overdue.
    timeouts = c"timeouts",
    /// NAKs sent for a gap in the sequence.
    seq_naks_sent = c"seq_naks_sent",
    /// NAKs received for a gap in the sequence.
    seq_naks_received = c"seq_naks_received",
    /// NAKs sent for want of a receive.
    rnr_naks_sent = c"rnr_naks_sent",
    /// NAKs received for want of a receive.
    rnr_naks_received = c"rnr_naks_received",
    /// NAKs sent that end a connection.
    other_naks_sent = c"other_naks_sent",
    /// NAKs received that end a connection.
    other_naks_received = c"other_naks_received",
    /// Request packets that had arrived before.
    duplicate_requests = c"duplicate_request",
    /// Frames whose invariant CRC was wrong.
    crc_errors = c"crc_errors",
    /// Frames that could not be parsed.
    malformed_frames = c"malformed_frames",
    /// Frames that the network had marked as congested.
    ecn_marks_received = c"ecn_marks_received",
    /// Congestion notifications sent.
    cnps_sent = c"cnps_sent",
    /// Congestion notifications received.
    cnps_received = c"cnps_received",
    /// Packets sent to a multicast group.
    multicast_sent = c"multicast_sent",
    /// Packets received from a multicast group, once for each queue pair that took one.
    multicast_received = c"multicast_received",
}
