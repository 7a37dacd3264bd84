// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two simulated hosts, each with a kernel, a driver, an offload and a QP, and the link between
//! them.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrule_transport::tcp::{Offload, Status, StreamId, Toward, Verdict};

use crate::kernel::{Kernel, Options};
use crate::wire::{Dice, Ends, SYN, Segment, mpa, plus};

const LATENCY: Duration = Duration::from_micros(200);
/// How long a driver takes to act on an MPA frame. The peer's data can arrive meanwhile.
const DRIVER_DELAY: Duration = Duration::from_millis(3);

pub(crate) struct Host {
    pub(crate) ends: Ends,
    is_active: bool,
    pub(crate) kernel: Kernel,
    pub(crate) offload: Offload,
    pub(crate) id: Option<StreamId>,
    has_requested: bool,
    handover: Option<Duration>,
    pub(crate) has_handed_over: bool,
    pub(crate) status: Status,
    pub(crate) outgoing: Vec<u8>,
    written: usize,
    pub(crate) acknowledged: usize,
    pub(crate) incoming: Vec<u8>,
    pub(crate) is_reading: bool,
    /// The number of frames that have reached the host's kernel.
    pub(crate) kernel_frames: usize,
}

impl Host {
    fn new(ends: Ends, is_active: bool, kernel: Kernel) -> Self {
        Self {
            ends,
            is_active,
            kernel,
            offload: Offload::new(usize::MAX),
            id: None,
            has_requested: false,
            handover: None,
            has_handed_over: false,
            status: Status::Open,
            outgoing: Vec::new(),
            written: 0,
            acknowledged: 0,
            incoming: Vec::new(),
            is_reading: true,
            kernel_frames: 0,
        }
    }

    /// Stops the QP.
    pub(crate) fn stop(&mut self, now: Duration) {
        if let Some(id) = self.id.take() {
            self.offload.close(id, now);
        }
    }

    fn drive(&mut self, now: Duration) {
        let kernel = &mut self.kernel;
        kernel.expire(now);
        if self.is_active && kernel.is_established && !self.has_requested {
            self.has_requested = true;
            kernel.send(0, &mpa(true, 129), now);
        }
        if !kernel.received.is_empty() {
            assert_eq!(kernel.received, mpa(!self.is_active, 129));
            let time = *self.handover.get_or_insert(now + DRIVER_DELAY);
            if !self.has_handed_over && time <= now {
                self.has_handed_over = true;
                let reply = (!self.is_active).then(|| mpa(false, 129));
                let send_next = plus(kernel.send_next, reply.as_ref().map_or(0, Vec::len));
                let (tuple, receive_next) = (self.ends.tuple(), kernel.receive_next.unwrap());
                let id = self.offload.hand_over(tuple, send_next, receive_next, now);
                self.id = Some(id.unwrap());
                if let Some(reply) = reply {
                    kernel.send(0, &reply, now);
                }
            }
        }
        if self.has_handed_over && (kernel.peer_closed || kernel.is_reset) {
            kernel.close(now);
            self.stop(now);
        }
    }

    /// Sends and receives data as the QP would. It touches the stream only if the stream is ready
    /// or the host has more to do.
    fn work(&mut self, dice: &mut Dice) {
        let has_news = std::iter::from_fn(|| self.offload.next_ready()).count() > 0;
        let has_work = has_news || self.written < self.outgoing.len() || self.is_reading;
        let Some(stream) = (self.id.filter(|_| has_work)).and_then(|id| self.offload.stream(id))
        else {
            return;
        };
        loop {
            let most = dice.pick(&[40, stream.segment_size(), stream.segment_size(), 9000]);
            let rest = &self.outgoing[self.written..];
            let record = &rest[..most.min(rest.len())];
            if record.is_empty() || !stream.send(record.len(), |to| to.copy_from_slice(record)) {
                break;
            }
            self.written += record.len();
        }
        if self.is_reading {
            let bytes = stream.received();
            self.incoming.extend_from_slice(bytes);
            let count = bytes.len();
            stream.consume(count);
        }
        let acknowledged = stream.acknowledged().try_into().unwrap();
        let before = (self.acknowledged, self.status);
        (self.acknowledged, self.status) = (acknowledged, stream.status());
        assert!(has_news || before == (self.acknowledged, self.status));
    }

