// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A frame encoder and decoder that are independent of the code under test.

use std::net::{IpAddr, SocketAddr};

use ferrule_transport::tcp::Tuple;

pub(crate) const FIN: u8 = 1;
pub(crate) const SYN: u8 = 2;
pub(crate) const RST: u8 = 4;
pub(crate) const ACK: u8 = 16;

/// The sender, the receiver and the VLAN tag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Ends(
    pub(crate) SocketAddr,
    pub(crate) SocketAddr,
    pub(crate) Option<u16>,
);

impl Ends {
    pub(crate) fn v4(port: u16) -> Self {
        let [from, to] = [([10, 0, 0, 1], port), ([10, 0, 0, 2], 7174)].map(SocketAddr::from);
        Self(from, to, None)
    }

    pub(crate) fn tagged_v6() -> Self {
        let [from, to] = ["[fd00::1]:40000", "[fd00::2]:7174"].map(|end| end.parse().unwrap());
        Self(from, to, Some(0x6005))
    }

    pub(crate) fn reverse(self) -> Self {
        Self(self.1, self.0, self.2)
    }

    pub(crate) fn tuple(self) -> Tuple {
        Tuple::new(self.0, self.1)
    }

    /// Returns the Ethernet and IP headers for a segment, and its pseudo-header.
    fn headers(self, length: usize) -> (Vec<u8>, Vec<u8>) {
        let [from, to] = [self.0, self.1].map(|end| match end.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        });
        let mac = |ip: &[u8]| [2, 0, 0, 0, 0, ip[ip.len() - 1]];
        let field = |length: usize| u16::try_from(length).unwrap().to_be_bytes();
        let mut frame = [mac(&to), mac(&from)].concat();
        if let Some(tag) = self.2 {
            frame.extend([[0x81, 0], tag.to_be_bytes()].concat());
        }
        let addresses = [from, to].concat();
        if self.0.is_ipv4() {
            let rest = [0, 0, 0x40, 0, 64, 6, 0, 0];
            let mut ip = [&[0x45, 0x20], &field(20 + length)[..], &rest, &addresses].concat();
            let sum = checksum(&ip);
            ip[10..12].copy_from_slice(&sum);
            frame.extend([&[8, 0], &ip[..]].concat());
        } else {
            let start = [0x86, 0xdd, 0x62, 0x01, 0x23, 0x45];
            frame.extend([&start[..], &field(length), &[6, 64], &addresses].concat());
        }
        (frame, [&addresses[..], &[0, 6], &field(length)].concat())
    }
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let (mut sum, mut at) = (0, 0);
    while at < bytes.len() {
        sum += u64::from(bytes[at]) << (8 - at % 2 * 8);
        at += 1;
    }
    u16::try_from(0xfffe - (sum - 1) % 0xffff)
        .unwrap()
        .to_be_bytes()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Segment {
    pub(crate) flags: u8,
    pub(crate) seq: u32,
    pub(crate) ack: u32,
    pub(crate) window: u16,
    pub(crate) mss: Option<u16>,
    pub(crate) scale: Option<u8>,
    pub(crate) selective: bool,
    pub(crate) blocks: Vec<(u32, u32)>,
    pub(crate) stamp: Option<(u32, u32)>,
    pub(crate) data: Vec<u8>,
}

impl Segment {
    pub(crate) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn end(&self) -> u32 {
        plus(self.seq, self.data.len() + usize::from(self.has(SYN | FIN)))
    }

