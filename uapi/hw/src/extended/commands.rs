// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The extensions' commands about the whole function and its addresses.

use crate::{
    cmd::{GetStats, SetGid},
    layout::{bit, bits, bytes, nested},
    Qpn,
};

layout! {
    /// Turns extensions on, until the next reset. The adapter refuses their commands before that.
    pub struct Enable[2] {
        /// Some of the features that it announced.
        pub features: u32 = bytes(8, 4),
    }

    /// How many of the extensions' objects a function has: the reply to `QueryLimits`.
    pub struct Limits[2] {
        /// Shared receive queue numbers are below this.
        pub shared_queues: u32 = bytes(0, 4),
        /// log2 of the entries in the deepest shared receive queue; at most 15.
        pub log2_shared_depth: u8 = bytes(4, 1),
        /// The multicast groups that may have members at once.
        pub groups: u16 = bytes(8, 2),
        /// The queue pairs in one group.
        pub group_members: u16 = bytes(10, 2),
    }

    /// Attaches an extended datagram queue pair to a multicast group. Doing so twice is harmless.
    pub struct AttachGroup[4] {
        /// The queue pair.
        pub qpn: Qpn = bytes(8, 4),
        /// The group: an IPv6 multicast address, or an IPv4 one mapped into IPv6.
        pub gid: [u8; 16] = bytes(16, 1),
    }

    /// Detaches a queue pair from a multicast group. Destroying it detaches it from all.
    pub struct DetachGroup[4] {
        /// What attached it.
        pub member: AttachGroup = nested(0),
    }

    /// Sets an entry of the GID table to an address on a VLAN.
    pub struct SetVlanGid[5] {
        /// The entry.
        pub base: SetGid = nested(0),
        /// The VLAN identifier, with which the frames to and from the address are tagged.
        pub vlan: u16 = bits(32, 11, 0),
    }

    /// Sets an entry of the GID table to an address that has its own MAC address, as on a macvlan.
    pub struct SetGidWithMac[5] {
        /// The entry.
        pub base: SetGid = nested(0),
        /// The VLAN identifier, if the address is on a VLAN.
        pub vlan: Option<u16> = bits(32, 11, 0).when(bit(32, 15)),
        /// The source of the frames from this GID, and the destination of those to it.
        pub mac: [u8; 6] = bytes(34, 1),
    }

    /// Has the adapter write its [`WireStats`](crate::cmd::WireStats) to memory.
    pub struct GetWireStats[4] {
        /// Where they go.
        pub base: GetStats = nested(0),
    }
}
