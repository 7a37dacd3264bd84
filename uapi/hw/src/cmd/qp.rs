// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs.

use super::AddressVector;
use crate::{
    cqe::Opcode,
    layout::{bit, bits, bytes, nested, Field, Span},
    limits::{INLINE_PAGES, PAGE_SHIFT},
    ring::Depth,
    Cqn, DmaAddress, DoorbellPage, Malformed, Pdn, Qpn,
};

codes! {
    /// A queue pair's transport service.
    pub enum Service {
        /// Reliable connection.
        Reliable = 0,
        /// Unreliable datagram.
        Datagram = 1,
        /// Unreliable connection. Only an extended queue pair has it.
        Unreliable = 2,
    }

    /// The state of a RoCEv2 queue pair (InfiniBand specification, 10.3.1).
    pub enum QpState {
        /// Reset.
        Reset = 0,
        /// Initialised: it takes receive requests.
        Init = 1,
        /// Ready to receive.
        ReadyToReceive = 2,
        /// Ready to send.
        ReadyToSend = 3,
        /// Send queue drained.
        SendDrained = 4,
        /// Send queue error.
        SendError = 5,
        /// Error: every request is flushed.
        Error = 6,
    }
}

impl Service {
    /// Whether a send queue of this service takes `opcode` (InfiniBand specification, 11.4.1.1).
    #[inline]
    pub const fn has(self, opcode: Opcode) -> bool {
        match opcode {
            Opcode::Send | Opcode::SendWithImmediate => true,
            Opcode::Write
            | Opcode::WriteWithImmediate
            | Opcode::BindWindow
            | Opcode::RegisterRegion
            | Opcode::LocalInvalidate => !matches!(self, Self::Datagram),
            _ => matches!(self, Self::Reliable),
        }
    }
}

/// The send or the receive half of [`CreateQp`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkRing {
    /// Its blocks.
    pub depth: Depth,
    /// The queue for its completions.
    pub cqn: Cqn,
    /// The ring's pages are `4 KiB << page_order` long.
    pub page_order: u8,
    /// Where the ring starts in its first page: a multiple of 4 KiB.
    pub offset: u32,
    /// The number of pages.
    pub pages: u16,
    /// Whether the first of `addresses` is a contiguous table of the pages.
    pub table: bool,
    /// The pages, or their table. A single page may have any alignment.
    pub addresses: [DmaAddress; INLINE_PAGES],
    /// Its doorbell record.
    pub record: DmaAddress,
}

/// The doorbell pages of an unprivileged queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpDoorbells {
    /// For its send queue.
    pub send: DoorbellPage,
    /// For its receive queue.
    pub receive: DoorbellPage,
}

/// Creates a queue pair, in [`QpState::Reset`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CreateQp {
    /// Its number, which the driver chooses.
    pub qpn: Qpn,
    /// Its domain.
    pub pdn: Pdn,
    /// Its transport service.
    pub service: Service,
    /// Its send queue.
    pub send: WorkRing,
    /// Its receive queue.
    pub receive: WorkRing,
    /// Its owner's doorbell pages, or `None` for a privileged queue pair on the kernel's.
    pub doorbells: Option<QpDoorbells>,
}

layout! {
    struct RawCreate[15] {
        qpn: Qpn = bits(8, 19, 0),
        pdn: Pdn = bits(12, 19, 0),
        receive_page: Option<DoorbellPage> = bytes(112, 2).when(bit(16, 25)),
        send_page: Option<DoorbellPage> = bytes(114, 2).when(bit(16, 25)),
        service: Service = bits(116, 3, 0),
    }

    /// Changes a RoCEv2 queue pair. Each field that is `None` stays as it is.
    #[derive(Default)]
    pub struct ModifyQp[9] {
        /// The queue pair.
        pub qpn: Qpn = bits(8, 19, 0),
        /// Its state.
        pub state: Option<QpState> = bits(8, 31, 24).when(bit(16, 0)),
        /// Its peer.
        pub peer: Option<Qpn> = bits(12, 23, 0).when(bit(16, 5)),
        /// The key that incoming datagrams must carry.
        pub qkey: Option<u32> = bytes(20, 4).when(bit(16, 1)),
        /// The next packet sequence number that it expects.
        pub receive_psn: Option<u32> = bytes(24, 3).when(bit(16, 4)),
        /// The next packet sequence number that it sends.
        pub send_psn: Option<u32> = bytes(28, 3).when(bit(16, 3)),
        /// The path to its peer.
        pub path: Option<AddressVector> = nested(32).when(bit(16, 2)),
    }

    /// Asks for a queue pair's [`QpStatus`].
    pub struct QueryQp[2] {
        /// The queue pair.
        pub qpn: Qpn = bytes(8, 4),
    }

    /// The part of a queue pair that the adapter changes by itself.
    pub struct QpStatus[2] {
        /// The next packet sequence number that it sends.
        pub send_psn: u32 = bits(0, 23, 0),
        /// The next packet sequence number that it expects.
        pub receive_psn: u32 = bits(0, 47, 24),
        /// Its state.
        pub state: QpState = bits(0, 55, 48),
        /// In [`QpState::SendDrained`], whether requests are still in flight.
        pub draining: bool = bit(0, 56),
    }

    /// Flushes what was posted to a queue pair after it failed.
    pub struct Reflush[3] {
        /// The queue pair.
        pub qpn: Qpn = bytes(8, 4),
        /// The index after its last send entry.
        pub send_producer: u16 = bytes(12, 2),
        /// The index after its last receive entry.
        pub receive_producer: u16 = bytes(16, 2),
    }

    /// Destroys a queue pair. When the reply comes the adapter has finished with its memory.
    pub struct DestroyQp[2] {
        /// The queue pair.
        pub qpn: Qpn = bytes(8, 4),
    }
}

