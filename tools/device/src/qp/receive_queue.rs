// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The responder's side of a QP: consuming receive WQEs, and executing the peer's requests on local
//! memory.

use ferrule_hw::cmd::Network;
use ferrule_hw::cqe::{self, Completion, Opcode, Source, Status};
use ferrule_hw::extended::Format;
use ferrule_hw::limits::GRH_SIZE;
use ferrule_hw::{Access, Key, Qpn, Sge, sqe};
use ferrule_transport::datagram::Accepted;
use ferrule_transport::{
    AccessError, AccessKind, Atomic, Flush, ImmOrInv, Payload as _, ReceiveError, RecvKind, Remote,
    RemoteRange, Rkey, Target,
};

use super::queues::QpContext;
use super::status;
use crate::dma::Dma;
use crate::frame::Frame;
use crate::payload::Payload;
use crate::work_queue::{FetchedReceiveWqe, WorkQueue, WqeError};

impl<'m, M: Dma> QpContext<'_, 'm, M> {
    /// Returns the SGEs of the current WQE, if they have room for `length` bytes.
    fn buffers(&self, length: u32) -> Result<&[Sge], ReceiveError> {
        let buffers = (self.queues.current.as_ref()).and_then(|wqe| wqe.buffers.as_ref().ok());
        let buffers = buffers.ok_or(ReceiveError::Protection(AccessError::Unreachable))?;
        (u64::from(length) <= buffers.length())
            .then_some(buffers.sges())
            .ok_or(ReceiveError::Length)
    }

    /// Releases the current WQE, and returns a successful CQE for it, which the caller fills in.
    fn finish(&mut self) -> Completion {
        let wqe = self.queues.current.as_ref();
        let (source, index) = match self.queues.config.srqn {
            Some(_) => (Source::Srq, wqe.map_or(0, |wqe| wqe.tag)),
            None => (Source::Receive, wqe.map_or(0, |wqe| wqe.index)),
        };
        self.queues.current = None;
        Completion {
            qpn: self.queues.config.qpn,
            source,
            index,
            opcode: Opcode::Receive,
            status: Status::Success,
            length: 0,
            value: 0,
            sender: cqe::DatagramSource::default(),
            timestamp: 0,
        }
    }

    fn report(&mut self, completion: Completion, solicited: bool) {
        let cqn = self.queues.config.receive_cqn;
        (self.resources).complete(self.memory, cqn, completion, solicited);
    }

    /// Flushes the current WQE or else the RQ's next one, and returns whether there was either.
    pub(super) fn flush_receive(&mut self) -> bool {
        let queues = &mut *self.queues;
        if queues.current.is_none() {
            queues.current = queues.receive.as_mut().and_then(WorkQueue::skip_receive);
        }
        let is_posted = queues.current.is_some();
        if is_posted {
            self.reject(ReceiveError::Flushed);
        }
        is_posted
    }

    /// Makes the next receive WQE the current one, unless there is one already. Returns whether it
    /// has room for `length` bytes. A WQE that is too short stays for the next message.
    #[inline]
    pub(super) fn next_wqe(&mut self, length: u32) -> bool {
        let queues = &mut *self.queues;
        let config = &queues.config;
        match (&queues.current, &mut queues.receive, config.srqn) {
            (None, Some(ring), _) => {
                if ring.available() == 0 {
                    // The peer's packet may have overtaken the doorbell.
                    ring.read_record(self.memory);
                }
                // If the message has to wait for a WQE, only a doorbell can end that wait.
                if ring.available() == 0 && ring.require_doorbell(self.memory) {
                    ring.read_record(self.memory);
                }
                queues.current = ring.take_receive(self.memory, config.format);
            }
            (None, None, Some(srqn)) => {
                queues.current =
                    (self.resources).take_srq_wqe(srqn, config.qpn, length, self.memory);
            }
            _ => {}
        }
        (queues.current.as_ref()).is_some_and(|wqe| !wqe.is_shorter_than(length))
    }

    /// Stores the GRH and the payload of a datagram in the current WQE, and completes it.
    pub(super) fn receive_datagram(
        &mut self,
        frame: &Frame<'m>,
        accepted: Accepted,
    ) -> Result<(), ReceiveError> {
        let payload = &frame.packet.payload;
        let length = GRH_SIZE + payload.length();
        self.fill(0, &Payload::inline(&frame.grh()), false)?;
        self.fill(GRH_SIZE, payload, true)?;
        let completion = Completion {
            opcode: accepted
                .immediate
                .map_or(Opcode::Receive, |_| Opcode::ReceiveImmediate),
            length,
            value: accepted.immediate.unwrap_or(0),
            sender: cqe::DatagramSource {
                qpn: Qpn(accepted.source.0),
                service_level: frame.route.vlan.map_or(0, |tag| tag.priority),
                network: Network::of(&frame.route.source),
                vlan: frame.vlan(),
            },
            ..self.finish()
        };
        self.report(completion, frame.packet.header.solicited);
        Ok(())
    }
}

