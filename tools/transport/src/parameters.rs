// SPDX-License-Identifier: GPL-2.0 OR MIT

//! QP attributes, in the encodings that the specification gives them.

use std::time::Duration;

/// The transport service of a connected QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Reliable connection (RC): each message arrives once and in order, or its work request fails
    /// (section 9.7).
    Reliable,
    /// Unreliable connection (UC): only sends and RDMA writes, with no acknowledgements (section
    /// 9.8.2).
    Unreliable,
}

/// A path MTU: the largest payload that one packet may carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mtu(u32);

impl Mtu {
    /// The smallest path MTU, 256 bytes.
    pub const MIN: Self = Self(256);
    /// The largest path MTU, 4096 bytes.
    pub const MAX: Self = Self(4096);

    /// Returns the largest path MTU that does not exceed `bytes`, or `None` if `bytes` is below
    /// 256.
    pub fn at_most(bytes: u32) -> Option<Self> {
        (bytes >= Self::MIN.0).then(|| Self(1 << bytes.min(Self::MAX.0).ilog2()))
    }

    /// Returns the size in bytes.
    pub const fn bytes(self) -> u32 {
        self.0
    }

    /// Returns the number of packets in a message of `length` bytes. An empty message takes one
    /// packet.
    pub fn packets(self, length: u32) -> u32 {
        length.div_ceil(self.0).max(1)
    }
}

/// The local ACK timeout: how long a requester waits for a response (section 9.7.6.1.3).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckTimeout(u8);

impl AckTimeout {
    /// Decodes the low five bits of `code`. The timeout is 4.096 µs × 2^`code`, and 0 means
    /// infinite.
    pub const fn new(code: u8) -> Self {
        Self(code & 31)
    }

    /// Returns the timeout, or `None` if it is infinite.
    pub fn duration(self) -> Option<Duration> {
        (self.0 != 0).then(|| Duration::from_nanos(4096 << self.0))
    }
}

/// The RNR NAK timer: how long a responder with no receive WQE asks the requester to wait (section
/// 9.7.5.2.8).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RnrTimer(u8);

impl RnrTimer {
    /// Decodes the low five bits of `code`.
    pub const fn new(code: u8) -> Self {
        Self(code & 31)
    }

    /// Returns the five-bit encoding.
    pub const fn code(self) -> u8 {
        self.0
    }

    /// Returns the time to wait.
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

/// The RNR retry count: how many times a requester retries after an RNR NAK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RnrRetry {
    /// Retry at most this many times.
    Times(u8),
    /// Retry without limit. Verbs encodes this as 7.
    Forever,
}

/// A QP's access flags: the operations, other than sends, that the peer may request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permissions {
    /// Whether RDMA reads are allowed.
    pub read: bool,
    /// Whether RDMA writes and ATOMIC WRITEs are allowed.
    pub write: bool,
    /// Whether compare and swap and fetch and add are allowed.
    pub atomic: bool,
    /// Whether FLUSH requests are allowed.
    pub flush: bool,
}

impl Permissions {
    /// Allows every operation, so that only the access flags of each MR apply.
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