    fn deadline(&self) -> Option<Duration> {
        let handover = self.handover.filter(|_| !self.has_handed_over);
        let output = (!self.kernel.output.is_empty()).then_some(Duration::ZERO);
        let times = [self.kernel.deadline(), self.offload.deadline()];
        times.into_iter().chain([handover, output]).flatten().min()
    }
}

/// The probability of each link fault, in percent for each frame.
#[derive(Clone, Copy, Default)]
pub(crate) struct Faults {
    pub(crate) loss: usize,
    pub(crate) reorder: usize,
    pub(crate) duplicate: usize,
    pub(crate) corrupt: usize,
}

pub(crate) struct Network {
    /// The initiator and the responder.
    pub(crate) hosts: [Host; 2],
    pub(crate) now: Duration,
    pub(crate) dice: Dice,
    pub(crate) faults: Faults,
    /// Counts the frames on the link, and those between kernels and offloads.
    pub(crate) frames: usize,
    /// The numbers of the frames to lose.
    pub(crate) frames_to_lose: Vec<usize>,
    /// The total size of the frames that were sent on the link.
    pub(crate) bytes: usize,
    /// The receiving host and the bytes of each frame in flight, ordered by arrival time and frame
    /// number.
    link: BTreeMap<(Duration, usize), (usize, Vec<u8>)>,
}

impl Network {
    /// Starts a connection whose sequence numbers and timestamp clocks are about to wrap.
    pub(crate) fn new(seed: u64, ends: Ends, options: [Options; 2]) -> Self {
        let mut dice = Dice(seed);
        let hosts = [(ends, 0), (ends.reverse(), 1)].map(|(ends, index)| {
            let [initial, epoch] = [50_000, 20]
                .map(|near| dice.pick(&[0, 1u32 << 31]).wrapping_sub(dice.word() % near));
            Host::new(
                ends,
                index == 0,
                Kernel::new(options[index], initial, epoch),
            )
        });
        let mut network = Self {
            hosts,
            now: Duration::ZERO,
            dice,
            faults: Faults::default(),
            frames: 0,
            frames_to_lose: Vec::new(),
            bytes: 0,
            link: BTreeMap::new(),
        };
        network.hosts[0].kernel.send(SYN, &[], Duration::ZERO);
        network
    }

    pub(crate) fn plain(seed: u64) -> Self {
        Self::new(seed, Ends::v4(40000), [Options::LINUX; 2])
    }

    /// Starts another connection with the same offloads and ports.
    pub(crate) fn reconnect(&mut self) {
        for host in &mut self.hosts {
            let epoch = host.kernel.clock(Duration::ZERO);
            let kernel = Kernel::new(Options::LINUX, self.dice.word(), epoch);
            *host = Host {
                offload: std::mem::replace(&mut host.offload, Offload::new(0)),
                ..Host::new(host.ends, host.is_active, kernel)
            };
        }
        self.hosts[0].kernel.send(SYN, &[], self.now);
    }

    pub(crate) fn load(&mut self, sizes: [usize; 2]) {
        for (host, size) in self.hosts.iter_mut().zip(sizes) {
            host.outgoing.extend(self.dice.bytes(size));
        }
    }

    fn survives(&mut self) -> bool {
        self.frames += 1;
        !self.frames_to_lose.contains(&(self.frames - 1))
    }

    fn transmit(&mut self, from: usize, mut frame: Vec<u8>) {
        self.bytes += frame.len();
        if !self.survives() || self.dice.chance(self.faults.loss) {
            return;
        }
        let host = &self.hosts[1 - from];
        if self.dice.chance(self.faults.corrupt) && host.id.is_some() {
            let at = frame.len() - 1 - self.dice.below(8);
            frame[at] ^= 1 << self.dice.below(8);
            if host.offload.owns(&frame) {
                let verdict = self.hosts[1 - from].offload.network_sent(&frame, self.now);
                assert_eq!(verdict, Verdict::Taken);
            }
            return;
        }
        for _ in 0..=usize::from(self.dice.chance(self.faults.duplicate)) {
            let is_late = self.dice.chance(self.faults.reorder);
            let delay = LATENCY * (1 + u32::from(is_late) * (1 + self.dice.word() % 20));
            let key = (self.now + delay, 2 * self.frames);
            let key = (key.0, key.1 + usize::from(self.link.contains_key(&key)));
            self.link.insert(key, (1 - from, frame.clone()));
        }
    }

