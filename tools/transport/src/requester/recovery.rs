// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A requester's timer and retry counters (section 9.7.6.1).

use std::time::Duration;

use super::RequesterConfig;
use super::probe::Probe;
use crate::{RnrRetry, RnrTimer, SendError};

/// A shorter timeout doubles towards this while the peer is silent, so that retries outlast a
/// peer whose CPU was taken away. The specification allows four times what was asked for.
const LONG_TIMEOUT: Duration = Duration::from_millis(250);

/// Why the timer went off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expiry {
    /// The wait after an RNR NAK is over.
    Pause,
    /// No response came.
    Silence,
    /// No response came, and no retry is left.
    Exhausted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Timer {
    Stopped,
    /// A response is due by this time.
    Response(Duration),
    /// After an RNR NAK, nothing may be sent until this time.
    Pause(Duration),
}

/// Decides when to send again, and when to give up.
#[derive(Debug)]
pub(super) struct Recovery {
    timeout: Option<Duration>,
    max_retries: u8,
    max_rnr_retries: RnrRetry,
    timer: Timer,
    pub(super) probe: Probe,
    /// When to send again before the timeout. That uses up no retry.
    early: Option<Duration>,
    /// Retries since the last progress.
    retries: u8,
    /// RNR retries since the last progress.
    rnr_retries: u8,
    /// Whether a loss is being repaired. One loss shows in many responses.
    repairing: bool,
}

impl Recovery {
    pub(super) fn new(config: &RequesterConfig) -> Self {
        Self {
            timeout: config.timeout.duration(),
            max_retries: config.retries,
            max_rnr_retries: config.rnr_retries,
            timer: Timer::Stopped,
            probe: Probe::default(),
            early: None,
            retries: 0,
            rnr_retries: 0,
            repairing: false,
        }
    }

    pub(super) fn reconfigure(&mut self, config: &RequesterConfig) {
        self.timeout = config.timeout.duration();
        (self.max_retries, self.max_rnr_retries) = (config.retries, config.rnr_retries);
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        match self.timer {
            Timer::Stopped => None,
            Timer::Response(deadline) | Timer::Pause(deadline) => self.early.or(Some(deadline)),
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(self.timer, Timer::Pause(_))
    }

    pub(super) fn stop(&mut self) {
        (self.timer, self.early) = (Timer::Stopped, None);
    }

    /// Notes that a packet awaits a response.
    pub(super) fn sent(&mut self, now: Duration) {
        if let (Timer::Stopped, Some(timeout)) = (self.timer, self.timeout) {
            let stretched = (timeout * (1 << self.retries.min(2))).min(LONG_TIMEOUT);
            self.timer = Timer::Response(now + timeout.max(stretched));
        }
        if let (Timer::Response(deadline), None) = (self.timer, self.early) {
            self.early = (self.probe.patience())
                .map(|patience| now.saturating_add(patience))
                .filter(|early| *early < deadline);
        }
    }

    /// Notes that the oldest packet was acknowledged.
    pub(super) fn progressed(&mut self, now: Duration, outstanding: bool) {
        (self.retries, self.rnr_retries, self.repairing) = (0, 0, false);
        self.stop();
        if outstanding {
            self.sent(now);
        }
    }

    /// Notes that the peer is busy answering, so that its silence has not begun.
    pub(super) fn postpone(&mut self, now: Duration) {
        if matches!(self.timer, Timer::Response(_)) {
            self.stop();
            self.sent(now);
        }
    }

    /// Runs the timer. It goes off before the timeout only if sending again is `cheap`.
    pub(super) fn expire(&mut self, now: Duration, cheap: impl FnOnce() -> bool) -> Option<Expiry> {
        self.early.take_if(|early| *early <= now && !cheap());
        if self.deadline()? > now {
            return None;
        }
        if self.is_paused() {
            self.stop();
            return Some(Expiry::Pause);
        }
        self.probe.silence();
        if self.early.take().is_some() {
            self.repairing = true;
            return Some(Expiry::Silence);
        }
        self.probe.timed_out();
        Some(self.retry().map_or(Expiry::Exhausted, |()| Expiry::Silence))
    }

    /// Notes evidence that a packet was lost, and returns whether to send again.
    pub(super) fn lost(&mut self) -> Result<bool, SendError> {
        if self.repairing || self.is_paused() {
            return Ok(false);
        }
        self.probe.refused();
        self.probe.distrust();
        self.retry().map(|()| true)
    }

    /// Notes an RNR NAK.
    pub(super) fn not_ready(&mut self, now: Duration, wait: RnrTimer) -> Result<(), SendError> {
        if self.is_paused() {
            return Ok(());
        }
        if let RnrRetry::Times(limit) = self.max_rnr_retries {
            if self.rnr_retries >= limit {
                return Err(SendError::RnrRetryExceeded);
            }
            self.rnr_retries += 1;
        }
        // The peer is alive, so losses during a long wait must not add up.
        (self.retries, self.repairing) = (0, false);
        self.probe.refused();
        (self.timer, self.early) = (Timer::Pause(now + wait.duration()), None);
        Ok(())
    }

    fn retry(&mut self) -> Result<(), SendError> {
        if self.retries >= self.max_retries {
            return Err(SendError::RetryExceeded);
        }
        self.retries += 1;
        self.repairing = true;
        self.stop();
        Ok(())
    }
}
