// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP on the local link. Each DDP segment goes straight from one QP to the other, and the
//! receiver copies its payload from the sender's memory.

use std::ops::ControlFlow;

use ferrule_device::Sleep;
use ferrule_transport::Payload as _;
use ferrule_transport::iwarp::{Output, ReceiveOutcome};

use super::{MAX_PAYLOAD, Path};
use crate::link::{QpRef, Quantum, Round};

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
    let lengths = [
        outward.then(|| transfer(round, qp, peer)).flatten(),
        inward.then(|| transfer(round, peer, qp)).flatten(),
    ];
    if lengths == [None; 2] {
        round.devices[peer.dev].sleep(peer.qpn, Sleep::Idle);
        return ControlFlow::Break(());
    }
    lengths
        .into_iter()
        .flatten()
        .for_each(|length| quantum.spend(1, length));
    ControlFlow::Continue(())
}

/// Lets the QP `from` send one segment or execute one local WQE. Returns the length of the payload
/// that moved, or `None` if the QP cannot progress.
fn transfer(round: &mut Round<'_>, from: QpRef, to: QpRef) -> Option<u32> {
    let (source, target) = (&round.memories[from.dev], &round.memories[to.dev]);
    let segment = match round.devices[from.dev].next_segment(from.qpn, MAX_PAYLOAD, source) {
        Output::Idle => return None,
        Output::Local => return Some(0),
        Output::Segment(segment) => segment,
    };
    if round.devices[to.dev].receive_segment(to.qpn, &segment, target) != ReceiveOutcome::Taken {
        return None;
    }
    let length = segment.payload.length();
    round.devices[from.dev].segment_sent(from.qpn, length, None, source);
    Some(length)
}
