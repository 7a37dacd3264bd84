// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the [`Variation`]s of a card change the execution of commands.

use std::task::Poll;

use ferrule_hw::Qpn;
use ferrule_hw::cmd::{Command, CommandError, IwarpState, QpState};
use ferrule_hw::extended::Side;

use super::Device;
use super::commands::CommandResult;
use crate::card::VariationState;
use crate::dma::Dma;
use crate::eq::{ASYNC_EQ, Event, EventSource};
use crate::limits::CAPABILITIES;
use crate::variation::{NO_QP, Variation};

/// A kind of asynchronous event that no known driver has a name for.
const UNKNOWN_EVENT: u8 = 0x21;
/// How often the destruction of each object is refused.
const DESTROY_REFUSALS: u8 = 2;

impl Device {
    /// Returns the number of the existing QP, CQ, MR or AH that `command` destroys, if there is
    /// one.
    fn destroyed_by(&self, command: &Command) -> Option<u32> {
        let resources = &self.resources;
        match *command {
            Command::DestroyQp(qp) => self.qps.get(qp.qpn.0).and(Some(qp.qpn.0)),
            Command::DestroyCq(cq) => resources.cqs.get(cq.cqn.0).and(Some(cq.cqn.0)),
            Command::DeregisterRegion(mr) => {
                (resources.mrs.tag(mr.key.index())).and(Some(mr.key.index()))
            }
            Command::DestroyAh(ah) => resources.ahs.path(ah.ahn, ah.pdn).and(Some(ah.ahn.0)),
            _ => None,
        }
    }

    pub(super) fn execute_with_variations(
        &mut self,
        command: &Command,
        variation_state: &mut VariationState,
        memory: &impl Dma,
    ) -> CommandResult {
        let variations = self.resources.variations;
        let (has, answer) = (|one| variations.has(one), |data| Ok(Poll::Ready(data)));
        match (command, variation_state.shared_doorbells) {
            (Command::QueryDevice(_), _) if has(Variation::NoExtendDb) => {
                let mut capabilities = CAPABILITIES;
                capabilities.context_doorbells = false;
                return answer(capabilities.encode());
            }
            (Command::ConfigureDevice(_) | Command::AllocDoorbells(_), _)
                if has(Variation::NoExtendDb) =>
            {
                return Err(CommandError::Invalid);
            }
            (Command::AllocDoorbells(_), Some(pages)) => return answer(pages),
            (Command::FreeDoorbells(_), Some(_)) => return answer([0; 2]),
            _ => {}
        }
        let destroyed = self.destroyed_by(command);
        let kept = destroyed.filter(|_| has(Variation::RefusedDestroy));
        let kept = kept.map(|number| (command.name(), number));
        if let Some(refusals) =
            kept.map(|object| variation_state.refusals.entry(object).or_default())
        {
            if *refusals < DESTROY_REFUSALS {
                *refusals += 1;
                return Err(CommandError::Busy);
            }
        }

        let Poll::Ready(data) = self.execute(command, memory)? else {
            return Ok(Poll::Pending);
        };
        kept.map(|object| variation_state.refusals.remove(&object));
        match *command {
            Command::AllocDoorbells(_) if has(Variation::SharedDoorbells) => {
                variation_state.shared_doorbells = Some(data);
            }
            Command::CreateQp(qp) if has(Variation::WrappedIndices) => {
                self.qps
                    .find(qp.qpn.0)?
                    .with_queue(Side::Receive, |rq| rq.wrap_indices());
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

    fn raise_unknown_events(&mut self, qpn: Qpn, memory: &impl Dma) {
        if self.resources.variations.has(Variation::UnknownEvents) {
            let event = Event::Unknown(UNKNOWN_EVENT);
            for source in [NO_QP, qpn].map(EventSource::Qp) {
                self.resources.events.post(memory, ASYNC_EQ, source, event);
            }
        }
    }
}
