// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requests from which chains are made, and the places in an entry that others edit.

use crate::{
    cqe::Opcode,
    layout::{bytes, nested, Field, Span},
    sqe::Remote,
    Cqn, Malformed, Qpn, Sge,
};

codes! {
    /// One of a queue pair's two queues.
    pub enum Side {
        /// The send queue.
        Send = 0,
        /// The receive queue.
        Receive = 1,
    }
}

/// Which of two unsigned numbers to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    /// The greater.
    Max,
    /// The lesser.
    Min,
}

/// A request that sends nothing. Whatever it names must be of its own protection domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Does nothing, whatever the rest of its entry holds.
    Noop,
    /// Holds back itself and the rest of its queue until `cqn` has had `count` entries in all.
    Wait {
        /// A queue on which a queue pair of the domain completes.
        cqn: Cqn,
        /// The entries since that was created.
        count: u64,
    },
    /// Lets a managed queue run until it has started `count` requests in all.
    Enable {
        /// The queue pair.
        qpn: Qpn,
        /// Which of its queues.
        side: Side,
        /// The requests since it was last reset. The ring goes round as often as that takes.
        count: u64,
    },
    /// Atomically replaces an aligned word of local memory by the `extreme` of it and `value`.
    Keep {
        /// Which to keep.
        extreme: Extreme,
        /// The word, with a local key.
        word: Remote,
        /// The other number.
        value: u64,
        /// Where the word's old value goes: 8 bytes, or none.
        into: Sge,
    },
}

impl Control {
    /// The request's code.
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

/// Which of a queue pair's queues are managed.
///
/// Such a queue has no doorbell, and runs only as far as [`Control::Enable`] has allowed. A send
/// queue reads each entry only when the one before has completed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Managed {
    /// The send queue.
    pub send: bool,
    /// The receive queue.
    pub receive: bool,
}

impl Managed {
    /// What the low two of `bits` say, the send queue's first.
    pub const fn from_bits(bits: u64) -> Self {
        Self {
            send: bits & 1 != 0,
            receive: bits & 2 != 0,
        }
    }

    /// Those bits.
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

/// The byte offsets, in a send entry, of the fields that a chain edits.
pub mod field {
    /// The aligned word of opcode, flags and operand.
    pub const HEADER: usize = 0;
    /// The part of that word that the adapter ignores.
    pub const OPERAND: usize = 2;
    /// The bytes in the operand.
    pub const OPERAND_SIZE: usize = 6;
    /// The remote address, or the word of a MAX or a MIN.
    pub const ADDRESS: usize = 16;
    /// The count of a WAIT or an ENABLE.
    pub const COUNT: usize = 16;
    /// The first element, which starts with its address.
    pub const ELEMENTS: usize = 32;
    /// The bytes in an element.
    pub const ELEMENT_SIZE: usize = 16;
    /// What an atomic adds or swaps in, or the other number of a MAX or a MIN.
    pub const VALUE: usize = 48;
    /// What a compare-and-swap expects.
    pub const COMPARE: usize = 56;
}
