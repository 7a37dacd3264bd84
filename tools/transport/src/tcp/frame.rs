// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Parsing and building of Ethernet frames that carry TCP segments.

use std::net::{IpAddr, SocketAddr};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    IpProtocol, Ipv4Packet, Ipv4Repr, Ipv6Packet, Ipv6Repr, TcpPacket, TcpSeqNumber,
};
pub(super) use smoltcp::wire::{
    TcpControl as Control, TcpRepr as Segment, TcpTimestampRepr as Timestamp,
};

use super::Toward;
use super::sequence::Sequence;

const TYPE_IPV4: [u8; 2] = [0x08, 0x00];
const TYPE_IPV6: [u8; 2] = [0x86, 0xdd];
const TYPE_VLAN: [u8; 2] = [0x81, 0x00];
const VLAN_ID: u16 = 0xfff;
const IPV4_SIZE: u8 = 20;
const ECN: u8 = 3;

/// The local and remote addresses and ports of a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Tuple {
    local: (IpAddr, u16),
    remote: (IpAddr, u16),
}

impl Tuple {
    /// Creates a tuple. An IPv4-mapped address is treated as IPv4, and scope and flow information
    /// are ignored.
    pub fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let [local, remote] = [local, remote].map(|end| (end.ip().to_canonical(), end.port()));
        Self { local, remote }
    }

    /// Returns the address and the port of the remote end.
    pub fn remote(self) -> SocketAddr {
        self.remote.into()
    }

    /// Returns the tuple with its local and remote ends swapped.
    pub fn reversed(self) -> Self {
        Self {
            local: self.remote,
            remote: self.local,
        }
    }
}

/// The addressing fields of a frame's Ethernet, IP and TCP headers, with the sender as the local
/// end.
#[derive(Clone, Copy)]
pub(super) struct Path {
    pub(super) tuple: Tuple,
    /// The destination and source MAC addresses, in that order.
    macs: [[u8; 6]; 2],
    tag: Option<u16>,
    pub(super) traffic_class: u8,
    flow_label: u32,
    hop_limit: u8,
}

impl Path {
    pub(super) fn reverse(mut self) -> Self {
        self.macs.reverse();
        self.tuple = self.tuple.reversed();
        self
    }

    /// Returns true if both paths are on the same VLAN. A priority-only tag counts as no VLAN.
    pub(super) fn shares_vlan(&self, other: &Self) -> bool {
        (self.tag.unwrap_or(0) ^ other.tag.unwrap_or(0)) & VLAN_ID == 0
    }

    /// Replaces the contents of `frame` with a frame that carries `segment`. The ports come from
    /// this path, not from `segment`.
    pub(super) fn write(&self, mut segment: Segment<'_>, frame: &mut Vec<u8>) {
        let Tuple { local, remote } = self.tuple;
        (segment.src_port, segment.dst_port) = (local.1, remote.1);
        let (payload_len, hop_limit) = (segment.buffer_len(), self.hop_limit);
        frame.clear();
        frame.extend_from_slice(self.macs.as_flattened());
        if let Some(tag) = self.tag {
            frame.extend_from_slice([TYPE_VLAN, tag.to_be_bytes()].as_flattened());
        }
        match (local.0, remote.0) {
            (IpAddr::V4(src_addr), IpAddr::V4(dst_addr)) => {
                let header = Ipv4Repr {
                    src_addr,
                    dst_addr,
                    next_header: IpProtocol::Tcp,
                    payload_len,
                    hop_limit,
                };
                frame.extend_from_slice(&TYPE_IPV4);
                let mut packet = Ipv4Packet::new_unchecked(extend(frame, header.buffer_len()));
                header.emit(&mut packet, &ChecksumCapabilities::ignored());
                packet.set_dscp(self.traffic_class >> 2);
                packet.fill_checksum();
            }
            (IpAddr::V6(src_addr), IpAddr::V6(dst_addr)) => {
                let header = Ipv6Repr {
                    src_addr,
                    dst_addr,
                    next_header: IpProtocol::Tcp,
                    payload_len,
                    hop_limit,
                };
                frame.extend_from_slice(&TYPE_IPV6);
                let mut packet = Ipv6Packet::new_unchecked(extend(frame, header.buffer_len()));
                header.emit(&mut packet);
                packet.set_traffic_class(self.traffic_class & !ECN);
                packet.set_flow_label(self.flow_label);
            }
            _ => unreachable!("both addresses of a path come from one header"),
        }
        segment.emit(
            &mut TcpPacket::new_unchecked(extend(frame, payload_len)),
            &local.0.into(),
            &remote.0.into(),
            &ChecksumCapabilities::default(),
        );
    }
}

