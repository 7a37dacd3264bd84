// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A learning Ethernet switch between guests, uplinks and RDMA devices.
//!
//! Each connected port has a reader thread, and a writer thread with a bounded queue, so a slow
//! port loses only its own frames. RoCEv2 frames for a device or a multicast group are diverted to
//! the engine, and do not reach the device's guest. Every frame passes through the [`Faults`]
//! first, and is captured afterwards. In iWARP mode, TCP frames are diverted instead; see
//! [`steering`].

mod forwarding;
mod steering;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrule_transport::{Mac, roce};
use smallvec::SmallVec;

use crate::capture::Capture;
use crate::clock::Clock;
use crate::faults::Faults;
use crate::queue::FrameQueue;
use forwarding::{Forwarder, Port};

pub use steering::TcpSource;

/// What is attached to a switch port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Station {
    /// A guest with an RDMA device, which shares this address with the guest's Ethernet interface.
    Device(Mac),
    /// A guest with only an Ethernet interface, which has this address.
    Plain(Mac),
    /// A link to another network, with any number of addresses behind it.
    #[default]
    Uplink,
}

impl Station {
    /// Returns the guest's MAC address, or `None` for an uplink.
    fn mac(self) -> Option<Mac> {
        match self {
            Self::Device(mac) | Self::Plain(mac) => Some(mac),
            Self::Uplink => None,
        }
    }
}

/// The RDMA protocol, which determines the frames that the switch diverts to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// RoCEv2 frames for a device or for a multicast group.
    RoceV2,
    /// TCP frames to or from a device's guest.
    Iwarp,
}

/// What [`Switch::collect`] reports to the engine besides the frames.
pub struct SwitchEvents {
    /// Whether a port that had blocked a device has room again.
    pub unblocked: bool,
    /// When the engine must next call [`Switch::collect`], even if no frame arrives.
    pub deadline: Option<Duration>,
    /// In iWARP mode, the source of each collected frame.
    pub tcp_sources: Vec<TcpSource>,
}

struct State {
    forwarder: Forwarder,
    faults: Faults,
    /// The next value of [`SwitchEvents::unblocked`].
    unblocked: bool,
    /// The last value of [`SwitchEvents::deadline`].
    reported_deadline: Option<Duration>,
}

impl State {
    fn deadline(&self) -> Option<Duration> {
        let flush = self.forwarder.capture.as_ref().and_then(Capture::deadline);
        flush.into_iter().chain(self.faults.deadline()).min()
    }

    fn has_events(&self) -> bool {
        self.unblocked
            || !self.forwarder.inbox.is_empty()
            || self.deadline() != self.reported_deadline
    }

    /// Writes newly queued frames straight to their sockets, so that a writer thread is woken only
    /// for the frames that do not fit.
    fn write_through(&mut self) {
        for port in &mut self.forwarder.ports {
            if port.writer_needs_wake && port.write_through() {
                port.writer_needs_wake = false;
                self.unblocked |= port.blocked_since.take().is_some();
            }
        }
    }

    /// Processes a frame that has arrived on a port. Drops a RoCEv2 frame whose source address
    /// belongs to another port.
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

    /// Injects the faults into a frame from the port `from`, and delivers the frames that result.
    fn forward(&mut self, from: usize, frame: &mut [u8], offloaded: bool, now: Duration) {
        let deliver = |from, frame: &[u8]| self.forwarder.deliver(from, frame, now);
        self.faults.inject(from, frame, offloaded, now, deliver);
    }
}

/// An Ethernet switch that any thread may use.
///
/// The only I/O that may block while the switch is locked is writing the capture, which must not
/// miss a frame.
pub struct Switch {
    state: Mutex<State>,
    /// Wakes the reader threads that are waiting for room in the engine's inbox.
    collected: Condvar,
    /// Lets the engine check for events without the lock. It is written only under the lock.
    has_events: AtomicBool,
    wake_engine: Box<dyn Fn() + Send + Sync>,
    /// The clock that the switch shares with the engine.
    pub clock: Clock,
}

impl Switch {
    /// Creates a switch with one port for each station. The switch calls `wake_engine`, which must
    /// not block, when a port's thread has queued work for the engine.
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
                unblocked: false,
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

    /// Flushes and closes the capture. Returns an error if any frame is missing from its file.
    pub fn finish_capture(&self) -> io::Result<()> {
        let capture = self.state().forwarder.capture.take();
        capture.map_or(Ok(()), Capture::finish)
    }

    /// Releases the lock, and then wakes the writer threads that have new frames. They need the
    /// lock as soon as they wake.
    fn wake_writers(mut state: MutexGuard<'_, State>) {
        let due = |port: &mut Port| {
            std::mem::take(&mut port.writer_needs_wake).then(|| Arc::clone(&port.has_frames))
        };
        let writers: SmallVec<[_; 4]> = state.forwarder.ports.iter_mut().filter_map(due).collect();
        drop(state);
        writers.iter().for_each(|writer| writer.notify_one());
    }

