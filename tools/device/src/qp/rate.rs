// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What slows a queue pair down: its rate limit, and congestion notifications.

use std::ops::Range;
use std::time::Duration;

/// Credit builds up for this long, which makes up for an engine that the host wakes late.
const BURST: Duration = Duration::from_millis(20);
/// A limited queue pair sleeps at least this long, and then sends a batch.
const SHORTEST_SLEEP: Duration = Duration::from_micros(500);
/// One kbit/s for one nanosecond is a millionth of a bit.
const CREDIT_PER_BYTE: i64 = 8_000_000;
/// The least time between two notifications to one peer.
const NOTIFICATION_INTERVAL: Duration = Duration::from_micros(50);
/// Responses to reads have no window to shrink, so a notification stops them for this long.
const READ_PAUSE: Duration = Duration::from_micros(200);
/// A requester that asks again has lost part of a read, and will drop all that follows a new loss.
/// So responses start again with bursts of these sizes, each twice the last, with pauses between.
const READ_BURSTS: Range<u32> = 8..256;

/// A token bucket for payload bytes. A packet may go while there is no debt.
#[derive(Default)]
pub(super) struct RateLimiter {
    /// In kbit/s. Zero is no limit.
    rate: u32,
    credit: i64,
    refilled: Duration,
}

impl RateLimiter {
    /// Catches up with the time and the limit, and returns whether a packet may go.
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

    /// Returns how many of `packets` may go as one. Under a limit they go singly.
    pub(super) fn bound(&self, packets: u32) -> u32 {
        if self.rate == 0 { packets } else { 1 }
    }

    fn cost(&self, bytes: u32) -> i64 {
        i64::from(self.rate != 0) * i64::from(bytes) * CREDIT_PER_BYTE
    }

    /// Returns whether this many bytes would leave it in debt.
    pub(super) fn is_emptied_by(&self, bytes: u32) -> bool {
        self.credit < self.cost(bytes)
    }

    pub(super) fn spend(&mut self, bytes: u32) {
        self.credit = self.credit.saturating_sub(self.cost(bytes));
    }

    /// Returns when its debt will have been paid, if it has any.
    pub(super) fn deadline(&self) -> Option<Duration> {
        (self.credit < 0 && self.rate != 0).then(|| {
            let wait = self.credit.unsigned_abs().div_ceil(self.rate.into());
            self.refilled + Duration::from_nanos(wait).max(SHORTEST_SLEEP)
        })
    }
}

/// A connection's part in congestion notification, besides its requester's window.
#[derive(Default)]
pub(super) struct Congestion {
    /// Whether the peer is owed a notification.
    owed: bool,
    /// Marks before this time are covered by the last notification.
    quiet_until: Duration,
    reads_paused_until: Option<Duration>,
    /// While responses are starting again, the packets sent of this burst, and its size.
    burst: Option<(u32, u32)>,
}

impl Congestion {
    /// Notes a packet that arrived with a mark.
    pub(super) fn marked(&mut self, now: Duration) {
        if now >= self.quiet_until {
            (self.owed, self.quiet_until) = (true, now + NOTIFICATION_INTERVAL);
        }
    }

    /// Returns whether to send a notification now.
    pub(super) fn take_notification(&mut self) -> bool {
        std::mem::take(&mut self.owed)
    }

    /// Notes a notification from the peer.
    pub(super) fn notified(&mut self, now: Duration) {
        self.reads_paused_until = Some(now + READ_PAUSE);
    }

    /// Notes that the peer has asked for a read again.
    pub(super) fn read_repeated(&mut self) {
        (self.burst, self.reads_paused_until) = (Some((0, READ_BURSTS.start)), None);
    }

    /// Notes that a packet of a read's response has gone.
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

    /// Returns whether responses to reads may go.
    pub(super) fn allows_reads(&mut self, now: Duration) -> bool {
        self.reads_paused_until.take_if(|time| *time <= now);
        self.reads_paused_until.is_none()
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.reads_paused_until
    }
}
