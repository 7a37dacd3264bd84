// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Converting a kernel consumer's send work requests to the adapter's send WQEs.
//!
//! On a base RC QP, each operation has its own inlined call of the encoder, which the compiler
//! reduces to the few stores that the operation needs. Other WQEs are built first and then written.

use crate::{
    objects::{
        qp::{
            kernel_queues::KernelQueues,
            Qp, //
        },
        wqe::{
            to_hw_sges,
            Encoder,
            SendWriter,
            WqeRing, //
        }, //
    },
    prelude::*,
    verbs::{
        device::Ferrule,
        qp::sg_list::{
            OneSge,
            SgList, //
        }, //
    }, //
};
use ferrule_hw::{
    extended::Format,
    sqe::{
        self,
        OperationOf as Operation, //
    },
    Key,
    Qpn,
    Sge,
    Srqn, //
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

/// Returns the WQE for `operation`, with the flags of `wr`.
#[inline(always)]
fn with_flags<D, B>(wr: &SendWr<'_, '_>, operation: Operation<D, B>) -> sqe::SendWqeOf<D, B> {
    sqe::SendWqeOf {
        operation,
        signaled: wr.is_signaled(),
        solicited: wr.is_solicited(),
        fence: wr.is_fenced(),
        srqn: Srqn(0),
    }
}

/// Passes the operation of a work request on an RC or a UC QP to `then`. `payload` returns the data
/// of a send or an RDMA write, and `buffers` returns the scatter list of an RDMA read.
#[inline(always)]
fn connected_operation<D, B, R>(
    wr: &SendWr<'_, '_>,
    payload: impl FnOnce() -> Result<D>,
    buffers: impl FnOnce() -> Result<B>,
    then: impl FnOnce(Operation<D, B>) -> Result<R>,
) -> Result<R> {
    match wr.operation()? {
        wr::Operation::Send(extra) => then(Operation::Send {
            payload: payload()?,
            extra: match extra {
                ImmOrInvalidate::None => sqe::SendExtra::None,
                ImmOrInvalidate::Immediate(value) => sqe::SendExtra::Immediate(value),
                ImmOrInvalidate::Invalidate(rkey) => sqe::SendExtra::Invalidate(Key(rkey)),
            },
        }),
        wr::Operation::Write { to, immediate } => then(Operation::Write {
            payload: payload()?,
            immediate,
            to: to_hw_remote(to),
        }),
        wr::Operation::Read { from, invalidate } => then(Operation::Read {
            from: to_hw_remote(from),
            into: buffers()?,
            invalidate: invalidate.map(Key),
        }),
        wr::Operation::CompareSwap {
            target,
            compare,
            swap,
        } => then(atomic(
            wr,
            sqe::Atomic::CompareSwap { compare, swap },
            target,
        )?),
        wr::Operation::FetchAdd { target, add } => {
            then(atomic(wr, sqe::Atomic::FetchAdd(add), target)?)
        }
        // The length of this WQE depends on the number of pages, so the most common number has an
        // arm of its own.
        wr::Operation::Register(wr @ wr::Registration { pages: 1, .. }) => {
            then(Operation::Register(wr.region.fast_register(&wr)?))
        }
        wr::Operation::Register(wr) => then(Operation::Register(wr.region.fast_register(&wr)?)),
        wr::Operation::Invalidate(key) => then(Operation::Invalidate(Key(key))),
    }
}

/// Returns the operation of an atomic work request, whose result goes to exactly one SGE of 8 bytes.
#[inline(always)]
fn atomic<D, B>(
    wr: &SendWr<'_, '_>,
    atomic: sqe::Atomic,
    target: wr::RemoteAddress,
) -> Result<Operation<D, B>> {
    let mut sges = to_hw_sges(wr.sg_list());
    match (sges.next(), sges.next()) {
        (Some(into @ Sge { length: 8, .. }), None) => Ok(Operation::Atomic {
            atomic,
            target: to_hw_remote(target),
            into,
        }),
        _ => Err(EINVAL),
    }
}

/// Returns the operation of a work request on a UD QP, an SMI QP or a GSI QP.
fn datagram_operation<D, B>(
    queues: &KernelQueues,
    wr: &SendWr<'_, '_>,
    payload: D,
) -> Result<Operation<D, B>> {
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
    let to = to.map(|to| sqe::Destination {
        ahn: to.ah.ahn(),
        qpn: Qpn(to.qpn),
        qkey: to.qkey.unwrap_or_else(|| queues.qkey.load(Relaxed)),
        // The adapter takes an index beyond its table for an invalid P_Key.
        pkey_index: to.pkey_index.try_into().unwrap_or(u8::MAX),
    });
    Ok(Operation::Datagram {
        payload,
        immediate,
        to: to.unwrap_or_default(),
    })
}

/// Returns the WQE of any work request. `payload` returns its data, if the operation has any. Fails
/// with `EINVAL` if the QP's type does not have the operation.
#[inline(always)]
fn build_any<'r, D>(
    qp: &Qp<'_>,
    queues: &KernelQueues,
    wr: &SendWr<'r, '_>,
    payload: impl FnOnce() -> Result<D>,
) -> Result<sqe::SendWqeOf<D, SgList<'r>>> {
    let operation = match qp.is_datagram() {
        true => datagram_operation(queues, wr, payload()?)?,
        false => connected_operation(wr, payload, || SgList::new(wr.sg_list()), Ok)?,
    };
    match qp.service.has(operation.opcode()) {
        true => Ok(with_flags(wr, operation)),
        false => Err(EINVAL),
    }
}

