// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turning a kernel consumer's requests into the adapter's entries.

use super::{
    kernel_queues::KernelQueues,
    Qp, //
};
use crate::{
    device::Ferrule,
    mr, //
};
use ferrule_hw::{
    sqe::{
        Atomic,
        Destination,
        Extra,
        Operation,
        Payload,
        Remote,
        SendEntry, //
    },
    Ahn,
    Key,
    Qpn,
    Sge, //
};
use kernel::prelude::*;
use rdma::wr::{
    self,
    SendRequest, //
};

fn element(sge: &wr::Sge) -> Sge {
    Sge {
        address: sge.address,
        length: sge.length,
        key: Key(sge.key),
    }
}

/// The buffer of a request that may have at most one element.
pub(super) fn only(elements: &[wr::Sge]) -> Result<Sge> {
    match elements {
        [] => Ok(Sge::default()),
        [sge] => Ok(element(sge)),
        _ => Err(EINVAL),
    }
}

fn remote(place: wr::Remote) -> Remote {
    Remote {
        address: place.address,
        key: Key(place.key),
    }
}

fn payload(request: &SendRequest<'_, Ferrule<'_>>) -> Result<Payload> {
    match request.inline_data() {
        Some(pieces) => Payload::inline(pieces),
        None => Payload::gather(request.elements().iter().map(element)),
    }
    .map_err(|_| EINVAL)
}

fn connected(request: &SendRequest<'_, Ferrule<'_>>) -> Result<Operation> {
    let atomic = |atomic, target| match only(request.elements())? {
        into @ Sge { length: 8, .. } => Ok(Operation::Atomic {
            atomic,
            target: remote(target),
            into,
        }),
        _ => Err(EINVAL),
    };
    match request.operation()? {
        wr::Operation::Send(extra) => Ok(Operation::Send {
            payload: payload(request)?,
            extra: match extra {
                wr::Extra::None => Extra::None,
                wr::Extra::Immediate(value) => Extra::Immediate(value),
                wr::Extra::Invalidate(key) => Extra::Invalidate(Key(key)),
            },
        }),
        wr::Operation::Write { to, immediate } => Ok(Operation::Write {
            payload: payload(request)?,
            immediate,
            to: remote(to),
        }),
        wr::Operation::Read { from, invalidate } => Ok(Operation::Read {
            from: remote(from),
            into: only(request.elements())?,
            invalidate: invalidate.map(Key),
        }),
        wr::Operation::CompareSwap {
            target,
            compare,
            swap,
        } => atomic(Atomic::CompareSwap { compare, swap }, target),
        wr::Operation::FetchAdd { target, add } => atomic(Atomic::FetchAdd(add), target),
        wr::Operation::Register(region) => mr::registration(&region).map(Operation::Register),
        wr::Operation::Invalidate(key) => Ok(Operation::Invalidate(Key(key))),
    }
}

fn datagram(queues: &KernelQueues, request: &SendRequest<'_, Ferrule<'_>>) -> Result<Operation> {
    let (immediate, to) = match (request.operation()?, request.destination()) {
        (wr::Operation::Send(wr::Extra::None), Some(to)) => (None, to),
        (wr::Operation::Send(wr::Extra::Immediate(value)), Some(to)) => (Some(value), to),
        // `ib_drain_sq` posts a write to any kind of queue pair, only to see it flushed.
        (wr::Operation::Write { .. }, _) if queues.is_flushing() => {
            return Ok(Operation::Datagram {
                payload: payload(request)?,
                immediate: None,
                to: Destination {
                    ahn: Ahn(0),
                    qpn: Qpn(0),
                    qkey: 0,
                },
            })
        }
        _ => return Err(EINVAL),
    };
    Ok(Operation::Datagram {
        payload: payload(request)?,
        immediate,
        to: Destination {
            ahn: to.ah.ahn(),
            qpn: Qpn(to.qpn),
            qkey: to.qkey.unwrap_or_else(|| queues.qkey()),
        },
    })
}

/// The entry for `request` on `qp`, whose rings are `queues`.
pub(super) fn entry(
    qp: &Qp<'_>,
    queues: &KernelQueues,
    request: &SendRequest<'_, Ferrule<'_>>,
) -> Result<SendEntry> {
    Ok(SendEntry {
        operation: match qp.is_datagram() {
            true => datagram(queues, request)?,
            false => connected(request)?,
        },
        signaled: qp.signal_all || request.is_signaled(),
        solicited: request.is_solicited(),
        fence: request.is_fenced(),
    })
}
