// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Workarounds for a peer that sends nothing at the start of a stream. Both are needed for siw.

use std::time::Duration;

use super::Start;

/// How long an endpoint waits for the peer's first segment before it applies a workaround.
const START_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) enum Workaround {
    /// The MPA responder stops waiting for the initiator to send first.
    ///
    /// RFC 5044 sets no time limit. However, siw's responder does not wait at all, so an
    /// application that works between two siw devices may have the responder send first.
    StopWaiting,
    /// The MPA initiator repeats its ready-to-receive message, a zero-length RDMA write.
    ///
    /// siw sends its MPA reply before it starts to watch the socket for FPDUs. It overlooks an FPDU
    /// that arrives in between until another one arrives.
    RepeatRtr,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Startup {
    /// The peer has sent nothing yet. The workaround is due at this time, once the timer has
    /// started.
    Silent(Workaround, Option<Duration>),
    Over,
}

impl Startup {
    pub(super) fn new(start: Start) -> Self {
        match start {
            Start::Wait => Self::Silent(Workaround::StopWaiting, None),
            Start::Write => Self::Silent(Workaround::RepeatRtr, None),
            Start::Open | Start::Read => Self::Over,
        }
    }

    pub(super) fn deadline(self) -> Option<Duration> {
        match self {
            Self::Silent(_, due) => due,
            Self::Over => None,
        }
    }

    /// Returns the workaround, once, when it is due. The initiator's timer starts when the link has
    /// `delivered` its first ready-to-receive message.
    pub(super) fn expire(&mut self, now: Duration, delivered: bool) -> Option<Workaround> {
        let Self::Silent(workaround, due) = self else {
            return None;
        };
        let workaround = *workaround;
        if matches!(workaround, Workaround::RepeatRtr) && !delivered {
            return None;
        }
        (*due.get_or_insert(now.saturating_add(START_TIMEOUT)) <= now).then(|| {
            *self = Self::Over;
            workaround
        })
    }
}
