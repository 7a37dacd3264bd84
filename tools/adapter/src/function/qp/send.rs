// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A send queue, as the transport sees it.

use ferrule_hw::cmd::{AddressVector, Service};
use ferrule_hw::cqe::{self, Completion, Opcode, Source, Status};
use ferrule_hw::extended::{self, Format};
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::sqe::{self, Extra, MAX_BLOCKS, Operation, SendEntry};
use ferrule_hw::{Access, Sge};
use ferrule_transport::{
    self as transport, Fence, Mtu, Packet, Rkey, SendError, SendQueue, Trailer, Violation, Work,
    datagram,
};
use tracing::debug;

use super::ring::WorkQueue;
use super::{Identity, status};
use crate::dma::AddressSpace;
use crate::function::mr::View;
use crate::function::{Shared, count};
use crate::payload::{Payload, Pieces};

/// A private copy of a send entry, from its fetch to its completion.
#[derive(Debug)]
pub(super) struct Posted {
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
    pub(super) identity: Identity,
    pub(super) queue: &'a mut WorkQueue,
    pub(super) shared: &'a mut Shared,
    pub(super) memory: &'m AddressSpace,
    /// Whether new entries must wait.
    pub(super) paused: bool,
}

impl<'m> Sender<'_, 'm> {
    fn view(&self) -> View<'_, 'm> {
        self.shared
            .regions
            .view(self.identity.accessor, self.memory)
    }

    /// Takes the next entry off the ring.
    pub(super) fn pop(&mut self) -> Option<Posted> {
        if self.queue.available() == 0 {
            return None;
        }
        let (blocks, entry) = self.read(self.identity.service);
        count(&mut self.shared.stats.tx_requests, 1);
        Some(Posted {
            index: self.queue.take(blocks),
            entry,
        })
    }

    /// Decodes the next entry, and says how far to skip for it.
    fn read(&self, service: Service) -> (u16, Result<SendEntry, SendError>) {
        // With the ring out of reach, there is no telling where its other entries start.
        let lost = (
            u16::MAX,
            Err(SendError::LocalProtection(Violation::Unreachable)),
        );
        let mut words = [0; MAX_BLOCKS as usize * BLOCK_WORDS];
        if self.identity.format == Format::Extended {
            // No request within the limits is longer than a base one.
            let length = self.queue.unit_words().min(words.len());
            let words = &mut words[..length];
            return match self.queue.peek(self.memory, 0, words) {
                Ok(()) => (
                    1,
                    extended::decode_send(words, service).map_err(|_| SendError::LocalOperation),
                ),
                Err(_) => (1, lost.1),
            };
        }
        if self
            .queue
            .peek(self.memory, 0, &mut words[..BLOCK_WORDS])
            .is_err()
        {
            return lost;
        }
        let blocks = sqe::blocks(words[0]);
        let rest = words.get_mut(BLOCK_WORDS..usize::from(blocks) * BLOCK_WORDS);
        let Some(rest) = rest.filter(|_| blocks <= self.queue.available()) else {
            return (blocks, Err(SendError::LocalOperation));
        };
        if self.queue.peek(self.memory, 1, rest).is_err() {
            return lost;
        }
        (
            blocks,
            SendEntry::decode(&words, service).map_err(|_| SendError::LocalOperation),
        )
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
            Operation::Read { into, .. } | Operation::Atomic { into, .. } => {
                view.check(*into, Access::LOCAL_WRITE)
            }
            Operation::Register(_) if !self.identity.accessor.privileged => {
                return Err(SendError::LocalOperation);
            }
            Operation::Register(_) | Operation::Invalidate(_) => Ok(()),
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

    fn write(
        &self,
        into: Sge,
        offset: u32,
        payload: &Payload<'_>,
        last: bool,
    ) -> Result<(), SendError> {
        let address = into.address.wrapping_add(offset.into());
        (self
            .view()
            .write(into.key, address, Access::LOCAL_WRITE, payload, last))
        .map_err(SendError::LocalProtection)
    }
}

