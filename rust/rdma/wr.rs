// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work requests, from kernel consumers.

mod list;

pub(crate) use list::finish_post;
pub use list::{
    ReceiveRequests,
    SendRequests, //
};

use crate::{
    access::Access,
    ah::{
        AddressHandles,
        AhObject, //
    },
    mr::MrObject,
    prelude::*,
    Provider, //
};
use core::marker::PhantomData;
use kernel::sync::atomic::Relaxed;

/// A range of a local region.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sge {
    /// The first byte.
    pub address: u64,
    /// The number of bytes.
    pub length: u32,
    /// The region's local key.
    pub lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(
    core::mem::offset_of!(Sge, length) == core::mem::offset_of!(bindings::ib_sge, length)
);
static_assert!(core::mem::offset_of!(Sge, lkey) == core::mem::offset_of!(bindings::ib_sge, lkey));

/// A place in the peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct RemoteAddress {
    /// The first byte.
    pub address: u64,
    /// The region's remote key.
    pub rkey: u32,
}

/// What travels with a message.
#[derive(Clone, Copy, Debug)]
pub enum ImmOrInvalidate {
    /// Nothing.
    None,
    /// Immediate data, in the CPU's byte order.
    Immediate(u32),
    /// A key of the receiver's, to invalidate.
    Invalidate(u32),
}

/// A fast registration of the pages that a region was last given.
pub struct Registration<'a, T: Provider> {
    /// The region.
    pub region: &'a T::Mr,
    /// Its new key.
    pub key: u32,
    /// The address of its first byte.
    pub start: u64,
    /// Its length.
    pub length: u64,
    /// The number of pages.
    pub pages: u32,
    /// The rights to grant.
    pub access: Access,
}

/// What a send request asks for.
pub enum Operation<'a, T: Provider> {
    /// Send a message.
    Send(ImmOrInvalidate),
    /// Write the peer's memory.
    Write {
        /// Where.
        to: RemoteAddress,
        /// Immediate data, in the CPU's byte order.
        immediate: Option<u32>,
    },
    /// Read the peer's memory.
    Read {
        /// Where.
        from: RemoteAddress,
        /// A local key to invalidate afterwards.
        invalidate: Option<u32>,
    },
    /// Replace a word of the peer's memory if it has a given value.
    CompareSwap {
        /// The word.
        target: RemoteAddress,
        /// The value expected.
        compare: u64,
        /// The new value.
        swap: u64,
    },
    /// Add to a word of the peer's memory.
    FetchAdd {
        /// The word.
        target: RemoteAddress,
        /// The amount.
        add: u64,
    },
    /// Register a region.
    Register(Registration<'a, T>),
    /// Invalidate a local key.
    Invalidate(u32),
}

/// Where a datagram goes.
pub struct Destination<'a, T: AddressHandles> {
    /// The path.
    pub ah: &'a T::Ah,
    /// The queue pair at its end.
    pub qpn: u32,
    /// That queue pair's key, or `None` for the sender's own.
    pub qkey: Option<u32>,
}

/// # Safety
///
/// If `count` is positive, `list` must be that many elements, unchanged during `'a`.
unsafe fn sg_list<'a>(list: *const bindings::ib_sge, count: c_int) -> &'a [Sge] {
    match usize::try_from(count) {
        // SAFETY: The caller guarantees it, and `Sge` has the layout of `ib_sge`.
        Ok(count @ 1..) => unsafe { core::slice::from_raw_parts(list.cast(), count) },
        _ => &[],
    }
}

/// A request for a send queue.
///
/// # Invariants
///
/// `raw` is a request as `ib_post_send` requires it, for a queue pair of a `Device<T>`, and is
/// unchanged during `'a`. So it starts the structure that its opcode calls for, which for a send is
/// an `ib_ud_wr` if `datagram` is set, and the objects and inline data that it names are live.
pub struct SendRequest<'a, T> {
    raw: *const bindings::ib_send_wr,
    datagram: bool,
    signal_all: bool,
    _request: PhantomData<&'a mut T>,
}

