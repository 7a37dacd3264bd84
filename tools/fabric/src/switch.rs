// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A learning Ethernet switch between guests, uplinks and the functions.
//!
//! Each connected port has a reading thread, and a writing thread with a bounded queue, so a slow
//! port loses only its own frames. RoCEv2 frames for a function's address, or for a multicast group,
//! go to the engine instead of the function's guest. Every frame meets the [`faults`] first, and is
//! captured as it then is. In iWARP mode the engine gets TCP frames instead, by [`steering`].

mod forwarding;
mod steering;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrule_transport::Mac;
use ferrule_transport::roce;
use smallvec::SmallVec;

use crate::capture::Capture;
use crate::clock::Clock;
use crate::faults::Faults;
use crate::queue::FrameQueue;
use forwarding::{Forwarder, Port};

pub use steering::TcpSource;

/// What is behind a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Station {
    /// A guest with a function.
    Device(Mac),
    /// A guest with only Ethernet.
    Plain(Mac),
    /// Any number of stations.
    Uplink,
}

impl Station {
    /// Returns the guest's address. An uplink has none.
    fn mac(self) -> Option<Mac> {
        match self {
            Self::Device(mac) | Self::Plain(mac) => Some(mac),
            Self::Uplink => None,
        }
    }
}

/// The frames that the switch diverts to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RoCEv2 frames for a device or for a multicast group.
    RoceV2,
    /// TCP frames to or from a device's guest.
    Iwarp,
}

/// What the engine must know besides the frames that have arrived.
pub struct SwitchEvents {
    /// Whether a port that a function waits for has room again.
    pub room: bool,
    /// When to call [`Switch::collect`] even if nothing happens.
    pub deadline: Option<Duration>,
    /// In iWARP mode, one for each frame.
    pub tcp_sources: Vec<TcpSource>,
}

struct State {
    forwarder: Forwarder,
    faults: Faults,
    /// What the next [`SwitchEvents::room`] will be.
    room: bool,
    /// The last [`SwitchEvents::deadline`].
    reported_deadline: Option<Duration>,
}

impl State {
    fn deadline(&self) -> Option<Duration> {
        let flush = self.forwarder.capture.as_ref().and_then(Capture::deadline);
        flush.into_iter().chain(self.faults.deadline()).min()
    }

    fn has_events(&self) -> bool {
        self.room || !self.forwarder.inbox.is_empty() || self.deadline() != self.reported_deadline
    }

    /// Leaves to the writers only the new frames that their sockets have no room for.
    fn write_through(&mut self) {
        for port in &mut self.forwarder.ports {
            if port.writer_needs_wake && port.write_through() {
                port.writer_needs_wake = false;
                self.room |= port.blocked_since.take().is_some();
            }
        }
    }

    /// Takes a frame from a port.
    fn admit(&mut self, port: usize, frame: &mut [u8], now: Duration) {
        let Some([to, source]) = Mac::of_frame(frame) else {
            return;
        };
        let is_forged = (self.forwarder.owner(source)).is_some_and(|owner| owner != port);
        if is_forged && roce::transport_offset(frame).is_some() {
            return;
        }
        self.forwarder.learn(source, port);
        match self.tcp_source(port, to, frame) {
            Some(source) => self.forwarder.divert(source, frame),
            None => self.forward(port, frame, false, now),
        }
    }

    fn forward(&mut self, from: usize, frame: &mut [u8], offloaded: bool, now: Duration) {
        let Self {
            forwarder, faults, ..
        } = self;
        faults.pass(from, frame, offloaded, now, |from, frame| {
            forwarder.deliver(from, frame, now)
        });
    }
}

/// The switch. The only I/O that may block under its lock is the capture's, which must miss no frame.
pub struct Switch {
    state: Mutex<State>,
    /// Wakes the readers that wait for room in the inbox.
    collected: Condvar,
    /// Lets the engine skip the lock. It changes only under the lock.
    has_events: AtomicBool,
    wake_engine: Box<dyn Fn() + Send + Sync>,
    /// The clock that it shares with the engine.
    pub clock: Clock,
}

