// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways in which a card may differ from the usual one, since a reference allows for them.

use std::collections::BTreeMap;
use std::task::Poll;

use clap::ValueEnum;
use ferrule_hw::Qpn;
use ferrule_hw::cmd::{Capabilities, Command, IwarpState, QpState};
use ferrule_hw::cqe::{Completion, Source};

use crate::dma::AddressSpace;
use crate::function::Function;
use crate::function::contexts::Owner;
use crate::function::eq::{ASYNC_EQ, Event, Subject};
use crate::function::execute::Outcome;
use crate::function::limits::CAPABILITIES;
use crate::function::refusal::Refusal;

/// A number that no queue pair has.
const NO_QP: Qpn = Qpn(CAPABILITIES.queue_pairs());
/// A kind of asynchronous event that no reference names.
const UNKNOWN_EVENT: u8 = 0x21;
/// How often the destruction of each object is refused.
const REFUSALS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Variation {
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
#[derive(Clone, Copy, Default)]
pub(crate) struct Variations(u16);

impl FromIterator<Variation> for Variations {
    fn from_iter<I: IntoIterator<Item = Variation>>(variations: I) -> Self {
        Self((variations.into_iter()).fold(0, |set, one| set | (1 << one as u16)))
    }
}

impl Variations {
    pub(in crate::function) fn has(self, variation: Variation) -> bool {
        self.0 & (1 << variation as u16) != 0
    }

    /// Returns the entries that follow the `first` of a completion queue.
    ///
    /// There are no more, because a card cannot see whether the queue has room for them. No kernel
    /// driver but Ferrule's survives a duplicate.
    #[cold]
    pub(in crate::function) fn after_first(
        self,
        first: &Completion,
        owner: Owner,
    ) -> impl Iterator<Item = Completion> + use<> {
        let may_repeat = owner != Owner::Kernel && first.source == Source::Send;
        let stray = Completion {
            qpn: NO_QP,
            ..*first
        };
        let stray = self.has(Variation::StrayCompletions).then_some(stray);
        let duplicate = (self.has(Variation::DuplicateCompletions) && may_repeat).then_some(*first);
        stray.into_iter().chain(duplicate)
    }
}

/// What the variations remember, until the next reset.
#[derive(Default)]
pub(super) struct Performance {
    /// The reply to every `AllocDoorbells`.
    shared_doorbells: Option<[u64; 2]>,
    /// How often each object's destruction has been refused, by its command and its number.
    refusals: BTreeMap<(&'static str, u32), u8>,
}

impl Function {
    /// Returns the number of the object that `command` destroys, if it is one that may be kept.
    fn destroyed_by(&self, command: &Command) -> Option<u32> {
        let shared = &self.shared;
        match *command {
            Command::DestroyQp(qp) => self.qps.get(qp.qpn.0).and(Some(qp.qpn.0)),
            Command::DestroyCq(cq) => shared.cqs.get(cq.cqn.0).and(Some(cq.cqn.0)),
            Command::DeregisterRegion(mr) => {
                (shared.regions.tag(mr.key.index())).and(Some(mr.key.index()))
            }
            Command::DestroyAh(ah) => shared.addresses.path(ah.ahn, ah.pdn).and(Some(ah.ahn.0)),
            _ => None,
        }
    }

    pub(super) fn execute_with_variations(
        &mut self,
        command: &Command,
        performance: &mut Performance,
        memory: &AddressSpace,
    ) -> Outcome {
        let variations = self.shared.variations;
        let (has, answer) = (|one| variations.has(one), |data| Ok(Poll::Ready(data)));
        match (command, performance.shared_doorbells) {
            (Command::QueryDevice(_), _) if has(Variation::NoExtendDb) => {
                let context_doorbells = false;
                return answer(
                    Capabilities {
                        context_doorbells,
                        ..CAPABILITIES
                    }
                    .encode(),
                );
            }
            (Command::ConfigureDevice(_) | Command::AllocDoorbells(_), _)
                if has(Variation::NoExtendDb) =>
            {
                return Err(Refusal::Invalid);
            }
            (Command::AllocDoorbells(_), Some(pages)) => return answer(pages),
            (Command::FreeDoorbells(_), Some(_)) => return answer([0; 2]),
            _ => {}
        }
        let kept = self
            .destroyed_by(command)
            .filter(|_| has(Variation::RefusedDestroy));
        let kept = kept.map(|number| (command.name(), number));
        if let Some(refusals) = kept.map(|object| performance.refusals.entry(object).or_default()) {
            if *refusals < REFUSALS {
                *refusals += 1;
                return Err(Refusal::Busy);
            }
        }

        let Poll::Ready(data) = self.execute(command, memory)? else {
            return Ok(Poll::Pending);
        };
        kept.map(|object| performance.refusals.remove(&object));
        match *command {
            Command::AllocDoorbells(_) if has(Variation::SharedDoorbells) => {
                performance.shared_doorbells = Some(data);
            }
            Command::CreateQp(qp) if has(Variation::WrappedIndices) => {
                self.qps.find(qp.qpn.0)?.wrap_receive_indices();
            }
            Command::ModifyQp(change) if change.state == Some(QpState::ReadyToSend) => {
                self.raise_unknown_events(change.qpn, memory);
            }
            Command::ModifyIwarpQp(change) if change.state == IwarpState::ReadyToSend => {
                self.raise_unknown_events(change.qpn, memory);
            }
            _ => {}
        }
        answer(data)
    }

    fn raise_unknown_events(&mut self, qpn: Qpn, memory: &AddressSpace) {
        if self.shared.variations.has(Variation::UnknownEvents) {
            for subject in [NO_QP, qpn].map(Subject::Qp) {
                (self.shared.events).post(memory, ASYNC_EQ, subject, Event::Unknown(UNKNOWN_EVENT));
            }
        }
    }
}
