// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A QP's rate limit, and its response to congestion notification packets (CNPs).

use std::ops::Range;
use std::time::Duration;

/// The rate limiter saves up credit for this long, which makes up for an engine that the host wakes
/// late.
const BURST: Duration = Duration::from_millis(20);
/// A rate-limited QP sleeps for at least this long, and then sends a batch of packets.
const SHORTEST_SLEEP: Duration = Duration::from_micros(500);
/// The units of credit in one byte. A unit is what 1 kbit/s earns in a nanosecond: a millionth of a
/// bit.
const CREDIT_PER_BYTE: i64 = 8_000_000;
/// The least time between two CNPs to one peer.
const NOTIFICATION_INTERVAL: Duration = Duration::from_micros(50);
/// RDMA READ responses have no window to shrink, so a CNP stops them for this long.
const READ_PAUSE: Duration = Duration::from_micros(200);
/// A requester that repeats an RDMA READ has lost part of the response, and will drop all that
/// follows any further loss. So responses restart in bursts of this many packets, each twice as
/// long as the last, with pauses between them.
const READ_BURSTS: Range<u32> = 8..256;

/// A token bucket for payload bytes. A packet may be sent while the credit is not negative.
#[derive(Default)]
pub(super) struct RateLimiter {
    /// The limit in kbit/s, or zero for none.
    rate: u32,
    credit: i64,
    refilled: Duration,
}

impl RateLimiter {
    /// Sets the `rate`, adds the credit earned until `now`, and returns whether a packet may be
    /// sent.
    pub(super) fn refill(&mut self, rate: u32, now: Duration) -> bool {
        self.rate = rate;
        if rate == 0 {
            self.credit = 0;
            return true;
        }
        let earned = |time: Duration| {
            (i64::try_from(time.as_nanos()).unwrap_or(i64::MAX)).saturating_mul(rate.into())
        };
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.refilled, now));
        self.credit = (self.credit.saturating_add(earned(elapsed))).min(earned(BURST));
        self.credit >= 0
    }

    /// Returns how many of `packets` may be coalesced in one frame. Under a rate limit they are
    /// sent singly.
    pub(super) fn bound(&self, packets: u32) -> u32 {
        if self.rate == 0 { packets } else { 1 }
    }

    fn cost(&self, bytes: u32) -> i64 {
        i64::from(self.rate != 0) * i64::from(bytes) * CREDIT_PER_BYTE
    }

    /// Returns whether sending this many bytes would make the credit negative.
    pub(super) fn is_emptied_by(&self, bytes: u32) -> bool {
        self.credit < self.cost(bytes)
    }

    pub(super) fn spend(&mut self, bytes: u32) {
        self.credit = self.credit.saturating_sub(self.cost(bytes));
    }

    /// Returns when a negative credit will be back at zero.
    pub(super) fn deadline(&self) -> Option<Duration> {
        (self.credit < 0 && self.rate != 0).then(|| {
            let wait = self.credit.unsigned_abs().div_ceil(self.rate.into());
            self.refilled + Duration::from_nanos(wait).max(SHORTEST_SLEEP)
        })
    }
}

/// A connection's congestion control state, apart from the requester's window.
#[derive(Default)]
pub(super) struct Congestion {
    /// Whether a CNP is to be sent to the peer.
    owed: bool,
    /// An ECN mark that arrives before this time causes no further CNP.
    quiet_until: Duration,
    reads_paused_until: Option<Duration>,
    /// While RDMA READ responses are restarting, the packets sent in this burst and the length of
    /// the burst.
    burst: Option<(u32, u32)>,
}

impl Congestion {
    /// Records that a packet has arrived with the ECN mark for congestion.
    pub(super) fn marked(&mut self, now: Duration) {
        if now >= self.quiet_until {
            (self.owed, self.quiet_until) = (true, now + NOTIFICATION_INTERVAL);
        }
    }

    /// Returns whether there is neither a CNP to send nor a pause to end.
    pub(super) fn is_idle(&self) -> bool {
        !self.owed && self.reads_paused_until.is_none()
    }

    /// Returns whether to send a CNP now.
    pub(super) fn take_notification(&mut self) -> bool {
        std::mem::take(&mut self.owed)
    }

    /// Records that a CNP has arrived.
    pub(super) fn notified(&mut self, now: Duration) {
        self.reads_paused_until = Some(now + READ_PAUSE);
    }

    /// Records that the peer has repeated an RDMA READ request.
    pub(super) fn read_repeated(&mut self) {
        (self.burst, self.reads_paused_until) = (Some((0, READ_BURSTS.start)), None);
    }

    /// Returns how many of `packets` may be coalesced in one frame of an RDMA READ response. While
    /// responses are restarting, they are sent singly.
    pub(super) fn bound(&self, packets: u32) -> u32 {
        if self.burst.is_none() { packets } else { 1 }
    }

    /// Records that a packet of an RDMA READ response has been sent.
    pub(super) fn read_sent(&mut self, now: Duration) {
        self.burst = match self.burst {
            Some((sent, size)) if sent + 1 < size => Some((sent + 1, size)),
            Some((_, size)) => {
                self.reads_paused_until = Some(now + READ_PAUSE);
                READ_BURSTS.contains(&(2 * size)).then_some((0, 2 * size))
            }
            None => None,
        };
    }

    /// Returns whether RDMA READ responses may be sent.
    pub(super) fn allows_reads(&mut self, now: Duration) -> bool {
        self.reads_paused_until.take_if(|time| *time <= now);
        self.reads_paused_until.is_none()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.reads_paused_until
    }
}
