// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The watched and the offloaded connections of one port, and their timers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::frame::{Frame, Tuple};
use super::sequence::Sequence;
use super::stream::{Status, Stream};
use super::watch::{Action, Watch};
use super::{HandoverError, Toward, Verdict};
use crate::{Budget, RetransmitStats};

/// The maximum number of watched connections. Those that have sent no MPA request are evicted
/// first.
const MAX_WATCHES: usize = 2048;
/// The maximum number of streams. Streams that have ended are evicted to make room for new ones.
const MAX_STREAMS: usize = 16 << 10;
/// The maximum number of frames queued for the kernel.
const MAX_RELEASED: usize = 1024;
/// Once a call to [`Offload::poll`] has emitted this many frames, it polls no further stream.
const MAX_POLL_FRAMES: usize = 256;

/// Identifies a stream. An [`Offload`] never reuses an identifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId(u64);

struct Entry {
    stream: Stream,
    /// When the stream must next be polled. Zero means immediately.
    timer: Option<Duration>,
}

/// The TCP offload engine of one port, which sits between the guest's kernel and the network.
pub struct Offload {
    budget: Budget,
    watches: BTreeMap<Tuple, Watch>,
    expiries: BTreeSet<(Duration, Tuple)>,
    /// Frames that watches have released, and that are waiting to go to the kernel.
    released: VecDeque<Vec<u8>>,
    streams: BTreeMap<StreamId, Box<Entry>>,
    /// The stream that receives each connection's frames. A tuple is never both here and in
    /// `watches`.
    owners: BTreeMap<Tuple, StreamId>,
    timers: BTreeSet<(Duration, StreamId)>,
    ready: BTreeSet<StreamId>,
    next_id: u64,
    /// The streams that the current pass over all due streams has not polled yet.
    round: Vec<StreamId>,
    frame: Vec<u8>,
    stats: RetransmitStats,
}

impl Offload {
    /// Creates an offload whose streams and watches share `budget` bytes of memory.
    pub fn new(budget: usize) -> Self {
        Self {
            budget: Budget::new(budget),
            watches: BTreeMap::new(),
            expiries: BTreeSet::new(),
            released: VecDeque::new(),
            streams: BTreeMap::new(),
            owners: BTreeMap::new(),
            timers: BTreeSet::new(),
            ready: BTreeSet::new(),
            next_id: 0,
            round: Vec::new(),
            frame: Vec::new(),
            stats: RetransmitStats::default(),
        }
    }

    /// Returns true if `frame` carries TCP, and so must be shown to the offload.
    pub fn is_tcp(frame: &[u8]) -> bool {
        Frame::locate(frame).is_some()
    }

    /// Handles a frame that the guest's network device sent.
    pub fn kernel_sent(&mut self, frame: &[u8], now: Duration) -> Verdict {
        let Some(frame) = Frame::locate(frame) else {
            return Verdict::Pass;
        };
        let tuple = frame.path.tuple;
        if let Some(&id) = self.owners.get(&tuple) {
            let Some(segment) = frame.segment(Toward::Network) else {
                return Verdict::Taken;
            };
            if !frame.is_syn() {
                self.update(id, |stream| stream.kernel_sent(frame.path, &segment, now));
                return Verdict::Taken;
            }
            self.supersede(tuple, now);
        }
        self.watch(&frame, Toward::Network, now)
    }

    /// Handles a frame from the network that is addressed to the guest.
    pub fn network_sent(&mut self, frame: &[u8], now: Duration) -> Verdict {
        let Some(frame) = Frame::locate(frame) else {
            return Verdict::Pass;
        };
        let tuple = frame.path.tuple.reversed();
        if let Some((id, stream)) = self.owner(&frame) {
            let Some(segment) = frame.segment(Toward::Kernel) else {
                return Verdict::Taken;
            };
            if !(frame.is_syn() && stream.is_replaced_by(&segment)) {
                self.update(id, |stream| stream.network_sent(&segment, now));
                return Verdict::Taken;
            }
            self.supersede(tuple, now);
        }
        self.watch(&frame, Toward::Kernel, now)
    }

    /// Returns true if a frame from the network belongs to an offloaded stream.
    pub fn owns(&self, frame: &[u8]) -> bool {
        Frame::locate(frame).is_some_and(|frame| self.owner(&frame).is_some())
    }

    /// Returns true if an MPA request was seen on the connection, and it can still be handed over.
    pub fn watches(&self, tuple: Tuple) -> bool {
        self.watches.get(&tuple).is_some_and(Watch::is_mpa)
    }

