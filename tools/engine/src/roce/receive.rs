// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RoCEv2 frames that reach a device through the switch.

use ferrule_device::{Frame, Route};
use ferrule_fabric::{Diverted, FrameQueue, PolledUplinks, Record};
use ferrule_transport::Mac;

use super::Roce;
use crate::link::Round;
use crate::network::Network;
use crate::topology::DevicePort;

/// Decodes a frame for a device's port, or counts it as invalid.
fn decode<'f>(round: &mut Round<'_>, at: DevicePort, record: Record<'f>) -> Option<Frame<'f>> {
    let frame = match record {
        Record::Frame(bytes) => Frame::decode(bytes),
        Record::Coalesced {
            packets, payload, ..
        } => Ok(Frame::of_coalesced(&packets, payload)),
    };
    (frame.map_err(|error| round.devices[at.dev].discard(at.port, error))).ok()
}

impl Roce {
    /// Passes the frames of the switch's inbox to their devices.
    pub(super) fn receive_inbox(
        &mut self,
        round: &mut Round<'_>,
        frames: &mut FrameQueue,
        diverted: &[Diverted],
    ) {
        for (bytes, diverted) in frames.frames().zip(diverted) {
            let Diverted::ToDevice(port) = *diverted else {
                continue;
            };
            let is_multicast = Mac::of_frame(bytes).is_some_and(|[to, _]| to.is_group());
            let at = (round.topology.device_on(port))
                .filter(|at| !is_multicast || round.devices[at.dev].has_groups());
            match at.and_then(|at| Some((at, decode(round, at, Record::Frame(bytes))?))) {
                Some((DevicePort { dev, port, .. }, frame)) if is_multicast => {
                    round.devices[dev].receive_multicast(port, &frame, &round.memories[dev]);
                }
                Some((at, frame)) => self.receive_unicast(round, at, &frame),
                None => {}
            }
        }
    }

    /// Polls the uplinks, and passes their frames to the devices without copying them. Consecutive
    /// packets of one message are passed on together.
    pub(super) fn receive_in_place(&mut self, round: &mut Round<'_>, uplinks: &mut PolledUplinks) {
        let mut held: Option<(DevicePort, Frame<'_>)> = None;
        uplinks.poll(round.switch, round.now, |port, record| {
            let Some(at) = round.topology.device_on(port) else {
                return;
            };
            let Some(frame) = decode(round, at, record) else {
                return;
            };
            if let Some((at, earlier)) = &mut held {
                // The route includes the destination address, so both are for one port.
                if earlier.append(&frame) {
                    return;
                }
                self.receive_unicast(round, *at, earlier);
            }
            if round.devices[at.dev].may_append_to(&frame) {
                held = Some((at, frame));
            } else {
                held = None;
                self.receive_unicast(round, at, &frame);
            }
        });
        if let Some((at, frame)) = held {
            self.receive_unicast(round, at, &frame);
        }
    }

    /// Passes a frame to a device, unless it is forged.
    fn receive_unicast<'m: 'f, 'f>(
        &mut self,
        round: &mut Round<'m>,
        at: DevicePort,
        frame: &Frame<'f>,
    ) {
        let DevicePort { dev, port, .. } = at;
        let (device, switch) = (&mut round.devices[dev], round.switch);
        // The switch lets no port send from another port's address, so a frame from the wrong port
        // is forged. Beyond an uplink, the routes in the two directions may legitimately differ.
        let Route::Ethernet(route) = &frame.route else {
            return;
        };
        let source = Mac(route.source_mac);
        let forged = |(hop, _)| hop != source && switch.belong_to_different_ports(hop, source);
        if device.expected_sender(frame).is_some_and(forged) {
            return device.count_forged(port);
        }
        self.receive_from_wire(round, at, frame);
    }
}
