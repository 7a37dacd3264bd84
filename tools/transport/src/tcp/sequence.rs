// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP sequence numbers, which wrap around, and stream positions, which do not.

use std::ops::{Add, Sub};

use smoltcp::wire::TcpSeqNumber;

/// An offset in one direction of a stream, in bytes from the point of the handover.
pub(super) type Position = i64;

/// A sequence number or a timestamp. Unlike smoltcp's type, the difference between two may be
/// negative.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Sequence(pub(super) u32);

impl Sequence {
    /// Converts this sequence number to the position that is nearest to `near`, given that `origin`
    /// is at position zero.
    pub(super) fn position(self, origin: Self, near: Position) -> Position {
        near + (self - (origin + near))
    }
}

impl Add<i64> for Sequence {
    type Output = Self;

    fn add(self, distance: i64) -> Self {
        let [a, b, c, d, ..] = distance.to_le_bytes();
        Self(self.0.wrapping_add(u32::from_le_bytes([a, b, c, d])))
    }
}

impl Sub for Sequence {
    type Output = i64;

    fn sub(self, other: Self) -> i64 {
        i32::from_ne_bytes(self.0.wrapping_sub(other.0).to_ne_bytes()).into()
    }
}

impl From<TcpSeqNumber> for Sequence {
    fn from(number: TcpSeqNumber) -> Self {
        Self(u32::from_ne_bytes(number.0.to_ne_bytes()))
    }
}

impl From<Sequence> for TcpSeqNumber {
    fn from(number: Sequence) -> Self {
        Self(i32::from_ne_bytes(number.0.to_ne_bytes()))
    }
}

/// Converts a byte count to a distance between positions.
pub(super) fn span(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Converts a distance between positions to a byte count. A negative distance gives zero.
pub(super) fn count(distance: i64) -> usize {
    distance.try_into().unwrap_or(0)
}
