// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two links in RoCEv2 mode, and a queue pair's turn on them.
//!
//! The local link hands packets from one function to another in this process, and queues nothing.
//! A packet's payload still lies in the sender's memory when the receiver copies it, and the answer
//! comes back before the next packet leaves. Runs of a reliable message's packets go as one bundle.
//! The wire link makes frames for the switch.
//!
//! Multicast goes through the switch on either link, so that it has one way to each member.

use std::time::Duration;

use ferrule_hw::Qpn;
use ferrule_transport::roce::MAX_FRAME;
use ferrule_transport::{Body, Payload as _, Request};

use crate::dma::AddressSpace;
use crate::frame::{Frame, NO_GID};
use crate::function::{Function, Step};
use crate::mac::Mac;
use crate::secondary::SecondaryMacs;
use crate::switch::Switch;

/// About what a packet costs besides its payload, or an entry that sends none, in bytes.
pub(crate) const OVERHEAD: u32 = 64;
/// The most packets in a bundle: as many pages as a payload may refer to.
const BUNDLE: u32 = 16;
/// Enough for a congestion notification, a short read's response and an acknowledgement.
const PROMPT_ANSWERS: u32 = 3;

/// How the functions of one adapter reach each other. Everything else is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Kind {
    /// Copy once, from guest to guest
    Local,
    /// Send frames through the switch
    Wire,
}

/// Where a frame went.
enum Delivery {
    /// To the function with this index.
    Local(usize),
    /// To the switch, which has room for this many more bytes.
    Wire(usize),
    /// To a queue pair that is connected to another.
    TurnedAway,
    Nowhere,
}

fn cost(frame: &Frame<'_>) -> u32 {
    frame.packet.payload.length() + frame.packets * OVERHEAD
}

/// The functions, and at the same indices their memory, for the length of one queue pair's turn.
pub(crate) struct Link<'a> {
    pub(crate) kind: Kind,
    pub(crate) functions: &'a mut [Function],
    pub(crate) memories: &'a [AddressSpace],
    pub(crate) switch: &'a Switch,
    pub(crate) secondary_macs: &'a SecondaryMacs,
    pub(crate) buffer: &'a mut [u8; MAX_FRAME],
    pub(crate) now: Duration,
}

impl<'a> Link<'a> {
    /// Lets a queue pair handle up to `budget` packets and entries. Returns the bytes that moved.
    pub(crate) fn serve(&mut self, port: usize, qpn: Qpn, budget: u32) -> u32 {
        let mut room =
            (self.functions[port].next_hop(qpn)).map_or(usize::MAX, |to| self.room(port, to));
        if room == 0 {
            self.functions[port].park(qpn, self.now);
            return 0;
        }
        let memories = self.memories;
        let (mut spent, mut bytes) = (0, 0);
        let bundle = if self.can_bundle(port, qpn) {
            BUNDLE
        } else {
            1
        };
        let most = |spent| bundle.min(budget.saturating_sub(spent)).max(1);
        while spent < budget && room > 0 {
            let step = self.functions[port].transmit(qpn, &memories[port], self.now, most(spent));
            let mut frame = match step {
                Step::Idle => {
                    self.functions[port].rest(qpn);
                    return bytes;
                }
                Step::Worked => {
                    (spent, bytes) = (spent + 1, bytes + OVERHEAD);
                    continue;
                }
                Step::Frame(frame) => frame,
            };
            let size = cost(&frame);
            (spent, bytes) = (spent + frame.packets, bytes + size);
            // Its next turn may be far off, and its timer is running.
            let header = &mut frame.packet.header;
            header.ack_request |= matches!(header.body, Body::Request(_))
                && (spent == budget || room <= (size + OVERHEAD) as usize);

            let peer = match self.deliver(port, qpn, &frame) {
                Delivery::Local(peer) => peer,
                Delivery::Wire(left) => {
                    room = left;
                    continue;
                }
                Delivery::TurnedAway | Delivery::Nowhere => continue,
            };
            // The first answer is free. Otherwise a receiver that sees its completion could destroy
            // its queue pair before the acknowledgement has left.
            let responder = Qpn(frame.packet.header.destination.0);
            while let Some((packets, size)) = self.answer(peer, responder, most(spent)) {
                (spent, bytes) = (spent + packets, bytes + size);
                if spent >= budget {
                    break;
                }
            }
        }
        self.functions[port].wake(qpn);
        bytes
    }

