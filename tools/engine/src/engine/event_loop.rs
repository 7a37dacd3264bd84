// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running the engine on a thread of its own, which other threads reach through a channel.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use ferrule_device::Device;

use super::Engine;
use crate::request::Request;

/// The most messages that may wait. Beyond that, a thread that sends one blocks.
const BACKLOG: usize = 4096;
/// The most messages that are handled between two rounds.
const MESSAGE_BUDGET: usize = 256;
/// How long an engine that has run out of work polls doorbell records before it sleeps.
const POLL_WINDOW: Duration = Duration::from_micros(60);

enum Message {
    /// A request for the device with this index, and where to send its result.
    Request(usize, Request, Option<SyncSender<u64>>),
    Report(SyncSender<String>),
    Wake,
}

/// The engine's end of the channel.
pub struct Inbox(Receiver<Message>);

/// Another thread's end of the channel.
#[derive(Clone)]
pub struct Handle(SyncSender<Message>);

/// Creates the channel to an engine's thread.
pub fn channel() -> (Handle, Inbox) {
    let (sender, receiver) = mpsc::sync_channel(BACKLOG);
    (Handle(sender), Inbox(receiver))
}

impl Handle {
    /// Queues a request for the device with the index `device`.
    pub fn post(&self, device: usize, request: Request) {
        // The engine runs until every handle has been dropped.
        let _ = self.0.send(Message::Request(device, request, None));
    }

    /// Waits until a request, and so every earlier one, has taken effect. Returns its result.
    pub fn call(&self, device: usize, request: Request) -> u64 {
        let (sender, result) = mpsc::sync_channel(1);
        let _ = self.0.send(Message::Request(device, request, Some(sender)));
        result.recv().unwrap_or(u64::MAX)
    }

    /// Returns the engine's [report](Engine::report).
    pub fn report(&self) -> String {
        let (sender, result) = mpsc::sync_channel(1);
        let _ = self.0.send(Message::Report(sender));
        result.recv().unwrap_or_default()
    }

    /// Wakes the engine, without ever blocking. If the channel is full, the engine is awake anyway.
    pub fn wake(&self) {
        let _ = self.0.try_send(Message::Wake);
    }
}

impl Engine {
    /// Waits for work, handles some messages and runs one round, all on the switch's clock. Returns
    /// false once every [`Handle`] has been dropped.
    pub fn step(&mut self, Inbox(inbox): &Inbox) -> bool {
        let first = self.wait(inbox);
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return false;
        }
        for message in first
            .into_iter()
            .chain(inbox.try_iter().take(MESSAGE_BUDGET))
        {
            // A sender that wants a result is waiting for it, on a channel that has room.
            match message {
                Message::Request(device, request, sender) => {
                    let result = self.handle(device, request, self.switch.clock.advance());
                    sender.map(|sender| sender.try_send(result));
                }
                Message::Report(sender) => _ = sender.try_send(self.report()),
                Message::Wake => {}
            }
        }
        self.run_round(self.switch.clock.advance());
        true
    }

    /// Waits until there is a message, or else until a round is due.
    fn wait(&mut self, inbox: &Receiver<Message>) -> Result<Message, RecvTimeoutError> {
        let mut due = self.deadline();
        if due != Some(Duration::ZERO) && self.devices.iter().any(Device::is_polling) {
            if let Some(outcome) = (self.backoff.allows())
                .then(|| self.poll(inbox, due))
                .flatten()
            {
                return outcome.ok_or(RecvTimeoutError::Timeout);
            }
            self.stop_polling();
            due = self.deadline();
        }
        match due {
            Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
            Some(time) => inbox.recv_timeout(self.switch.clock.sleep_until(time)),
            None => {
                self.switch.clock.sleep_indefinitely();
                inbox.recv().map_err(Into::into)
            }
        }
    }

    /// Spins until there is a message, a new WQE in a doorbell record or a timer that is `due`.
    /// Returns `None` if the poll window passes without any.
    fn poll(
        &mut self,
        inbox: &Receiver<Message>,
        due: Option<Duration>,
    ) -> Option<Option<Message>> {
        let end = self.switch.clock.advance() + POLL_WINDOW;
        loop {
            if let Ok(message) = inbox.try_recv() {
                return Some(Some(message));
            }
            let mut devices = self.devices.iter_mut().zip(&self.memories);
            let found = devices.any(|(device, memory)| device.poll_records(memory));
            let now = self.switch.clock.advance();
            if found || now >= end {
                self.backoff.learn(found);
                return found.then_some(None);
            }
            if due.is_some_and(|due| now >= due) {
                return Some(None);
            }
            std::hint::spin_loop();
        }
    }
}
