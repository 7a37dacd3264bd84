// SPDX-License-Identifier: GPL-2.0 OR MIT

//! IP addresses as socket addresses, as GIDs, and in the private data of a request.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U32};

use crate::layout::layouts;

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

layouts! {
    /// A `struct sockaddr_in6`, or a `struct sockaddr_in` whose address is in `flowinfo`.
    Sockaddr[28] { family: u16, port: U16, flowinfo: U32, address: [u8; 16], scope_id: u32 }

    /// The start of a REQ's or SIDR_REQ's private data (IBTA annex A11).
    IpCmHeader[36] {
        version: u8,
        ip_version: u8,
        source_port: U16,
        source: [u8; 16],
        destination: [u8; 16],
    }
}

impl Sockaddr {
    /// Returns the address, or `None` if its family is neither IPv4 nor IPv6.
    pub(crate) fn get(&self) -> Option<SocketAddr> {
        let (port, flowinfo) = (self.port.get(), self.flowinfo.get());
        match self.family {
            AF_INET => Some((Ipv4Addr::from_bits(flowinfo), port).into()),
            AF_INET6 => {
                Some(SocketAddrV6::new(self.address.into(), port, flowinfo, self.scope_id).into())
            }
            _ => None,
        }
    }
}

impl From<SocketAddr> for Sockaddr {
    fn from(address: SocketAddr) -> Self {
        match address {
            SocketAddr::V4(v4) => Self {
                family: AF_INET,
                port: v4.port().into(),
                flowinfo: v4.ip().to_bits().into(),
                ..Self::new_zeroed()
            },
            SocketAddr::V6(v6) => Self {
                family: AF_INET6,
                port: v6.port().into(),
                flowinfo: v6.flowinfo().into(),
                address: v6.ip().octets(),
                scope_id: v6.scope_id(),
            },
        }
    }
}

impl IpCmHeader {
    pub(crate) fn new(source: SocketAddr, destination: IpAddr) -> Self {
        let field = |address| match address {
            IpAddr::V4(v4) => v4.to_ipv6_compatible().octets(),
            IpAddr::V6(v6) => v6.octets(),
        };
        Self {
            version: 0,
            ip_version: if source.is_ipv4() { 4 << 4 } else { 6 << 4 },
            source_port: source.port().into(),
            source: field(source.ip()),
            destination: field(destination),
        }
    }

    /// Returns the source and the destination, or `None` if either version is unknown.
    pub(crate) fn addresses(&self) -> Option<(SocketAddr, IpAddr)> {
        let parse: fn([u8; 16]) -> IpAddr = match (self.version, self.ip_version >> 4) {
            (0, 4) => |[.., a, b, c, d]| [a, b, c, d].into(),
            (0, 6) => IpAddr::from,
            _ => return None,
        };
        let source = SocketAddr::new(parse(self.source), self.source_port.get());
        Some((source, parse(self.destination)))
    }
}

/// Returns the RoCEv2 GID of `address`.
pub(crate) fn gid(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

/// Returns the wildcard address of the family of `address`, with port 0.
pub(crate) fn wildcard(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
        SocketAddr::V6(v6) => SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, v6.scope_id()).into(),
    }
}

/// Returns the loopback address of the family of `address`.
pub(crate) fn loopback(address: SocketAddr) -> IpAddr {
    match address {
        SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    }
}

/// Replaces the IP address of `address`. An IPv6 socket address takes an IPv4 one in mapped form.
pub(crate) fn set_ip(address: &mut SocketAddr, ip: IpAddr) {
    match address {
        SocketAddr::V4(_) => address.set_ip(ip),
        SocketAddr::V6(v6) => v6.set_ip(gid(ip).into()),
    }
}