    /// Hands a frame from the switch to its function, and answers it before any command can run.
    pub(crate) fn arrive(&mut self, bytes: &mut [u8]) {
        let Some(port) = Mac::of_frame(bytes).and_then(|[to, _]| self.function_at(to)) else {
            return self.multicast(bytes);
        };
        let frame = match Frame::decode(bytes) {
            Ok(frame) => frame,
            Err(defect) => return self.functions[port].discard(defect),
        };
        // The switch lets no port use another's address. Elsewhere, routes may differ by direction.
        let source = Mac(frame.route.source_mac);
        let forged = |(hop, _)| hop != source && self.switch.separates(hop, source);
        if (self.functions[port].expected_sender(&frame)).is_some_and(forged) {
            return self.functions[port].turn_away();
        }
        if !self.functions[port].receive(&frame, &self.memories[port], self.now) {
            return;
        }
        let header = frame.packet.header;
        let qpn = Qpn(header.destination.0);
        // Only a read's first packet goes out of turn.
        let mut data = matches!(header.body, Body::Request(Request::Read(_)))
            && (self.functions[port].next_hop(qpn)).is_some_and(|to| self.room(port, to) > 0);
        for _ in 0..PROMPT_ANSWERS {
            if self
                .answer(port, qpn, std::mem::take(&mut data).into())
                .is_none()
            {
                break;
            }
        }
    }

    /// Offers a frame that is for no one function to all that have joined a group.
    fn multicast(&mut self, bytes: &mut [u8]) {
        let frame = Frame::decode(bytes);
        let functions = self.functions.iter_mut().zip(self.memories);
        for (function, memory) in functions.filter(|(function, _)| function.has_groups()) {
            match &frame {
                Ok(frame) => function.receive_multicast(frame, memory, self.now),
                Err(defect) => function.discard(*defect),
            }
        }
    }

    /// Sends a queue pair's next response, with up to `most` packets of a read's data. Returns its
    /// packets and its cost.
    fn answer(&mut self, port: usize, qpn: Qpn, most: u32) -> Option<(u32, u32)> {
        let memories = self.memories;
        let frame = self.functions[port].respond(qpn, &memories[port], self.now, most)?;
        self.deliver(port, qpn, &frame);
        Some((frame.packets, cost(&frame)))
    }

    /// Returns whether a queue pair's peer is on the local link, and cuts packets as it does.
    fn can_bundle(&self, port: usize, qpn: Qpn) -> bool {
        let agrees = || {
            let function = &self.functions[port];
            let (peer, mtu) = function.connection(qpn)?;
            let other = &self.functions[self.function_at(function.next_hop(qpn)?)?];
            Some(other.connection(peer)? == (qpn, mtu))
        };
        self.kind == Kind::Local && agrees() == Some(true)
    }

    /// Returns whether a queue pair's packets are frames for a function of this adapter.
    pub(crate) fn frames_for_itself(&self, port: usize, qpn: Qpn) -> bool {
        let next_hop = self.functions[port].next_hop(qpn);
        self.kind == Kind::Wire && next_hop.is_some_and(|to| self.function_at(to).is_some())
    }

    fn function_at(&self, mac: Mac) -> Option<usize> {
        let own = (self.functions.iter()).position(|function| function.mac() == mac);
        own.or_else(|| self.secondary_macs.holder(mac))
    }

    fn room(&self, from: usize, to: Mac) -> usize {
        match self.function_at(to) {
            Some(_) => usize::MAX,
            None => self.switch.room(self.functions[from].mac(), to, self.now),
        }
    }

    fn deliver(&mut self, from: usize, sender: Qpn, frame: &Frame<'a>) -> Delivery {
        let route = &frame.route;
        let to = self.function_at(Mac(route.destination_mac));
        // A queue pair that refuses its own request fails once the NAK has left, and could not
        // take it from the switch.
        let header = &frame.packet.header;
        let own_refusal =
            to == Some(from) && header.destination.0 == sender.0 && header.body.is_refusal();
        let is_stranger = |to: &Function| {
            (to.expected_sender(frame))
                .is_some_and(|(hop, peer)| (self.function_at(hop), peer) != (Some(from), sender))
        };
        let holds_source = self.function_at(Mac(route.source_mac)) == Some(from);
        let delivery = match to {
            _ if route.source == NO_GID || !holds_source || !route.is_valid() => Delivery::Nowhere,
            Some(to) if is_stranger(&self.functions[to]) => {
                self.functions[to].turn_away();
                Delivery::TurnedAway
            }
            Some(to) if self.kind == Kind::Local || own_refusal => {
                self.functions[to].receive(frame, &self.memories[to], self.now);
                Delivery::Local(to)
            }
            _ => (frame.encode(self.buffer))
                .and_then(|bytes| self.switch.send(bytes, self.now))
                .map_or(Delivery::Nowhere, Delivery::Wire),
        };
        if Mac(route.destination_mac).is_group() {
            // The rest of this turn's packets must not overtake it.
            self.kind = Kind::Wire;
        }
        let routed = !matches!(delivery, Delivery::Nowhere);
        self.functions[from].sent(sender, frame, routed, &self.memories[from]);
        delivery
    }
}