/// Writes the WQE of any work request.
#[inline(never)]
fn write_any(
    qp: &Qp<'_>,
    queues: &KernelQueues,
    sq: &WqeRing,
    encoder: &mut Encoder,
    index: u16,
    wr: &SendWr<'_, '_>,
) -> Result<u16> {
    match wr.inline_data() {
        Some(pieces) => {
            let payload = || sqe::Payload::inline(pieces).map_err(|_| EINVAL);
            sq.write_send(encoder, index, &build_any(qp, queues, wr, payload)?)
        }
        None => {
            let payload = || SgList::new(wr.sg_list());
            sq.write_send(encoder, index, &build_any(qp, queues, wr, payload)?)
        }
    }
}

/// Writes the WQE of a work request on a base RC QP that has no inline data. `list` returns its
/// SGEs, if the operation has a list.
#[inline(always)]
fn write_base<L: sqe::Data + sqe::Buffers>(
    sq: &WqeRing,
    index: u16,
    wr: &SendWr<'_, '_>,
    list: impl Fn() -> Result<L>,
) -> Result<u16> {
    connected_operation(
        wr,
        &list,
        &list,
        #[inline(always)]
        |operation| sq.write_base_send(index, &with_flags(wr, operation)),
    )
}

impl<'a> SendWriter<Ferrule<'a>> for Qp<'a> {
    #[inline(always)]
    fn is_connected(&self) -> bool {
        !self.is_datagram()
    }

    #[inline(always)]
    fn write_plain(&self, sq: &WqeRing, index: u16, wr: &SendWr<'_, 'a>) -> Option<u16> {
        if wr.is_inline() {
            return None;
        }
        write_base(sq, index, wr, || OneSge::new(wr.sg_list())).ok()
    }

    #[inline(always)]
    fn write(
        &self,
        sq: &WqeRing,
        encoder: &mut Encoder,
        index: u16,
        wr: &SendWr<'_, 'a>,
    ) -> Result<u16> {
        match sq.format() != Format::Base || self.is_datagram() || wr.is_inline() {
            true => write_any(self, self.kernel()?, sq, encoder, index, wr),
            false => write_base(sq, index, wr, || SgList::new(wr.sg_list())),
        }
    }
}