    /// Takes a connection over from the kernel. For an MPA responder, `send_next` includes the MPA
    /// reply that the kernel has yet to send.
    pub fn hand_over(
        &mut self,
        tuple: Tuple,
        send_next: u32,
        receive_next: u32,
        now: Duration,
    ) -> Result<StreamId, HandoverError> {
        let watch = self.watches.get(&tuple).ok_or(HandoverError::Unknown)?;
        let handover = watch.hand_over(Sequence(send_next), Sequence(receive_next))?;
        if self.streams.len() >= MAX_STREAMS {
            let is_spare = |stream: &Stream| stream.is_over() && !stream.attached;
            let oldest = self.streams.iter().find(|(_, it)| is_spare(&it.stream));
            self.remove(*oldest.ok_or(HandoverError::Full)?.0);
        }
        let id = StreamId(self.next_id);
        self.next_id += 1;
        let stream = Stream::new(&handover, self.budget.share(), now);
        let timer = None;
        self.streams.insert(id, Box::new(Entry { stream, timer }));
        self.owners.insert(tuple, id);
        self.schedule(id, Some(Duration::ZERO));
        for frame in self.unwatch(tuple) {
            let held = Frame::locate(&frame).and_then(|frame| frame.segment(Toward::Kernel));
            if let Some(segment) = held {
                self.update(id, |stream| stream.network_sent(&segment, now));
            }
        }
        Ok(id)
    }

    /// Returns a stream that has not been closed or aborted, without scheduling it.
    pub fn peek(&self, id: StreamId) -> Option<&Stream> {
        Some(&self.streams.get(&id)?.stream).filter(|stream| stream.attached)
    }

    /// Starts or stops a stream's keep-alive probes. Without them, an idle stream has no timer and
    /// never times out.
    pub fn set_keep_alive(&mut self, id: StreamId, enabled: bool, now: Duration) {
        if self.peek(id).is_some_and(|it| it.keeps_alive != enabled) {
            self.update(id, |stream| stream.set_keep_alive(enabled, now));
        }
    }

    /// Returns the connection of a TCP frame that carries data, with its sender as the local end.
    pub fn data_tuple(frame: &[u8]) -> Option<Tuple> {
        let frame = Frame::locate(frame)?;
        (!frame.segment(Toward::Network)?.payload.is_empty()).then_some(frame.path.tuple)
    }

    /// Returns a stream that has not been closed or aborted, and schedules it to be
    /// polled.
    pub fn stream(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.schedule(id, Some(Duration::ZERO));
        let stream = &mut self.streams.get_mut(&id)?.stream;
        stream.attached.then_some(stream)
    }

    /// Returns the next stream that has new data, new acknowledgements or a new status.
    pub fn next_ready(&mut self) -> Option<StreamId> {
        self.ready.pop_first()
    }

    /// Closes a stream gracefully. It sends the data already written and then a FIN, and discards
    /// incoming data.
    pub fn close(&mut self, id: StreamId, now: Duration) {
        self.ready.remove(&id);
        self.update(id, |stream| stream.detach(now));
    }

    /// Aborts a stream, and sends a RST to both the peer and the kernel.
    pub fn abort(&mut self, id: StreamId, now: Duration) {
        self.update(id, |stream| stream.fail(Status::Reset, Toward::BOTH, now));
        self.close(id, now);
    }

    /// Returns when [`Self::poll`] and [`Self::next_ready`] must next be called. Zero means
    /// immediately.
    pub fn deadline(&self) -> Option<Duration> {
        let is_idle = self.released.is_empty() && self.ready.is_empty();
        let timer = self.timers.first().map(|(time, _)| *time);
        let expiry = self.expiries.first().map(|(time, _)| *time);
        let at_once = (!is_idle).then_some(Duration::ZERO);
        [at_once, timer, expiry].into_iter().flatten().min()
    }

    /// Runs the timers, and passes a bounded number of due frames to `emit`.
    pub fn poll(&mut self, now: Duration, mut emit: impl FnMut(Toward, &mut [u8])) {
        while let Some(&(_, tuple)) = self.expiries.first().filter(|(time, _)| *time <= now) {
            self.forget(tuple);
        }
        for mut frame in self.released.drain(..) {
            emit(Toward::Kernel, &mut frame);
        }
        if self.round.is_empty() {
            let due = self.timers.iter().take_while(|(time, _)| *time <= now);
            self.round.extend(due.map(|(_, id)| *id));
        }
        let mut frames = 0;
        while frames < MAX_POLL_FRAMES {
            let Some(id) = self.round.pop() else {
                break;
            };
            let Some(Entry { stream, .. }) = self.streams.get_mut(&id).map(Box::as_mut) else {
                continue;
            };
            let (snapshot, path) = (stream.snapshot(), stream.path);
            let is_owner = self.owners.get(&path.tuple) == Some(&id);
            stream.poll(now, |toward, segment| {
                match toward {
                    _ if !is_owner => return,
                    Toward::Kernel => path.reverse().write(segment, &mut self.frame),
                    Toward::Network => path.write(segment, &mut self.frame),
                }
                emit(toward, &mut self.frame);
                frames += 1;
            });
            stream.account();
            if stream.attached && stream.snapshot() != snapshot {
                self.ready.insert(id);
            }
            let (total, stats) = (&mut self.stats, stream.take_retransmit_stats());
            total.retransmissions = total.retransmissions.saturating_add(stats.retransmissions);
            total.timeouts = total.timeouts.saturating_add(stats.timeouts);
            let deadline = stream.deadline();
            match stream.is_expired(now) {
                true => self.remove(id),
                false => self.schedule(id, deadline),
            }
        }
    }

