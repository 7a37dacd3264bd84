// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checking and tracing the driver's actions, on the `erdma` profile.

use std::task::Poll;

use ferrule_hw::cmd::Command;
use tracing::warn;

use super::Device;
use super::commands::CommandResult;
use crate::card::{Doorbell, RuleViolation, Trace, check_command, check_doorbell};
use crate::dma::Dma;

impl Device {
    /// Passes a trace of the driver's actions to `sink`, line by line. Only the `erdma` profile is
    /// traced.
    pub fn trace_to(&mut self, sink: impl Fn(&str) + Send + 'static) {
        let mac = self.mac();
        if let Some(card) = &mut self.card {
            card.trace = Some(Trace::new(Box::new(sink), mac));
        }
    }

    pub(super) fn violations(&self) -> impl Iterator<Item = RuleViolation> {
        (self.card.iter()).flat_map(|card| card.violations.iter().copied())
    }

    /// Logs a broken rule, on the `erdma` profile.
    pub(super) fn report_violation(&mut self, violation: RuleViolation) {
        if (self.card.as_mut()).is_some_and(|card| card.violations.insert(violation)) {
            warn!("{}: violation: {violation}", self.mac());
        }
    }

    /// Traces the write of a `value` to a register, or a read if there is no value.
    pub(super) fn trace_register(&self, offset: usize, value: Option<u32>) {
        let Some(card) = &self.card else { return };
        if let Some(trace) = &card.trace {
            trace.register(offset, value, &card.history);
        }
    }

    /// Checks and traces a 64-bit write that is about to take effect.
    pub(super) fn inspect_doorbell(&mut self, offset: usize, value: u64, memory: &impl Dma) {
        // A process may still be ringing doorbells when its driver resets the device.
        let is_running = self.is_running();
        let Some(card) = self.card.as_mut().filter(|_| is_running) else {
            return;
        };
        let doorbell = Doorbell::decode(offset, value, self.contexts.classify(offset));
        let verdict = check_doorbell(&doorbell, &card.history, memory);
        if let Some(trace) = &mut card.trace {
            trace.doorbell(&doorbell, &card.history, memory);
        }
        card.history.note_doorbell(&doorbell);
        if let Err(violation) = verdict {
            self.report_violation(violation);
        }
    }

    /// Checks, runs and traces a command.
    pub(super) fn execute_as_card(
        &mut self,
        command: &Command,
        memory: &impl Dma,
    ) -> CommandResult {
        let Some(mut card) = self.card.take() else {
            return self.execute(command, memory);
        };
        let verdict = check_command(command, &card.history, &self.resources, memory);
        let line =
            (card.trace.as_mut()).map(|trace| trace.describe(command, &card.history, memory));
        let outcome = self.execute_with_variations(command, &mut card.variation_state, memory);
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
