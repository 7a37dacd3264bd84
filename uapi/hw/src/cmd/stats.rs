// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The port's counters.

use crate::{
    layout::{bytes, Field, Span},
    DmaAddress, Malformed,
};

layout! {
    /// Makes the adapter write its [`Stats`] to memory.
    pub struct GetStats[4] {
        /// The address of the buffer.
        pub address: DmaAddress = bytes(16, 8),
        /// The size of the buffer in bytes.
        pub length: u32 = bytes(24, 4),
    }
}

const MAGIC: u16 = 0x5566;
const MAGIC_AT: Span = bytes(0, 2);
const VALUES_AT: Span = bytes(16, 8);

/// Declares a set of counters from one list, which gives their order, their fields and their names
/// in `rdma statistic`.
macro_rules! counters {
    ($(#[$set_meta:meta])* $set:ident; $($(#[$meta:meta])* $field:ident = $name:literal,)*) => {
        $(#[$set_meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $set {$(
            $(#[$meta])*
            pub $field: u64,
        )*}

        impl $set {
            /// The size in words of the buffer that the adapter fills.
            pub const WORDS: usize = 32;

            /// The counters' names in `rdma statistic`.
            pub const NAMES: &'static [&'static core::ffi::CStr] = &[$($name),*];

            /// Returns the values of the counters, in the order of [`Self::NAMES`].
            pub const fn values(&self) -> [u64; Self::NAMES.len()] {
                [$(self.$field),*]
            }

            /// Encodes the counters as the adapter writes them.
            pub fn encode(&self) -> [u64; Self::WORDS] {
                let mut words = [0; Self::WORDS];
                MAGIC.put(&mut words, MAGIC_AT);
                self.values().put(&mut words, VALUES_AT);
                words
            }

            /// Decodes the counters from a buffer that the adapter has filled.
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
    /// Send WQEs processed.
    tx_requests = c"tx_reqs_cnt",
    /// Packets sent.
    tx_packets = c"tx_packets_cnt",
    /// Bytes sent.
    tx_bytes = c"tx_bytes_cnt",
    /// Packets that could not be sent.
    tx_drops = c"tx_disable_drop_cnt",
    /// Outgoing packets dropped by the limit on bytes per second.
    tx_byte_limit_drops = c"tx_bps_limit_drop_cnt",
    /// Outgoing packets dropped by the limit on packets per second.
    tx_packet_limit_drops = c"tx_pps_limit_drop_cnt",
    /// Packets received.
    rx_packets = c"rx_packets_cnt",
    /// Bytes received.
    rx_bytes = c"rx_bytes_cnt",
    /// Incoming packets that no QP could accept.
    rx_drops = c"rx_disable_drop_cnt",
    /// Incoming packets dropped by the limit on bytes per second.
    rx_byte_limit_drops = c"rx_bps_limit_drop_cnt",
    /// Incoming packets dropped by the limit on packets per second.
    rx_packet_limit_drops = c"rx_pps_limit_drop_cnt",
}

counters! {
    /// The transport's counters, which only an extended adapter has.
    WireStats;
    /// Request packets retransmitted.
    retransmissions = c"retransmissions",
    /// Expiries of the retransmission timer.
    timeouts = c"timeouts",
    /// PSN sequence error NAKs sent.
    seq_naks_sent = c"seq_naks_sent",
    /// PSN sequence error NAKs received.
    seq_naks_received = c"seq_naks_received",
    /// RNR NAKs sent.
    rnr_naks_sent = c"rnr_naks_sent",
    /// RNR NAKs received.
    rnr_naks_received = c"rnr_naks_received",
    /// Fatal NAKs sent.
    other_naks_sent = c"other_naks_sent",
    /// Fatal NAKs received.
    other_naks_received = c"other_naks_received",
    /// Duplicate request packets received.
    duplicate_requests = c"duplicate_request",
    /// Frames received with a wrong ICRC.
    crc_errors = c"crc_errors",
    /// Frames that could not be parsed.
    malformed_frames = c"malformed_frames",
    /// Frames received with an ECN congestion mark.
    ecn_marks_received = c"ecn_marks_received",
    /// Congestion notification packets (CNPs) sent.
    cnps_sent = c"cnps_sent",
    /// CNPs received.
    cnps_received = c"cnps_received",
    /// Packets sent to a multicast group.
    multicast_sent = c"multicast_sent",
    /// Multicast packets received, counted once for each QP that accepted one.
    multicast_received = c"multicast_received",
}
