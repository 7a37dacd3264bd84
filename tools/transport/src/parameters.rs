// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pair attributes, in the encodings of the specification.

use std::time::Duration;

/// What a connection promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// RC: every message arrives once and in order, or its request fails (section 9.7).
    Reliable,
    /// UC: only sends and writes, which nothing acknowledges (section 9.8.2).
    Unreliable,
}

/// A path MTU: the most payload that one packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mtu(u32);

impl Mtu {
    /// The smallest path MTU, 256 bytes.
    pub const MIN: Self = Self(256);
    /// The largest path MTU, 4096 bytes.
    pub const MAX: Self = Self(4096);

    /// Returns the largest path MTU of at most `bytes`, if there is one.
    pub fn at_most(bytes: u32) -> Option<Self> {
        (bytes >= Self::MIN.0).then(|| Self(1 << bytes.min(Self::MAX.0).ilog2()))
    }

    /// Returns the size in bytes.
    pub const fn bytes(self) -> u32 {
        self.0
    }

    /// Counts the packets of a message. An empty message takes one.
    pub fn packets(self, length: u32) -> u32 {
        length.div_ceil(self.0).max(1)
    }
}

/// How long a requester waits for a response (section 9.7.6.1.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckTimeout(u8);

impl AckTimeout {
    /// Takes the low five bits of `code`: 4.096 µs × 2^`code`, or for ever if 0.
    pub const fn new(code: u8) -> Self {
        Self(code & 31)
    }

    /// Returns the time, unless it is infinite.
    pub fn duration(self) -> Option<Duration> {
        (self.0 != 0).then(|| Duration::from_nanos(4096 << self.0))
    }
}

/// How long a responder with no receive asks its peer to wait (section 9.7.5.2.8).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Takes the low five bits of `code`.
    pub const fn new(code: u8) -> Self {
        Self(code & 31)
    }

    /// Returns the code.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// Returns the time.
    pub fn duration(self) -> Duration {
        // The scale doubles every second step, and 0 stands for step 32.
        let step = if self.0 == 0 { 32 } else { self.0 };
        Duration::from_micros(match step {
            1 => 10,
            _ if step % 2 == 0 => 10 << (step / 2),
            _ => 15 << (step / 2),
        })
    }
}

/// How often a requester tries again after an RNR NAK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RnrRetry {
    /// This many times.
    Times(u8),
    /// Until a receive is posted, which verbs spell as 7.
    Forever,
}

/// The operations that a queue pair lets its peer start, besides sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permissions {
    /// RDMA reads.
    pub read: bool,
    /// RDMA writes, atomic or not.
    pub write: bool,
    /// Atomics.
    pub atomic: bool,
    /// Flushes.
    pub flush: bool,
}

impl Permissions {
    /// Everything, which leaves the decision to each memory region.
    pub const ALL: Self = Self {
        read: true,
        write: true,
        atomic: true,
        flush: true,
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_mtu_is_a_power_of_two_within_limits() {
        let bytes = |limit| Mtu::at_most(limit).map(Mtu::bytes);
        assert_eq!(bytes(255), None);
        assert_eq!(bytes(256), Some(256));
        assert_eq!(bytes(1404), Some(1024));
        assert_eq!(bytes(u32::MAX), Some(4096));
    }

    #[test]
    fn timers_follow_the_specification() {
        for (code, micros) in [
            (0, 655_360),
            (1, 10),
            (2, 20),
            (3, 30),
            (12, 640),
            (31, 491_520),
        ] {
            assert_eq!(RnrTimer::new(code).duration().as_micros(), micros);
        }
        assert_eq!(AckTimeout::new(0).duration(), None);
        assert_eq!(
            AckTimeout::new(14).duration(),
            Some(Duration::from_nanos(67_108_864))
        );
    }
}
