// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A send queue, as the transport sees it.

use ferrule_hw::cmd::AddressVector;
use ferrule_hw::cqe::{self, Completion, Opcode, Source, Status};
use ferrule_hw::extended::{Control, Format};
use ferrule_hw::sqe::{Operation, SendEntry};
use ferrule_hw::{Access, Sge};
use ferrule_transport::{self as transport, Mtu, Packet, SendError, SendQueue, Work, datagram};
use tracing::debug;

use super::entry::{describe, length_of, read_base, read_extended};
use super::{Identity, status};
use crate::dma::AddressSpace;
use crate::function::mr::View;
use crate::function::ring::WorkQueue;
use crate::function::{Shared, count};
use crate::payload::{Payload, Pieces};

/// A private copy of a send entry, from its fetch to its completion.
#[derive(Debug)]
pub(in crate::function) struct Posted {
    index: u16,
    entry: Result<SendEntry, SendError>,
}

impl Posted {
    fn operation(&self) -> Result<&Operation, SendError> {
        self.entry
            .as_ref()
            .map(|entry| &entry.operation)
            .map_err(|error| *error)
    }
}

/// Everything that a send queue touches, for the length of one step.
pub(super) struct Sender<'a, 'm> {
    pub(super) identity: &'a Identity,
    pub(super) queue: Option<&'a mut WorkQueue>,
    pub(super) shared: &'a mut Shared,
    pub(super) memory: &'m AddressSpace,
}

impl<'m> Sender<'_, 'm> {
    fn view(&self) -> View<'_, 'm> {
        self.shared
            .regions
            .view(self.identity.accessor, self.memory)
    }

    /// Takes the next entry off the ring, unless it is a WAIT that `may_stall` and has to.
    #[inline]
    fn take(&mut self, may_stall: bool) -> Option<Posted> {
        let queue = self.queue.as_mut().filter(|queue| queue.available() > 0)?;
        let (service, memory) = (self.identity.service, self.memory);
        let (units, mut entry) = match self.identity.format {
            Format::Base => read_base(queue, service, memory),
            Format::Extended => (1, read_extended(queue, service, memory)),
        };
        match entry.as_ref().map(|entry| &entry.operation) {
            Ok(Operation::Control(_)) if !self.identity.chains => {
                entry = Err(SendError::LocalOperation);
            }
            Ok(&Operation::Control(Control::Wait { cqn, count })) if may_stall => {
                match self.shared.has_reached(self.identity, cqn, count) {
                    Ok(true) => {}
                    Ok(false) => return None,
                    Err(error) => entry = Err(error),
                }
            }
            _ => {}
        }
        count(&mut self.shared.stats.tx_requests, 1);
        let index = queue.take(units);
        queue.set_busy(true);
        Some(Posted { index, entry })
    }

    /// Takes the next entry that may start.
    pub(super) fn pop(&mut self) -> Option<Posted> {
        self.take(true)
    }

    /// Flushes the next entry, and returns whether there was one. A managed queue has none.
    pub(super) fn flush_one(&mut self) -> bool {
        let posted = (!self.identity.managed.send).then(|| self.take(false));
        (posted.flatten())
            .map(|posted| self.complete(posted, Err(SendError::Flushed)))
            .is_some()
    }

    /// Checks every local buffer, so that a bad one fails the request before any byte moves.
    fn check(&self, operation: &Operation) -> Result<(), SendError> {
        let view = self.view();
        match operation {
            Operation::Send { payload, .. }
            | Operation::Write { payload, .. }
            | Operation::Datagram { payload, .. } => payload
                .elements()
                .try_for_each(|element| view.check(element, Access::LOCAL_READ)),
            Operation::Read { into, .. } => view.check_buffers(into.elements()),
            Operation::Atomic { into, .. } => view.check(*into, Access::LOCAL_WRITE),
            Operation::Control(Control::Keep { into, .. }) => match into.length {
                0 | transport::Atomic::SIZE => view.check(*into, Access::LOCAL_WRITE),
                _ => return Err(SendError::LocalLength),
            },
            Operation::Register(_) if !self.identity.accessor.privileged => {
                return Err(SendError::LocalOperation);
            }
            Operation::Register(_)
            | Operation::Invalidate(_)
            | Operation::Bind(_)
            | Operation::AtomicWrite { .. }
            | Operation::Flush(_)
            | Operation::Control(_) => Ok(()),
        }
        .map_err(SendError::LocalProtection)
    }

    /// Makes the one packet of a datagram.
    pub(super) fn datagram(
        &mut self,
        posted: &Posted,
        endpoint: &mut datagram::Endpoint,
        mtu: Mtu,
    ) -> Result<(AddressVector, Packet<Payload<'m>>), SendError> {
        let entry = posted.entry.as_ref().map_err(|error| *error)?;
        let Operation::Datagram {
            payload,
            immediate,
            to,
        } = &entry.operation
        else {
            return Err(SendError::LocalOperation);
        };
        let path = self
            .shared
            .addresses
            .path(to.ahn, self.identity.accessor.pdn);
        let path = path.ok_or(SendError::LocalOperation)?;
        let work = datagram::Work {
            destination: transport::Qpn(to.qpn.0),
            qkey: to.qkey,
            immediate: *immediate,
            length: payload.length(),
            solicited: entry.solicited,
        };
        let header = endpoint.send(&work, mtu)?;
        Ok((
            path,
            Packet {
                header,
                payload: self.gather(posted, 0, work.length)?,
            },
        ))
    }

    fn invalidate(&mut self, key: ferrule_hw::Key) -> Result<(), SendError> {
        (self.shared.regions.invalidate(self.identity.accessor, key))
            .map_err(SendError::MemoryManagement)
    }

    fn control(&mut self, request: Control) -> Result<(), SendError> {
        match request {
            // A WAIT is taken off the ring only once it is over.
            Control::Noop | Control::Wait { .. } => Ok(()),
            Control::Enable { qpn, side, count } => {
                (self.shared.chains).enable(self.identity.accessor.pdn, qpn, side, count)
            }
            Control::Keep {
                extreme,
                word,
                value,
                into,
            } => {
                let kept = self.view().keep(word.key, word.address, extreme, value);
                let original = kept.map_err(SendError::LocalProtection)?.to_le_bytes();
                match into.length {
                    0 => Ok(()),
                    _ => self.write(&[into], 0, &Payload::inline(&original), true),
                }
            }
        }
    }

    fn write(
        &self,
        into: &[Sge],
        offset: u32,
        payload: &Payload<'_>,
        last: bool,
    ) -> Result<(), SendError> {
        (self
            .view()
            .write(into, offset, Access::LOCAL_WRITE, payload, last))
        .map_err(SendError::LocalProtection)
    }
}

