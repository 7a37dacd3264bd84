// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commonest send WQE, in a form that is much cheaper to decode than a [`SendWqe`].
//!
//! [`SendWqe`]: super::SendWqe

use super::{words_for, Remote};
use crate::{ring::BLOCK_WORDS, Sge};

/// An RDMA write without immediate data, whose payload is one SGE or is inline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainWrite {
    /// The SGE, or `None` if the data is inline. Inline data starts at the WQE's second block.
    pub from: Option<Sge>,
    /// The remote address to write to.
    pub to: Remote,
    /// The length of the message in bytes.
    pub length: u32,
    /// Whether to generate a CQE on success.
    pub signaled: bool,
    /// The number of blocks that the WQE occupies.
    pub blocks: u16,
}

impl PlainWrite {
    /// The number of words, at the start of a WQE, that the decoders read.
    pub const WORDS: usize = BLOCK_WORDS + 2;

    /// Completes the decoding of an RDMA write whose data has the given [`shape`]. Returns `None`
    /// unless the data is one SGE or at most `max_inline` bytes, and fits in the `blocks`.
    ///
    /// [`shape`]: super::Data::shape
    #[inline(always)]
    pub(crate) fn new(
        words: &[u64; Self::WORDS],
        (blocks, max_inline): (u16, u32),
        shape: (u16, bool),
        to: Remote,
        signaled: bool,
    ) -> Option<Self> {
        let from = match shape {
            (1, false) => Some(Sge::decode(&words[BLOCK_WORDS..]).ok()?),
            (count, true) if u32::from(count) <= max_inline => None,
            _ => return None,
        };
        (BLOCK_WORDS + words_for(shape) <= usize::from(blocks) * BLOCK_WORDS).then_some(Self {
            from,
            to,
            length: from.map_or(shape.0.into(), |sge| sge.length),
            signaled,
            blocks,
        })
    }
}
