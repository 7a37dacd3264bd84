// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When a CQ raises a completion event: arming and moderation.

use std::time::Duration;

use ferrule_hw::doorbell::CompletionDoorbell;
use ferrule_hw::extended::{Format, ModerateCq};

use super::Cq;
use super::adaptive::AdaptiveModeration;
use crate::dma::Dma;
use crate::eq::{Event, EventQueues, EventSource};
use crate::refusal::{Result, require};

/// A CQ doorbell has only these bits of the consumer index.
const INDEX_MASK: u32 = (1 << 24) - 1;

/// The CQEs that raise an event. Arming the CQ again can only widen the set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    #[default]
    No,
    Solicited,
    Any,
}

/// The arming and moderation state of a CQ.
#[derive(Default)]
pub(super) struct Notifier {
    armed: Armed,
    /// The number of CQEs since the last one that was solicited or had an error.
    since_solicited: u32,
    /// The number of CQEs since the last event.
    since_event: u32,
    /// The moderation count: an event waits for this many CQEs, unless `period` passes first.
    count: u32,
    period: Duration,
    /// The number of CQEs that the delayed event will report.
    held: u32,
    /// When the delayed event is due, if there is one.
    timer: Option<Duration>,
    /// If present, this chooses `count` and `period` for each event.
    adaptive: Option<AdaptiveModeration>,
}

impl Notifier {
    pub(super) fn new(adaptive: bool) -> Self {
        Self {
            since_solicited: u32::MAX,
            adaptive: adaptive.then(AdaptiveModeration::new),
            ..Self::default()
        }
    }
}

impl Cq {
    /// Raises or delays an event for a new CQE, if the CQ is armed for it.
    pub(super) fn added(&mut self, memory: &impl Dma, events: &mut EventQueues, solicited: bool) {
        let notifier = &mut self.notifier;
        if let Some(adaptive) = &mut notifier.adaptive {
            adaptive.record_cqe(events.now);
        }
        notifier.since_event = notifier.since_event.saturating_add(1);
        notifier.since_solicited = match solicited {
            true => 0,
            false => notifier.since_solicited.saturating_add(1),
        };
        if notifier.armed == Armed::Any || (notifier.armed == Armed::Solicited && solicited) {
            notifier.held += 1;
            self.notify_or_hold(memory, events);
        }
    }

    /// Handles a CQ doorbell, which arms the CQ. The doorbell races with new CQEs, so a CQE that
    /// has not been consumed counts as new.
    ///
    /// On an extended CQ, a CQE that an earlier event has reported does not count as new. Otherwise
    /// a program that arms before it polls would get each event twice.
    pub(crate) fn ring(
        &mut self,
        memory: &impl Dma,
        events: &mut EventQueues,
        doorbell: CompletionDoorbell,
    ) {
        if !doorbell.arm {
            return;
        }
        let notifier = &mut self.notifier;
        let mut unread = self.producer.wrapping_sub(doorbell.consumer) & INDEX_MASK;
        if self.format == Format::Extended {
            unread = unread.min(notifier.since_event);
        }
        let (armed, missed) = match doorbell.solicited {
            true => (Armed::Solicited, (notifier.since_solicited < unread).into()),
            false => (Armed::Any, unread),
        };
        notifier.armed = notifier.armed.max(armed);
        if missed > 0 {
            notifier.held = notifier.held.max(missed);
            self.notify_or_hold(memory, events);
        }
    }

    /// Changes the moderation count and period, and raises any event that was being delayed.
    pub(crate) fn moderate(
        &mut self,
        command: &ModerateCq,
        memory: &impl Dma,
        events: &mut EventQueues,
    ) -> Result {
        require(self.format == Format::Extended)?;
        self.notifier.adaptive = None;
        self.notifier.count = command.count.into();
        self.notifier.period = Duration::from_micros(command.period.into());
        if self.notifier.held > 0 {
            self.notify(memory, events);
        }
        Ok(())
    }

    fn notify_or_hold(&mut self, memory: &impl Dma, events: &mut EventQueues) {
        let notifier = &mut self.notifier;
        if let (Some(adaptive), None) = (&mut notifier.adaptive, notifier.timer) {
            (notifier.count, notifier.period) = adaptive.choose();
        }
        if notifier.held >= notifier.count || notifier.period.is_zero() {
            self.notify(memory, events);
        } else if notifier.timer.is_none() {
            let due = *notifier.timer.insert(events.now + notifier.period);
            events.timers.insert((due, self.cqn));
        }
    }

    pub(super) fn stop_timer(&mut self, events: &mut EventQueues) {
        if let Some(due) = self.notifier.timer.take() {
            events.timers.remove(&(due, self.cqn));
        }
    }

    /// Raises the completion event, and disarms the CQ.
    pub(crate) fn notify(&mut self, memory: &impl Dma, events: &mut EventQueues) {
        if let (Some(adaptive), Some(_)) = (&mut self.notifier.adaptive, self.notifier.timer) {
            adaptive.record_delayed_event(self.notifier.held);
        }
        (self.notifier.armed, self.notifier.held) = (Armed::No, 0);
        self.notifier.since_event = 0;
        self.stop_timer(events);
        let event = Event::Completion(self.producer);
        events.post(memory, self.eqn, EventSource::Cq(self.cqn), event);
    }
}
