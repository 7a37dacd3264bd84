// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The links between the switch and what is attached to its ports: their cables, their faults, and
//! the partition that may divide them.
//!
//! A frame crosses two links: the sender's in its direction of transmission, and then the
//! receiver's in its direction of reception.

use std::time::Duration;

use fastrand::Rng;
use ferrule_control::status::Traffic;
use ferrule_control::{Direction, Faults};
use ferrule_transport::{Mac, infiniband};

use super::forwarding::{Forwarder, RoceTotals};
use super::{Diverted, State, Switch};
use crate::faults::{Lane, Passing};
use crate::shaper::Kind;

/// The state of a port's link.
pub struct LinkState {
    /// Whether a backend is connected to the port.
    pub connected: bool,
    /// Whether the cable is plugged in.
    pub up: bool,
    /// The port's group in the partition.
    pub partition: u32,
    /// What the port's station sends.
    pub tx: Traffic,
    /// What the port's station receives.
    pub rx: Traffic,
}

/// The half of a link that leads away from the switch, with what applies to the whole link.
#[derive(Default)]
pub(super) struct Downlink {
    lane: Lane,
    is_pulled: bool,
    partition: u32,
}

/// The links of all ports, by the ports' indices.
#[derive(Default)]
pub(super) struct Links {
    seed: u64,
    tx: Vec<Lane>,
    rx: Vec<Downlink>,
    /// No lane has a timer that expires before this.
    deadline: Option<Duration>,
    /// Whether any lane may have a delay.
    has_delay: bool,
}

fn earliest(a: Option<Duration>, b: Option<Duration>) -> Option<Duration> {
    a.into_iter().chain(b).min()
}

/// Takes a frame that has reached the switch along the links of its receivers. Returns the earliest
/// timer of those links.
fn switch_frame(
    rx: &mut [Downlink],
    forwarder: &mut Forwarder,
    passing: Passing<'_>,
    now: Duration,
) -> Option<Duration> {
    if passing.kind == Kind::InfiniBand {
        forwarder.divert(Diverted::ToSubnet(passing.from), passing.frame);
        return None;
    }
    let [to, _] = Mac::of_frame(passing.frame)?;
    let is_roce = forwarder.is_roce(passing.frame);
    let (ports, partition) = (
        forwarder.candidates(to, is_roce),
        rx[passing.from].partition,
    );
    // A flooded frame is captured once, before the faults of its receivers' links.
    let is_flooded = ports.len() > 1;
    if is_flooded {
        forwarder.record(passing.kind, passing.frame, now);
    }
    let mut deadline = None;
    for port in ports {
        let link = &mut rx[port];
        let loops_back = is_roce && forwarder.device_takes(port, to);
        if port == passing.from && !loops_back {
            if !is_flooded {
                forwarder.record(passing.kind, passing.frame, now);
            }
        } else {
            deadline = earliest(
                deadline,
                link.send(forwarder, (port, partition), passing, now),
            );
        }
    }
    deadline
}

impl Downlink {
    /// Sends a frame from a station in the group `partition` along this link, which is that of `port`.
    /// Returns the link's next timer.
    fn send(
        &mut self,
        forwarder: &mut Forwarder,
        (port, partition): (usize, u32),
        passing: Passing<'_>,
        now: Duration,
    ) -> Option<Duration> {
        if self.is_pulled || self.partition != partition {
            self.lane.dropped += 1;
            return None;
        }
        self.lane.send(passing, now, &mut |passing| {
            arrive(forwarder, port, passing, now)
        });
        self.lane.deadline()
    }
}

/// Delivers a frame at the end of a port's link, and captures it unless it was flooded.
fn arrive(forwarder: &mut Forwarder, port: usize, passing: Passing<'_>, now: Duration) {
    let Passing { kind, frame, .. } = passing;
    if kind == Kind::InfiniBand {
        if !infiniband::is_multicast(frame) {
            forwarder.record(kind, frame, now);
        }
        return forwarder.divert(Diverted::ToDevice(port), frame);
    }
    let is_unicast =
        |[to, _]: [Mac; 2]| forwarder.candidates(to, forwarder.is_roce(frame)).len() == 1;
    if forwarder.capture.is_some() && Mac::of_frame(frame).is_some_and(is_unicast) {
        forwarder.record(kind, frame, now);
    }
    forwarder.arrive(port, frame);
}