impl ModifyQp {
    /// The highest peer of a base queue pair. The network has room for 24 bits.
    pub const MAX_PEER: Qpn = Qpn((1 << 20) - 1);
}

/// The places of a [`WorkRing`]'s fields. Each of the receive queue's follows the send queue's.
struct RingSpans {
    depth: Span,
    cqn: Span,
    page_order: Span,
    first_address: Span,
    table: Span,
    pages: Span,
    offset_pages: Span,
    record: Span,
    other_addresses: Span,
}

impl RingSpans {
    const SEND: Self = Self::new(0);
    const RECEIVE: Self = Self::new(1);

    const fn new(side: usize) -> Self {
        Self {
            depth: bits(8 + 4 * side, 27, 20),
            cqn: bits(16 + 4 * side, 23, 0),
            page_order: bits(16 + 4 * side, 31, 28),
            first_address: bytes(24 + 8 * side, 8),
            table: bit(40 + 4 * side, 0),
            pages: bits(40 + 4 * side, 11, 1),
            offset_pages: bits(40 + 4 * side, 31, 12),
            record: bytes(48 + 8 * side, 8),
            other_addresses: bytes(64 + 24 * side, 8),
        }
    }

    fn put(&self, words: &mut [u64], ring: &WorkRing) {
        let [first, others @ ..] = ring.addresses;
        ring.depth.put(words, self.depth);
        ring.cqn.put(words, self.cqn);
        ring.page_order.put(words, self.page_order);
        first.put(words, self.first_address);
        ring.table.put(words, self.table);
        ring.pages.put(words, self.pages);
        (ring.offset >> PAGE_SHIFT).put(words, self.offset_pages);
        ring.record.put(words, self.record);
        others.put(words, self.other_addresses);
    }

    fn get(&self, words: &[u64]) -> Result<WorkRing, Malformed> {
        let [second, third, fourth] = Field::get(words, self.other_addresses)?;
        Ok(WorkRing {
            depth: Field::get(words, self.depth)?,
            cqn: Field::get(words, self.cqn)?,
            page_order: Field::get(words, self.page_order)?,
            offset: u32::get(words, self.offset_pages)? << PAGE_SHIFT,
            pages: Field::get(words, self.pages)?,
            table: Field::get(words, self.table)?,
            addresses: [
                Field::get(words, self.first_address)?,
                second,
                third,
                fourth,
            ],
            record: Field::get(words, self.record)?,
        })
    }
}

impl Field for CreateQp {
    fn put(&self, words: &mut [u64], at: Span) {
        let raw = RawCreate {
            qpn: self.qpn,
            pdn: self.pdn,
            receive_page: self.doorbells.map(|pages| pages.receive),
            send_page: self.doorbells.map(|pages| pages.send),
            service: self.service,
        };
        raw.put(words, at);
        RingSpans::SEND.put(words, &self.send);
        RingSpans::RECEIVE.put(words, &self.receive);
    }

    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        let raw = RawCreate::get(words, at)?;
        Ok(Self {
            qpn: raw.qpn,
            pdn: raw.pdn,
            service: raw.service,
            send: RingSpans::SEND.get(words)?,
            receive: RingSpans::RECEIVE.get(words)?,
            doorbells: (raw.send_page.zip(raw.receive_page))
                .map(|(send, receive)| QpDoorbells { send, receive }),
        })
    }
}