impl<'m> SendQueue<Posted> for Sender<'_, 'm> {
    type Payload = Payload<'m>;

    fn fetch(&mut self) -> Option<(Posted, Result<Work, SendError>)> {
        let posted = self.pop()?;
        let work = match &posted.entry {
            Ok(entry) => self.check(&entry.operation).and_then(|()| describe(entry)),
            Err(error) => Err(*error),
        };
        Some((posted, work))
    }

    fn gather(
        &mut self,
        posted: &Posted,
        offset: u32,
        length: u32,
    ) -> Result<Payload<'m>, SendError> {
        let (Operation::Send { payload, .. }
        | Operation::Write { payload, .. }
        | Operation::Datagram { payload, .. }) = posted.operation()?
        else {
            return Err(SendError::LocalOperation);
        };
        if let Some(bytes) = payload.inline_bytes() {
            // Inline data is no longer than the smallest MTU, so this is all of it.
            return Ok(Payload::inline(
                bytes.get(..length as usize).unwrap_or_default(),
            ));
        }
        let (mut pieces, part) = (Pieces::default(), (offset, length));
        (self
            .view()
            .resolve_list(payload.elements(), part, Access::LOCAL_READ, &mut pieces))
        .map_err(SendError::LocalProtection)?;
        Ok(Payload::Guest(pieces, length))
    }

    fn scatter(
        &mut self,
        posted: &Posted,
        offset: u32,
        payload: &Payload<'m>,
        last: bool,
    ) -> Result<(), SendError> {
        let Operation::Read {
            into, invalidate, ..
        } = posted.operation()?
        else {
            return Err(SendError::BadResponse);
        };
        self.write(into.elements(), offset, payload, last)?;
        invalidate
            .filter(|_| last)
            .map_or(Ok(()), |key| self.invalidate(key))
    }

    fn store(&mut self, posted: &Posted, original: u64) -> Result<(), SendError> {
        let Operation::Atomic { into, .. } = *posted.operation()? else {
            return Err(SendError::BadResponse);
        };
        self.write(&[into], 0, &Payload::inline(&original.to_le_bytes()), true)
    }

    fn execute(&mut self, posted: &Posted) -> Result<(), SendError> {
        match posted.operation()? {
            Operation::Register(request) => (self.shared.regions)
                .fast_register(self.identity.accessor, request)
                .map_err(SendError::MemoryManagement),
            Operation::Bind(request) => (self.shared.regions)
                .bind(self.identity.accessor, request)
                .map_err(SendError::MemoryManagement),
            Operation::Invalidate(key) => self.invalidate(*key),
            Operation::Control(request) => self.control(*request),
            _ => Err(SendError::LocalOperation),
        }
    }

    fn complete(&mut self, posted: Posted, result: Result<(), SendError>) {
        let qpn = self.identity.qpn;
        if let Some(queue) = &mut self.queue {
            queue.set_busy(false);
        }
        match result {
            Ok(()) if posted.entry.as_ref().is_ok_and(|entry| !entry.signaled) => return,
            Ok(()) | Err(SendError::Flushed) => {}
            Err(error) => debug!(
                "{}: {qpn:?} failed with {error:?}: {posted:x?}",
                self.shared.mac
            ),
        }
        let operation = posted.operation().ok();
        let completion = Completion {
            qpn,
            source: Source::Send,
            index: posted.index,
            opcode: operation.map_or(Opcode::Send, Operation::opcode),
            status: result.map_or_else(
                |error| status::of_send(error, self.identity.format),
                |()| Status::Success,
            ),
            length: operation.filter(|_| result.is_ok()).map_or(0, length_of),
            value: 0,
            sender: cqe::Sender::default(),
            timestamp: 0,
        };
        self.shared
            .complete(self.memory, self.identity.send_cqn, completion, false);
    }
}
