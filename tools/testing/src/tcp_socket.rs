// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A minimal TCP socket that stands in for a kernel's. It performs the TCP handshake and the MPA
//! exchange, one frame at a time.

use std::cell::Cell;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{AddressVector, IwarpState, ModifyIwarpQp, Network};
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_hw::limits::MAX_READS;
use ferrule_transport::roce::Gid;

use crate::guest::Guest;

/// The FIN flag of a TCP header.
pub const FIN: u8 = 0x01;
/// The SYN flag of a TCP header.
pub const SYN: u8 = 0x02;
/// The RST flag of a TCP header.
pub const RST: u8 = 0x04;
/// The ACK flag of a TCP header.
pub const ACK: u8 = 0x10;
const REQUEST: &[u8] = b"MPA ID Req Frame\0\x01\0\0";
const REPLY: &[u8] = b"MPA ID Rep Frame\0\x01\0\0";
/// The options for an MSS of 4,160 and a window scale of 2.
const SYN_OPTIONS: &[u8] = &[2, 4, 0x10, 0x40, 1, 3, 3, 2];

/// The addresses of one end of a connection.
#[derive(Clone, Copy)]
pub struct Address {
    switch_port: usize,
    mac: [u8; 6],
    ip: Gid,
    port: u16,
}

impl Address {
    /// Returns a guest's address, with a port number that it has not used.
    pub fn of(guest: &Guest, network: Network) -> Self {
        let port = guest.next_id().try_into().unwrap();
        Self::new(guest.port.into(), guest.path(network), port)
    }

    /// Returns the address of the TCP port `port`, at the end of a path through a switch port.
    pub const fn new(switch_port: usize, path: AddressVector, port: u16) -> Self {
        Self {
            switch_port,
            mac: path.mac,
            ip: path.gid,
            port,
        }
    }
}

/// A TCP segment that a socket has received.
#[derive(Debug, PartialEq)]
pub struct Segment {
    /// The flags.
    pub flags: u8,
    /// The sequence number.
    pub sequence: u32,
    /// The acknowledgement number.
    pub acknowledgement: u32,
    /// The data.
    pub payload: Vec<u8>,
}

/// One end of a TCP connection.
pub struct Socket<'g> {
    /// Any guest of the engine, through which the socket reaches the switch.
    guest: &'g Guest,
    local: Address,
    remote: Address,
    /// The sequence number of the next byte to send.
    pub send_next: Cell<u32>,
    /// The sequence number of the next byte to receive.
    pub receive_next: Cell<u32>,
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u64::from(pair[0]) * 256 + u64::from(*pair.get(1).unwrap_or(&0));
    let sum: u64 = bytes.chunks(2).map(word).sum();
    (!u16::try_from((sum - 1) % 0xffff + 1).unwrap()).to_be_bytes()
}

impl<'g> Socket<'g> {
    /// Returns an initiator and a responder that have completed the TCP handshake and the MPA
    /// request.
    pub fn pair(guest: &'g Guest, from: Address, to: Address) -> [Self; 2] {
        // The initiator's sequence numbers soon wrap.
        let pair = [(from, to, 0xffff_f000, 500), (to, from, 500, 0xffff_f000)];
        let [active, passive] = pair.map(|(local, remote, send, receive)| Self {
            guest,
            local,
            remote,
            send_next: Cell::new(send),
            receive_next: Cell::new(receive),
        });
        for address in [from, to] {
            guest.switch.connect(address.switch_port);
        }
        active.send_to(&passive, SYN, &[]);
        passive.send_to(&active, SYN | ACK, &[]);
        active.send_to(&passive, ACK, REQUEST);
        [active, passive]
    }

