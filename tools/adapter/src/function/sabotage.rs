// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Misbehaving on a guest's orders, to test its driver. Only `--sabotage` allows it.
//!
//! An order is a 32-bit write to [`SABOTAGE_REGISTER`] in configuration space, which a guest can
//! reach with or without a driver. Its low byte says what to do, and the rest is an argument.

use std::task::Poll;

use fastrand::Rng;
use ferrule_hw::cmd::{Command, Reply};
use ferrule_hw::eqe::EventKind;
use ferrule_hw::regs::MSIX_VECTORS;
use ferrule_hw::{Cqn, Eqn, Qpn};

use super::Function;
use super::cq::Cq;
use super::eq::{Event, Events, Subject};
use super::execute::Outcome;
use super::limits::CAPABILITIES;
use super::refusal::Refusal;
use crate::dma::AddressSpace;
use crate::engine::Request;

/// Takes an order. Reads as the number of objects that the function has and, in the top bit,
/// whether a refusal is still to come.
pub(crate) const SABOTAGE_REGISTER: usize = 0xfc;

/// The order to close the vfio-user socket, and the answer that has that done.
const HANG_UP: u32 = 9;
pub(crate) const HUNG_UP: u32 = u32::MAX;

/// The entries of garbage that a queue gets.
const GARBAGE: usize = 4;

const QP_KINDS: &[EventKind] = &[
    EventKind::QpFatal,
    EventKind::Established,
    EventKind::SendDrained,
    EventKind::LastReceive,
];
const CQ_KINDS: &[EventKind] = &[EventKind::CqError];
const SRQ_KINDS: &[EventKind] = &[EventKind::SrqLimit, EventKind::SrqError];

/// What a function does wrong. It outlasts a reset.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Conduct {
    #[default]
    Proper,
    /// It refuses the command that comes after this many others.
    Refusing(u32),
    /// It ignores writes to its registers and doorbells, and carries on with the work that it has.
    Stalled,
    /// It has forgotten everything, ignores writes, and reads as all ones.
    Dead,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sabotage {
    conduct: Conduct,
    /// Objects made and not destroyed since the last reset.
    objects: u32,
    /// Drivers repeat QUERY_FIRMWARE at any time as a heartbeat, so only the first is counted.
    firmware_known: bool,
}

impl Sabotage {
    pub(super) fn after_reset(self) -> Self {
        Self {
            conduct: self.conduct,
            ..Self::default()
        }
    }

    fn refuses(&mut self, command: &Command) -> bool {
        let heartbeat = matches!(command, Command::QueryFirmware(_))
            && std::mem::replace(&mut self.firmware_known, true);
        match self.conduct {
            Conduct::Refusing(others) if !heartbeat => {
                self.conduct = (others.checked_sub(1)).map_or(Conduct::Proper, Conduct::Refusing);
                others == 0
            }
            _ => false,
        }
    }

    fn count(&mut self, command: &Command) {
        self.objects = self.objects.wrapping_add_signed(match command {
            Command::AllocDoorbells(_)
            | Command::AllocWindow(_)
            | Command::AttachGroup(_)
            | Command::CreateAh(_)
            | Command::CreateCq(_)
            | Command::CreateExtendedCq(_)
            | Command::CreateExtendedQp(_)
            | Command::CreateQp(_)
            | Command::CreateSrq(_)
            | Command::RegisterExtendedRegion(_)
            | Command::RegisterRegion(_) => 1,
            Command::DeregisterRegion(_)
            | Command::DestroyAh(_)
            | Command::DestroyCq(_)
            | Command::DestroyQp(_)
            | Command::DestroySrq(_)
            | Command::DetachGroup(_)
            | Command::FreeDoorbells(_) => -1,
            _ => 0,
        });
    }
}

impl Function {
    pub(crate) fn allow_sabotage(&mut self) {
        self.sabotage = Some(Sabotage::default());
    }

    /// Reads [`SABOTAGE_REGISTER`], after carrying out `order` if there is one.
    pub(crate) fn sabotage(&mut self, order: Option<u32>, memory: &AddressSpace) -> u32 {
        if let Some(order) = order.filter(|_| self.sabotage.is_some()) {
            match order & 0xff {
                HANG_UP => return HUNG_UP,
                code => self.obey(code, order >> 8, memory),
            }
        }
        self.sabotage.map_or(0, |state| {
            (u32::from(matches!(state.conduct, Conduct::Refusing(_))) << 31) | state.objects
        })
    }

