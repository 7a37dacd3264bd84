// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A work request, checked and turned into a queue entry.

#[cfg(test)]
mod tests;

use super::ah;
use crate::{
    errno::{EINVAL, Result},
    sys::{self, ibv_recv_wr, ibv_send_wr, ibv_sge},
};
use ferrule_hw::{
    Key, Qpn, Sge,
    cmd::Service,
    limits::{MAX_INLINE, MAX_MESSAGE},
    sqe::{Atomic, Destination, Extra, Operation, Payload, Remote, SendEntry},
};
use std::{ffi::c_int, ptr, slice};

const SEND_FLAGS: u32 =
    sys::IBV_SEND_FENCE | sys::IBV_SEND_SIGNALED | sys::IBV_SEND_SOLICITED | sys::IBV_SEND_INLINE;

/// A Q_Key with this bit set stands for the queue pair's own (InfiniBand 10.2.5).
const OWN_QKEY: u32 = 1 << 31;

const MAX_QPN: u32 = 0xff_ffff;

/// The `count` elements at `list`, if there are at most `limit`.
///
/// # Safety
///
/// `list` is null or has `count` elements, which do not change during `'a`.
#[inline]
unsafe fn elements<'a>(list: *const ibv_sge, count: c_int, limit: u32) -> Result<&'a [ibv_sge]> {
    match u32::try_from(count) {
        Ok(0) => Ok(&[]),
        Ok(count) if count <= limit && !list.is_null() => {
            // SAFETY: The list is not null, so it has that many elements.
            Ok(unsafe { slice::from_raw_parts(list, count as usize) })
        }
        _ => Err(EINVAL),
    }
}

#[inline]
fn sge(element: &ibv_sge) -> Sge {
    Sge {
        address: element.addr,
        length: element.length,
        key: Key(element.lkey),
    }
}

/// The buffer of a receive request.
///
/// # Safety
///
/// The request is as `ibv_post_recv` takes it.
#[inline]
pub(super) unsafe fn buffer(request: &ibv_recv_wr) -> Result<Sge> {
    // SAFETY: The request's list is valid.
    let elements = unsafe { elements(request.sg_list, request.num_sge, 1) }?;
    Ok(elements.first().map(sge).unwrap_or_default())
}

/// What a send entry takes from its queue pair.
pub(super) struct Sender {
    pub(super) context: *mut sys::ibv_context,
    pub(super) service: Service,
    pub(super) max_elements: u32,
    pub(super) signal_all: bool,
    pub(super) qkey: u32,
}

impl Sender {
    /// The entry for `request`, with a copy of any inline data.
    ///
    /// # Safety
    ///
    /// The request is as `ibv_post_send` takes it for this queue pair, which is this provider's.
    #[inline]
    pub(super) unsafe fn entry(&self, request: &ibv_send_wr) -> Result<SendEntry> {
        let flags = request.send_flags;
        if flags & !SEND_FLAGS != 0 {
            return Err(EINVAL);
        }
        // SAFETY: The request is valid for the service, which says what its unions hold.
        let operation = unsafe {
            match self.service {
                Service::Reliable => self.connected(request),
                Service::Datagram => self.datagram(request),
            }
        }?;
        Ok(SendEntry {
            operation,
            signaled: self.signal_all || flags & sys::IBV_SEND_SIGNALED != 0,
            solicited: flags & sys::IBV_SEND_SOLICITED != 0,
            fence: flags & sys::IBV_SEND_FENCE != 0,
        })
    }