impl<'a, T: Provider + 'a> SendRequest<'a, T> {
    fn header(&self) -> &'a bindings::ib_send_wr {
        // SAFETY: The request is valid and unchanged, by the type invariant. A consumer may leave
        // unset the fields that its opcode does not use, and those are never read.
        unsafe { &*self.raw }
    }

    fn has(&self, flag: bindings::ib_send_flags) -> bool {
        self.header().send_flags & flag != 0
    }

    /// Whether it, or its queue pair, asks for a completion when it succeeds.
    pub fn is_signaled(&self) -> bool {
        self.signal_all || self.has(bindings::ib_send_flags_IB_SEND_SIGNALED)
    }

    /// Whether it raises a solicited event at the peer.
    pub fn is_solicited(&self) -> bool {
        self.has(bindings::ib_send_flags_IB_SEND_SOLICITED)
    }

    /// Whether it waits for earlier reads and atomics.
    pub fn is_fenced(&self) -> bool {
        self.has(bindings::ib_send_flags_IB_SEND_FENCE)
    }

    fn is_send(&self) -> bool {
        matches!(
            self.header().opcode,
            bindings::ib_wr_opcode_IB_WR_SEND
                | bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM
                | bindings::ib_wr_opcode_IB_WR_SEND_WITH_INV
        )
    }

    /// The local memory of a transfer. A registration or an invalidation has none.
    pub fn sg_list(&self) -> &'a [Sge] {
        match self.header().opcode {
            bindings::ib_wr_opcode_IB_WR_REG_MR | bindings::ib_wr_opcode_IB_WR_LOCAL_INV => &[],
            // SAFETY: The list of a valid transfer is valid.
            _ => unsafe { sg_list(self.header().sg_list, self.header().num_sge) },
        }
    }

    /// The data of a send or a write, if the consumer asks for it to be copied now.
    pub fn inline_data(&self) -> Option<impl Iterator<Item = &'a [u8]>> {
        let has_payload = self.is_send()
            || matches!(
                self.header().opcode,
                bindings::ib_wr_opcode_IB_WR_RDMA_WRITE
                    | bindings::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM
            );
        (has_payload && self.has(bindings::ib_send_flags_IB_SEND_INLINE)).then(|| {
            let pieces = self.sg_list().iter().filter(|sge| sge.length != 0);
            pieces.map(|sge| {
                let first = core::ptr::with_exposed_provenance(sge.address as usize);
                // SAFETY: An inline request's elements are kernel addresses of live data, by the
                // type invariant.
                unsafe { core::slice::from_raw_parts(first, sge.length as usize) }
            })
        })
    }

    /// What it asks for, or `EOPNOTSUPP`.
    pub fn operation(&self) -> Result<Operation<'a, T>> {
        // SAFETY: The union's members are both 32 plain bits. Only arms that have a use for the
        // value call this, so the consumer has set it.
        let extra = || unsafe { *self.header().ex.invalidate_rkey };
        let remote = || {
            // SAFETY: Only reads and writes call this, and they start an `ib_rdma_wr`.
            let request = unsafe { &*self.raw.cast::<bindings::ib_rdma_wr>() };
            RemoteAddress {
                address: request.remote_addr,
                rkey: request.rkey,
            }
        };
        let atomic = || {
            // SAFETY: Only atomics call this, and they start an `ib_atomic_wr`.
            let request = unsafe { &*self.raw.cast::<bindings::ib_atomic_wr>() };
            let target = RemoteAddress {
                address: request.remote_addr,
                rkey: request.rkey,
            };
            (target, request)
        };

        Ok(match self.header().opcode {
            bindings::ib_wr_opcode_IB_WR_SEND => Operation::Send(ImmOrInvalidate::None),
            bindings::ib_wr_opcode_IB_WR_SEND_WITH_IMM => {
                Operation::Send(ImmOrInvalidate::Immediate(u32::from_be(extra())))
            }
            bindings::ib_wr_opcode_IB_WR_SEND_WITH_INV => {
                Operation::Send(ImmOrInvalidate::Invalidate(extra()))
            }
            bindings::ib_wr_opcode_IB_WR_RDMA_WRITE => Operation::Write {
                to: remote(),
                immediate: None,
            },
            bindings::ib_wr_opcode_IB_WR_RDMA_WRITE_WITH_IMM => Operation::Write {
                to: remote(),
                immediate: Some(u32::from_be(extra())),
            },
            bindings::ib_wr_opcode_IB_WR_RDMA_READ => Operation::Read {
                from: remote(),
                invalidate: None,
            },
            // It is always the region read into. `rdma_rw` leaves a stale key in `ex`.
            bindings::ib_wr_opcode_IB_WR_RDMA_READ_WITH_INV => Operation::Read {
                from: remote(),
                invalidate: Some(self.sg_list().first().ok_or(EINVAL)?.lkey),
            },
            bindings::ib_wr_opcode_IB_WR_ATOMIC_CMP_AND_SWP => {
                let (target, request) = atomic();
                Operation::CompareSwap {
                    target,
                    compare: request.compare_add,
                    swap: request.swap,
                }
            }
            bindings::ib_wr_opcode_IB_WR_ATOMIC_FETCH_AND_ADD => {
                let (target, request) = atomic();
                Operation::FetchAdd {
                    target,
                    add: request.compare_add,
                }
            }
            bindings::ib_wr_opcode_IB_WR_REG_MR => {
                // SAFETY: The request starts an `ib_reg_wr` that names a live region of this
                // device, by the type invariant.
                let (request, object, start, length) = unsafe {
                    let request = &*self.raw.cast::<bindings::ib_reg_wr>();
                    let mr = request.mr;
                    (
                        request,
                        MrObject::<T>::from_raw(mr),
                        (*mr).iova,
                        (*mr).length,
                    )
                };
                Operation::Register(Registration {
                    region: &object.region,
                    key: request.key,
                    start,
                    length,
                    pages: object.pages.load(Relaxed),
                    access: Access::from_raw(request.access)?,
                })
            }
            bindings::ib_wr_opcode_IB_WR_LOCAL_INV => Operation::Invalidate(extra()),
            _ => return Err(EOPNOTSUPP),
        })
    }

    /// Where it goes, if it is a send on a datagram queue pair.
    pub fn destination(&self) -> Option<Destination<'a, T>>
    where
        T: AddressHandles,
    {
        if !self.datagram || !self.is_send() {
            return None;
        }
        // SAFETY: The request starts an `ib_ud_wr`, by the type invariant.
        let request = unsafe { &*self.raw.cast::<bindings::ib_ud_wr>() };
        (!request.ah.is_null()).then(|| Destination {
            // SAFETY: The handle is live and of this device, by the type invariant.
            ah: &unsafe { AhObject::<T>::data(request.ah) }.ah,
            qpn: request.remote_qpn,
            // InfiniBand specification, 10.2.5: a key with its top bit set is not the sender's to
            // choose.
            qkey: Some(request.remote_qkey).filter(|qkey| qkey >> 31 == 0),
        })
    }
}
