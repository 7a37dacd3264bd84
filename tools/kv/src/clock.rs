// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The server's time, which alone decides when an item expires.
//!
//! The time is in milliseconds since 1970. It is set from the date when the cache starts, and then
//! follows `CLOCK_BOOTTIME`, so setting the server's date changes no item's time to live.
//!
//! A chain cannot read a clock. The owner process therefore stores the time in the cache's memory,
//! and the chain sends that word with every reply. A client adds the interval that it has measured
//! since the word last changed, so items still expire while the server's processes are stopped.

use std::time::Duration;
use std::{io, thread};

use ferrule_verbs::Memory;
use rustix::time::{ClockId, clock_gettime};
use xxhash_rust::xxh64::xxh64;

use crate::{Layout, item};

/// How often the owner process stores the time.
const PUBLISH_INTERVAL: Duration = Duration::from_millis(100);
/// The number of low bits of the stored word that are a checksum of the time. The adapter need not
/// read an SGE atomically, so the word may arrive torn.
const CHECK_BITS: u32 = 20;

/// Returns the milliseconds since this machine booted, from a clock that cannot be set.
pub(crate) fn uptime() -> u64 {
    let time = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn encode(time: u64) -> u64 {
    (time << CHECK_BITS) | (xxh64(&time.to_le_bytes(), 0) >> (64 - CHECK_BITS))
}

/// Returns the time in a word that the chain has sent, unless the word is torn.
pub(crate) fn decode(word: u64) -> Option<u64> {
    Some(word >> CHECK_BITS).filter(|time| encode(*time) == word)
}

/// The clock of one cache. All processes that open its memory read the same time.
#[derive(Clone)]
pub struct Clock {
    memory: Memory,
    /// The address of the word that the chain sends.
    published: usize,
    /// The time at which [`uptime`] was zero.
    origin: u64,
}

impl Clock {
    /// Opens the clock in a cache's memory, and sets it if the memory is new.
    pub fn open(memory: Memory, layout: &Layout) -> Self {
        const IN_RANGE: &str = "the layout's words are in its memory";
        let address = |address| usize::try_from(address).expect(IN_RANGE);
        let mut origin = memory.load(address(layout.clock_origin)).expect(IN_RANGE);
        if origin == 0 {
            origin = item::unix_millis().saturating_sub(uptime()).max(1);
            (memory.store(address(layout.clock_origin), origin)).expect(IN_RANGE);
        }
        Self {
            published: address(layout.clock),
            memory,
            origin,
        }
    }

    /// Returns the cache's current time, in milliseconds.
    pub fn now(&self) -> u64 {
        self.origin + uptime()
    }

    fn publish(&self) -> io::Result<()> {
        self.memory.store(self.published, encode(self.now()))
    }

    /// Starts a thread that keeps the time in the cache's memory current until the process ends.
    /// Gets over RDMA depend on that time.
    pub fn start_publishing(self) -> io::Result<()> {
        self.publish()?;
        let publisher = thread::Builder::new().spawn(move || {
            while self.publish().is_ok() {
                thread::sleep(PUBLISH_INTERVAL);
            }
        });
        publisher.map(drop)
    }
}

/// A client's estimate of the server's time. It uses only intervals of the client's own clock.
#[derive(Debug, Default)]
pub(crate) struct ServerTimeEstimate {
    /// A server time, and the client's [`uptime`] at the same moment, from which to extrapolate.
    anchor: Option<(u64, u64)>,
    /// The server time in the last reply, and the client's uptime when it sent that request.
    last: (u64, u64),
}

impl ServerTimeEstimate {
    /// Updates the estimate with the time `published` in a reply, and returns the server's current
    /// time. `sent` and `answered` are the client's uptimes before and after the request.
    pub(crate) fn update(&mut self, published: u64, sent: u64, answered: u64) -> u64 {
        let (server, own) = *self.anchor.get_or_insert((published, answered));
        // The rates of two clocks normally differ by less than 0.1%. Subtracting that much keeps
        // the estimate from running ahead of the server.
        let elapsed = answered.saturating_sub(own);
        let extrapolated = server.saturating_add(elapsed - elapsed / 1000);
        let mut now = extrapolated.max(published);
        // The estimate can still run ahead, as when the client's clock is being slewed. A time that
        // differs from the last reply's was stored after the last request was sent, which gives an
        // upper bound.
        let (last_published, last_sent) = std::mem::replace(&mut self.last, (published, sent));
        if published != last_published {
            now = now.min(published.saturating_add(answered.saturating_sub(last_sent)));
        }
        if now != extrapolated {
            self.anchor = Some((now, answered));
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_800_000_000_000;
    const HOUR: u64 = 3_600_000;

    /// Returns the worst error over a day of gets, each `gap` ms after the last.
    fn worst_error(gap: u64, own_clock: impl Fn(u64) -> u64) -> u64 {
        let mut estimate = ServerTimeEstimate::default();
        let errors = (0..24 * HOUR / gap).map(|step| {
            let (time, own) = (step * gap, own_clock(step * gap));
            let now = estimate.update(START + time / 100 * 100, own, own);
            now.abs_diff(START + time)
        });
        errors.max().unwrap()
    }

    #[test]
    fn the_estimate_follows_the_server_whatever_the_clients_clock_does() {
        assert!(worst_error(60_007, |time| time + time / 2000) < 100);
        assert!(worst_error(60_007, |time| time - time / 2000) < 100);
        assert!(worst_error(307, |time| time + time / 12) < 400);
        // The client's VM is paused for an hour.
        assert!(worst_error(307, |time| time.min(HOUR).max(time.saturating_sub(HOUR))) < 100);
    }

    #[test]
    fn time_passes_while_the_server_is_stopped() {
        let mut estimate = ServerTimeEstimate::default();
        assert_eq!(estimate.update(START, 5, 5), START);
        // The server stored the time once more, and then stopped.
        for hours in 1..3 {
            let now = estimate.update(START + 100, 5 + hours * HOUR, 5 + hours * HOUR);
            assert_eq!(now, START + hours * (HOUR - HOUR / 1000));
        }
    }

    #[test]
    fn a_torn_or_missing_time_is_refused() {
        let (old, new) = (encode(START + 255), encode(START + 70_000));
        assert_eq!(decode(new), Some(START + 70_000));
        assert_eq!(decode(0), None);
        assert_eq!(decode((old & 0xffff_ffff) | (new & !0xffff_ffff)), None);
    }
}
