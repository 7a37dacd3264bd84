// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The extended commands for iWARP QPs.

use crate::{
    layout::{bit, bits, bytes},
    Access, Qpn,
};

codes! {
    /// How one end starts its stream after the MPA exchange (RFC 6581, section 9.2).
    #[derive(Default)]
    pub enum Start {
        /// The QP sends as soon as it has a work request.
        #[default]
        AtOnce = 0,
        /// The QP first sends a zero-length RDMA write, which generates no CQE.
        Write = 1,
        /// The QP first sends a zero-length RDMA read, which generates no CQE.
        Read = 2,
        /// The QP sends nothing until the peer's first FPDU arrives, or two seconds have passed.
        Wait = 3,
    }
}

layout! {
    /// Hands a TCP connection to an iWARP QP of either format, and moves the QP to RTS.
    #[derive(Default)]
    pub struct ConnectIwarpQp[8] {
        /// The QP number.
        pub qpn: Qpn = bytes(8, 4),
        /// The local TCP port.
        pub local_port: u16 = bytes(12, 2),
        /// The peer's TCP port.
        pub remote_port: u16 = bytes(14, 2),
        /// The local address, which is IPv6 or IPv4-mapped.
        pub local: [u8; 16] = bytes(16, 1),
        /// The peer's address, which must have the same IP version.
        pub remote: [u8; 16] = bytes(32, 1),
        /// The TCP sequence number after the local MPA frame, even if that frame has not been sent
        /// yet.
        pub send_next: u32 = bytes(48, 4),
        /// The TCP sequence number after the peer's MPA frame.
        pub receive_next: u32 = bytes(52, 4),
        /// The ORD: how many RDMA reads and atomics the QP may have outstanding.
        pub outgoing_reads: u8 = bytes(56, 1),
        /// The IRD: how many RDMA reads and atomics the peer may have outstanding.
        pub incoming_reads: u8 = bytes(57, 1),
        /// How the QP starts its stream.
        pub start: Start = bits(58, 1, 0),
        /// Whether FPDUs carry a CRC32c, in both directions.
        pub crc: bool = bit(59, 0),
    }

    /// Sets the access flags of an iWARP QP. Before this command, and after a reset, only the
    /// access flags of each MR restrict the peer.
    pub struct SetIwarpAccess[2] {
        /// The QP number.
        pub qpn: Qpn = bytes(8, 4),
        /// The access flags. Only the remote ones are used.
        pub access: Access = bytes(12, 1),
    }
}