impl Links {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }

    /// Gives a port a new link, which is plugged in and has no faults.
    pub(super) fn reset(&mut self, port: usize) {
        let count = self.tx.len().max(port + 1);
        self.tx.resize_with(count, Lane::default);
        self.rx.resize_with(count, Downlink::default);
        (self.tx[port], self.rx[port]) = (Lane::default(), Downlink::default());
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub(super) fn is_plugged(&self, port: usize) -> bool {
        !self.rx[port].is_pulled
    }

    /// Returns whether frames cross a port's link in both directions unchanged and at once.
    pub(super) fn is_clear(&self, port: usize) -> bool {
        self.tx[port].is_clear() && self.rx[port].lane.is_clear() && !self.rx[port].is_pulled
    }

    /// Returns whether frames pass between two ports unchanged and at once.
    pub(super) fn are_clear(&self, a: usize, b: usize) -> bool {
        self.is_clear(a) && self.is_clear(b) && self.rx[a].partition == self.rx[b].partition
    }

    /// Sends a frame from a port's station, across the switch, to its receivers.
    pub(super) fn forward(
        &mut self,
        forwarder: &mut Forwarder,
        passing: Passing<'_>,
        now: Duration,
    ) {
        let Self {
            tx, rx, deadline, ..
        } = self;
        let lane = &mut tx[passing.from];
        if rx[passing.from].is_pulled {
            lane.dropped += 1;
            return;
        }
        lane.send(passing, now, &mut |passing| {
            *deadline = earliest(*deadline, switch_frame(rx, forwarder, passing, now));
        });
        *deadline = earliest(*deadline, lane.deadline());
    }

    /// Returns whether a port's link carries what its station sends unchanged and at once.
    pub(super) fn is_clear_from(&self, port: usize) -> bool {
        self.tx[port].is_clear() && self.is_plugged(port)
    }

    /// Sends a packet that has crossed an InfiniBand subnet along the link of the port `to`.
    pub(super) fn send_to(
        &mut self,
        forwarder: &mut Forwarder,
        to: usize,
        passing: Passing<'_>,
        now: Duration,
    ) {
        let partition = self.rx[passing.from].partition;
        self.deadline = earliest(
            self.deadline,
            self.rx[to].send(forwarder, (to, partition), passing, now),
        );
    }

    /// Returns how many more bytes the link from the port `from` and the link to the port `to` take.
    pub(super) fn room_between(&mut self, from: usize, to: Option<usize>, now: Duration) -> usize {
        let lanes = [Some(&mut self.tx[from]), to.map(|to| &mut self.rx[to].lane)];
        lanes.into_iter().flatten().fold(usize::MAX, |room, lane| {
            let room = room.min(lane.room(now));
            self.deadline = earliest(self.deadline, lane.deadline());
            room
        })
    }

    /// Returns how many more bytes the device on the port `from` should send to `to`, and whether
    /// any port can take them.
    pub(super) fn room(
        &mut self,
        forwarder: &mut Forwarder,
        from: usize,
        to: Mac,
        now: Duration,
    ) -> (usize, bool) {
        let (mut room, mut reaches) = (self.tx[from].room(now), to.is_group());
        self.deadline = earliest(self.deadline, self.tx[from].deadline());
        for port in forwarder.candidates(to, true) {
            if forwarder.device_takes(port, to) {
                // The engine empties the inbox after each QP's quantum, so a device has room.
                reaches = true;
            } else if port != from {
                room = room.min(forwarder.room(port, now));
                reaches |= (forwarder.ports[port].queue.as_ref()).is_some_and(|it| !it.is_full());
            }
            room = room.min(self.rx[port].lane.room(now));
            self.deadline = earliest(self.deadline, self.rx[port].lane.deadline());
        }
        (room, reaches)
    }

    /// Runs the lanes' timers. Returns whether devices that were waiting for room may go on, and
    /// whether a lane has become clear.
    pub(super) fn expire(&mut self, forwarder: &mut Forwarder, now: Duration) -> (bool, bool) {
        if self.deadline.is_none_or(|time| now < time) {
            return (false, false);
        }
        let (mut unblocked, mut cleared) = (false, false);
        for lane in self.tx.iter_mut().filter(|lane| lane.deadline().is_some()) {
            unblocked |= lane.expire(now, &mut |passing| {
                switch_frame(&mut self.rx, forwarder, passing, now);
            });
            cleared |= lane.is_clear();
        }
        let lanes = self.rx.iter_mut().map(|link| &mut link.lane).enumerate();
        for (port, lane) in lanes.filter(|(_, lane)| lane.deadline().is_some()) {
            unblocked |= lane.expire(now, &mut |it| arrive(forwarder, port, it, now));
            cleared |= lane.is_clear();
        }
        let lanes = self.tx.iter().chain(self.rx.iter().map(|link| &link.lane));
        self.deadline = lanes.filter_map(Lane::deadline).min();
        (unblocked, cleared)
    }
}

