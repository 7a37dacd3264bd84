// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A learning Ethernet switch between guests, uplinks and the functions.
//!
//! Each connected port has a reading thread, and a writing thread with a bounded queue, so a slow
//! port loses only its own frames. RoCEv2 frames for a function's address, or for a multicast group,
//! go to the engine instead of the function's guest. Every frame meets the [`faults`] first, and is
//! captured as it then is. In iWARP mode the engine gets TCP frames instead, by [`steering`].

mod capture;
mod fabric;
mod faults;
mod queue;
mod steering;
pub(crate) mod stream;
pub(crate) mod tap;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrule_hw::regs::Protocol;
use ferrule_transport::roce;
use smallvec::SmallVec;

use crate::clock::Clock;
use crate::mac::Mac;
use fabric::{Fabric, Port};

pub(crate) use capture::Capture;
#[cfg(test)]
pub(crate) use faults::Percent;
pub(crate) use faults::{Faults, Rates};
#[cfg(test)]
pub(crate) use queue::LIMIT as QUEUE_LIMIT;
pub(crate) use queue::Queue;
pub(crate) use steering::Passage;

/// The longest frame that QEMU sends.
const MAX_FRAME: usize = 68 << 10;

/// What is behind a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Station {
    /// A guest with a function.
    Function(Mac),
    /// A guest with only Ethernet.
    Plain(Mac),
    /// Any number of stations.
    Uplink,
}

impl Station {
    fn mac(self) -> Option<Mac> {
        match self {
            Self::Function(mac) | Self::Plain(mac) => Some(mac),
            Self::Uplink => None,
        }
    }
}

/// What the engine must know besides the frames that have arrived.
pub(crate) struct News {
    /// Whether a port that a function waits for has room again.
    pub(crate) room: bool,
    /// When to call [`Switch::collect`] even if nothing happens.
    pub(crate) deadline: Option<Duration>,
    /// In iWARP mode, one for each frame.
    pub(crate) passages: Vec<Passage>,
}

struct State {
    fabric: Fabric,
    faults: Faults,
    /// What the next [`News::room`] will be.
    room: bool,
    /// The last [`News::deadline`].
    announced: Option<Duration>,
}

impl State {
    fn deadline(&self) -> Option<Duration> {
        let flush = self.fabric.capture.as_ref().and_then(Capture::deadline);
        flush.into_iter().chain(self.faults.deadline()).min()
    }

    fn has_news(&self) -> bool {
        self.room || !self.fabric.inbox.is_empty() || self.deadline() != self.announced
    }

    /// Leaves to the writers only the new frames that their sockets have no room for.
    fn write_through(&mut self) {
        for port in &mut self.fabric.ports {
            if port.unannounced && port.write_through() {
                port.unannounced = false;
                self.room |= port.awaited.take().is_some();
            }
        }
    }

    /// Takes a frame from a port.
    fn admit(&mut self, port: usize, frame: &mut [u8], now: Duration) {
        let Some([to, source]) = Mac::of_frame(frame) else {
            return;
        };
        let is_forged = (self.fabric.owner(source)).is_some_and(|owner| owner != port);
        if is_forged && roce::transport_offset(frame).is_some() {
            return;
        }
        self.fabric.learn(source, port);
        match self.detour(port, to, frame) {
            Some(passage) => self.fabric.divert(passage, frame),
            None => self.forward(port, frame, false, now),
        }
    }

    fn forward(&mut self, from: usize, frame: &mut [u8], offloaded: bool, now: Duration) {
        let Self { fabric, faults, .. } = self;
        faults.pass(from, frame, offloaded, now, |from, frame| {
            fabric.deliver(from, frame, now)
        });
    }
}

/// The switch. The only I/O that may block under its lock is the capture's, which must miss no frame.
pub(crate) struct Switch {
    state: Mutex<State>,
    /// Wakes the readers that wait for room in the inbox.
    collected: Condvar,
    /// Lets the engine skip the lock. It changes only under the lock.
    news: AtomicBool,
    wake_engine: Box<dyn Fn() + Send + Sync>,
    /// The clock that it shares with the engine.
    pub(crate) clock: Clock,
}

