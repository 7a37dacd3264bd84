// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GIDs, paths and address handles.

use crate::{
    layout::{bit, bits, bytes, nested},
    Ahn, Pdn,
};

codes! {
    /// The IP version that a GID stands for.
    #[derive(Default)]
    pub enum Network {
        /// The GID is an IPv4-mapped address.
        #[default]
        Ipv4 = 0,
        /// The GID is an IPv6 address.
        Ipv6 = 1,
    }
}

impl Network {
    /// The IP version of `gid`.
    pub const fn of(gid: &[u8; 16]) -> Self {
        match gid {
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ..] => Self::Ipv4,
            _ => Self::Ipv6,
        }
    }
}

layout! {
    /// A path to another port.
    #[derive(Default)]
    pub struct AddressVector[5] {
        /// The IPv6 flow label.
        pub flow_label: u32 = bits(0, 19, 0),
        /// The IP version.
        pub network: Network = bit(0, 20),
        /// The IP traffic class.
        pub traffic_class: u8 = bytes(4, 1),
        /// The IP hop limit.
        pub hop_limit: u8 = bytes(5, 1),
        /// The service level.
        pub service_level: u8 = bytes(6, 1),
        /// The UDP source port.
        pub source_port: u16 = bytes(8, 2),
        /// The source's place in the GID table.
        pub gid_index: u16 = bytes(10, 2),
        /// The next hop's Ethernet address.
        pub mac: [u8; 6] = bytes(12, 1),
        /// The destination.
        pub gid: [u8; 16] = bytes(20, 1),
    }

    /// Sets or clears an entry of the GID table.
    pub struct SetGid[4] {
        /// The entry.
        pub index: u16 = bits(8, 15, 0),
        /// The IP version of `gid`.
        pub network: Network = bit(8, 16),
        /// Clear the entry, and ignore `network` and `gid`.
        pub delete: bool = bit(8, 31),
        /// The address.
        pub gid: [u8; 16] = bytes(12, 1),
    }

    /// Gives a path a number, for datagrams.
    pub struct CreateAh[7] {
        /// The domain whose queue pairs may use it.
        pub pdn: Pdn = bytes(8, 4),
        /// Its number, which the driver chooses.
        pub ahn: Ahn = bytes(12, 4),
        /// The path.
        pub path: AddressVector = nested(16),
    }

    /// Forgets an address handle.
    pub struct DestroyAh[2] {
        /// Its domain.
        pub pdn: Pdn = bytes(8, 4),
        /// Its number.
        pub ahn: Ahn = bytes(12, 4),
    }
}