    /// Returns the retransmission counters of all streams, and resets them to zero.
    pub fn take_retransmit_stats(&mut self) -> RetransmitStats {
        std::mem::take(&mut self.stats)
    }

    fn owner(&self, frame: &Frame<'_>) -> Option<(StreamId, &Stream)> {
        let id = self.owners.get(&frame.path.tuple.reversed())?;
        let stream = &self.streams[id].stream;
        stream
            .path
            .shares_vlan(&frame.path)
            .then_some((*id, stream))
    }

    /// Applies `change` to a stream, and schedules the stream to be polled.
    fn update(&mut self, id: StreamId, change: impl FnOnce(&mut Stream)) {
        if let Some(Entry { stream, .. }) = self.streams.get_mut(&id).map(Box::as_mut) {
            let snapshot = stream.snapshot();
            change(stream);
            stream.account();
            if stream.attached && stream.snapshot() != snapshot {
                self.ready.insert(id);
            }
            self.schedule(id, Some(Duration::ZERO));
        }
    }

    fn schedule(&mut self, id: StreamId, time: Option<Duration>) {
        if let Some(entry) = self.streams.get_mut(&id).filter(|it| it.timer != time) {
            if let Some(old) = std::mem::replace(&mut entry.timer, time) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(time.map(|time| (time, id)));
        }
    }

    fn supersede(&mut self, tuple: Tuple, now: Duration) {
        if let Some(id) = self.owners.remove(&tuple) {
            self.update(id, |stream| stream.supersede(now));
        }
    }

    fn remove(&mut self, id: StreamId) {
        self.schedule(id, None);
        self.ready.remove(&id);
        if let Some(tuple) = self.streams.remove(&id).map(|it| it.stream.path.tuple) {
            if self.owners.get(&tuple) == Some(&id) {
                self.owners.remove(&tuple);
            }
        }
    }

    fn watch(&mut self, frame: &Frame<'_>, toward: Toward, now: Duration) -> Verdict {
        let path = match toward {
            Toward::Network => frame.path,
            Toward::Kernel => frame.path.reverse(),
        };
        let tuple = path.tuple;
        if frame.is_syn() && !self.watches.contains_key(&tuple) && !self.owners.contains_key(&tuple)
        {
            self.make_room();
            let watch = Watch::new(path, self.budget.share(), now);
            self.expiries.insert((watch.expiry, tuple));
            self.watches.insert(tuple, watch);
        }
        let Some(watch) = self.watches.get_mut(&tuple) else {
            return Verdict::Pass;
        };
        self.expiries.remove(&(watch.expiry, tuple));
        let action = watch.observe(frame, toward, now);
        self.expiries.insert((watch.expiry, tuple));
        match action {
            Action::Pass => Verdict::Pass,
            Action::Take => Verdict::Taken,
            Action::Forget => {
                self.forget(tuple);
                Verdict::Pass
            }
            Action::Replace(frame) => {
                self.release([frame]);
                Verdict::Taken
            }
        }
    }

    fn make_room(&mut self) {
        if self.watches.len() >= MAX_WATCHES {
            let mut tuples = self.expiries.iter().map(|(_, tuple)| *tuple);
            let plain = tuples.clone().find(|tuple| !self.watches(*tuple));
            if let Some(tuple) = plain.or(tuples.next()) {
                self.forget(tuple);
            }
        }
    }

    /// Ends a watch, and returns the frames that it held back.
    fn unwatch(&mut self, tuple: Tuple) -> Vec<Vec<u8>> {
        let Some(watch) = self.watches.remove(&tuple) else {
            return Vec::new();
        };
        self.expiries.remove(&(watch.expiry, tuple));
        watch.held
    }

    fn forget(&mut self, tuple: Tuple) {
        let held = self.unwatch(tuple);
        self.release(held);
    }

    fn release(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) {
        let room = MAX_RELEASED - self.released.len();
        self.released.extend(frames.into_iter().take(room));
    }
}
