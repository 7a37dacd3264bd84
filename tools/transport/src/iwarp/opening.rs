// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an endpoint does if its peer says nothing at the start. Both steps are for siw.

use std::time::Duration;

use super::Start;

/// How long an endpoint leaves a silent peer alone at the start.
pub const START_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// A responder stops waiting for the initiator to send first.
    ///
    /// RFC 5044 sets no limit. But siw's responder does not wait at all, so a program that works
    /// between two siws may have the responder begin.
    Begin,
    /// An initiator repeats its empty write.
    ///
    /// siw sends its MPA reply before it watches the socket for FPDUs, and overlooks any that come
    /// in between until there is another.
    Greet,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Opening {
    /// The step is due at this time, once the clock has started.
    Silent(Step, Option<Duration>),
    Over,
}

impl Opening {
    pub(super) fn new(start: Start) -> Self {
        match start {
            Start::Wait => Self::Silent(Step::Begin, None),
            Start::Write => Self::Silent(Step::Greet, None),
            Start::Open | Start::Read => Self::Over,
        }
    }

    pub(super) fn deadline(self) -> Option<Duration> {
        match self {
            Self::Silent(_, due) => due,
            Self::Over => None,
        }
    }

    /// Returns the step, once, when it is due. An initiator's clock starts when the link has
    /// `delivered` its first write.
    pub(super) fn expire(&mut self, now: Duration, delivered: bool) -> Option<Step> {
        let Self::Silent(step, due) = self else {
            return None;
        };
        let step = *step;
        if matches!(step, Step::Greet) && !delivered {
            return None;
        }
        (*due.get_or_insert(now.saturating_add(START_WAIT)) <= now).then(|| {
            *self = Self::Over;
            step
        })
    }
}
