// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sizes of a work queue's ring and entries. Provider and driver each derive them from the
//! capabilities that a program asks for, and so agree.

use super::Unposted;
use crate::{
    extended::{CreateExtendedQp, Format},
    limits::{MAX_EXTENDED_INLINE, MAX_EXTENDED_SGE, MAX_INLINE, MAX_SEND_SGE},
    ring::{Depth, BLOCK_SIZE},
    sqe::{Buffers, Data, OperationOf, MAX_BLOCKS},
};

const ELEMENT_SIZE: u32 = 16;
/// The bytes before an extended send entry's payload.
const SEND_HEAD: u32 = 32;
/// The bytes before an extended receive entry's elements.
const RECEIVE_HEAD: u32 = 16;
/// The order of a base send entry at its longest. It holds any operation that has no payload.
const SEND_ORDER: u8 = MAX_BLOCKS.ilog2().to_le_bytes()[0];
/// A 16-bit index must tell a full ring from an empty one.
const MAX_INDICES: u32 = 1 << 15;

/// The sizes of a send or receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    format: Format,
    order: u8,
    depth: Depth,
    elements: u32,
    inline: u32,
}

/// The least order from `least` on whose entries hold `bytes`, and the bytes that they do hold.
fn order_for(least: u8, bytes: u32) -> Option<(u8, u32)> {
    (least..=CreateExtendedQp::MAX_ORDER)
        .filter_map(|order| Some((order, u32::try_from(BLOCK_SIZE << order).ok()?)))
        .find(|(_, size)| *size >= bytes)
}

impl Geometry {
    /// The smallest send queue with room for `requests`, and at least one, each of `elements` or
    /// `inline` bytes. `None` if the format has none.
    pub fn for_sends(format: Format, requests: u32, elements: u32, inline: u32) -> Option<Self> {
        let (order, most_elements, most_inline) = match format {
            Format::Base => (SEND_ORDER, MAX_SEND_SGE, MAX_INLINE),
            Format::Extended => {
                let payload = elements.checked_mul(ELEMENT_SIZE)?.max(inline);
                let (order, size) = order_for(SEND_ORDER, payload.checked_add(SEND_HEAD)?)?;
                let room = size - SEND_HEAD;
                let elements = MAX_EXTENDED_SGE.min(room / ELEMENT_SIZE);
                (order, elements, MAX_EXTENDED_INLINE.min(room))
            }
        };
        Self::new(format, order, requests, most_elements, most_inline)
            .filter(|_| elements <= most_elements && inline <= most_inline)
    }

    /// The smallest receive queue with room for `requests`, and at least one, each of `elements`.
    /// `None` if the format has none. A shared queue is extended.
    pub fn for_receives(format: Format, requests: u32, elements: u32) -> Option<Self> {
        let (order, most) = match format {
            Format::Base => (0, 1),
            Format::Extended => {
                let list = elements.checked_mul(ELEMENT_SIZE)?;
                let (order, size) = order_for(0, list.checked_add(RECEIVE_HEAD)?)?;
                (
                    order,
                    MAX_EXTENDED_SGE.min((size - RECEIVE_HEAD) / ELEMENT_SIZE),
                )
            }
        };
        Self::new(format, order, requests, most, 0).filter(|_| elements <= most)
    }

    fn new(format: Format, order: u8, requests: u32, elements: u32, inline: u32) -> Option<Self> {
        let depth = Depth::at_least(requests.max(1).checked_mul(1 << order)?)?;
        let indices = match format {
            Format::Base => depth.entries(),
            Format::Extended => depth.entries() >> order,
        };
        (indices <= MAX_INDICES).then_some(Self {
            format,
            order,
            depth,
            elements,
            inline,
        })
    }

    /// The smallest queue of the same entries with room for `requests`.
    pub fn resized(self, requests: u32) -> Option<Self> {
        Self::new(
            self.format,
            self.order,
            requests,
            self.elements,
            self.inline,
        )
    }

    /// The format of its entries.
    #[inline]
    pub const fn format(self) -> Format {
        self.format
    }

    /// An extended entry is `2^order` blocks.
    #[inline]
    pub const fn order(self) -> u8 {
        self.order
    }

    /// The blocks in its ring.
    #[inline]
    pub const fn depth(self) -> Depth {
        self.depth
    }

    /// The requests that it holds, whatever their size: a power of two.
    #[inline]
    pub const fn requests(self) -> u32 {
        self.depth.entries() >> self.order
    }

    /// The elements that a request may have. A base read has only one.
    #[inline]
    pub const fn elements(self) -> u32 {
        self.elements
    }

    /// The bytes of inline data that a request may have.
    #[inline]
    pub const fn inline(self) -> u32 {
        self.inline
    }

    /// The first block of the extended entry at `index`.
    #[inline]
    pub(super) const fn block(self, index: u16) -> u32 {
        (index as u32) << self.order
    }

    /// Checks that an entry of this send queue can hold `operation`.
    #[inline(always)]
    pub(super) fn admit(
        self,
        operation: &OperationOf<impl Data, impl Buffers>,
    ) -> Result<(), Unposted> {
        let base = self.format == Format::Base;
        let (count, most) = match operation {
            OperationOf::Send { payload, .. }
            | OperationOf::Datagram { payload, .. }
            | OperationOf::Write { payload, .. } => match payload.shape() {
                (count, true) => (count.into(), self.inline),
                (count, false) => (count.into(), self.elements),
            },
            OperationOf::Read { into, .. } => {
                (into.buffers().len(), if base { 1 } else { self.elements })
            }
            OperationOf::Bind(_)
            | OperationOf::AtomicWrite { .. }
            | OperationOf::Flush(_)
            | OperationOf::Control(_)
                if base =>
            {
                return Err(Unposted::Unsupported);
            }
            _ => return Ok(()),
        };
        match count <= most as usize {
            true => Ok(()),
            false => Err(Unposted::TooLong),
        }
    }
}
