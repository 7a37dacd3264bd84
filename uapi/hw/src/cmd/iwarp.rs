// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The base commands for iWARP QPs.

use crate::{
    layout::{bits, bytes},
    Qpn,
};

codes! {
    /// The state of an iWARP QP.
    #[derive(Default)]
    pub enum IwarpState {
        /// The initial state. The QP is not connected, but accepts receive WQEs.
        #[default]
        Idle = 0,
        /// The driver is setting up a connection. The adapter treats this like `Idle`.
        ReadyToReceive = 1,
        /// The connection has been handed to the adapter.
        ReadyToSend = 2,
        /// The connection is closing gracefully. All WQEs are flushed.
        Closing = 3,
        /// The connection is being aborted. All WQEs are flushed.
        Terminate = 4,
        /// The error state. All WQEs are flushed.
        Error = 5,
    }
}

layout! {
    /// The reply to [`CreateQp`](super::CreateQp) in iWARP mode.
    pub struct QpCookie[2] {
        /// A value that the driver sends to the peer in ERDMA's revision of MPA.
        pub cookie: u32 = bytes(0, 4),
    }

    /// Changes the state of an iWARP QP. It has the same command code as
    /// [`ModifyQp`](super::ModifyQp).
    ///
    /// A transition to [`IwarpState::ReadyToSend`] hands a TCP connection to the adapter. Other
    /// transitions use only `qpn` and `state`.
    #[derive(Default)]
    pub struct ModifyIwarpQp[5] {
        /// The QP number.
        pub qpn: Qpn = bits(8, 19, 0),
        /// The congestion control algorithm that both ends agreed on.
        pub congestion_control: u8 = bits(8, 23, 20),
        /// The new state.
        pub state: IwarpState = bits(8, 31, 24),
        /// The peer's [`QpCookie`].
        pub cookie: u32 = bytes(12, 4),
        /// The peer's IPv4 address.
        pub remote: [u8; 4] = bytes(16, 1),
        /// The local IPv4 address.
        pub local: [u8; 4] = bytes(20, 1),
        /// The local TCP port.
        pub local_port: u16 = bytes(24, 2).big_endian(),
        /// The peer's TCP port.
        pub remote_port: u16 = bytes(26, 2).big_endian(),
        /// The TCP sequence number after the local MPA frame, even if that frame has not been sent
        /// yet.
        pub send_next: u32 = bytes(28, 4),
        /// The TCP sequence number after the peer's MPA frame.
        pub receive_next: u32 = bytes(32, 4),
    }
}