    pub(crate) fn encode(&self, ends: Ends) -> Vec<u8> {
        let pair = |(a, b): (u32, u32)| [a.to_be_bytes(), b.to_be_bytes()].concat();
        let blocks: Vec<_> = self.blocks.iter().copied().flat_map(pair).collect();
        let mut tcp = [ports(ends), pair((self.seq, self.ack)), vec![0, self.flags]].concat();
        tcp.extend([self.window.to_be_bytes(), [0; 2], [0; 2]].concat());
        for (kind, value) in [
            (2, self.mss.map(|mss| mss.to_be_bytes().to_vec())),
            (3, self.scale.map(|scale| vec![scale])),
            (4, self.selective.then(Vec::new)),
            (8, self.stamp.map(pair)),
            (5, Some(blocks).filter(|blocks| !blocks.is_empty())),
        ] {
            if let Some(value) = value {
                tcp.extend([kind, u8::try_from(value.len() + 2).unwrap()]);
                tcp.extend(value);
            }
        }
        tcp.resize(tcp.len().next_multiple_of(4), 1);
        tcp[12] = u8::try_from(tcp.len() << 2).unwrap();
        tcp.extend(&self.data);
        let (headers, pseudo) = ends.headers(tcp.len());
        let sum = checksum(&[&pseudo[..], &tcp].concat());
        tcp[16..18].copy_from_slice(&sum);
        [headers, tcp].concat()
    }

    /// Decodes a frame, which must be valid and have exactly the headers of `ends`.
    pub(crate) fn decode(frame: &[u8], ends: Ends) -> Self {
        let (front, tcp) = frame.split_at(ends.headers(0).0.len());
        let (headers, pseudo) = ends.headers(tcp.len());
        assert_eq!((front, &tcp[..4]), (&headers[..], &ports(ends)[..]));
        assert_eq!(checksum(&[&pseudo[..], tcp].concat()), [0, 0]);
        let word = |bytes: &[u8]| u32::from_be_bytes(*bytes.first_chunk().unwrap());
        let pair = |bytes: &[u8]| (word(bytes), word(&bytes[4..]));
        let (header, data) = tcp.split_at(usize::from(tcp[12] >> 4) * 4);
        let mut segment = Self {
            flags: tcp[13] & (FIN | SYN | RST | ACK),
            seq: word(&tcp[4..]),
            ack: word(&tcp[8..]),
            window: u16::from_be_bytes([tcp[14], tcp[15]]),
            data: data.to_vec(),
            ..Self::default()
        };
        let mut options = &header[20..];
        while let [kind @ 2..=255, length, ..] = *options {
            let (option, rest) = options.split_at(length.into());
            match (kind, &option[2..]) {
                (2, &[high, low]) => segment.mss = Some(u16::from_be_bytes([high, low])),
                (3, &[scale]) => segment.scale = Some(scale),
                (4, []) => segment.selective = true,
                (5, blocks) => segment.blocks = blocks.chunks(8).map(pair).collect(),
                (8, stamp) => segment.stamp = Some(pair(stamp)),
                _ => panic!("option {option:?}"),
            }
            options = rest;
        }
        segment
    }
}

fn ports(ends: Ends) -> Vec<u8> {
    [ends.0.port().to_be_bytes(), ends.1.port().to_be_bytes()].concat()
}

pub(crate) fn plus(number: u32, count: usize) -> u32 {
    number.wrapping_add(count.try_into().unwrap())
}

pub(crate) fn is_before(a: u32, b: u32) -> bool {
    a.wrapping_sub(b) >> 31 != 0
}

/// Returns an MPA request or reply with five bytes of private data.
pub(crate) fn mpa(is_request: bool, revision: u8) -> Vec<u8> {
    let key: &[u8] = match is_request {
        true => b"MPA ID Req Frame",
        false => b"MPA ID Rep Frame",
    };
    let extra = vec![0; if revision == 129 { 8 } else { 0 }];
    [key, &[0, revision, 0, 5], &extra, b"hello"].concat()
}

/// A seeded pseudo-random number generator.
pub(crate) struct Dice(pub(crate) u64);

impl Dice {
    pub(crate) fn word(&mut self) -> u32 {
        self.0 = (self.0.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1);
        (self.0 >> 32).try_into().unwrap()
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        usize::try_from(self.word() >> 4).unwrap() % bound
    }

    pub(crate) fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn bytes(&mut self, count: usize) -> Vec<u8> {
        let words = (0..count.div_ceil(4)).flat_map(|_| self.word().to_be_bytes());
        words.take(count).collect()
    }
}