fn range(RemoteRange { start, length }: RemoteRange) -> Sge {
    Sge {
        key: Key(start.key.0),
        address: start.address,
        length,
    }
}

fn word_at(start: Remote) -> Sge {
    let length = Atomic::SIZE;
    range(RemoteRange { start, length })
}

fn remote(Remote { key, address }: Remote) -> sqe::Remote {
    let key = Key(key.0);
    sqe::Remote { key, address }
}

impl<'m, M: Dma> Target for QpContext<'_, 'm, M> {
    type Payload = Payload<'m>;

    fn claim(&mut self) -> bool {
        self.next_wqe(0)
    }

    fn fill(&mut self, offset: u32, payload: &Payload<'m>, last: bool) -> Result<(), ReceiveError> {
        let end = offset.saturating_add(payload.length());
        let stored = self.buffers(end).and_then(|buffers| {
            let view = (self.resources.mrs).view(self.queues.receive_accessor, self.memory);
            // Only the bytes that are written are checked. Programs post SGEs that reach past their
            // MR, and other devices accept those.
            view.write(buffers, offset, Access::LOCAL_WRITE, payload, last)
                .map_err(ReceiveError::Protection)
        });
        stored.inspect_err(|error| self.explain_receive(end, *error))
    }

    fn deliver(&mut self, arrival: RecvKind, length: u32, solicited: bool) {
        let (opcode, value) = match arrival {
            RecvKind::Send(ImmOrInv::None) => (Opcode::Receive, 0),
            RecvKind::Send(ImmOrInv::Immediate(value)) => (Opcode::ReceiveImmediate, value),
            RecvKind::Send(ImmOrInv::Invalidate(key)) => (Opcode::ReceiveInvalidate, key.0),
            RecvKind::Write(value) => (Opcode::ReceiveWriteImmediate, value),
        };
        let completion = Completion {
            opcode,
            length,
            value,
            ..self.finish()
        };
        self.report(completion, solicited);
    }

    fn reject(&mut self, error: ReceiveError) {
        let malformed = |wqe: &FetchedReceiveWqe| wqe.buffers == Err(WqeError::Malformed);
        let status = match (error, self.queues.config.format) {
            (ReceiveError::Protection(_), Format::Extended)
                if self.queues.current.as_ref().is_some_and(malformed) =>
            {
                Status::LocalFormat
            }
            (error, format) => status::of_receive(error, format),
        };
        let completion = Completion {
            status,
            ..self.finish()
        };
        self.report(completion, false);
    }

    fn check(&mut self, extent: RemoteRange, right: AccessKind) -> Result<(), AccessError> {
        let right = match right {
            AccessKind::Read => Access::REMOTE_READ,
            AccessKind::Write => Access::REMOTE_WRITE,
        };
        let result = self.view().check(range(extent), right);
        result.inspect_err(|error| self.explain_access(range(extent), right, *error))
    }

    fn write(&mut self, to: Remote, payload: &Payload<'m>, last: bool) -> Result<(), AccessError> {
        let length = payload.length();
        let to = range(RemoteRange { start: to, length });
        let result = (self.view()).write(&[to], 0, Access::REMOTE_WRITE, payload, last);
        result.inspect_err(|error| self.explain_access(to, Access::REMOTE_WRITE, *error))
    }

    fn read(&mut self, from: RemoteRange) -> Result<Payload<'m>, AccessError> {
        let result = (self.view()).read([range(from)], (0, from.length), Access::REMOTE_READ);
        result.inspect_err(|error| self.explain_access(range(from), Access::REMOTE_READ, *error))
    }

    fn atomic(&mut self, word: Remote, atomic: Atomic) -> Result<u64, AccessError> {
        let result = self.view().atomic(remote(word), atomic);
        result
            .inspect_err(|error| self.explain_access(word_at(word), Access::REMOTE_ATOMIC, *error))
    }

    fn atomic_write(&mut self, word: Remote, value: u64) -> Result<(), AccessError> {
        let result = self.view().atomic_write(remote(word), value);
        result.inspect_err(|error| self.explain_access(word_at(word), Access::REMOTE_WRITE, *error))
    }

    fn flush(&mut self, flush: Flush) -> Result<(), AccessError> {
        let extent = range(flush.extent);
        let result = self.view().flush(extent, &flush);
        result.inspect_err(|error| self.explain_access(extent, Access::REMOTE_FLUSH, *error))
    }

    fn invalidate(&mut self, key: Rkey) -> Result<(), AccessError> {
        let result = (self.resources.mrs).invalidate(self.queues.config.accessor, Key(key.0));
        result.inspect_err(|_| self.explain_invalidation(Key(key.0)))
    }
}
