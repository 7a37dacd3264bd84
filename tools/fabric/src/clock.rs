// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The clock for every timer of the adapter. It stands still while the adapter does not run.
//!
//! A stopped, suspended or starved process can neither send nor hear an answer, so that time must
//! not count as a peer's silence. The host does not announce a pause. Instead the engine reads this
//! clock regularly while any timer is running, and a reading that comes much too late reveals one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tracing::info;

/// The longest that the engine sleeps while a timer is running. A pause that ends before the sleep
/// would have ended goes unnoticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// A reading that is later than expected by more than this follows a pause.
const TOLERANCE: Duration = Duration::from_millis(50);
/// What a pause counts as. It is not zero, so that timers expire even if the engine is always late.
const PAUSE_COUNTS_AS: Duration = Duration::from_millis(1);
/// A shorter pause is common on a busy host, and is not logged.
const LOGGED_PAUSE: Duration = Duration::from_secs(1);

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
    /// The engine's next reading is no later than this, unless there is a pause.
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

    /// Returns the real time since the start, less the pauses that the engine has noticed.
    fn unchecked(&self) -> u64 {
        nanoseconds((self.source)().saturating_sub(self.paused()))
    }

    /// Returns the total length of all pauses.
    pub fn paused(&self) -> Duration {
        Duration::from_nanos(self.paused.load(Ordering::Relaxed))
    }

    /// Returns the time to a thread other than the engine. If that thread is the first to run after
    /// a pause, the result is ahead by at most [`LONGEST_SLEEP`] and [`TOLERANCE`] together.
    pub(crate) fn now(&self) -> Duration {
        // Whoever sees a limit that was set after a pause also sees that pause in `paused`.
        let limit = self.limit.load(Ordering::Acquire);
        Duration::from_nanos(self.unchecked().min(limit))
    }

    /// Returns the time to the engine, after leaving out any pause since its last reading.
    pub fn advance(&self) -> Duration {
        let mut now = self.unchecked();
        if now > self.limit.load(Ordering::Relaxed) {
            now = self.leave_out_pause(now);
        }
        self.last.store(now, Ordering::Relaxed);
        (self.limit).store(now + nanoseconds(TOLERANCE), Ordering::Release);
        Duration::from_nanos(now)
    }

    #[cold]
    fn leave_out_pause(&self, late: u64) -> u64 {
        let now = self.last.load(Ordering::Relaxed) + nanoseconds(PAUSE_COUNTS_AS);
        self.paused.fetch_add(late - now, Ordering::Relaxed);
        let pause = Duration::from_nanos(late - now);
        if pause >= LOGGED_PAUSE {
            info!("the adapter did not run for {pause:.1?}; its timers leave that time out");
        }
        now
    }

    /// Announces that the engine will sleep towards a timer's `deadline`. Returns for how long it may.
    pub fn sleep_until(&self, deadline: Duration) -> Duration {
        let sleep = deadline.saturating_sub(self.advance()).min(LONGEST_SLEEP);
        self.limit.fetch_add(nanoseconds(sleep), Ordering::Release);
        sleep
    }

    /// Announces that the engine will sleep with no timer running, so that a pause can do no harm.
    pub fn sleep_indefinitely(&self) {
        self.limit.store(u64::MAX, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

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
        assert_eq!(clock.sleep_until(start + PAUSE), LONGEST_SLEEP);
        pause();
        for now in [clock.now(), clock.advance(), clock.now()] {
            assert!(now > start && now < start + Duration::from_secs(1));
        }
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
