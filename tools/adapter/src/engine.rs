// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The thread that owns every function and does all DMA.
//!
//! It alternates between calls from the socket threads and turns of bounded work. Nothing refers
//! to guest memory between turns, so a call that unmaps or resets takes effect at once.

use std::fs::File;
use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use ferrule_hw::extended::Announcement;
use ferrule_hw::regs::MSIX_VECTORS;

use crate::dma::{AddressSpace, Mapping};
use crate::function::Function;
use crate::link::Link;
use crate::mac::Mac;

/// Calls that may wait. Beyond that a socket thread stops reading.
const BACKLOG: usize = 4096;
/// Calls to handle between two turns.
const CALL_BUDGET: usize = 256;

/// What a socket thread asks of its function.
#[derive(Debug)]
pub(crate) enum Request {
    /// Reads a 32-bit register.
    Read {
        offset: usize,
    },
    Write32 {
        offset: usize,
        value: u32,
    },
    Write64 {
        offset: usize,
        value: u64,
    },
    Map {
        address: u64,
        mapping: Mapping,
    },
    Unmap {
        address: u64,
        length: u64,
    },
    /// Sets or removes the eventfd that raises an MSI-X vector.
    Route {
        vector: usize,
        eventfd: Option<File>,
    },
    BusMaster(bool),
    /// The guest has gone.
    Disconnect,
}

/// A request on its way to the engine.
pub(crate) struct Call {
    port: usize,
    request: Request,
    reply: Option<SyncSender<u32>>,
}

pub(crate) fn channel() -> (SyncSender<Call>, Receiver<Call>) {
    mpsc::sync_channel(BACKLOG)
}

/// A socket thread's way to its function.
pub(crate) struct Handle {
    port: usize,
    calls: SyncSender<Call>,
}

impl Handle {
    pub(crate) fn new(port: usize, calls: SyncSender<Call>) -> Self {
        Self { port, calls }
    }

    /// Queues a request.
    pub(crate) fn post(&self, request: Request) {
        self.send(request, None);
    }

    /// Waits until a request, and so every earlier one, has taken effect.
    pub(crate) fn call(&self, request: Request) -> u32 {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(request, Some(reply));
        answer.recv().unwrap_or(u32::MAX)
    }

    fn send(&self, request: Request, reply: Option<SyncSender<u32>>) {
        // The engine outlives every handle.
        let _ = self.calls.send(Call {
            port: self.port,
            request,
            reply,
        });
    }
}

/// A function's MSI-X vectors. QEMU keeps the table and does the masking.
#[derive(Default)]
struct Vectors {
    eventfds: [Option<File>; MSIX_VECTORS as usize],
    /// Vectors that were raised and have no eventfd yet, one bit each.
    pending: u32,
}

impl Vectors {
    fn raise(&mut self, vectors: u32) {
        self.pending |= vectors;
        if self.pending == 0 {
            return;
        }
        for (vector, eventfd) in self.eventfds.iter_mut().enumerate() {
            if let Some(eventfd) = eventfd
                .as_mut()
                .filter(|_| self.pending & (1 << vector) != 0)
            {
                self.pending &= !(1 << vector);
                // It fails only if the counter is full, and then the interrupt is pending anyway.
                let _ = eventfd.write(&1u64.to_ne_bytes());
            }
        }
    }
}

/// The functions, and at the same indices their memory and their vectors.
pub(crate) struct Engine {
    functions: Vec<Function>,
    memories: Vec<AddressSpace>,
    vectors: Vec<Vectors>,
}

impl Engine {
    pub(crate) fn new(macs: &[Mac], announcement: Option<Announcement>) -> Self {
        Self {
            functions: macs
                .iter()
                .map(|mac| Function::new(*mac, announcement))
                .collect(),
            memories: macs.iter().copied().map(AddressSpace::new).collect(),
            vectors: macs.iter().map(|_| Vectors::default()).collect(),
        }
    }

    /// Serves calls until every handle is gone. With nothing to do, it sleeps.
    pub(crate) fn run(mut self, calls: &Receiver<Call>) {
        let origin = Instant::now();
        loop {
            let first = match self.next_turn() {
                Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
                Some(time) => calls.recv_timeout(time.saturating_sub(origin.elapsed())),
                None => calls.recv().map_err(Into::into),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            for call in first.into_iter().chain(calls.try_iter().take(CALL_BUDGET)) {
                let answer = self.handle(call.port, call.request);
                if let Some(reply) = call.reply {
                    // The caller is waiting, and its channel has room.
                    let _ = reply.try_send(answer);
                }
            }
            self.turn(origin.elapsed());
        }
    }

    /// Carries out a request. Only a read has an answer.
    pub(crate) fn handle(&mut self, port: usize, request: Request) -> u32 {
        let (function, memory) = (&mut self.functions[port], &mut self.memories[port]);
        match request {
            Request::Read { offset } => return function.read32(offset),
            Request::Write32 { offset, value } => function.write32(offset, value),
            Request::Write64 { offset, value } => function.write64(offset, value, memory),
            Request::Map { address, mapping } => memory.map(address, mapping),
            Request::Unmap { address, length } => memory.unmap(address, length),
            Request::Route { vector, eventfd } => {
                if let Some(place) = self.vectors[port].eventfds.get_mut(vector) {
                    *place = eventfd;
                }
            }
            Request::BusMaster(enabled) => {
                function.set_bus_master(enabled);
                self.vectors[port].pending = 0;
            }
            Request::Disconnect => {
                function.set_bus_master(false);
                memory.clear();
                self.vectors[port] = Vectors::default();
            }
        }
        0
    }

    /// Returns when a turn is next needed; zero if there is work now.
    pub(crate) fn next_turn(&self) -> Option<Duration> {
        self.functions.iter().filter_map(Function::next_turn).min()
    }

    /// Lets each function run a few commands and one queue pair, then raises its interrupts.
    pub(crate) fn turn(&mut self, now: Duration) {
        let mut link = Link {
            functions: &mut self.functions,
            memories: &self.memories,
            now,
        };
        for (port, memory) in self.memories.iter().enumerate() {
            link.functions[port].run_commands(memory);
            if let Some(qpn) = link.functions[port].next_ready(now) {
                link.serve(port, qpn);
            }
        }
        for (function, vectors) in self.functions.iter_mut().zip(&mut self.vectors) {
            vectors.raise(function.take_interrupts());
        }
    }

    #[cfg(test)]
    pub(crate) fn faults(&self, port: usize) -> u64 {
        self.memories[port].faults()
    }
}
