// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commonest CQEs, in a form that is much cheaper to decode than a [`Completion`].
//!
//! [`Completion`]: super::Completion

use super::{Opcode, Source};
use crate::{
    layout::{Field, Span},
    ring::BLOCK_WORDS,
    Key, Qpn,
};

/// The operation whose success a [`PlainCompletion`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlainOperation {
    /// A send, which may have asked the peer to invalidate a key.
    Send,
    /// An RDMA write with no immediate data.
    Write,
    /// An RDMA read that has invalidated no key.
    Read,
    /// A send was received into a WQE of the QP's own RQ.
    Receive,
    /// The same, and the send has invalidated this key.
    ReceiveInvalidate(Key),
}

impl PlainOperation {
    /// Returns whether the WQE was in an RQ, and not in an SQ.
    #[inline(always)]
    pub fn is_receive(self) -> bool {
        matches!(self, Self::Receive | Self::ReceiveInvalidate(_))
    }
}

/// A CQE that reports a success. It leaves out the timestamp and the source of a datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainCompletion {
    /// The number of the WQE's QP.
    pub qpn: Qpn,
    /// The free-running index of the WQE.
    pub index: u16,
    /// What has completed.
    pub operation: PlainOperation,
    /// The number of bytes transferred.
    pub length: u32,
}

/// Where a CQE format has the fields of a [`PlainCompletion`]. A status of zero is success in both.
pub(crate) struct Fields {
    pub(crate) source: Span,
    pub(crate) opcode: Span,
    pub(crate) status: Span,
    pub(crate) index: Span,
    pub(crate) qpn: Span,
    pub(crate) length: Span,
    pub(crate) invalidated: Span,
}

impl Fields {
    /// Returns the first word of a CQE that has these three fields, and zeros elsewhere.
    #[inline(always)]
    fn first_word(&self, source: u64, opcode: u64, status: u64) -> u64 {
        let mut word = [0];
        self.source.write(&mut word, source);
        self.opcode.write(&mut word, opcode);
        self.status.write(&mut word, status);
        word[0]
    }

    /// Returns `None` unless `words` are a [`PlainCompletion`].
    #[inline(always)]
    pub(crate) fn decode(&self, words: &[u64; BLOCK_WORDS]) -> Option<PlainCompletion> {
        let kind = words[0] & self.first_word(u64::MAX, u64::MAX, u64::MAX);
        let is = |source, opcode| kind == self.first_word(source as u64, opcode as u64, 0);
        let operation = if is(Source::Receive, Opcode::Receive) {
            PlainOperation::Receive
        } else if is(Source::Send, Opcode::Send) || is(Source::Send, Opcode::SendWithInvalidate) {
            PlainOperation::Send
        } else if is(Source::Send, Opcode::Write) {
            PlainOperation::Write
        } else if is(Source::Send, Opcode::Read) {
            PlainOperation::Read
        } else if is(Source::Receive, Opcode::ReceiveInvalidate) {
            PlainOperation::ReceiveInvalidate(Key::get(words, self.invalidated).ok()?)
        } else {
            return None;
        };
        Some(PlainCompletion {
            qpn: Qpn::get(words, self.qpn).ok()?,
            index: u16::get(words, self.index).ok()?,
            operation,
            length: u32::get(words, self.length).ok()?,
        })
    }
}