impl<'m> SendQueue<Posted> for Sender<'_, 'm> {
    type Payload = Payload<'m>;

    fn fetch(&mut self) -> Option<(Posted, Result<Work, SendError>)> {
        let posted = if self.paused { None } else { self.pop() }?;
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
            // Inline data is shorter than the smallest MTU, so this is all of it.
            return Ok(Payload::Inline(bytes, length));
        }
        let (view, mut pieces) = (self.view(), Pieces::default());
        let (mut skip, mut left) = (offset, length);
        for element in payload.elements() {
            let skipped = skip.min(element.length);
            let part = Sge {
                address: element.address.wrapping_add(skipped.into()),
                length: left.min(element.length - skipped),
                key: element.key,
            };
            view.resolve(part, Access::LOCAL_READ, &mut pieces)
                .map_err(SendError::LocalProtection)?;
            (skip, left) = (skip - skipped, left - part.length);
        }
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
        } = *posted.operation()?
        else {
            return Err(SendError::BadResponse);
        };
        self.write(into, offset, payload, last)?;
        invalidate
            .filter(|_| last)
            .map_or(Ok(()), |key| self.invalidate(key))
    }

    fn store(&mut self, posted: &Posted, original: u64) -> Result<(), SendError> {
        let Operation::Atomic { into, .. } = *posted.operation()? else {
            return Err(SendError::BadResponse);
        };
        self.write(into, 0, &Payload::from_array(original.to_le_bytes()), true)
    }

    fn execute(&mut self, posted: &Posted) -> Result<(), SendError> {
        match posted.operation()? {
            Operation::Register(request) => (self.shared.regions)
                .fast_register(self.identity.accessor, request)
                .map_err(SendError::MemoryManagement),
            Operation::Invalidate(key) => self.invalidate(*key),
            _ => Err(SendError::LocalOperation),
        }
    }

    fn complete(&mut self, posted: Posted, result: Result<(), SendError>) {
        let qpn = self.identity.qpn;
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
        };
        self.shared
            .complete(self.memory, self.queue.cqn, &completion, false);
    }
}

fn length_of(operation: &Operation) -> u32 {
    match operation {
        Operation::Send { payload, .. }
        | Operation::Write { payload, .. }
        | Operation::Datagram { payload, .. } => payload.length(),
        Operation::Read { into, .. } | Operation::Atomic { into, .. } => into.length,
        Operation::Register(_) | Operation::Invalidate(_) => 0,
    }
}

/// Restates an entry of a reliable queue pair in the transport's terms.
fn describe(entry: &SendEntry) -> Result<Work, SendError> {
    let remote = |place: sqe::Remote| transport::Remote {
        key: Rkey(place.key.0),
        address: place.address,
    };
    let operation = match entry.operation {
        Operation::Send { extra, .. } => transport::Operation::Send(match extra {
            Extra::None => Trailer::None,
            Extra::Immediate(value) => Trailer::Immediate(value),
            Extra::Invalidate(key) => Trailer::Invalidate(Rkey(key.0)),
        }),
        Operation::Write { to, immediate, .. } => {
            transport::Operation::Write(remote(to), immediate)
        }
        Operation::Read { from, .. } => transport::Operation::Read(remote(from)),
        Operation::Atomic { atomic, target, .. } => transport::Operation::Atomic(
            remote(target),
            match atomic {
                sqe::Atomic::CompareSwap { compare, swap } => {
                    transport::Atomic::CompareSwap { compare, swap }
                }
                sqe::Atomic::FetchAdd(add) => transport::Atomic::FetchAdd(add),
            },
        ),
        Operation::Register(_) | Operation::Invalidate(_) => transport::Operation::Local,
        Operation::Datagram { .. } => return Err(SendError::LocalOperation),
    };
    let fence = match entry.operation {
        // An earlier request needs its keys again if it is retransmitted.
        Operation::Invalidate(_) => Fence::All,
        _ if entry.fence => Fence::Reads,
        _ => Fence::None,
    };
    Ok(Work {
        operation,
        length: length_of(&entry.operation),
        solicited: entry.solicited,
        fence,
    })
}
