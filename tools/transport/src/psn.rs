// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Packet sequence numbers.

/// A packet sequence number (PSN), which has 24 bits and wraps around (section 9.7.1).
///
/// The type does not implement `Ord`, because two PSNs are ordered only if they are within half of
/// the PSN space of each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    const MASK: u32 = (1 << 24) - 1;

    /// Half of the PSN space, which is the most packets that may be unacknowledged at once.
    pub(crate) const HALF: u32 = 1 << 23;

    /// Creates a PSN from the low 24 bits of `value`.
    pub const fn new(value: u32) -> Self {
        Self(value & Self::MASK)
    }

    /// Returns the value of the BTH's PSN field.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// Returns the PSN that is `count` packets after this one.
    #[must_use]
    pub const fn after(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// Returns the PSN just before this one.
    #[must_use]
    pub const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    /// Counts the packets from `earlier` up to, but not including, this one.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }

    /// Returns true if this PSN is in the half of the PSN space that comes before `other`.
    pub const fn precedes(self, other: Self) -> bool {
        matches!(other.since(self), 1..=Self::HALF)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_wraps_at_24_bits() {
        let last = Psn::new(0xff_ffff);
        assert_eq!(last.after(3), Psn::new(2));
        assert_eq!(Psn::new(0).previous(), last);
        assert_eq!(Psn::new(2).since(last), 3);
    }

    #[test]
    fn exactly_half_of_the_space_precedes_a_number() {
        let psn = Psn::new(5);
        assert!(!psn.precedes(psn));
        assert!(psn.precedes(psn.after(1)));
        assert!(psn.precedes(psn.after(Psn::HALF)));
        assert!(!psn.precedes(psn.after(Psn::HALF + 1)));
    }
}