    /// # Safety
    ///
    /// The request is valid for a connected queue pair.
    #[inline]
    unsafe fn connected(&self, request: &ibv_send_wr) -> Result<Operation> {
        // SAFETY: The request is valid, and each arm reads only the members that its opcode uses.
        unsafe {
            let payload = || self.payload(request);
            let send = |extra| payload().map(|payload| Operation::Send { payload, extra });
            let immediate = || u32::from_be(request.__bindgen_anon_1.imm_data);
            let key = || Key(request.__bindgen_anon_1.invalidate_rkey);
            let remote = || Remote {
                address: request.wr.rdma.remote_addr,
                key: Key(request.wr.rdma.rkey),
            };
            let write = |immediate| {
                Ok(Operation::Write {
                    payload: payload()?,
                    immediate,
                    to: remote(),
                })
            };
            let atomic = |atomic| {
                Ok(Operation::Atomic {
                    atomic,
                    target: Remote {
                        address: request.wr.atomic.remote_addr,
                        key: Key(request.wr.atomic.rkey),
                    },
                    into: sink(request)
                        .ok()
                        .filter(|into| into.length == 8)
                        .ok_or(EINVAL)?,
                })
            };
            match request.opcode {
                sys::IBV_WR_SEND => send(Extra::None),
                sys::IBV_WR_SEND_WITH_IMM => send(Extra::Immediate(immediate())),
                sys::IBV_WR_SEND_WITH_INV => send(Extra::Invalidate(key())),
                sys::IBV_WR_RDMA_WRITE => write(None),
                sys::IBV_WR_RDMA_WRITE_WITH_IMM => write(Some(immediate())),
                sys::IBV_WR_RDMA_READ => Ok(Operation::Read {
                    from: remote(),
                    into: sink(request)?,
                    invalidate: None,
                }),
                sys::IBV_WR_ATOMIC_CMP_AND_SWP => atomic(Atomic::CompareSwap {
                    compare: request.wr.atomic.compare_add,
                    swap: request.wr.atomic.swap,
                }),
                sys::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                    atomic(Atomic::FetchAdd(request.wr.atomic.compare_add))
                }
                sys::IBV_WR_LOCAL_INV => Ok(Operation::Invalidate(key())),
                _ => Err(EINVAL),
            }
        }
    }

    /// # Safety
    ///
    /// The request is valid for a datagram queue pair of this provider's.
    #[inline]
    unsafe fn datagram(&self, request: &ibv_send_wr) -> Result<Operation> {
        // SAFETY: The request is valid. It is a send, so it has a destination, whose address handle
        // is null or live; the immediate data is read only for the opcode that has it.
        unsafe {
            let immediate = match request.opcode {
                sys::IBV_WR_SEND => None,
                sys::IBV_WR_SEND_WITH_IMM => Some(u32::from_be(request.__bindgen_anon_1.imm_data)),
                _ => return Err(EINVAL),
            };
            let to = request.wr.ud;
            if to.remote_qpn > MAX_QPN {
                return Err(EINVAL);
            }
            Ok(Operation::Datagram {
                payload: self.payload(request)?,
                immediate,
                to: Destination {
                    ahn: ah::number(to.ah, self.context)?,
                    qpn: Qpn(to.remote_qpn),
                    qkey: match to.remote_qkey & OWN_QKEY {
                        0 => to.remote_qkey,
                        _ => self.qkey,
                    },
                },
            })
        }
    }

    /// The data of a send or a write.
    ///
    /// # Safety
    ///
    /// The request's list is valid, and so is the memory that it names if the data is inline.
    #[inline]
    unsafe fn payload(&self, request: &ibv_send_wr) -> Result<Payload> {
        // SAFETY: The request's list is valid.
        let elements = unsafe { elements(request.sg_list, request.num_sge, self.max_elements) }?;
        if request.send_flags & sys::IBV_SEND_INLINE == 0 {
            return Ok(Payload::gather(elements.iter().map(sge))?);
        }

        let pieces = elements.iter().filter(|piece| piece.length != 0);
        if (pieces.clone()).any(|piece| piece.length > MAX_INLINE || piece.addr == 0) {
            return Err(EINVAL);
        }
        Ok(Payload::inline(pieces.map(|piece| {
            #[expect(clippy::cast_possible_truncation, reason = "addresses have 64 bits")]
            let start = ptr::with_exposed_provenance(piece.addr as usize);
            // SAFETY: The address is not null, and the program lends the bytes for the call.
            unsafe { slice::from_raw_parts(start, piece.length as usize) }
        }))?)
    }
}

/// Where the result of a read or an atomic goes.
///
/// # Safety
///
/// The request's list is valid.
#[inline]
unsafe fn sink(request: &ibv_send_wr) -> Result<Sge> {
    // SAFETY: The request's list is valid.
    let elements = unsafe { elements(request.sg_list, request.num_sge, 1) }?;
    let sink = elements.first().map(sge).unwrap_or_default();
    if sink.length > MAX_MESSAGE || request.send_flags & sys::IBV_SEND_INLINE != 0 {
        return Err(EINVAL);
    }
    Ok(sink)
}
