// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands for a device with several ports. Here ports are numbered from zero.
//!
//! Each port has its own GID table. Wherever a command has a GID index, the high byte selects the
//! port. The GSI QP of port `n` has the number `n + 1`, and is QP1 on the wire.

use crate::{
    cmd::GetStats,
    layout::{bit, bytes, nested},
};

/// The most ports that a device has.
pub const MAX_PORTS: usize = 4;

/// Returns the GID index that names the entry `index` of a port's GID table.
pub const fn gid_index(port: u8, index: u8) -> u16 {
    u16::from_be_bytes([port, index])
}

layout! {
    /// Queries a port's [`PortInfo`].
    pub struct QueryPort[2] {
        /// The port.
        pub port: u8 = bytes(8, 1),
    }

    /// The reply to [`QueryPort`].
    pub struct PortInfo[2] {
        /// The MAC address of the port, and of the Ethernet device that is paired with it.
        pub mac: [u8; 6] = bytes(0, 1),
        /// The number of ports that the device has, from 1 to [`MAX_PORTS`].
        pub ports: u8 = bytes(6, 1),
    }

    /// Tells the adapter the MTU of the Ethernet device that is paired with a port.
    pub struct ConfigurePort[2] {
        /// The port.
        pub port: u8 = bytes(8, 1),
        /// The MTU, in bytes.
        pub mtu: u32 = bytes(12, 4),
    }

    /// Makes the adapter write a port's counters to memory.
    pub struct GetPortStats[5] {
        /// The buffer for the counters.
        pub base: GetStats = nested(0),
        /// The port.
        pub port: u8 = bytes(32, 1),
        /// Whether to write [`WireStats`](crate::cmd::WireStats) instead of
        /// [`Stats`](crate::cmd::Stats).
        pub wire: bool = bit(33, 0),
    }
}
