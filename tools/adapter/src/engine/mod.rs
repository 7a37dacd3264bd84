// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The thread that owns every function and does all DMA.
//!
//! It alternates between calls from the socket threads and turns of bounded work. Nothing refers
//! to guest memory between turns, so a call that unmaps or resets takes effect at once.

mod calls;
mod vectors;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use ferrule_hw::extended::Announcement;
use ferrule_hw::regs::Protocol;
use ferrule_transport::roce::MAX_FRAME;

use crate::classes::{CLASSES, Policy};
use crate::dma::AddressSpace;
use crate::function::{Function, TraceFile, Variations};
use crate::iwarp::{self, Links};
use crate::link::{self, Link};
use crate::mac::Mac;
use crate::patience::Patience;
use crate::secondary::SecondaryMacs;
use crate::switch::{Queue, Switch};
use vectors::Vectors;

pub(crate) use calls::{Handle, Message, Request, channel, report};

/// Calls to handle between two turns.
const CALL_BUDGET: usize = 256;
/// Packets and queue entries that a queue pair may handle in one turn: at most 256 KiB of copying.
const TURN_BUDGET: u32 = 64;
/// The same while a more urgent class is in use, whose requests have to wait for the turn to end.
const SHORT_TURN_BUDGET: u32 = 8;
/// The same where each packet is a frame that this thread both makes and takes apart.
const SHORT_FRAMED_BUDGET: u32 = 1;
/// How long an engine that has run out of work polls for more.
const SPELL: Duration = Duration::from_micros(60);
/// How long a class is in use after its last packet.
const CLASS_MEMORY: Duration = Duration::from_millis(100);

/// How the functions behave.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) protocol: Protocol,
    pub(crate) announcement: Option<Announcement>,
    pub(crate) link: link::Kind,
    pub(crate) policy: Policy,
}

/// The functions, and at the same indices their memory and their vectors.
pub(crate) struct Engine {
    functions: Vec<Function>,
    memories: Vec<AddressSpace>,
    vectors: Vec<Vectors>,
    /// In iWARP mode, their shares of TCP. Otherwise there are none.
    ports: Vec<iwarp::Port>,
    secondary_macs: SecondaryMacs,
    settings: Settings,
    switch: Arc<Switch>,
    /// When the switch's next timer expires.
    switch_deadline: Option<Duration>,
    arrivals: Queue,
    buffer: Box<[u8; MAX_FRAME]>,
    /// The function that goes first. It moves on, so that all get a share of a congested port.
    first: usize,
    /// Until when each class is in use.
    in_use: [Duration; CLASSES],
    patience: Patience<256>,
}

impl Engine {
    pub(crate) fn new(macs: &[Mac], settings: Settings, switch: Arc<Switch>) -> Self {
        Self {
            functions: macs
                .iter()
                .map(|mac| Function::new(*mac, settings.protocol, settings.announcement))
                .collect(),
            memories: macs.iter().copied().map(AddressSpace::new).collect(),
            vectors: macs.iter().map(|_| Vectors::default()).collect(),
            ports: match settings.protocol {
                Protocol::Iwarp => macs.iter().map(|_| iwarp::Port::default()).collect(),
                Protocol::RoceV2 => Vec::new(),
            },
            secondary_macs: SecondaryMacs::default(),
            settings,
            switch,
            switch_deadline: None,
            arrivals: Queue::default(),
            buffer: Box::new([0; MAX_FRAME]),
            first: 0,
            in_use: [Duration::ZERO; CLASSES],
            patience: Patience::default(),
        }
    }

    /// Lets each guest have its own function misbehave.
    pub(crate) fn allow_sabotage(&mut self) {
        self.functions.iter_mut().for_each(Function::allow_sabotage);
    }

    /// Has each function, if it is a card, differ from the usual one.
    pub(crate) fn play(&mut self, variations: Variations) {
        (self.functions.iter_mut()).for_each(|function| function.play(variations));
    }

    /// Has each function, if it is a card, record what its guest does.
    pub(crate) fn trace_to(&mut self, file: &Arc<TraceFile>) {
        (self.functions.iter_mut()).for_each(|function| function.trace_to(Arc::clone(file)));
    }