impl Switch {
    /// Makes a switch with a port for each station. `wake_engine` must not block.
    pub(crate) fn new(
        stations: &[Station],
        protocol: Protocol,
        faults: Faults,
        wake_engine: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            state: Mutex::new(State {
                fabric: Fabric::new(stations, protocol),
                faults,
                room: false,
                announced: None,
            }),
            collected: Condvar::new(),
            news: AtomicBool::new(false),
            wake_engine: Box::new(wake_engine),
            clock: Clock::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Captures every frame from now on.
    pub(crate) fn start_capture(&self, capture: Capture) {
        self.state().fabric.capture = Some(capture);
    }

    /// Ends the capture.
    pub(crate) fn finish(&self) -> io::Result<()> {
        let capture = self.state().fabric.capture.take();
        capture.map_or(Ok(()), Capture::finish)
    }

    /// Unlocks, and only then wakes the writers that have new frames, since they need the lock.
    fn wake_writers(mut state: MutexGuard<'_, State>) {
        let due = |port: &mut Port| {
            std::mem::take(&mut port.unannounced).then(|| Arc::clone(&port.filled))
        };
        let writers: SmallVec<[_; 4]> = state.fabric.ports.iter_mut().filter_map(due).collect();
        drop(state);
        writers.iter().for_each(|writer| writer.notify_one());
    }

    /// Sends on the frames that the engine has given it since the last call.
    pub(crate) fn flush(&self) {
        let mut state = self.state();
        state.write_through();
        self.news.fetch_or(state.room, Ordering::Relaxed);
        Self::wake_writers(state);
    }

    /// Does the same, and wakes the engine if there is news that it has not been told of.
    fn publish(&self, mut state: MutexGuard<'_, State>) {
        state.write_through();
        let fresh = state.has_news() && !self.news.swap(true, Ordering::Relaxed);
        Self::wake_writers(state);
        if fresh {
            (self.wake_engine)();
        }
    }

    /// Returns whether an address is one of its guests'.
    pub(crate) fn has_port(&self, mac: Mac) -> bool {
        self.state().fabric.configured(mac).is_some()
    }

    /// Returns whether `mac` is a guest's address, and `other` is not one of the same guest's.
    pub(crate) fn separates(&self, mac: Mac, other: Mac) -> bool {
        let fabric = &self.state().fabric;
        (fabric.owner(mac)).is_some_and(|port| fabric.owner(other) != Some(port))
    }

    /// Replaces the secondary addresses. Each comes with the own address of its function.
    pub(crate) fn set_secondary_macs(&self, owners: impl Iterator<Item = (Mac, Mac)>) {
        let fabric = &mut self.state().fabric;
        let ports = owners.filter_map(|(mac, own)| Some((mac, fabric.configured(own)?)));
        fabric.secondary = ports.collect();
    }

    /// Returns each port's address, unless it is an uplink, and whether it is connected.
    pub(crate) fn ports(&self) -> Vec<(Option<Mac>, bool)> {
        (self.state().fabric.ports.iter())
            .map(|port| (port.station.mac(), port.queue.is_some()))
            .collect()
    }

    /// Starts queueing frames for a port.
    pub(crate) fn connect(&self, port: usize) {
        self.state().fabric.ports[port].queue = Some(Queue::default());
    }

    fn disconnect(&self, port: usize) {
        let mut state = self.state();
        state.room |= state.fabric.ports[port].awaited.is_some();
        state.fabric.disconnect(port);
        self.publish(state);
    }

    /// Takes a frame from a port. It waits while the engine is behind, which holds the peer back.
    pub(crate) fn receive(&self, port: usize, frame: &mut [u8], now: Duration) {
        self.receive_all(port, [frame], now);
    }

    /// Does the same with several, and wakes whoever they are for only once.
    fn receive_all<'f>(
        &self,
        port: usize,
        frames: impl IntoIterator<Item = &'f mut [u8]>,
        now: Duration,
    ) {
        let is_behind = |state: &mut State| state.fabric.inbox.room() == 0;
        let mut state = (self.collected.wait_while(self.state(), is_behind))
            .unwrap_or_else(PoisonError::into_inner);
        (frames.into_iter()).for_each(|frame| state.admit(port, frame, now));
        self.publish(state);
    }

    /// Waits for a port's frames and moves them to `batch`. Returns false once it is disconnected.
    pub(crate) fn next_batch(&self, port: usize, batch: &mut Queue) -> bool {
        let mut state = self.state();
        state.fabric.ports[port].resting = true;
        let filled = Arc::clone(&state.fabric.ports[port].filled);
        let is_idle = |state: &mut State| {
            (state.fabric.ports[port].queue.as_ref()).is_some_and(Queue::is_empty)
        };
        let mut state = (filled.wait_while(state, is_idle)).unwrap_or_else(PoisonError::into_inner);
        let port = &mut state.fabric.ports[port];
        port.resting = false;
        let Some(queue) = &mut port.queue else {
            return false;
        };
        batch.clear();
        std::mem::swap(queue, batch);
        state.room |= port.awaited.take().is_some();
        self.publish(state);
        true
    }

    /// Returns how many more bytes the function at `source` should send to `to`. After a zero,
    /// [`News::room`] tells when to ask again.
    pub(crate) fn room(&self, source: Mac, to: Mac, now: Duration) -> usize {
        let fabric = &mut self.state().fabric;
        (fabric.configured(source)).map_or(usize::MAX, |from| fabric.room(from, to, now))
    }

    /// Takes a function's frame, and returns the [room](Self::room) left, if any port wants it.
    pub(crate) fn send(&self, frame: &mut [u8], now: Duration) -> Option<usize> {
        let [to, source] = Mac::of_frame(frame)?;
        let mut state = self.state();
        let from = state.fabric.owner(source)?;
        let reaches = state.fabric.reaches(from, to);
        state.forward(from, frame, false, now);
        self.news.store(state.has_news(), Ordering::Relaxed);
        reaches.then(|| state.fabric.room(from, to, now))
    }

    /// Returns whether the engine should call [`Self::collect`].
    pub(crate) fn has_news(&self) -> bool {
        self.news.load(Ordering::Relaxed)
    }

    /// Runs the timers, and moves the functions' frames to `arrivals`.
    pub(crate) fn collect(&self, arrivals: &mut Queue, now: Duration) -> News {
        let mut state = self.state();
        let State { fabric, faults, .. } = &mut *state;
        faults.expire(now, |from, frame| fabric.deliver(from, frame, now));
        if let Some(capture) = &mut fabric.capture {
            capture.expire(now);
        }
        if fabric.inbox.room() == 0 {
            self.collected.notify_all();
        }
        arrivals.clear();
        std::mem::swap(&mut fabric.inbox, arrivals);
        state.announced = state.deadline();
        self.news.store(false, Ordering::Relaxed);
        News {
            room: std::mem::take(&mut state.room),
            deadline: state.announced,
            passages: std::mem::take(&mut state.fabric.passages),
        }
    }
}
