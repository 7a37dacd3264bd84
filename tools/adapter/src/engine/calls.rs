// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How other threads reach the engine.

use std::fs::File;
use std::sync::mpsc::{self, Receiver, SyncSender};

use crate::dma::Mapping;

/// Calls that may wait. Beyond that a socket thread stops reading.
const BACKLOG: usize = 4096;

/// What a socket thread asks of its function.
#[derive(Debug)]
pub(crate) enum Request {
    /// Reads 8 bytes of the register BAR.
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
    /// Reads the register for sabotage, after writing it if there is an order.
    Sabotage(Option<u32>),
    /// The guest has gone.
    Disconnect,
}

/// A request on its way to the engine.
pub(crate) struct Call {
    pub(super) port: usize,
    pub(super) request: Request,
    pub(super) reply: Option<SyncSender<u64>>,
}

/// What wakes the engine.
pub(crate) enum Message {
    Call(Call),
    /// The switch has news.
    News,
    Report(SyncSender<String>),
}

pub(crate) fn channel() -> (SyncSender<Message>, Receiver<Message>) {
    mpsc::sync_channel(BACKLOG)
}

/// Asks the engine for the state of every port, as lines of text.
pub(crate) fn report(calls: &SyncSender<Message>) -> String {
    let (reply, answer) = mpsc::sync_channel(1);
    let _ = calls.send(Message::Report(reply));
    answer.recv().unwrap_or_default()
}

/// A socket thread's way to its function.
pub(crate) struct Handle {
    port: usize,
    calls: SyncSender<Message>,
}

impl Handle {
    pub(crate) fn new(port: usize, calls: SyncSender<Message>) -> Self {
        Self { port, calls }
    }

    /// Queues a request.
    pub(crate) fn post(&self, request: Request) {
        self.send(request, None);
    }

    /// Waits until a request, and so every earlier one, has taken effect.
    pub(crate) fn call(&self, request: Request) -> u64 {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(request, Some(reply));
        answer.recv().unwrap_or(u64::MAX)
    }

    fn send(&self, request: Request, reply: Option<SyncSender<u64>>) {
        // The engine outlives every handle.
        let _ = self.calls.send(Message::Call(Call {
            port: self.port,
            request,
            reply,
        }));
    }
}
