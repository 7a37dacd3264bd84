// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Converting a kernel consumer's send work requests to the adapter's send WQEs.

use crate::{
    objects::{
        qp::{
            kernel_queues::KernelQueues,
            Qp, //
        },
        wqe::to_hw_sges, //
    },
    prelude::*,
    verbs::device::Ferrule, //
};
use ferrule_hw::{
    sqe,
    Ahn,
    Key,
    Qpn,
    Sge, //
};
use rdma::wr::{
    self,
    ImmOrInvalidate, //
};

type SendWr<'r, 'a> = wr::SendRequest<'r, Ferrule<'a>>;

fn to_hw_remote(remote: wr::RemoteAddress) -> sqe::Remote {
    sqe::Remote {
        address: remote.address,
        key: Key(remote.rkey),
    }
}

/// Returns the inline data or the gather list of `wr`. Fails with `EINVAL` if no WQE can hold it.
fn payload_of(wr: &SendWr<'_, '_>) -> Result<sqe::Payload> {
    match wr.inline_data() {
        Some(buffers) => sqe::Payload::inline(buffers),
        None => sqe::Payload::gather(to_hw_sges(wr.sg_list())),
    }
    .map_err(|_| EINVAL)
}

/// Returns the operation of a work request on an RC or a UC QP.
fn connected_operation(wr: &SendWr<'_, '_>) -> Result<sqe::Operation> {
    // The result of an atomic goes to exactly one SGE of 8 bytes.
    let atomic = |atomic, target| {
        let mut sges = to_hw_sges(wr.sg_list());
        match (sges.next(), sges.next()) {
            (Some(into @ Sge { length: 8, .. }), None) => Ok(sqe::Operation::Atomic {
                atomic,
                target: to_hw_remote(target),
                into,
            }),
            _ => Err(EINVAL),
        }
    };
    match wr.operation()? {
        wr::Operation::Send(extra) => Ok(sqe::Operation::Send {
            payload: payload_of(wr)?,
            extra: match extra {
                ImmOrInvalidate::None => sqe::SendExtra::None,
                ImmOrInvalidate::Immediate(value) => sqe::SendExtra::Immediate(value),
                ImmOrInvalidate::Invalidate(rkey) => sqe::SendExtra::Invalidate(Key(rkey)),
            },
        }),
        wr::Operation::Write { to, immediate } => Ok(sqe::Operation::Write {
            payload: payload_of(wr)?,
            immediate,
            to: to_hw_remote(to),
        }),
        wr::Operation::Read { from, invalidate } => Ok(sqe::Operation::Read {
            from: to_hw_remote(from),
            into: sqe::ScatterList::new(to_hw_sges(wr.sg_list())).map_err(|_| EINVAL)?,
            invalidate: invalidate.map(Key),
        }),
        wr::Operation::CompareSwap {
            target,
            compare,
            swap,
        } => atomic(sqe::Atomic::CompareSwap { compare, swap }, target),
        wr::Operation::FetchAdd { target, add } => atomic(sqe::Atomic::FetchAdd(add), target),
        wr::Operation::Register(wr) => wr.region.fast_register(&wr).map(sqe::Operation::Register),
        wr::Operation::Invalidate(key) => Ok(sqe::Operation::Invalidate(Key(key))),
    }
}

/// Returns the operation of a work request on a UD QP or on the GSI QP.
fn datagram_operation(queues: &KernelQueues, wr: &SendWr<'_, '_>) -> Result<sqe::Operation> {
    let (immediate, to) = match (wr.operation()?, wr.destination()) {
        (wr::Operation::Send(ImmOrInvalidate::None), Some(to)) => (None, Some(to)),
        (wr::Operation::Send(ImmOrInvalidate::Immediate(value)), Some(to)) => {
            (Some(value), Some(to))
        }
        // `ib_drain_sq` posts an RDMA write to any type of QP, only to see it flushed. It becomes a
        // send with no destination.
        (wr::Operation::Write { .. }, _) if queues.is_flushing() => (None, None),
        _ => return Err(EINVAL),
    };
    let (ahn, qpn, qkey) = to.map_or((Ahn(0), Qpn(0), 0), |to| {
        let qkey = to.qkey.unwrap_or_else(|| queues.qkey.load(Relaxed));
        (to.ah.ahn(), Qpn(to.qpn), qkey)
    });
    Ok(sqe::Operation::Datagram {
        payload: payload_of(wr)?,
        immediate,
        to: sqe::Destination { ahn, qpn, qkey },
    })
}

/// Returns the WQE for `wr` on `qp`, whose SQ and RQ are `queues`. Fails with `EINVAL` if the QP's
/// type does not have the operation.
pub(super) fn build_send_wqe(
    qp: &Qp<'_>,
    queues: &KernelQueues,
    wr: &SendWr<'_, '_>,
) -> Result<sqe::SendWqe> {
    let operation = match qp.is_datagram() {
        true => datagram_operation(queues, wr)?,
        false => connected_operation(wr)?,
    };
    if !qp.service.has(operation.opcode()) {
        return Err(EINVAL);
    }
    Ok(sqe::SendWqe {
        operation,
        signaled: wr.is_signaled(),
        solicited: wr.is_solicited(),
        fence: wr.is_fenced(),
    })
}
