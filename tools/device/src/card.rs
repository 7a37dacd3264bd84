// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `erdma` profile, on which a function stands for a physical card.
//!
//! No specification of the card is public. All that is known to work on one is what its references
//! do: upstream's driver, rdma-core's provider and Alibaba's own driver. So the function reports
//! what none of them would do as a [`RuleViolation`], can play each [`Variation`] that they allow for,
//! and can [`trace`] what a guest does to it.

mod history;
mod rules;
mod trace;

use std::collections::{BTreeMap, BTreeSet};

use history::History;

pub(crate) use history::Doorbell;
pub(crate) use rules::{RuleViolation, check_command, check_doorbell};
pub(crate) use trace::Trace;

/// The state of a device on the `erdma` profile.
#[derive(Default)]
pub(crate) struct Card {
    pub(crate) history: History,
    pub(crate) variation_state: VariationState,
    /// Each is logged only once, so that a guest cannot flood the log.
    pub(crate) violations: BTreeSet<RuleViolation>,
    pub(crate) trace: Option<Trace>,
}

impl Card {
    pub(crate) fn after_reset(self) -> Self {
        Self {
            violations: self.violations,
            trace: self.trace,
            ..Self::default()
        }
    }
}

/// What the variations remember, until the next reset.
#[derive(Default)]
pub(crate) struct VariationState {
    /// The reply to every `AllocDoorbells`.
    pub(crate) shared_doorbells: Option<[u64; 2]>,
    /// How often each object's destruction has been refused, by its command and its number.
    pub(crate) refusals: BTreeMap<(&'static str, u32), u8>,
}