    /// Sends a segment, and runs the engine.
    pub fn send(&self, flags: u8, payload: &[u8]) {
        let (local, remote) = (self.local, self.remote);
        let options = if flags & SYN != 0 { SYN_OPTIONS } else { &[] };
        let mut tcp = [
            &local.port.to_be_bytes()[..],
            &remote.port.to_be_bytes(),
            &self.send_next.get().to_be_bytes(),
            &self.receive_next.get().to_be_bytes(),
            &[u8::try_from(80 + 4 * options.len()).unwrap(), flags],
            &[0xff, 0xff, 0, 0, 0, 0],
            options,
            payload,
        ]
        .concat();
        let length = u16::try_from(tcp.len()).unwrap();
        let (addresses, network) = match Network::of(&local.ip) {
            Network::Ipv4 => {
                let addresses = [&local.ip[12..], &remote.ip[12..]].concat();
                let [high, low] = (length + 20).to_be_bytes();
                let start = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, 6];
                let sum = checksum(&[&start[..], &addresses].concat());
                (addresses, [&[8, 0][..], &start, &sum].concat())
            }
            Network::Ipv6 => {
                let [high, low] = length.to_be_bytes();
                let start = vec![0x86, 0xdd, 0x60, 0, 0, 0, high, low, 6, 64];
                ([local.ip, remote.ip].concat(), start)
            }
        };
        let sum = checksum(&[&addresses[..], &[0, 6], &length.to_be_bytes(), &tcp].concat());
        tcp[16..18].copy_from_slice(&sum);
        // A connection within one guest never reaches the guest's network interface.
        if local.mac != remote.mac {
            let frame = [&remote.mac[..], &local.mac, &network, &addresses, &tcp].concat();
            (self.guest.switch).receive(local.switch_port, &frame, self.guest.now());
        }
        let used = u32::try_from(payload.len()).unwrap() + u32::from(flags & (SYN | FIN) != 0);
        self.send_next.set(self.send_next.get().wrapping_add(used));
        self.guest.run_until_idle();
    }

    /// Sends a segment, and asserts that it reaches `peer` with its sequence number and payload
    /// unchanged.
    #[track_caller]
    pub fn send_to(&self, peer: &Self, flags: u8, payload: &[u8]) {
        let sequence = self.send_next.get();
        self.send(flags, payload);
        if self.local.mac != self.remote.mac {
            let found = peer.take().into_iter().any(|segment| {
                (segment.sequence, &segment.payload[..]) == (sequence, payload)
                    && segment.flags & (SYN | FIN | RST) == flags & !ACK
            });
            assert!(found, "the segment has not come");
        }
        peer.receive_next.set(self.send_next.get());
    }

    /// Runs the engine, and returns the segments for this socket. Other frames on its port are
    /// discarded.
    pub fn take(&self) -> Vec<Segment> {
        self.guest.run_until_idle();
        let frames = self.guest.queued_frames(self.local.switch_port);
        let parse = |frame: &Vec<u8>| {
            let tcp = &frame[if frame[12] == 8 { 34 } else { 54 }..];
            let number = |at: usize| u32::from_be_bytes(*tcp[at..].first_chunk().unwrap());
            (tcp[2..4] == self.local.port.to_be_bytes()).then(|| Segment {
                flags: tcp[13],
                sequence: number(4),
                acknowledgement: number(8),
                payload: tcp[usize::from(tcp[12] >> 4) * 4..].into(),
            })
        };
        frames.iter().filter_map(parse).collect()
    }

    /// Receives the waiting segments, and returns the sequence number of the first one that has
    /// `flag`.
    pub fn find_flag(&self, flag: u8) -> Option<u32> {
        let mut segments = self.take().into_iter();
        Some(segments.find(|segment| segment.flags & flag != 0)?.sequence)
    }

    /// Returns the command that hands this socket's connection over to a QP. A responder's sequence
    /// number includes the MPA reply that it has yet to send.
    pub fn handover(&self, qpn: Qpn, responder: bool) -> ConnectIwarpQp {
        let owed = if responder { REPLY.len() } else { 0 };
        ConnectIwarpQp {
            qpn,
            local_port: self.local.port,
            remote_port: self.remote.port,
            local: self.local.ip,
            remote: self.remote.ip,
            send_next: self.send_next.get() + u32::try_from(owed).unwrap(),
            receive_next: self.receive_next.get(),
            outgoing_reads: MAX_READS,
            incoming_reads: MAX_READS,
            ..ConnectIwarpQp::default()
        }
    }

    /// Sends the MPA reply, which the initiator acknowledges.
    #[track_caller]
    pub fn reply(&self, initiator: &Self) {
        self.send_to(initiator, ACK, REPLY);
        initiator.send(ACK, &[]);
    }
}

/// Converts an extended handover command to the base interface's.
pub fn base(handover: ConnectIwarpQp) -> ModifyIwarpQp {
    ModifyIwarpQp {
        qpn: handover.qpn,
        state: IwarpState::ReadyToSend,
        remote: *handover.remote.last_chunk().unwrap(),
        local: *handover.local.last_chunk().unwrap(),
        local_port: handover.local_port,
        remote_port: handover.remote_port,
        send_next: handover.send_next,
        receive_next: handover.receive_next,
        ..ModifyIwarpQp::default()
    }
}

/// Connects two QPs as the upstream driver does. The first QP is the initiator.
pub fn link([(a, ours), (b, theirs)]: [(&Guest, Qpn); 2]) -> [Socket<'_>; 2] {
    let [from, to] = [a, b].map(|guest| Address::of(guest, Network::Ipv4));
    let [active, passive] = Socket::pair(a, from, to);
    b.exec(base(passive.handover(theirs, true)));
    passive.reply(&active);
    a.exec(base(active.handover(ours, false)));
    [active, passive]
}