    /// Returns the answer to a request that it does not carry out.
    pub(crate) fn ignore(&self, request: &Request) -> Option<u64> {
        match (self.sabotage?.conduct, request) {
            (Conduct::Dead, Request::Read { .. }) => Some(u64::MAX),
            (
                Conduct::Stalled | Conduct::Dead,
                Request::Write32 { .. } | Request::Write64 { .. },
            ) => Some(0),
            _ => None,
        }
    }

    pub(super) fn execute_or_refuse(
        &mut self,
        command: &Command,
        memory: &AddressSpace,
    ) -> Outcome {
        if (self.sabotage.as_mut()).is_some_and(|state| state.refuses(command)) {
            return Err(Refusal::Exhausted);
        }
        let outcome = match self.card {
            Some(_) => self.execute_as_card(command, memory),
            None => self.execute(command, memory),
        };
        if let (Some(state), Ok(Poll::Ready(_))) = (&mut self.sabotage, outcome) {
            state.count(command);
        }
        outcome
    }

    fn obey(&mut self, order: u32, argument: u32, memory: &AddressSpace) {
        let rng = &mut Rng::with_seed(argument.into());
        match order {
            0 => self.adopt(Conduct::Proper),
            1 => self.adopt(Conduct::Refusing(argument)),
            2 => self.adopt(Conduct::Stalled),
            3 => {
                self.adopt(Conduct::Dead);
                self.reset();
            }
            4 => {
                if let Some(queue) = &mut self.commands {
                    garble(&mut queue.replies, &mut self.shared.events, rng, memory);
                }
            }
            5 => {
                for cqn in 0..CAPABILITIES.completion_queues() {
                    if let Some(cq) = self.shared.cqs.get_mut(cqn) {
                        garble(cq, &mut self.shared.events, rng, memory);
                    }
                }
            }
            6 => (0..GARBAGE).for_each(|_| self.announce_falsely(rng.u32(..), memory)),
            7 => {
                let kinds = [QP_KINDS, CQ_KINDS, SRQ_KINDS].concat();
                for _ in 0..GARBAGE {
                    self.report_falsely(rng.u32(..), kinds[rng.usize(..kinds.len())], memory);
                }
            }
            8 => self.invent_events(memory),
            _ => {}
        }
    }

    fn adopt(&mut self, conduct: Conduct) {
        if let Some(state) = &mut self.sabotage {
            state.conduct = conduct;
        }
    }

    /// Raises, for each queue that the function has, the events that such a queue can have. An event
    /// of another kind might name a number that is out of range, which a driver takes for garbage.
    fn invent_events(&mut self, memory: &AddressSpace) {
        let qps = Vec::from_iter(self.qps.numbers());
        let cqs = Vec::from_iter(self.shared.cqs.numbers());
        let srqs = Vec::from_iter(self.shared.srqs.numbers());
        for &cqn in &cqs {
            self.announce_falsely(cqn, memory);
        }
        for (numbers, kinds) in [(qps, QP_KINDS), (srqs, SRQ_KINDS), (cqs, CQ_KINDS)] {
            for number in numbers {
                for &kind in kinds {
                    self.report_falsely(number, kind, memory);
                }
            }
        }
    }

    /// Announces a completion on every vector.
    fn announce_falsely(&mut self, cqn: u32, memory: &AddressSpace) {
        let (subject, event) = (Subject::Cq(Cqn(cqn)), Event::Completion(0));
        for eqn in (1..).take(MSIX_VECTORS as usize - 1).map(Eqn) {
            self.shared.events.post(memory, eqn, subject, event);
        }
    }

    fn report_falsely(&mut self, number: u32, kind: EventKind, memory: &AddressSpace) {
        // An entry has only the number. Its kind says what that stands for.
        (self.shared.events).report(memory, Subject::Qp(Qpn(number)), kind);
    }
}

/// Appends entries that are random but for their owner bits.
fn garble(cq: &mut Cq, events: &mut Events, rng: &mut Rng, memory: &AddressSpace) {
    let blank = Reply {
        index: 0,
        error: 0,
        data: [0; 2],
    };
    let owner_bit = blank.encode(true)[0] ^ blank.encode(false)[0];
    for _ in 0..GARBAGE {
        cq.push(memory, events, Default::default(), true, |owner| {
            let mut words = std::array::from_fn(|_| rng.u64(..));
            words[0] = (words[0] & !owner_bit) | (u64::from(owner) * owner_bit);
            words
        });
    }
}