fn extend(frame: &mut Vec<u8>, count: usize) -> &mut [u8] {
    let start = frame.len();
    frame.resize(start + count, 0);
    &mut frame[start..]
}

/// A frame in which a TCP header has been located, but not yet validated.
pub(super) struct Frame<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) path: Path,
    tcp: TcpPacket<&'a [u8]>,
    /// False if the frame is an IP fragment or has a bad IPv4 checksum.
    whole: bool,
}

impl<'a> Frame<'a> {
    pub(super) fn locate(bytes: &'a [u8]) -> Option<Self> {
        let (&destination, rest) = bytes.split_first_chunk()?;
        let (&source, rest) = rest.split_first_chunk()?;
        let (tag, rest) = match rest.strip_prefix(&TYPE_VLAN) {
            Some([high, low, rest @ ..]) => (Some(u16::from_be_bytes([*high, *low])), rest),
            _ => (None, rest),
        };
        let (addresses, traffic_class, flow_label, hop_limit, whole, payload);
        match rest.split_first_chunk()? {
            (&TYPE_IPV4, packet) => {
                let ip = Ipv4Packet::new_checked(packet).ok().filter(|ip| {
                    (ip.version(), ip.next_header(), ip.frag_offset()) == (4, IpProtocol::Tcp, 0)
                        && ip.header_len() >= IPV4_SIZE
                })?;
                addresses = [ip.src_addr(), ip.dst_addr()].map(IpAddr::V4);
                (traffic_class, flow_label, hop_limit) = (ip.dscp() << 2, 0, ip.hop_limit());
                (whole, payload) = (!ip.more_frags() && ip.verify_checksum(), ip.payload());
            }
            (&TYPE_IPV6, packet) => {
                let ip = (Ipv6Packet::new_checked(packet).ok())
                    .filter(|ip| (ip.version(), ip.next_header()) == (6, IpProtocol::Tcp))?;
                addresses = [ip.src_addr(), ip.dst_addr()].map(IpAddr::V6);
                (traffic_class, flow_label) = (ip.traffic_class(), ip.flow_label());
                (hop_limit, whole, payload) = (ip.hop_limit(), true, ip.payload());
            }
            _ => return None,
        }
        let tcp = TcpPacket::new_checked(payload).ok()?;
        let path = Path {
            tuple: Tuple {
                local: (addresses[0], tcp.src_port()),
                remote: (addresses[1], tcp.dst_port()),
            },
            macs: [destination, source],
            tag,
            traffic_class,
            flow_label,
            hop_limit,
        };
        Some(Self {
            bytes,
            path,
            tcp,
            whole,
        })
    }

    /// Returns true for a SYN without an ACK, which opens a new connection.
    pub(super) fn is_syn(&self) -> bool {
        self.tcp.syn() && !self.tcp.ack()
    }

    /// Returns the segment if it is valid. The TCP checksum of a frame from the kernel is not
    /// verified, because the kernel may have offloaded it.
    pub(super) fn segment(&self, toward: Toward) -> Option<Segment<'a>> {
        let checksums = match toward {
            Toward::Kernel => ChecksumCapabilities::default(),
            Toward::Network => ChecksumCapabilities::ignored(),
        };
        let Tuple { local, remote } = self.path.tuple;
        let segment = Segment::parse(&self.tcp, &local.0.into(), &remote.0.into(), &checksums);
        segment.ok().filter(|_| self.whole)
    }
}

/// Returns a segment with no acknowledgement, options or payload.
pub(super) fn bare(control: Control, sequence: Sequence) -> Segment<'static> {
    Segment {
        src_port: 0,
        dst_port: 0,
        control,
        seq_number: TcpSeqNumber::from(sequence),
        ack_number: None,
        window_len: 0,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}
