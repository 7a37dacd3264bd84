// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP on the local link. Each DDP segment goes straight from one QP to the other, and the
//! receiver copies its payload from the sender's memory.

use std::ops::ControlFlow;

use ferrule_device::Sleep;
use ferrule_transport::Payload as _;
use ferrule_transport::iwarp::{Output, ReceiveOutcome};

use super::{MAX_PAYLOAD, Path};
use crate::link::{QpRef, Quantum, Round};

/// The length of the longest segment, in units of [`MAX_PAYLOAD`]. A Terminate message must be able
/// to quote that length in 16 bits.
const MAX_UNITS: u32 = 15;

/// Returns the number of segments that the wire link would need for one of `length` bytes.
fn packets(length: u32) -> u32 {
    length.div_ceil(MAX_PAYLOAD).max(1)
}

/// Returns whether the connection between two QPs may take the local link at present.
pub(super) fn is_allowed(round: &Round<'_>, qp: QpRef, peer: QpRef) -> bool {
    let [own, other] = [qp, peer].map(|it| round.topology.device_port(it.dev, 0));
    own.zip(other)
        .is_some_and(|(own, other)| round.is_local(own, other))
}

/// Runs the timers of both QPs of a connection, and returns the path from `qp` to `peer`.
pub(super) fn path(round: &mut Round<'_>, qp: QpRef, peer: QpRef, open: [bool; 2]) -> Path {
    for QpRef { dev, qpn } in [qp, peer] {
        round.devices[dev].expire(qpn, &round.memories[dev]);
    }
    Path::Local(peer, open)
}

/// Moves one segment in each open direction of a connection. Returns `Break` if neither QP can progress.
pub(super) fn exchange(
    round: &mut Round<'_>,
    qp: QpRef,
    peer: QpRef,
    [outward, inward]: [bool; 2],
    quantum: &mut Quantum,
) -> ControlFlow<()> {
    let limit = quantum.left.clamp(1, MAX_UNITS) * MAX_PAYLOAD;
    let lengths = [
        outward.then(|| transfer(round, qp, peer, limit)).flatten(),
        inward.then(|| transfer(round, peer, qp, limit)).flatten(),
    ];
    if lengths == [None; 2] {
        round.devices[peer.dev].sleep(peer.qpn, Sleep::Idle);
        return ControlFlow::Break(());
    }
    lengths
        .into_iter()
        .flatten()
        .for_each(|length| quantum.spend(packets(length), length));
    ControlFlow::Continue(())
}

/// Lets the QP `from` send one segment of at most `limit` bytes, or execute one local WQE. Returns
/// the length of the payload that moved, or `None` if the QP cannot progress.
fn transfer(round: &mut Round<'_>, from: QpRef, to: QpRef, limit: u32) -> Option<u32> {
    let (source, target) = (&round.memories[from.dev], &round.memories[to.dev]);
    let segment = match round.devices[from.dev].next_segment(from.qpn, limit, source) {
        Output::Idle => return None,
        Output::Local => return Some(0),
        Output::Segment(segment) => segment,
    };
    let size @ (length, packets) = (segment.payload.length(), packets(segment.payload.length()));
    let outcome = round.devices[to.dev].receive_segment(to.qpn, &segment, packets, target);
    if outcome != ReceiveOutcome::Taken {
        return None;
    }
    round.devices[from.dev].segment_sent(from.qpn, size, None, source);
    Some(length)
}