impl Switch {
    /// Makes a switch with a port for each station. `wake_engine` must not block.
    pub fn new(
        stations: &[Station],
        protocol: Protocol,
        faults: Faults,
        clock: Clock,
        wake_engine: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            state: Mutex::new(State {
                forwarder: Forwarder::new(stations, protocol),
                faults,
                room: false,
                reported_deadline: None,
            }),
            collected: Condvar::new(),
            has_events: AtomicBool::new(false),
            wake_engine: Box::new(wake_engine),
            clock,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Captures every frame from now on.
    pub fn start_capture(&self, capture: Capture) {
        self.state().forwarder.capture = Some(capture);
    }

    /// Ends the capture.
    pub fn finish(&self) -> io::Result<()> {
        let capture = self.state().forwarder.capture.take();
        capture.map_or(Ok(()), Capture::finish)
    }

    /// Unlocks, and only then wakes the writers that have new frames, since they need the lock.
    fn wake_writers(mut state: MutexGuard<'_, State>) {
        let due = |port: &mut Port| {
            std::mem::take(&mut port.writer_needs_wake).then(|| Arc::clone(&port.filled))
        };
        let writers: SmallVec<[_; 4]> = state.forwarder.ports.iter_mut().filter_map(due).collect();
        drop(state);
        writers.iter().for_each(|writer| writer.notify_one());
    }

    /// Sends on the frames that the engine has given it since the last call.
    pub fn flush(&self) {
        let mut state = self.state();
        state.write_through();
        self.has_events.fetch_or(state.room, Ordering::Relaxed);
        Self::wake_writers(state);
    }

    /// Does the same, and wakes the engine if there is news that it has not been told of.
    fn publish(&self, mut state: MutexGuard<'_, State>) {
        state.write_through();
        let fresh = state.has_events() && !self.has_events.swap(true, Ordering::Relaxed);
        Self::wake_writers(state);
        if fresh {
            (self.wake_engine)();
        }
    }

    /// Returns whether an address is one of its guests'.
    pub fn has_port(&self, mac: Mac) -> bool {
        self.state().forwarder.configured(mac).is_some()
    }

    /// Returns whether `mac` is a guest's address, and `other` is not one of the same guest's.
    pub fn belong_to_different_ports(&self, mac: Mac, other: Mac) -> bool {
        let forwarder = &self.state().forwarder;
        (forwarder.owner(mac)).is_some_and(|port| forwarder.owner(other) != Some(port))
    }

    /// Replaces the secondary addresses. Each comes with the own address of its function.
    pub fn set_secondary_macs(&self, owners: impl Iterator<Item = (Mac, Mac)>) {
        let forwarder = &mut self.state().forwarder;
        let ports = owners.filter_map(|(mac, own)| Some((mac, forwarder.configured(own)?)));
        forwarder.secondary = ports.collect();
    }

    /// Returns each port's address, unless it is an uplink, and whether it is connected.
    pub fn ports(&self) -> Vec<(Option<Mac>, bool)> {
        (self.state().forwarder.ports.iter())
            .map(|port| (port.station.mac(), port.queue.is_some()))
            .collect()
    }

    /// Starts queueing frames for a port.
    pub fn connect(&self, port: usize) {
        self.state().forwarder.ports[port].queue = Some(FrameQueue::default());
    }

    /// Lets the switch write a port's frames straight to its socket, when that would not block.
    pub(crate) fn set_socket(&self, port: usize, socket: Arc<UnixStream>) {
        self.state().forwarder.ports[port].socket = Some(socket);
    }

    pub(crate) fn station(&self, port: usize) -> Station {
        self.state().forwarder.ports[port].station
    }

    pub(crate) fn disconnect(&self, port: usize) {
        let mut state = self.state();
        state.room |= state.forwarder.ports[port].blocked_since.is_some();
        state.forwarder.disconnect(port);
        self.publish(state);
    }

    /// Takes a frame from a port. It waits while the engine is behind, which holds the peer back.
    pub fn receive(&self, port: usize, frame: &mut [u8], now: Duration) {
        self.receive_all(port, [frame], now);
    }

    /// Does the same with several, and wakes whoever they are for only once.
    pub(crate) fn receive_all<'f>(
        &self,
        port: usize,
        frames: impl IntoIterator<Item = &'f mut [u8]>,
        now: Duration,
    ) {
        let is_behind = |state: &mut State| state.forwarder.inbox.room() == 0;
        let mut state = (self.collected.wait_while(self.state(), is_behind))
            .unwrap_or_else(PoisonError::into_inner);
        (frames.into_iter()).for_each(|frame| state.admit(port, frame, now));
        self.publish(state);
    }

