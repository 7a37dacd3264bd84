// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways in which a physical card may differ from the usual one, because a known driver allows
//! for them.

use ferrule_hw::Qpn;
use ferrule_hw::cqe::{Completion, Source};

use crate::limits::CAPABILITIES;
use crate::user_context::QueueOwner;

/// A QPN that no QP can have.
pub(crate) const NO_QP: Qpn = Qpn(CAPABILITIES.queue_pairs());

/// One way in which a card differs from the usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
pub enum Variation {
    /// Contexts have no doorbell pages of their own
    NoExtendDb,
    /// All contexts get the same doorbell pages
    SharedDoorbells,
    /// The indices in replies and in receive completions wrap at the size of the ring
    WrappedIndices,
    /// A process's CQ whose first CQE is for a send gets that twice
    DuplicateCompletions,
    /// The second CQE of each CQ is for a QP that does not exist
    StrayCompletions,
    /// A QP that enters RTS gets an event of an unknown kind, and so does one that does not exist
    UnknownEvents,
    /// The first two attempts to destroy each QP, CQ, MR and AH are refused
    RefusedDestroy,
    /// The status says "running" from the start, as after a kexec, until the card is reset
    StaleStatus,
}

/// A set of [`Variation`]s.
#[derive(Clone, Copy)]
pub struct Variations(u16);

impl FromIterator<Variation> for Variations {
    fn from_iter<I: IntoIterator<Item = Variation>>(variations: I) -> Self {
        Self((variations.into_iter()).fold(0, |set, one| set | (1 << one as u16)))
    }
}

impl Variations {
    /// The empty set.
    pub const NONE: Self = Self(0);

    pub(crate) fn has(self, variation: Variation) -> bool {
        self.0 & (1 << variation as u16) != 0
    }

    /// Returns the extra CQEs that follow the `first` CQE of a CQ.
    ///
    /// Later CQEs are never followed by extra ones, because a card cannot see whether the CQ has
    /// room. A kernel CQ gets no duplicate, because no kernel driver but Ferrule's survives one.
    #[cold]
    pub(crate) fn after_first(
        self,
        first: &Completion,
        owner: QueueOwner,
    ) -> impl Iterator<Item = Completion> + use<> {
        let may_repeat = owner != QueueOwner::Kernel && first.source == Source::Send;
        let stray = Completion {
            qpn: NO_QP,
            ..*first
        };
        let stray = self.has(Variation::StrayCompletions).then_some(stray);
        let duplicate = (self.has(Variation::DuplicateCompletions) && may_repeat).then_some(*first);
        stray.into_iter().chain(duplicate)
    }
}
