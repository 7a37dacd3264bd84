// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `erdma` profile, on which a function stands for a physical card.
//!
//! No specification of the card is public. All that is known to work on one is what its references
//! do: upstream's driver, rdma-core's provider and Alibaba's own driver. So the function reports
//! what none of them would do as a [`Violation`], can play each [`Variation`] that they allow for,
//! and can [`trace`] what a guest does to it.

mod history;
mod rules;
mod trace;
mod variation;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Poll;

use ferrule_hw::cmd::Command;
use tracing::warn;

use super::Function;
use super::execute::Outcome;
use crate::dma::AddressSpace;
use history::{Doorbell, History};
use trace::Trace;
use variation::Performance;

pub(super) use rules::Violation;
pub(crate) use trace::TraceFile;
pub(crate) use variation::{Variation, Variations};

#[derive(Default)]
pub(super) struct Card {
    history: History,
    performance: Performance,
    /// Each is logged only once, so that a guest cannot flood the log.
    violations: BTreeSet<Violation>,
    trace: Option<Trace>,
}

impl Card {
    pub(super) fn after_reset(self) -> Self {
        Self {
            violations: self.violations,
            trace: self.trace,
            ..Self::default()
        }
    }
}

impl Function {
    /// Has a new card differ from the usual one.
    pub(crate) fn play(&mut self, variations: Variations) {
        if self.card.is_some() {
            self.shared.variations = variations;
            self.is_stale = variations.has(Variation::StaleStatus);
        }
    }

    /// Has a card write what its guest does to `file`.
    pub(crate) fn trace_to(&mut self, file: Arc<TraceFile>) {
        if let Some(card) = &mut self.card {
            card.trace = Some(Trace::new(file, self.shared.mac));
        }
    }

    pub(super) fn violations(&self) -> impl Iterator<Item = Violation> {
        (self.card.iter()).flat_map(|card| card.violations.iter().copied())
    }

    /// Reports a violation, if the function is a card.
    pub(super) fn report_violation(&mut self, violation: Violation) {
        if (self.card.as_mut()).is_some_and(|card| card.violations.insert(violation)) {
            warn!("{}: violation: {violation}", self.mac());
        }
    }

    /// Traces the write of a `value` to a register, or else a read.
    pub(crate) fn trace_register(&mut self, offset: usize, value: Option<u32>) {
        if let Some(Card {
            trace: Some(trace),
            history,
            ..
        }) = self.card.as_deref_mut()
        {
            trace.register(offset, value, history);
        }
    }

    /// Checks and traces a 64-bit write that is about to take effect.
    pub(super) fn inspect_doorbell(&mut self, offset: usize, value: u64, memory: &AddressSpace) {
        // Software may still be ringing when its driver resets the function.
        let is_running = self.is_running();
        let Some(card) = self.card.as_mut().filter(|_| is_running) else {
            return;
        };
        let doorbell = Doorbell::decode(offset, value, self.contexts.classify(offset));
        let verdict = rules::check_doorbell(&doorbell, &card.history, memory);
        if let Some(trace) = &mut card.trace {
            trace.doorbell(&doorbell, &card.history, memory);
        }
        card.history.note_doorbell(&doorbell);
        if let Err(violation) = verdict {
            self.report_violation(violation);
        }
    }

    /// Checks, runs and traces a command.
    pub(super) fn execute_as_card(&mut self, command: &Command, memory: &AddressSpace) -> Outcome {
        let Some(mut card) = self.card.take() else {
            return self.execute(command, memory);
        };
        let verdict = rules::check_command(command, &card.history, &self.shared, memory);
        let line =
            (card.trace.as_mut()).map(|trace| trace.describe(command, &card.history, memory));
        let outcome = self.execute_with_variations(command, &mut card.performance, memory);
        if let Some((trace, line)) = card.trace.as_ref().zip(line) {
            trace.command(line, outcome.err());
        }
        let worked = matches!(outcome, Ok(Poll::Ready(_)));
        card.history.note_command(command, worked, &self.contexts);
        self.card = Some(card);
        if let Err(violation) = verdict {
            self.report_violation(violation);
        }
        outcome
    }
}