    /// Waits for a port's frames and moves them to `batch`. Returns false once it is disconnected.
    pub fn next_batch(&self, port: usize, batch: &mut FrameQueue) -> bool {
        let mut state = self.state();
        state.forwarder.ports[port].writer_idle = true;
        let filled = Arc::clone(&state.forwarder.ports[port].filled);
        let is_idle = |state: &mut State| {
            (state.forwarder.ports[port].queue.as_ref()).is_some_and(FrameQueue::is_empty)
        };
        let mut state = (filled.wait_while(state, is_idle)).unwrap_or_else(PoisonError::into_inner);
        let port = &mut state.forwarder.ports[port];
        port.writer_idle = false;
        let Some(queue) = &mut port.queue else {
            return false;
        };
        batch.clear();
        std::mem::swap(queue, batch);
        state.room |= port.blocked_since.take().is_some();
        self.publish(state);
        true
    }

    /// Returns how many more bytes the function at `source` should send to `to`. After a zero,
    /// [`SwitchEvents::room`] tells when to ask again.
    pub fn room(&self, source: Mac, to: Mac, now: Duration) -> usize {
        let forwarder = &mut self.state().forwarder;
        (forwarder.configured(source)).map_or(usize::MAX, |from| forwarder.room(from, to, now))
    }

    /// Takes a function's frame, and returns the [room](Self::room) left, if any port wants it.
    pub fn send(&self, frame: &mut [u8], now: Duration) -> Option<usize> {
        let [to, source] = Mac::of_frame(frame)?;
        let mut state = self.state();
        let from = state.forwarder.owner(source)?;
        let reaches = state.forwarder.reaches(from, to);
        state.forward(from, frame, false, now);
        self.has_events.store(state.has_events(), Ordering::Relaxed);
        reaches.then(|| state.forwarder.room(from, to, now))
    }

    /// Returns whether the engine should call [`Self::collect`].
    pub fn has_events(&self) -> bool {
        self.has_events.load(Ordering::Relaxed)
    }

    /// Runs the timers, and moves the functions' frames to `arrivals`.
    pub fn collect(&self, arrivals: &mut FrameQueue, now: Duration) -> SwitchEvents {
        let mut state = self.state();
        let State {
            forwarder, faults, ..
        } = &mut *state;
        faults.expire(now, |from, frame| forwarder.deliver(from, frame, now));
        if let Some(capture) = &mut forwarder.capture {
            capture.expire(now);
        }
        if forwarder.inbox.room() == 0 {
            self.collected.notify_all();
        }
        arrivals.clear();
        std::mem::swap(&mut forwarder.inbox, arrivals);
        state.reported_deadline = state.deadline();
        self.has_events.store(false, Ordering::Relaxed);
        SwitchEvents {
            room: std::mem::take(&mut state.room),
            deadline: state.reported_deadline,
            tcp_sources: std::mem::take(&mut state.forwarder.tcp_sources),
        }
    }
}
