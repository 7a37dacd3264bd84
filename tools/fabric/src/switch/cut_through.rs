// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The short way between a device and an uplink.
//!
//! While the two links have no faults and nothing is captured, the switch would only copy a RoCEv2
//! frame from one to the other. So a device's frames are then encoded in the uplink's queue, and the
//! uplink's frames are decoded where they were read.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrule_transport::Mac;
use ferrule_transport::roce::{self, Coalesced};
use vm_memory::VolatileSlice;

use super::forwarding::RoceTotals;
use super::{State, Station, Switch};
use crate::queue::Record;
use crate::shaper::Kind;

impl State {
    fn is_transparent(&self, a: usize, b: usize) -> bool {
        self.forwarder.capture.is_none() && self.links.are_clear(a, b)
    }

    /// Returns the uplink to which the frames from the port `from` to `to` may cut through.
    fn uplink_towards(&self, from: usize, to: Mac) -> Option<usize> {
        let ports = self.forwarder.candidates(to, true);
        let port = self.forwarder.ports.get(ports.start)?;
        let is_uplink = port.station == Station::Uplink && port.transmitter.is_some();
        (ports.len() == 1 && is_uplink && self.is_transparent(from, ports.start))
            .then_some(ports.start)
    }
}

/// Calls `each` with the RoCEv2 frame of every packet. `fill` copies the payload from an offset.
fn segment(packets: &Coalesced, fill: impl Fn(usize, &mut [u8]), mut each: impl FnMut(&[u8])) {
    let buffer = &mut [0; roce::MAX_FRAME];
    for index in 0..packets.packets() {
        if let Some(frame) = packets.encode_packet(index, buffer, &fill) {
            each(frame);
        }
    }
}

impl Switch {
    /// Returns whether the frames from the device on the port `from` to `to` cut through at present,
    /// so that [`Self::send_coalesced`] saves work.
    pub fn cuts_through(&self, from: usize, to: Mac) -> bool {
        self.state().uplink_towards(from, to).is_some()
    }

    /// Forwards packets from the device on the port `from`. `fill` copies their payload, from a given
    /// offset. The result is that of [`Self::send`].
    pub fn send_coalesced(
        &self,
        from: usize,
        packets: &Coalesced,
        fill: impl Fn(usize, VolatileSlice<'_>),
        now: Duration,
    ) -> Option<usize> {
        let fill_bytes = |offset, part: &mut [u8]| fill(offset, part.into());
        let to = Mac(packets.route.destination_mac);
        let (room, reaches) = self.room_after(from, to, now, |state| {
            let Some(uplink) = state.uplink_towards(from, to) else {
                let now = self.departure(state, now);
                return segment(packets, fill_bytes, |it| {
                    state.forward(from, it, Kind::Ethernet, now)
                });
            };
            let port = &mut state.forwarder.ports[uplink];
            if (port.transmitter.as_ref()).is_some_and(|it| it.takes_coalesced()) {
                port.send_coalesced(packets, &fill);
                return;
            }
            for index in 0..packets.packets() {
                port.encode((1, 0), |buffer| {
                    packets.encode_packet(index, buffer, fill_bytes)
                });
            }
        });
        reaches.then_some(room)
    }
}

/// The frames of one poll of an uplink, on their way into the switch.
pub(crate) struct Ingress<'s> {
    switch: &'s Switch,
    port: usize,
    now: Duration,
    /// The addresses of the last frame, and the port of its device, if it cut through.
    last: Option<([Mac; 2], usize)>,
    /// The frames that have cut through.
    totals: RoceTotals,
}

impl<'s> Ingress<'s> {
    pub(crate) fn new(switch: &'s Switch, port: usize, now: Duration) -> Self {
        Self {
            switch,
            port,
            now,
            last: None,
            totals: RoceTotals::default(),
        }
    }

    /// Returns the port of the device to which the caller must deliver a frame. Otherwise the switch
    /// has taken the frame.
    pub(crate) fn admit(&mut self, record: &Record<'_>) -> Option<usize> {
        let frame = record.bytes();
        let coalesced = match record {
            Record::Frame(_) => None,
            Record::Coalesced {
                packets, payload, ..
            } => Some((packets, payload)),
        };
        let macs = Mac::of_frame(frame)?;
        if self.last.is_none_or(|(last, _)| last != macs) || roce::transport_offset(frame).is_none()
        {
            let (from, now, state) = (self.port, self.now, &mut *self.switch.state());
            self.last = self.device_for(state, macs, frame).map(|port| (macs, port));
            match (self.last, coalesced) {
                (Some(_), _) => {}
                (None, None) => state.admit(from, frame, now),
                (None, Some((packets, payload))) => {
                    let bytes = &mut vec![0; packets.length as usize];
                    let copied = payload[0].copy_to(bytes);
                    payload[1].copy_to(&mut bytes[copied..]);
                    let fill = |offset, part: &mut [u8]| {
                        part.copy_from_slice(&bytes[offset..][..part.len()]);
                    };
                    segment(packets, fill, |frame| state.admit(from, frame, now));
                }
            }
            (self.switch.has_events).store(state.has_events(), Ordering::Relaxed);
        }
        let (_, port) = self.last?;
        (self.totals).count(frame, coalesced.map_or(1, |(all, _)| all.packets()));
        Some(port)
    }

    /// Returns the port of the device to which a frame may cut through, and learns its source.
    fn device_for(&self, state: &mut State, [to, source]: [Mac; 2], frame: &[u8]) -> Option<usize> {
        let forwarder = &state.forwarder;
        let port = forwarder.device_at(to).filter(|port| {
            forwarder.is_roce(frame)
                && state.is_transparent(self.port, *port)
                && forwarder.owner(source).is_none()
                // The frame must not overtake one that is in the inbox.
                && forwarder.inbox.is_empty()
        })?;
        state.forwarder.learn(source, self.port);
        Some(port)
    }
}

impl Drop for Ingress<'_> {
    fn drop(&mut self) {
        if self.totals.packets > 0 {
            let sent = &mut self.switch.state().forwarder.ports[self.port].sent;
            sent.packets += self.totals.packets;
            sent.bytes += self.totals.bytes;
        }
    }
}
