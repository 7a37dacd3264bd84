// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs in iWARP mode.

use crate::{
    layout::{bits, bytes},
    Qpn,
};

codes! {
    /// The state of an iWARP queue pair.
    #[derive(Default)]
    pub enum IwarpState {
        /// Not connected, as it is created: it takes receive requests.
        #[default]
        Idle = 0,
        /// The same to the adapter, while the driver makes a connection.
        ReadyToReceive = 1,
        /// The adapter has the connection.
        ReadyToSend = 2,
        /// The connection is being closed: every request is flushed.
        Closing = 3,
        /// The connection is being aborted: every request is flushed.
        Terminate = 4,
        /// Error: every request is flushed.
        Error = 5,
    }
}

layout! {
    /// The reply to [`CreateQp`](super::CreateQp) in iWARP mode.
    pub struct QpCookie[2] {
        /// What the driver tells the peer in ERDMA's revision of MPA.
        pub cookie: u32 = bytes(0, 4),
    }

    /// Changes an iWARP queue pair's state. It has the code of [`ModifyQp`](super::ModifyQp).
    ///
    /// [`IwarpState::ReadyToSend`] hands a TCP connection over. With any other state only `qpn`
    /// counts.
    #[derive(Default)]
    pub struct ModifyIwarpQp[5] {
        /// The queue pair.
        pub qpn: Qpn = bits(8, 19, 0),
        /// The congestion control algorithm that the ends agreed on.
        pub congestion_control: u8 = bits(8, 23, 20),
        /// Its state.
        pub state: IwarpState = bits(8, 31, 24),
        /// The peer's [`QpCookie`].
        pub cookie: u32 = bytes(12, 4),
        /// The peer's IPv4 address.
        pub remote: [u8; 4] = bytes(16, 1),
        /// This end's IPv4 address.
        pub local: [u8; 4] = bytes(20, 1),
        /// This end's TCP port.
        pub local_port: u16 = bytes(24, 2).big_endian(),
        /// The peer's TCP port.
        pub remote_port: u16 = bytes(26, 2).big_endian(),
        /// The sequence number after this end's MPA frame, even if that is yet to be sent.
        pub send_next: u32 = bytes(28, 4),
        /// The sequence number after the peer's MPA frame.
        pub receive_next: u32 = bytes(32, 4),
    }
}
