// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A learning Ethernet switch between guests, uplinks and RDMA devices.
//!
//! Each connected port has a reader thread, and a writer thread with a bounded queue, so a slow
//! port loses only its own frames. The engine [does the work](crate::polling) of both threads for a
//! busy uplink. RoCEv2 frames for a device or a multicast group are diverted to
//! the engine, and do not reach the device's guest. Every frame crosses the [`links`] of its
//! sender and its receiver, and is captured afterwards. In iWARP mode, TCP frames are diverted
//! instead; see [`steering`]. In InfiniBand mode, the devices' packets share only the links; see
//! [`infiniband`].

mod cut_through;
mod forwarding;
mod infiniband;
mod links;
mod steering;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ferrule_transport::{Mac, roce};
use smallvec::SmallVec;

use crate::backend::{Loan, Transmitter};
use crate::capture::Capture;
use crate::clock::Clock;
use crate::faults::Passing;
use crate::queue::FrameQueue;
use crate::shaper::Kind;
use forwarding::{Forwarder, Port};
use links::Links;

pub(crate) use cut_through::Ingress;
pub use links::LinkState;
pub use steering::Diverted;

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
    pub fn mac(self) -> Option<Mac> {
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
    /// No Ethernet frames. A capture then holds InfiniBand packets instead.
    InfiniBand,
}

/// What [`Switch::collect`] reports to the engine besides the frames.
pub struct SwitchEvents {
    /// Whether a port that had blocked a device has room again.
    pub unblocked: bool,
    /// When the engine must next call [`Switch::collect`], even if no frame arrives.
    pub deadline: Option<Duration>,
    /// Whether [`Switch::transparent_ports`] or [`Switch::configured_macs`] may have changed.
    pub links_changed: bool,
    /// Whether [`PolledUplinks::adopt`](crate::PolledUplinks::adopt) would find an uplink.
    pub uplink_ready: bool,
}

struct State {
    forwarder: Forwarder,
    links: Links,
    /// The next value of [`SwitchEvents::links_changed`].
    links_changed: bool,
    /// The next value of [`SwitchEvents::unblocked`].
    unblocked: bool,
    /// The last value of [`SwitchEvents::deadline`].
    reported_deadline: Option<Duration>,
    /// The receivers that the engine has yet to take.
    loans: Vec<Loan>,
}

impl State {
    fn deadline(&self) -> Option<Duration> {
        let flush = self.forwarder.capture.as_ref().and_then(Capture::deadline);
        flush.into_iter().chain(self.links.deadline()).min()
    }

