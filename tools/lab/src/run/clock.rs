// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The clock for the lab's timeouts, which does not advance while the run is paused.
//!
//! A run is paused while a signal or a debugger has stopped its adapter or one of its QEMUs, and
//! while the supervisor itself is not running, for example when the host is suspended.

use std::{fs, process::Child, time::Duration};

use rustix::time::{ClockId, clock_gettime};

/// The supervisor ticks many times a second, so a longer gap between ticks counts as a pause.
const MAX_TICK_GAP: Duration = Duration::from_secs(3);
/// The shortest pause that excuses a stall. A kernel reports a stall after 20 seconds.
const LONG_PAUSE: Duration = Duration::from_secs(5);
/// How long after a pause a guest may still log the stalls that the pause caused.
const REPORT_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Clock {
    /// The host's time at the last tick.
    ticked_at: Duration,
    running_time: Duration,
    /// The duration of the current pause, or zero if the run is not paused.
    pause: Duration,
    /// The running time at the last long pause.
    last_long_pause: Option<Duration>,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self {
            ticked_at: host_time(),
            running_time: Duration::ZERO,
            pause: Duration::ZERO,
            last_long_pause: None,
        }
    }

    /// Returns the time from the start to the last tick, excluding pauses.
    pub(super) fn now(&self) -> Duration {
        self.running_time
    }

    /// Accounts for the time since the last tick.
    pub(super) fn tick(&mut self, is_any_process_stopped: bool) {
        let now = host_time();
        self.advance(now.saturating_sub(self.ticked_at), is_any_process_stopped);
        self.ticked_at = now;
    }

    fn advance(&mut self, gap: Duration, is_any_process_stopped: bool) {
        if is_any_process_stopped || gap > MAX_TICK_GAP {
            self.pause += gap;
        } else {
            self.pause = Duration::ZERO;
            self.running_time += gap;
        }
        if self.pause >= LONG_PAUSE {
            self.last_long_pause = Some(self.running_time);
        }
    }

    /// Returns whether a recent pause explains a stall that a guest logged since the previous tick.
    pub(super) fn explains_stalls(&self) -> bool {
        (self.last_long_pause).is_some_and(|paused_at| self.now() < paused_at + REPORT_DELAY)
    }
}

/// Reads `CLOCK_BOOTTIME`. Unlike `Instant`, it counts a host suspend, which guests may notice.
fn host_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// Returns whether a signal or a debugger has stopped `process`.
pub(super) fn is_stopped(process: &Child) -> bool {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap_or_default();
    // The state follows the program's name, which is in parentheses.
    (stat.rsplit_once(") ")).is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn run(clock: &mut Clock, seconds: u32, is_stopped: bool) {
        (0..seconds).for_each(|_| clock.advance(SECOND, is_stopped));
    }

    #[test]
    fn pauses_are_not_counted() {
        let mut clock = Clock::start();
        run(&mut clock, 2, false);
        run(&mut clock, 600, true);
        run(&mut clock, 3, false);
        clock.advance(600 * SECOND, false);
        assert_eq!(clock.now(), 5 * SECOND);
    }

    #[test]
    fn only_a_long_and_recent_pause_explains_a_stall() {
        let mut clock = Clock::start();
        for _ in 0..3 {
            run(&mut clock, 4, true);
            assert!(!clock.explains_stalls());
            run(&mut clock, 1, false);
        }
        run(&mut clock, 600, true);
        assert!(clock.explains_stalls());
        run(&mut clock, 29, false);
        assert!(clock.explains_stalls());
        run(&mut clock, 1, false);
        assert!(!clock.explains_stalls());
        clock.advance(600 * SECOND, false);
        assert!(clock.explains_stalls());
    }
}
