// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A receive queue and the memory that peers may reach, as the transport sees them.

use ferrule_hw::cmd::Network;
use ferrule_hw::cqe::{self, Completion, Opcode, Source, Status};
use ferrule_hw::extended::{self, Format};
use ferrule_hw::limits::GRH_SIZE;
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::rqe::ReceiveEntry;
use ferrule_hw::{Access, Key, Qpn, Sge};
use ferrule_transport::datagram::Accepted;
use ferrule_transport::{
    Arrival, Atomic, Extent, Payload as _, ReceiveError, Remote, Right, Rkey, Target, Trailer,
    Violation,
};

use super::ring::WorkQueue;
use super::{Identity, status};
use crate::dma::AddressSpace;
use crate::frame::Frame;
use crate::function::Shared;
use crate::function::mr::View;
use crate::payload::{Payload, Pieces};

/// A receive ring, and the entry that an arriving message is filling.
pub(super) struct ReceiveQueue {
    pub(super) ring: WorkQueue,
    /// A private copy of the buffer in the ring's next entry, which stays there until it completes.
    pub(super) claimed: Option<Sge>,
}

/// Everything that a receive queue touches, for the length of one step.
pub(super) struct Receiver<'a, 'm> {
    pub(super) identity: Identity,
    pub(super) queue: &'a mut ReceiveQueue,
    pub(super) shared: &'a mut Shared,
    pub(super) memory: &'m AddressSpace,
}

impl<'m> Receiver<'_, 'm> {
    fn view(&self) -> View<'_, 'm> {
        self.shared
            .regions
            .view(self.identity.accessor, self.memory)
    }

    /// Returns the claimed buffer, if it has room for `length` bytes.
    fn buffer(&self, length: u32) -> Result<Sge, ReceiveError> {
        let buffer = self
            .queue
            .claimed
            .ok_or(ReceiveError::Protection(Violation::Unreachable))?;
        (length <= buffer.length)
            .then_some(buffer)
            .ok_or(ReceiveError::Length)
    }

    /// Takes the next entry off the ring, and starts its completion.
    fn finish(&mut self) -> Completion {
        self.queue.claimed = None;
        Completion {
            qpn: self.identity.qpn,
            source: Source::Receive,
            index: self.queue.ring.take(1),
            opcode: Opcode::Receive,
            status: Status::Success,
            length: 0,
            value: 0,
            sender: cqe::Sender::default(),
        }
    }

    fn report(&mut self, completion: &Completion, solicited: bool) {
        self.shared
            .complete(self.memory, self.queue.ring.cqn, completion, solicited);
    }

    /// Flushes the next entry, and returns whether there was one.
    pub(super) fn flush_one(&mut self) -> bool {
        let posted = self.queue.ring.available() > 0;
        if posted {
            self.reject(ReceiveError::Flushed);
        }
        posted
    }

    /// Completes the claimed receive with a datagram, after its route header.
    pub(super) fn datagram(
        &mut self,
        frame: &Frame<'m>,
        accepted: Accepted,
    ) -> Result<(), ReceiveError> {
        let payload = &frame.packet.payload;
        let length = GRH_SIZE + payload.length();
        self.buffer(length)?;
        self.fill(0, &Payload::from_array(frame.route_header()), false)?;
        self.fill(GRH_SIZE, payload, true)?;
        let completion = Completion {
            opcode: accepted
                .immediate
                .map_or(Opcode::Receive, |_| Opcode::ReceiveImmediate),
            length,
            value: accepted.immediate.unwrap_or(0),
            sender: cqe::Sender {
                qpn: Qpn(accepted.source.0),
                service_level: frame.route.vlan.map_or(0, |tag| tag.priority),
                network: Network::of(&frame.route.source),
                vlan: frame.vlan(),
            },
            ..self.finish()
        };
        self.report(&completion, frame.packet.header.solicited);
        Ok(())
    }
}

fn range(Extent { start, length }: Extent) -> Sge {
    Sge {
        key: Key(start.key.0),
        address: start.address,
        length,
    }
}

impl<'m> Target for Receiver<'_, 'm> {
    type Payload = Payload<'m>;

    fn claim(&mut self) -> bool {
        let ring = &mut self.queue.ring;
        if ring.available() == 0 {
            // The peer's packet may have overtaken the doorbell.
            ring.look_ahead(self.memory);
        }
        if ring.available() == 0 {
            return false;
        }
        let mut words = [0; BLOCK_WORDS];
        let entry = ring.peek(self.memory, 0, &mut words).ok();
        self.queue.claimed = entry.and_then(|()| match self.identity.format {
            Format::Base => ReceiveEntry::decode(&words).ok().map(|entry| entry.buffer),
            Format::Extended => extended::decode_receive(&words).ok(),
        });
        true
    }

    fn fill(&mut self, offset: u32, payload: &Payload<'m>, last: bool) -> Result<(), ReceiveError> {
        let buffer = self.buffer(offset.saturating_add(payload.length()))?;
        let view = self.view();
        if offset == 0 {
            // A bad buffer fails the receive before any byte moves.
            view.check(buffer, Access::LOCAL_WRITE)
                .map_err(ReceiveError::Protection)?;
        }
        let address = buffer.address.wrapping_add(offset.into());
        view.write(buffer.key, address, Access::LOCAL_WRITE, payload, last)
            .map_err(ReceiveError::Protection)
    }

    fn deliver(&mut self, arrival: Arrival, length: u32, solicited: bool) {
        let (opcode, value) = match arrival {
            Arrival::Send(Trailer::None) => (Opcode::Receive, 0),
            Arrival::Send(Trailer::Immediate(value)) => (Opcode::ReceiveImmediate, value),
            Arrival::Send(Trailer::Invalidate(key)) => (Opcode::ReceiveInvalidate, key.0),
            Arrival::Write(value) => (Opcode::ReceiveWriteImmediate, value),
        };
        let completion = Completion {
            opcode,
            length,
            value,
            ..self.finish()
        };
        self.report(&completion, solicited);
    }

    fn reject(&mut self, error: ReceiveError) {
        let completion = Completion {
            status: status::of_receive(error, self.identity.format),
            ..self.finish()
        };
        self.report(&completion, false);
    }

    fn check(&mut self, extent: Extent, right: Right) -> Result<(), Violation> {
        let right = match right {
            Right::Read => Access::REMOTE_READ,
            Right::Write => Access::REMOTE_WRITE,
        };
        self.view().check(range(extent), right)
    }

    fn write(&mut self, to: Remote, payload: &Payload<'m>, last: bool) -> Result<(), Violation> {
        self.view().write(
            Key(to.key.0),
            to.address,
            Access::REMOTE_WRITE,
            payload,
            last,
        )
    }

    fn read(&mut self, from: Extent) -> Result<Payload<'m>, Violation> {
        let mut pieces = Pieces::default();
        self.view()
            .resolve(range(from), Access::REMOTE_READ, &mut pieces)?;
        Ok(Payload::Guest(pieces, from.length))
    }

    fn atomic(&mut self, word: Remote, atomic: Atomic) -> Result<u64, Violation> {
        self.view().atomic(Key(word.key.0), word.address, atomic)
    }

    fn invalidate(&mut self, key: Rkey) -> Result<(), Violation> {
        self.shared
            .regions
            .invalidate(self.identity.accessor, Key(key.0))
    }
}
