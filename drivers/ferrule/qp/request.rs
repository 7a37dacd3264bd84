// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turning a kernel consumer's requests into the adapter's entries.

use super::{
    kernel_queues::KernelQueues,
    Qp, //
};
use crate::{
    device::Ferrule,
    mr,
    work::elements, //
};
use ferrule_hw::{
    sqe::{
        Atomic,
        Destination,
        Extra,
        Operation,
        Payload,
        Remote,
        Scatter,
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

fn remote(place: wr::RemoteAddress) -> Remote {
    Remote {
        address: place.address,
        key: Key(place.rkey),
    }
}

fn payload(request: &SendRequest<'_, Ferrule<'_>>) -> Result<Payload> {
    match request.inline_data() {
        Some(pieces) => Payload::inline(pieces),
        None => Payload::gather(elements(request.sg_list())),
    }
    .map_err(|_| EINVAL)
}

fn connected(request: &SendRequest<'_, Ferrule<'_>>) -> Result<Operation> {
    let atomic = |atomic, target| {
        let mut list = elements(request.sg_list());
        match (list.next(), list.next()) {
            (Some(into @ Sge { length: 8, .. }), None) => Ok(Operation::Atomic {
                atomic,
                target: remote(target),
                into,
            }),
            _ => Err(EINVAL),
        }
    };
    match request.operation()? {
        wr::Operation::Send(extra) => Ok(Operation::Send {
            payload: payload(request)?,
            extra: match extra {
                wr::ImmOrInvalidate::None => Extra::None,
                wr::ImmOrInvalidate::Immediate(value) => Extra::Immediate(value),
                wr::ImmOrInvalidate::Invalidate(key) => Extra::Invalidate(Key(key)),
            },
        }),
        wr::Operation::Write { to, immediate } => Ok(Operation::Write {
            payload: payload(request)?,
            immediate,
            to: remote(to),
        }),
        wr::Operation::Read { from, invalidate } => Ok(Operation::Read {
            from: remote(from),
            into: Scatter::new(elements(request.sg_list())).map_err(|_| EINVAL)?,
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
        (wr::Operation::Send(wr::ImmOrInvalidate::None), Some(to)) => (None, to),
        (wr::Operation::Send(wr::ImmOrInvalidate::Immediate(value)), Some(to)) => (Some(value), to),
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
    let operation = match qp.is_datagram() {
        true => datagram(queues, request)?,
        false => connected(request)?,
    };
    if !qp.service.has(operation.opcode()) {
        return Err(EINVAL);
    }
    Ok(SendEntry {
        operation,
        signaled: request.is_signaled(),
        solicited: request.is_solicited(),
        fence: request.is_fenced(),
    })
}
