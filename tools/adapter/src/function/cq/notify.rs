// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When a completion queue raises its event: arming and moderation.

use std::time::Duration;

use ferrule_hw::doorbell::CompletionDoorbell;
use ferrule_hw::extended::{Format, ModerateCq};

use super::Cq;
use super::adaptive::Adaptive;
use crate::dma::AddressSpace;
use crate::function::Shared;
use crate::function::eq::{Event, Events, Subject};
use crate::function::refusal::{Refusal, require};

/// A doorbell has only these bits of the consumer's index.
const INDEX_MASK: u32 = (1 << 24) - 1;

/// Which entries raise an event. Arming only ever widens it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    No,
    Solicited,
    Any,
}

pub(super) struct Trigger {
    armed: Armed,
    /// How many entries have followed the latest solicited or failed one.
    since_solicited: u32,
    /// How many have followed the latest event.
    since_event: u32,
    /// The entries that an event waits for, unless `period` passes first.
    count: u32,
    period: Duration,
    /// The entries that the next event will stand for.
    held: u32,
    /// When that event is due, if there are any.
    timer: Option<Duration>,
    /// If present, it chooses `count` and `period` for each event.
    adaptive: Option<Adaptive>,
}

impl Trigger {
    pub(super) fn new(adaptive: bool) -> Self {
        Self {
            armed: Armed::No,
            since_solicited: u32::MAX,
            since_event: 0,
            count: 0,
            period: Duration::ZERO,
            held: 0,
            timer: None,
            adaptive: adaptive.then(Adaptive::new),
        }
    }
}

impl Cq {
    /// Notes a new entry.
    pub(super) fn added(
        &mut self,
        memory: &AddressSpace,
        events: &mut Events,
        now: Duration,
        solicited: bool,
    ) {
        let trigger = &mut self.trigger;
        if let Some(adaptive) = &mut trigger.adaptive {
            adaptive.note_entry(now);
        }
        trigger.since_event = trigger.since_event.saturating_add(1);
        trigger.since_solicited = match solicited {
            true => 0,
            false => trigger.since_solicited.saturating_add(1),
        };
        if trigger.armed == Armed::Any || (trigger.armed == Armed::Solicited && solicited) {
            trigger.held += 1;
            self.notify_or_hold(memory, events, now);
        }
    }

    /// Arms the queue. The doorbell races with new entries, so an unread one counts as new.
    ///
    /// On an extended queue it does not if an event has told of it. A program that arms before it
    /// polls would get each event twice.
    pub(in crate::function) fn ring(
        &mut self,
        memory: &AddressSpace,
        events: &mut Events,
        now: Duration,
        doorbell: CompletionDoorbell,
    ) {
        if !doorbell.arm {
            return;
        }
        let trigger = &mut self.trigger;
        let mut unread = self.producer.wrapping_sub(doorbell.consumer) & INDEX_MASK;
        if self.format == Format::Extended {
            unread = unread.min(trigger.since_event);
        }
        let (armed, missed) = match doorbell.solicited {
            true => (Armed::Solicited, (trigger.since_solicited < unread).into()),
            false => (Armed::Any, unread),
        };
        trigger.armed = trigger.armed.max(armed);
        if missed > 0 {
            trigger.held = trigger.held.max(missed);
            self.notify_or_hold(memory, events, now);
        }
    }

    /// Changes the moderation, and raises an event that the old one was holding back.
    pub(in crate::function) fn moderate(
        &mut self,
        command: &ModerateCq,
        memory: &AddressSpace,
        events: &mut Events,
    ) -> Result<(), Refusal> {
        require(self.format == Format::Extended)?;
        self.trigger.adaptive = None;
        self.trigger.count = command.count.into();
        self.trigger.period = Duration::from_micros(command.period.into());
        if self.trigger.held > 0 {
            self.notify(memory, events);
        }
        Ok(())
    }

    fn notify_or_hold(&mut self, memory: &AddressSpace, events: &mut Events, now: Duration) {
        let trigger = &mut self.trigger;
        if let (Some(adaptive), None) = (&mut trigger.adaptive, trigger.timer) {
            (trigger.count, trigger.period) = adaptive.choose();
        }
        if trigger.held >= trigger.count || trigger.period.is_zero() {
            self.notify(memory, events);
        } else if trigger.timer.is_none() {
            let due = *trigger.timer.insert(now + trigger.period);
            events.timers.insert((due, self.cqn));
        }
    }

    pub(super) fn stop_timer(&mut self, events: &mut Events) {
        if let Some(due) = self.trigger.timer.take() {
            events.timers.remove(&(due, self.cqn));
        }
    }

    fn notify(&mut self, memory: &AddressSpace, events: &mut Events) {
        if let (Some(adaptive), Some(_)) = (&mut self.trigger.adaptive, self.trigger.timer) {
            adaptive.note_hold(self.trigger.held);
        }
        (self.trigger.armed, self.trigger.held) = (Armed::No, 0);
        self.trigger.since_event = 0;
        self.stop_timer(events);
        let event = Event::Completion(self.producer);
        events.post(memory, self.eqn, Subject::Cq(self.cqn), event);
    }
}

impl Shared {
    /// Raises the events that moderation has held back for long enough.
    pub(in crate::function) fn raise_due_events(&mut self, memory: &AddressSpace) {
        while (self.events.timers.first()).is_some_and(|(due, _)| *due <= self.now) {
            let timer = self.events.timers.pop_first();
            if let Some(cq) = timer.and_then(|(_, cqn)| self.cqs.get_mut(cqn.0)) {
                cq.notify(memory, &mut self.events);
            }
        }
    }
}
