// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The control work requests that chains use.

use crate::{
    cqe::Opcode,
    layout::{bytes, nested, Field, Span},
    sqe::Remote,
    Cqn, Malformed, Qpn, Sge,
};

codes! {
    /// One of a QP's two work queues.
    pub enum Side {
        /// The send queue.
        Send = 0,
        /// The receive queue.
        Receive = 1,
    }
}

/// Whether a [`Control::Keep`] request stores the maximum or the minimum of two unsigned numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    /// The maximum.
    Max,
    /// The minimum.
    Min,
}

/// A work request that sends no packet. Every object that it names must belong to its QP's PD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// NOOP: does nothing, whatever the rest of the WQE holds.
    Noop,
    /// WAIT: blocks its SQ until the CQ `cqn` has received `count` CQEs in total.
    Wait {
        /// The CQ number. A QP of the same PD must complete on this CQ.
        cqn: Cqn,
        /// The number of CQEs, counted from the creation of the CQ.
        count: u64,
    },
    /// ENABLE: lets a managed queue run until it has started `count` WQEs in total.
    Enable {
        /// The QP number.
        qpn: Qpn,
        /// Which of the QP's work queues to enable.
        side: Side,
        /// The number of WQEs, counted from the QP's last reset. The queue wraps around its ring as
        /// often as necessary.
        count: u64,
    },
    /// MAX or MIN: atomically replaces an aligned local word with the maximum or the minimum of
    /// that word and `value`.
    Keep {
        /// Whether to store the maximum or the minimum.
        extreme: Extreme,
        /// The address of the word, with its L_Key.
        word: Remote,
        /// The value to compare the word with.
        value: u64,
        /// The buffer for the word's original value. Its length is 8, or 0 to discard the value.
        into: Sge,
    },
}

impl Control {
    /// Returns the opcode of the request.
    #[inline(always)]
    pub const fn opcode(&self) -> Opcode {
        match self {
            Self::Noop => Opcode::Noop,
            Self::Wait { .. } => Opcode::Wait,
            Self::Enable { .. } => Opcode::Enable,
            Self::Keep { extreme, .. } => match extreme {
                Extreme::Max => Opcode::Max,
                Extreme::Min => Opcode::Min,
            },
        }
    }
}

/// Which of a QP's work queues are managed.
///
/// A managed queue has no doorbell, and runs only as far as [`Control::Enable`] requests have
/// allowed. A managed SQ fetches each WQE only after the previous one has completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Managed {
    /// Whether the SQ is managed.
    pub send: bool,
    /// Whether the RQ is managed.
    pub receive: bool,
}

impl Managed {
    /// Decodes the flags from `bits`, in which bit 0 is for the SQ and bit 1 for the RQ.
    pub const fn from_bits(bits: u64) -> Self {
        Self {
            send: bits & 1 != 0,
            receive: bits & 2 != 0,
        }
    }

    /// Encodes the flags, in bit 0 for the SQ and bit 1 for the RQ.
    pub const fn bits(self) -> u64 {
        self.send as u64 | ((self.receive as u64) << 1)
    }
}

impl Field for Managed {
    fn put(&self, words: &mut [u64], at: Span) {
        self.bits().put(words, at);
    }

    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        u64::get(words, at).map(Self::from_bits)
    }
}

layout! {
    pub(super) struct KeepBody[3] {
        pub(super) into: Sge = nested(0),
        pub(super) value: u64 = bytes(16, 8),
    }
}

/// The byte offsets of the fields that a chain can edit in an extended send WQE.
pub mod field {
    /// The aligned header word, which holds the opcode, the flags and the operand.
    pub const HEADER: usize = 0;
    /// The operand, which is the part of the header word that the adapter ignores.
    pub const OPERAND: usize = 2;
    /// The size of the operand in bytes.
    pub const OPERAND_SIZE: usize = 6;
    /// The remote address, or the address of the word of a MAX or a MIN.
    pub const ADDRESS: usize = 16;
    /// The count of a WAIT or an ENABLE.
    pub const COUNT: usize = 16;
    /// The first SGE, which starts with its address.
    pub const ELEMENTS: usize = 32;
    /// The size of an SGE in bytes.
    pub const ELEMENT_SIZE: usize = 16;
    /// The value that an atomic adds or swaps in, or that a MAX or a MIN compares with.
    pub const VALUE: usize = 48;
    /// The value that a compare and swap compares with.
    pub const COMPARE: usize = 56;
}
