// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `erdma` profile, on which a device emulates a physical ERDMA card.
//!
//! No specification of the card is public. All that is known to work on one is what the three
//! reference implementations do: the kernel's erdma driver, rdma-core's provider and Alibaba's own
//! driver. So the device reports what none of them would do as a [`RuleViolation`]. It can also
//! emulate each [variation](crate::Variation) that they allow for, and [`trace`] what its driver
//! does.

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
    /// The rules that have been broken. Each is logged only once, so that a guest cannot flood the
    /// log.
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

/// The state that the variations need. A reset clears it.
#[derive(Default)]
pub(crate) struct VariationState {
    /// The reply to every `AllocDoorbells`, if all contexts share their doorbell pages.
    pub(crate) shared_doorbells: Option<[u64; 2]>,
    /// How often the destruction of each object has been refused, by the command's name and the
    /// object's number.
    pub(crate) refusals: BTreeMap<(&'static str, u32), u8>,
}
