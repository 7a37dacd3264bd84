// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The path between two GIDs, and the forms in which user space sees it.

use std::net::IpAddr;

use zerocopy::FromZeros;

use crate::abi::{AhAttr, PathRec};
use crate::address::gid;
use crate::host::{Host, MAD_SIZE, Source};

/// The only P_Key of a RoCE port.
pub(crate) const DEFAULT_PKEY: u16 = 0xffff;

/// Linux's default for both IP versions.
pub(crate) const HOP_LIMIT: u8 = 64;

/// The packet life time that Linux assumes for Ethernet, as an exponent of 4.096 µs.
const PACKET_LIFE_TIME: u8 = 16;

/// The selector of a path record that means "exactly".
const IB_SA_EQ: u8 = 2;

/// A path from a local port to a peer or a multicast group.
#[derive(Clone, Copy)]
pub(crate) struct Path {
    pub(crate) source: Source,
    pub(crate) destination: IpAddr,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
    pub(crate) mtu: u8,
    /// An exponent of 4.096 µs, below 32.
    pub(crate) packet_life_time: u8,
}

impl Path {
    /// Returns the path with the default properties.
    pub(crate) fn new(source: Source, destination: IpAddr) -> Self {
        Self {
            source,
            destination: destination.to_canonical(),
            traffic_class: 0,
            flow_label: 0,
            mtu: source.mtu,
            packet_life_time: PACKET_LIFE_TIME,
        }
    }

    pub(crate) fn send(&self, mad: &[u8; MAD_SIZE], host: &mut dyn Host) {
        host.send_mad(&self.source, self.destination, self.traffic_class, mad);
    }

    pub(crate) fn ah_attr(&self) -> AhAttr {
        AhAttr {
            dgid: gid(self.destination),
            flow_label: self.flow_label,
            sgid_index: self.source.gid_index,
            hop_limit: HOP_LIMIT,
            traffic_class: self.traffic_class,
            is_global: 1,
            port_num: self.source.port,
            ..AhAttr::new_zeroed()
        }
    }

    pub(crate) fn record(&self) -> PathRec {
        PathRec {
            dgid: gid(self.destination),
            sgid: gid(self.source.address),
            flow_label: self.flow_label.into(),
            reversible: 1,
            mtu: self.mtu.into(),
            pkey: DEFAULT_PKEY.into(),
            hop_limit: HOP_LIMIT,
            traffic_class: self.traffic_class,
            mtu_selector: IB_SA_EQ,
            rate_selector: IB_SA_EQ,
            packet_life_time_selector: IB_SA_EQ,
            packet_life_time: self.packet_life_time,
            ..PathRec::new_zeroed()
        }
    }
}
