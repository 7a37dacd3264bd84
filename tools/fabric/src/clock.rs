// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The clock for all of the adapter's timers. It stands still while the process is not running.
//!
//! A process that is stopped, suspended or starved can neither send nor receive, so that time must
//! not count towards a peer's timeout. The host does not announce such a pause. The engine
//! therefore reads this clock regularly while any timer is running, and treats a very late reading
//! as a pause.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tracing::info;

/// The longest that the engine sleeps while a timer is running. A pause that lies within one sleep
/// is not detected.
const MAX_SLEEP: Duration = Duration::from_millis(100);
/// A reading that is later than expected by more than this indicates a pause.
const MAX_LATENESS: Duration = Duration::from_millis(50);
/// How far the clock advances across a pause. It is not zero, so that timers expire even if the
/// engine is always late.
const PAUSE_COUNTS_AS: Duration = Duration::from_millis(1);
/// The shortest pause that is logged. Shorter pauses are common on a busy host.
const MIN_LOGGED_PAUSE: Duration = Duration::from_secs(1);

/// Converts a time to nanoseconds, of which 64 bits hold 584 years.
fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

/// The time for which the adapter has run. Any thread may read it, but only the engine advances it.
pub struct Clock {
    source: Box<dyn Fn() -> Duration + Send + Sync>,
    /// The total length of all pauses, in nanoseconds.
    paused: AtomicU64,
    /// The engine's last reading, in nanoseconds.
    last: AtomicU64,
    /// The latest time, in nanoseconds, at which the engine's next reading is expected.
    limit: AtomicU64,
}

impl Clock {
    /// Creates a clock that reads the real time, since any fixed origin, from `source`.
    pub fn new(source: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self {
            source: Box::new(source),
            paused: AtomicU64::new(0),
            last: AtomicU64::new(0),
            limit: AtomicU64::new(u64::MAX),
        }
    }

    /// Creates a clock that reads the host's monotonic time.
    pub fn monotonic() -> Self {
        let origin = Instant::now();
        Self::new(move || origin.elapsed())
    }

    /// Returns the real time in nanoseconds, less the pauses that have been detected so far.
    fn running_time(&self) -> u64 {
        nanoseconds((self.source)().saturating_sub(self.paused()))
    }

    /// Returns the total length of all pauses.
    pub fn paused(&self) -> Duration {
        Duration::from_nanos(self.paused.load(Ordering::Relaxed))
    }

    /// Returns the time, for a thread other than the engine's. If that thread is the first to run
    /// after a pause, the result is ahead by at most `MAX_SLEEP` plus `MAX_LATENESS`.
    pub fn now(&self) -> Duration {
        // A thread that sees a limit that was set after a pause also sees that pause in `paused`.
        let limit = self.limit.load(Ordering::Acquire);
        Duration::from_nanos(self.running_time().min(limit))
    }

    /// Returns the result of the last call of [`Self::advance`], for a thread that does part of the
    /// engine's work while the engine keeps reading the clock.
    pub fn last(&self) -> Duration {
        Duration::from_nanos(self.last.load(Ordering::Relaxed))
    }

    /// Returns the time in a round that began at `start`. If that was not this clock's last reading,
    /// the engine's owner keeps a time of its own, in which a round takes none.
    pub(crate) fn in_round(&self, start: Duration) -> Duration {
        match start == self.last() && !start.is_zero() {
            // The next reading may find a pause, and must not be earlier than this.
            true => self.now().clamp(start, start + PAUSE_COUNTS_AS),
            false => start,
        }
    }

    /// Returns the time, for the engine's thread. Any pause since the last reading is excluded.
    pub fn advance(&self) -> Duration {
        let mut now = self.running_time();
        if now > self.limit.load(Ordering::Relaxed) {
            now = self.exclude_pause(now);
        }
        self.last.store(now, Ordering::Relaxed);
        (self.limit).store(now + nanoseconds(MAX_LATENESS), Ordering::Release);
        Duration::from_nanos(now)
    }

    #[cold]
    fn exclude_pause(&self, late: u64) -> u64 {
        let now = self.last.load(Ordering::Relaxed) + nanoseconds(PAUSE_COUNTS_AS);
        self.paused.fetch_add(late - now, Ordering::Relaxed);
        let pause = Duration::from_nanos(late - now);
        if pause >= MIN_LOGGED_PAUSE {
            info!("the adapter did not run for {pause:.1?}; its timers leave that time out");
        }
        now
    }

    /// Records that the engine is about to sleep until a timer's `deadline`. Returns how long it
    /// may sleep before it must read the clock again.
    pub fn sleep_until(&self, deadline: Duration) -> Duration {
        let sleep = deadline.saturating_sub(self.advance()).min(MAX_SLEEP);
        self.limit.fetch_add(nanoseconds(sleep), Ordering::Release);
        sleep
    }

    /// Records that the engine is about to sleep with no timer running. Pauses are not detected
    /// during that sleep, because they cannot cause a timeout.
    pub fn sleep_indefinitely(&self) {
        self.limit.store(u64::MAX, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::AtomicU32;

    use super::*;

    const PAUSE: Duration = Duration::from_secs(600);

    /// Returns a clock, and a function that lets `PAUSE` of its real time pass.
    fn simulated() -> (Clock, impl Fn()) {
        let real = Arc::new(AtomicU64::new(0));
        let source = Arc::clone(&real);
        let clock = Clock::new(move || Duration::from_nanos(source.load(Ordering::Relaxed)));
        (clock, move || {
            real.store(nanoseconds(PAUSE), Ordering::Relaxed)
        })
    }

    #[test]
    fn no_thread_sees_a_pause_that_begins_during_a_sleep() {
        let (clock, pause) = simulated();
        let start = clock.advance();
        assert_eq!(clock.sleep_until(start + PAUSE), MAX_SLEEP);
        pause();
        for now in [clock.now(), clock.advance(), clock.now()] {
            assert!(now > start && now < start + Duration::from_secs(1));
        }
    }

    #[test]
    fn time_passes_in_a_round_only_if_it_began_by_this_clock() {
        let real = AtomicU64::new(0);
        let clock =
            Clock::new(move || Duration::from_micros(real.fetch_add(1, Ordering::Relaxed) + 1));
        assert_eq!(clock.in_round(Duration::ZERO), Duration::ZERO);
        let start = clock.advance();
        assert_eq!(clock.in_round(start), start + Duration::from_micros(1));
        assert_eq!(clock.in_round(start / 2), start / 2);
    }

    #[test]
    fn a_pause_in_a_round_does_not_delay_its_frames() {
        let readings = AtomicU32::new(1);
        let clock = Clock::new(move || PAUSE * readings.fetch_add(1, Ordering::Relaxed));
        let start = clock.advance();
        assert_eq!(clock.in_round(start), clock.advance());
    }

    #[test]
    fn idle_time_counts() {
        let (clock, pause) = simulated();
        let start = clock.advance();
        clock.sleep_indefinitely();
        pause();
        assert!(clock.advance() >= start + PAUSE);
    }
}