    fn has_events(&self) -> bool {
        self.unblocked
            || self.links_changed
            || !self.forwarder.inbox.is_empty()
            || !self.loans.is_empty()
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
    fn admit(&mut self, port: usize, frame: &[u8], now: Duration) {
        let Some([to, source]) = Mac::of_frame(frame) else {
            return;
        };
        let is_plugged = self.links.is_plugged(port);
        self.links_changed |= is_plugged && self.forwarder.follow(source, port);
        let is_forged = (self.forwarder.owner(source)).is_some_and(|owner| owner != port);
        if is_forged && roce::transport_offset(frame).is_some() {
            return;
        }
        if is_plugged {
            self.forwarder.learn(source, port);
        }
        self.forwarder.ports[port].sent.count(frame, 1);
        match self.diversion(port, to, frame) {
            Some(at) => self.forwarder.divert(at, frame),
            None => self.forward(port, frame, Kind::Ethernet, now),
        }
    }

    /// Sends a frame from the port `from` along the links.
    fn forward(&mut self, from: usize, frame: &[u8], kind: Kind, now: Duration) {
        let passing = Passing { from, kind, frame };
        self.links.forward(&mut self.forwarder, passing, now);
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
    /// Creates a switch with no ports, whose random faults follow `seed`. The switch calls
    /// `wake_engine`, which must not block, when a port's thread has queued work for the engine.
    pub fn new(
        protocol: Protocol,
        seed: u64,
        clock: Clock,
        wake_engine: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self {
            state: Mutex::new(State {
                forwarder: Forwarder::new(protocol),
                links: Links::new(seed),
                links_changed: false,
                unblocked: false,
                reported_deadline: None,
                loans: Vec::new(),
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

    /// Creates the port with the index `port`, which must be unused and at most one above the
    /// highest so far. No other port may have the station's address. The ports of one guest have
    /// the same `guest`, which is the index of any one of them.
    pub fn add_port(&self, port: usize, station: Station, guest: usize) {
        let State {
            forwarder, links, ..
        } = &mut *self.state();
        let count = forwarder.ports.len().max(port + 1);
        forwarder.ports.resize_with(count, Port::default);
        forwarder.ports[port] = Port::default();
        (forwarder.ports[port].station, forwarder.ports[port].guest) = (station, guest);
        (forwarder.configured).extend(station.mac().map(|mac| (mac.0, port)));
        links.reset(port);
    }

    /// Takes a port out of use, and ends its backend's connection. Its index may be used again once
    /// that backend has returned.
    pub fn close_port(&self, port: usize) {
        self.set_cable(port, false);
        let forwarder = &mut self.state().forwarder;
        forwarder.configured.retain(|_, owner| *owner != port);
        forwarder.secondary.retain(|_, owner| *owner != port);
        let port = &mut forwarder.ports[port];
        (port.station, port.is_closed) = (Station::Uplink, true);
        if let Some(transmitter) = &port.transmitter {
            transmitter.shut_down();
        }
    }

    /// Captures every frame from now on in `file`, which is the result of opening `path`.
    pub fn start_capture(&self, path: &Path, file: io::Result<File>) -> io::Result<()> {
        let is_infiniband = self.state().forwarder.protocol == Protocol::InfiniBand;
        let capture = Capture::create(path, file, is_infiniband)?;
        let mut state = self.state();
        (state.forwarder.capture, state.links_changed) = (Some(capture), true);
        self.publish(state);
        Ok(())
    }

    /// Returns the path of the capture, if one is running.
    pub fn capture_path(&self) -> Option<PathBuf> {
        Some(self.state().forwarder.capture.as_ref()?.path.clone())
    }

    /// Flushes and closes the capture. Returns an error if any frame is missing from its file.
    pub fn finish_capture(&self) -> io::Result<()> {
        let mut state = self.state();
        let capture = state.forwarder.capture.take();
        state.links_changed = true;
        self.publish(state);
        capture.map_or(Ok(()), Capture::finish)
    }

    /// Releases the lock, and then wakes the writer threads that have new frames. They need the
    /// lock as soon as they wake.
    fn wake_writers(mut state: MutexGuard<'_, State>) {
        let due = |port: &mut Port| {
            (!port.is_polled && std::mem::take(&mut port.writer_needs_wake))
                .then(|| Arc::clone(&port.has_frames))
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

    /// Returns whether `mac` belongs to a guest's port, and `other` does not belong to the same
    /// port.
    pub fn belong_to_different_ports(&self, mac: Mac, other: Mac) -> bool {
        let forwarder = &self.state().forwarder;
        (forwarder.owner(mac)).is_some_and(|port| forwarder.owner(other) != Some(port))
    }

    /// Returns each address that a port was configured with, and the port at which it is now.
    pub fn configured_macs(&self) -> Vec<(Mac, usize)> {
        let configured = &self.state().forwarder.configured;
        Vec::from_iter(configured.iter().map(|(mac, port)| (Mac(*mac), *port)))
    }

    /// Replaces the set of secondary MAC addresses, each of which comes with the port that owns it.
    pub fn set_secondary_macs(&self, owners: impl Iterator<Item = (Mac, usize)>) {
        self.state().forwarder.secondary = owners.collect();
    }

    /// Marks a port as connected, so that the switch queues frames for it. The backend then moves
    /// frames with [`Self::receive`] and [`Self::next_batch`].
    pub fn connect(&self, port: usize) {
        self.state().forwarder.ports[port].queue = Some(FrameQueue::default());
    }

    /// Lets the switch transmit a port's frames itself, when that would not block. Ends the
    /// connection if the port has been closed.
    pub(crate) fn set_transmitter(&self, port: usize, transmitter: Arc<dyn Transmitter>) {
        let port = &mut self.state().forwarder.ports[port];
        if port.is_closed {
            transmitter.shut_down();
        }
        port.transmitter = Some(transmitter);
    }

    /// Queues an uplink's receiver for the engine.
    pub(crate) fn lend(&self, loan: Loan) {
        let mut state = self.state();
        state.forwarder.ports[loan.port].is_polled = true;
        state.loans.push(loan);
        self.publish(state);
    }

    pub(crate) fn take_loans(&self) -> Vec<Loan> {
        std::mem::take(&mut self.state().loans)
    }

    /// Leaves the frames that a port's socket cannot take at once to its writer thread again.
    pub(crate) fn end_loan(&self, port: usize) {
        self.state().forwarder.ports[port].is_polled = false;
        self.flush();
    }

    pub(crate) fn station(&self, port: usize) -> Station {
        self.state().forwarder.ports[port].station
    }

    pub(crate) fn disconnect(&self, port: usize) {
        let mut state = self.state();
        state.unblocked |= state.forwarder.ports[port].blocked_since.is_some();
        state.forwarder.disconnect(port);
        let own = state.forwarder.ports[port].station.mac();
        state.links_changed |= own.is_some_and(|mac| state.forwarder.follow(mac, port));
        self.publish(state);
    }

    /// Receives a frame on a port. Blocks while the engine's inbox is full, which applies
    /// backpressure to the sender.
    pub fn receive(&self, port: usize, frame: &[u8], now: Duration) {
        self.receive_all(port, [frame], now);
    }

    /// Receives several frames on a port, and wakes each of their consumers only once. Blocks while
    /// the engine's inbox is full.
    pub(crate) fn receive_all<'f>(
        &self,
        port: usize,
        frames: impl IntoIterator<Item = &'f [u8]>,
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
            let port = &mut state.forwarder.ports[port];
            let has_frames = port.queue.as_ref().map(|queue| !queue.is_empty());
            // The engine transmits the frames of a port that it polls.
            port.writer_needs_wake |= port.is_polled && has_frames == Some(true);
            has_frames.is_some_and(|has_frames| !has_frames || port.is_polled)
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

    /// Returns how many more bytes the device on the port `from` should send to `to`. If the result
    /// is zero, [`SwitchEvents::unblocked`] signals when to ask again.
    pub fn room(&self, from: usize, to: Mac, now: Duration) -> usize {
        self.room_after(from, to, now, |_| {}).0
    }

    /// Applies `first`. Then returns the room towards `to`, and whether any port can take a frame.
    fn room_after(
        &self,
        from: usize,
        to: Mac,
        now: Duration,
        first: impl FnOnce(&mut State),
    ) -> (usize, bool) {
        let state = &mut *self.state();
        first(state);
        let room = state.links.room(&mut state.forwarder, from, to, now);
        self.has_events.store(state.has_events(), Ordering::Relaxed);
        room
    }

    /// Forwards a RoCEv2 frame from the device on the port `from`. Returns the remaining
    /// [room](Self::room), or `None` if no port can take the frame.
    pub fn send(&self, from: usize, frame: &[u8], now: Duration) -> Option<usize> {
        let [to, _] = Mac::of_frame(frame)?;
        let mut must_yield = false;
        let (room, reaches) = self.room_after(from, to, now, |state| {
            state.forward(from, frame, Kind::Ethernet, self.departure(state, now));
            // The inbox gets a copy of a multicast frame for each device, and so fills quickly.
            must_yield = to.is_group() && state.forwarder.inbox.is_congested();
        });
        reaches.then_some(if must_yield { 0 } else { room })
    }

    /// Returns whether the engine should call [`Self::collect`].
    pub fn has_events(&self) -> bool {
        self.has_events.load(Ordering::Relaxed)
    }

    /// Runs the switch's timers, and moves the frames that were diverted to the engine into
    /// `arrivals`. `diverted` gets an entry for each of them.
    pub fn collect(
        &self,
        arrivals: &mut FrameQueue,
        diverted: &mut Vec<Diverted>,
        now: Duration,
    ) -> SwitchEvents {
        let mut state = self.state();
        let State {
            forwarder, links, ..
        } = &mut *state;
        let (unblocked, cleared) = links.expire(forwarder, now);
        if let Some(capture) = &mut forwarder.capture {
            capture.expire(now);
        }
        if forwarder.inbox.room() == 0 {
            self.collected.notify_all();
        }
        arrivals.clear();
        diverted.clear();
        std::mem::swap(&mut forwarder.inbox, arrivals);
        std::mem::swap(&mut forwarder.diverted, diverted);
        state.reported_deadline = state.deadline();
        self.has_events.store(false, Ordering::Relaxed);
        SwitchEvents {
            unblocked: std::mem::take(&mut state.unblocked) || unblocked,
            deadline: state.reported_deadline,
            links_changed: std::mem::take(&mut state.links_changed) || cleared,
            uplink_ready: !state.loans.is_empty(),
        }
    }
}