    fn give_kernel(&mut self, index: usize, frame: &[u8]) {
        let host = &mut self.hosts[index];
        host.kernel_frames += 1;
        let segment = Segment::decode(frame, host.ends.reverse());
        host.kernel.receive(&segment, self.now);
    }

    fn step(&mut self) {
        let now = self.now;
        while let Some(entry) = self.link.first_entry().filter(|it| it.key().0 <= now) {
            let (to, frame) = entry.remove();
            if self.hosts[to].offload.network_sent(&frame, now) == Verdict::Pass {
                self.give_kernel(to, &frame);
            }
        }
        for index in 0..2 {
            self.hosts[index].drive(now);
            for segment in std::mem::take(&mut self.hosts[index].kernel.output) {
                let frame = segment.encode(self.hosts[index].ends);
                // Never lose a kernel's RST, because it is sent only once and the offload cannot
                // recover it.
                if (self.hosts[index].kernel.is_reset || self.survives())
                    && self.hosts[index].offload.kernel_sent(&frame, now) == Verdict::Pass
                {
                    self.transmit(index, frame);
                }
            }
            let (host, mut frames) = (&mut self.hosts[index], Vec::new());
            host.work(&mut self.dice);
            (host.offload).poll(now, |toward, frame| frames.push((toward, frame.to_vec())));
            for (toward, frame) in frames {
                match toward {
                    Toward::Network => self.transmit(index, frame),
                    Toward::Kernel if self.survives() => self.give_kernel(index, &frame),
                    Toward::Kernel => {}
                }
            }
        }
    }

    /// Runs until `is_done` holds or `seconds` have passed, and returns whether it holds.
    pub(crate) fn run(&mut self, seconds: u64, is_done: impl Fn(&Host) -> bool) -> bool {
        let end = self.now + Duration::from_secs(seconds);
        let mut spins = 0;
        loop {
            self.step();
            // A second step lets the drivers see what the first step gave their kernels.
            self.step();
            if self.hosts.iter().all(&is_done) {
                return true;
            }
            let arrival = self.link.first_key_value().map(|(key, _)| key.0);
            let next = (self.hosts.iter().filter_map(Host::deadline).chain(arrival)).min();
            let Some(next) = next.filter(|next| *next <= end) else {
                self.now = end;
                return false;
            };
            spins = if next > self.now { 0 } else { spins + 1 };
            assert!(spins < 100, "a deadline stays in the past");
            self.now = self.now.max(next);
        }
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        self.run(seconds, |_| false);
    }

    /// Runs until all data is acknowledged, and checks that it has arrived.
    pub(crate) fn deliver(&mut self, seconds: u64) {
        let is_done = |host: &Host| host.id.is_some() && host.acknowledged == host.outgoing.len();
        assert!(self.run(seconds, is_done), "the transfer stalled");
        self.assert_arrived(0);
        self.assert_arrived(1);
    }

    pub(crate) fn assert_arrived(&self, from: usize) {
        let (sent, received) = (&self.hosts[from].outgoing, &self.hosts[1 - from].incoming);
        assert_eq!(sent.len(), received.len());
        assert!(sent == received);
    }

    /// Disconnects as a driver does.
    pub(crate) fn disconnect(&mut self, index: usize) {
        self.hosts[index].stop(self.now);
        self.hosts[index].kernel.close(self.now);
    }

    /// Checks that both offloads eventually free all of their state.
    pub(crate) fn assert_forgotten(&mut self) {
        assert!(self.run(125, |host| host.offload.deadline().is_none()));
        for host in &self.hosts {
            let frame = Segment::default().encode(host.ends.reverse());
            assert!(!host.offload.owns(&frame) && !host.offload.watches(host.ends.tuple()));
        }
    }
}