    /// Serves calls until every handle is gone. With nothing to do, it sleeps.
    pub(crate) fn run(mut self, calls: &Receiver<Message>) {
        while self.step(calls) {}
    }

    /// Waits for work, handles some calls and takes a turn. Returns false once every handle is gone.
    pub(crate) fn step(&mut self, calls: &Receiver<Message>) -> bool {
        let first = self.wait(calls);
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return false;
        }
        for message in first.into_iter().chain(calls.try_iter().take(CALL_BUDGET)) {
            let call = match message {
                Message::Call(call) => call,
                Message::News => continue,
                Message::Report(reply) => {
                    let _ = reply.try_send(self.report());
                    continue;
                }
            };
            let answer = self.handle(call.port, call.request, self.switch.clock.advance());
            if let Some(reply) = call.reply {
                // The caller is waiting, and its channel has room.
                let _ = reply.try_send(answer);
            }
        }
        self.turn(self.switch.clock.advance());
        true
    }

    /// Waits until there is a message, or else a turn is needed.
    fn wait(&mut self, calls: &Receiver<Message>) -> Result<Message, RecvTimeoutError> {
        let mut due = self.next_turn();
        if due != Some(Duration::ZERO) && self.functions.iter().any(Function::is_watching) {
            if let Some(outcome) = self
                .patience
                .allows()
                .then(|| self.poll(calls, due))
                .flatten()
            {
                return outcome.ok_or(RecvTimeoutError::Timeout);
            }
            self.stop_watching();
            due = self.next_turn();
        }
        match due {
            Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
            Some(time) => calls.recv_timeout(self.switch.clock.sleep_until(time)),
            None => {
                self.switch.clock.sleep_indefinitely();
                calls.recv().map_err(Into::into)
            }
        }
    }

    /// Does the same without sleeping, and returns `None` if a spell has passed in vain.
    fn poll(
        &mut self,
        calls: &Receiver<Message>,
        due: Option<Duration>,
    ) -> Option<Option<Message>> {
        let end = self.switch.clock.advance() + SPELL;
        loop {
            if let Ok(message) = calls.try_recv() {
                return Some(Some(message));
            }
            let mut functions = self.functions.iter_mut().zip(&self.memories);
            let found = functions.any(|(function, memory)| function.look(memory));
            let now = self.switch.clock.advance();
            if found || now >= end {
                self.patience.learn(found);
                return found.then_some(None);
            }
            if due.is_some_and(|due| now >= due) {
                return Some(None);
            }
            std::hint::spin_loop();
        }
    }

    /// Has all software ring its doorbells again. That may turn work up.
    pub(crate) fn stop_watching(&mut self) {
        let functions = self.functions.iter_mut().zip(&self.memories);
        functions.for_each(|(function, memory)| function.stop_watching(memory));
    }

    /// Carries out a request. Only `Read` and `Sabotage` have an answer.
    pub(crate) fn handle(&mut self, port: usize, request: Request, now: Duration) -> u64 {
        let (function, memory) = (&mut self.functions[port], &mut self.memories[port]);
        function.set_time(now, self.switch.clock.paused());
        if let Some(answer) = function.ignore(&request) {
            return answer;
        }
        match request {
            Request::Sabotage(order) => return function.sabotage(order, memory).into(),
            Request::Read { offset } => {
                function.trace_register(offset, None);
                return function.read(offset);
            }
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

    pub(crate) fn report(&self) -> String {
        let describe = |(mac, connected): (Option<Mac>, bool)| {
            let name = mac.map_or("uplink".into(), |mac| format!("port {mac}"));
            let state = if connected { "connected" } else { "waiting" };
            let function = self.functions.iter().find(|it| Some(it.mac()) == mac);
            let details = function.map(Function::to_string).unwrap_or_default();
            format!("{name}: {state}\n{details}")
        };
        self.switch.ports().into_iter().map(describe).collect()
    }

    /// Returns when a turn is next needed; zero if there is work now.
    pub(crate) fn next_turn(&self) -> Option<Duration> {
        let functions = self.functions.iter().filter_map(Function::next_turn);
        let news = self.switch.has_news().then_some(Duration::ZERO);
        let tcp = self.ports.iter().filter_map(iwarp::Port::deadline);
        (functions.chain(tcp).chain(self.switch_deadline).chain(news)).min()
    }

    /// Lets each function run a few commands and one queue pair, then raises its interrupts.
    pub(crate) fn turn(&mut self, now: Duration) {
        let paused = self.switch.clock.paused();
        (self.functions.iter_mut()).for_each(|function| function.set_time(now, paused));
        self.with_iwarp(now, |links| links.settle());
        // Answers that have arrived come before the timers that wait for them.
        self.collect(now);
        self.switch.flush();
        let (first, count) = (self.first, self.functions.len());
        for port in (first..count).chain(0..first) {
            self.functions[port].begin_turn(&self.memories[port]);
            (self.secondary_macs).update(&mut self.functions, &self.switch);
            self.with_iwarp(now, |links| links.settle());
            self.serve(port, now);
            self.with_iwarp(now, |links| links.poll());
            // Before any command, so that what was just sent arrives as on the local link.
            self.collect(now);
            self.switch.flush();
        }
        for (function, vectors) in self.functions.iter_mut().zip(&mut self.vectors) {
            vectors.raise(function.take_interrupts());
        }
    }

    fn link(&mut self, now: Duration) -> Link<'_> {
        Link {
            kind: self.settings.link,
            functions: &mut self.functions,
            memories: &self.memories,
            switch: &self.switch,
            secondary_macs: &self.secondary_macs,
            buffer: &mut self.buffer,
            now,
        }
    }

    /// Lets `act` work the links of iWARP mode, if that is the mode.
    #[inline]
    fn with_iwarp<T>(&mut self, now: Duration, act: impl FnOnce(&mut Links<'_>) -> T) -> Option<T> {
        (self.settings.protocol == Protocol::Iwarp).then(|| {
            act(&mut Links {
                kind: self.settings.link,
                functions: &mut self.functions,
                memories: &self.memories,
                ports: &mut self.ports,
                switch: &self.switch,
                now,
            })
        })
    }

    fn serve(&mut self, port: usize, now: Duration) {
        let policy = self.settings.policy;
        let Some((qpn, class)) = self.functions[port].next_ready(policy, now) else {
            return;
        };
        let budget = match self.in_use[class + 1..].iter().any(|until| now < *until) {
            true if self.link(now).frames_for_itself(port, qpn) => SHORT_FRAMED_BUDGET,
            true => SHORT_TURN_BUDGET,
            false => TURN_BUDGET,
        };
        // An iWARP queue pair with no connection can only flush, which is the same in both modes.
        let connected = self.with_iwarp(now, |links| links.serve(port, qpn, budget));
        let bytes =
            (connected.flatten()).unwrap_or_else(|| self.link(now).serve(port, qpn, budget));
        self.functions[port].charge(policy, class, bytes);
        if bytes > 0 {
            self.in_use[class] = now + CLASS_MEMORY;
        }
    }

    /// Takes what the switch has for the functions.
    fn collect(&mut self, now: Duration) {
        if !self.switch.has_news() && self.switch_deadline.is_none_or(|time| now < time) {
            return;
        }
        let mut arrivals = std::mem::take(&mut self.arrivals);
        let news = self.switch.collect(&mut arrivals, now);
        self.switch_deadline = news.deadline;
        if news.room {
            self.functions.iter_mut().for_each(Function::unpark);
            self.first = (self.first + 1) % self.functions.len().max(1);
        }
        let steered = self.with_iwarp(now, |links| {
            let frames = news.passages.into_iter().zip(arrivals.frames());
            frames.for_each(|(passage, frame)| links.steer(passage, frame));
            links.poll();
        });
        if steered.is_none() {
            let mut link = self.link(now);
            arrivals.frames().for_each(|frame| link.arrive(frame));
        }
        self.arrivals = arrivals;
    }

    #[cfg(test)]
    pub(crate) fn faults(&self, port: usize) -> u64 {
        self.memories[port].faults()
    }
}