impl Switch {
    /// Returns when a frame leaves that a device sends in the round that began at `start`. A delay that
    /// counted from `start` would hide the work that the device has done since.
    pub(super) fn departure(&self, state: &State, start: Duration) -> Duration {
        match state.links.has_delay {
            true => self.clock.in_round(start),
            false => start,
        }
    }

    /// Applies `change` to the links, and then has the engine look at them again.
    fn change_links(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        state.links.deadline = Some(Duration::ZERO);
        (state.unblocked, state.links_changed) = (true, true);
        self.publish(state);
    }

    /// Replaces the faults in each chosen direction of a link with what `change` makes of them.
    pub fn change_faults(
        &self,
        port: usize,
        direction: Direction,
        change: impl Fn(Faults) -> Faults,
    ) {
        self.change_links(|State { links, .. }| {
            // Each lane has its own pattern, which does not depend on the traffic of the others.
            let mut seeds = Rng::with_seed(Rng::with_seed(links.seed).u64(..) ^ port as u64);
            let rx = (&mut links.rx[port].lane, Direction::Rx);
            for (lane, own) in [(&mut links.tx[port], Direction::Tx), rx] {
                let seed = seeds.u64(..);
                if direction == own || direction == Direction::Both {
                    lane.set_faults(change(lane.faults()), seed);
                }
            }
            let mut lanes = links
                .tx
                .iter()
                .chain(links.rx.iter().map(|link| &link.lane));
            links.has_delay = lanes.any(|lane| lane.faults().delay.is_some());
        });
    }

    /// Plugs a port's cable in, or pulls it and loses the frames that are on it.
    pub fn set_cable(&self, port: usize, up: bool) {
        self.change_links(
            |State {
                 links, forwarder, ..
             }| {
                links.rx[port].is_pulled = !up;
                if !up {
                    links.tx[port].cut();
                    links.rx[port].lane.cut();
                    forwarder.forget(port);
                }
            },
        );
    }

    /// Puts each port in the group that `group_of` returns for it. No frame passes between groups.
    pub fn partition(&self, group_of: impl Fn(usize) -> u32) {
        self.change_links(|state| {
            let links = state.links.rx.iter_mut().enumerate();
            links.for_each(|(port, link)| link.partition = group_of(port));
        });
    }

    /// Returns each port's group in the partition, or `None` if the port's frames must pass through
    /// the switch. Between two ports of one group, the switch would do nothing but forward them.
    pub fn transparent_ports(&self) -> Vec<Option<u32>> {
        let State {
            links, forwarder, ..
        } = &*self.state();
        let is_transparent = |port| forwarder.capture.is_none() && links.is_clear(port);
        let ports = links.rx.iter().enumerate();
        (ports.map(|(port, link)| is_transparent(port).then_some(link.partition))).collect()
    }

    /// Returns the state of a port's link.
    pub fn link_state(&self, port: usize) -> LinkState {
        let State {
            links, forwarder, ..
        } = &*self.state();
        let traffic = |lane: &Lane, RoceTotals { packets, bytes }| Traffic {
            bytes,
            packets,
            bytes_per_second: None,
            dropped: lane.dropped,
            faults: lane.faults(),
        };
        let (link, own) = (&links.rx[port], &forwarder.ports[port]);
        LinkState {
            connected: own.queue.is_some(),
            up: !link.is_pulled,
            partition: link.partition,
            tx: traffic(&links.tx[port], own.sent),
            rx: traffic(&link.lane, own.received),
        }
    }
}