    /// Transmits the frames that the engine has queued since the last call.
    pub fn flush(&self) {
        let mut state = self.state();
        state.write_through();
        self.has_events.fetch_or(state.unblocked, Ordering::Relaxed);
        Self::wake_writers(state);
    }

    /// Transmits the queued frames, and wakes the engine if there are events that it has not been
    /// woken for.
    fn publish(&self, mut state: MutexGuard<'_, State>) {
        state.write_through();
        let must_wake = state.has_events() && !self.has_events.swap(true, Ordering::Relaxed);
        Self::wake_writers(state);
        if must_wake {
            (self.wake_engine)();
        }
    }

    /// Returns whether `mac` is the configured address of a port.
    pub fn has_port(&self, mac: Mac) -> bool {
        self.state().forwarder.configured(mac).is_some()
    }

    /// Returns whether `mac` belongs to a guest's port, and `other` does not belong to the same
    /// port.
    pub fn belong_to_different_ports(&self, mac: Mac, other: Mac) -> bool {
        let forwarder = &self.state().forwarder;
        (forwarder.owner(mac)).is_some_and(|port| forwarder.owner(other) != Some(port))
    }

    /// Replaces the set of secondary MAC addresses. Each item is a secondary address and the
    /// configured address of the device that owns it.
    pub fn set_secondary_macs(&self, owners: impl Iterator<Item = (Mac, Mac)>) {
        let forwarder = &mut self.state().forwarder;
        let ports = owners.filter_map(|(mac, own)| Some((mac, forwarder.configured(own)?)));
        forwarder.secondary = ports.collect();
    }

    /// Returns each port's MAC address, or `None` for an uplink, and whether a backend is
    /// connected.
    pub fn ports(&self) -> Vec<(Option<Mac>, bool)> {
        (self.state().forwarder.ports.iter())
            .map(|port| (port.station.mac(), port.queue.is_some()))
            .collect()
    }

    /// Marks a port as connected, so that the switch queues frames for it. The backend then moves
    /// frames with [`Self::receive`] and [`Self::next_batch`].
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
        state.unblocked |= state.forwarder.ports[port].blocked_since.is_some();
        state.forwarder.disconnect(port);
        self.publish(state);
    }

    /// Receives a frame on a port. Blocks while the engine's inbox is full, which applies
    /// backpressure to the sender.
    pub fn receive(&self, port: usize, frame: &mut [u8], now: Duration) {
        self.receive_all(port, [frame], now);
    }

    /// Receives several frames on a port, and wakes each of their consumers only once. Blocks while
    /// the engine's inbox is full.
    pub(crate) fn receive_all<'f>(
        &self,
        port: usize,
        frames: impl IntoIterator<Item = &'f mut [u8]>,
        now: Duration,
    ) {
        let is_full = |state: &mut State| state.forwarder.inbox.room() == 0;
        let mut state = (self.collected.wait_while(self.state(), is_full))
            .unwrap_or_else(PoisonError::into_inner);
        (frames.into_iter()).for_each(|frame| state.admit(port, frame, now));
        self.publish(state);
    }

    /// Waits until a port has frames to transmit, and moves them to `batch`. Returns false once the
    /// port is disconnected.
    pub fn next_batch(&self, port: usize, batch: &mut FrameQueue) -> bool {
        let mut state = self.state();
        state.forwarder.ports[port].writer_idle = true;
        let condvar = Arc::clone(&state.forwarder.ports[port].has_frames);
        let is_idle = |state: &mut State| {
            (state.forwarder.ports[port].queue.as_ref()).is_some_and(FrameQueue::is_empty)
        };
        let mut state = condvar
            .wait_while(state, is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        let port = &mut state.forwarder.ports[port];
        port.writer_idle = false;
        let Some(queue) = &mut port.queue else {
            return false;
        };
        batch.clear();
        std::mem::swap(queue, batch);
        state.unblocked |= port.blocked_since.take().is_some();
        self.publish(state);
        true
    }

    /// Returns how many more bytes the device at `source` should send to `to`. If the result is
    /// zero, [`SwitchEvents::unblocked`] signals when to ask again.
    pub fn room(&self, source: Mac, to: Mac, now: Duration) -> usize {
        let forwarder = &mut self.state().forwarder;
        (forwarder.configured(source)).map_or(usize::MAX, |from| forwarder.room(from, to, now))
    }

    /// Forwards a RoCEv2 frame from a device. Returns the remaining [room](Self::room), or `None`
    /// if no port can take the frame.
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

    /// Runs the switch's timers, and moves the frames that were diverted to the engine into
    /// `arrivals`.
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
            unblocked: std::mem::take(&mut state.unblocked),
            deadline: state.reported_deadline,
            tcp_sources: std::mem::take(&mut state.forwarder.tcp_sources),
        }
    }
}
