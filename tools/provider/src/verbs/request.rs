// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A work request, checked and turned into a queue entry.

#[cfg(test)]
mod tests;

use super::{ah, mw};
use crate::{
    errno::{EINVAL, Result},
    sys::{self, ibv_send_wr, ibv_sge},
};
use ferrule_hw::{
    Key, Qpn, Sge,
    cmd::Service,
    cqe::Opcode,
    extended::WindowKind,
    limits::{MAX_EXTENDED_INLINE, MAX_MESSAGE},
    sqe::{Atomic, Destination, Extra, Operation, Payload, Remote, Scatter, SendEntry},
};
use std::{ffi::c_int, ptr, slice};

const SEND_FLAGS: u32 =
    sys::IBV_SEND_FENCE | sys::IBV_SEND_SIGNALED | sys::IBV_SEND_SOLICITED | sys::IBV_SEND_INLINE;

/// A Q_Key with this bit set stands for the queue pair's own.
const OWN_QKEY: u32 = 1 << 31;

const MAX_QPN: u32 = 0xff_ffff;

/// The `count` elements at `list`, if there are at most `limit`.
///
/// # Safety
///
/// `list` is null or has `count` elements, which do not change during `'a`.
#[inline]
pub(super) unsafe fn elements<'a>(
    list: *const ibv_sge,
    count: c_int,
    limit: u32,
) -> Result<&'a [ibv_sge]> {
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
pub(super) fn sge(element: &ibv_sge) -> Sge {
    Sge {
        address: element.addr,
        length: element.length,
        key: Key(element.lkey),
    }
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
    /// The entry for `operation` with the send `flags`, if the service has it.
    #[inline(always)]
    pub(super) fn entry(&self, flags: u32, operation: Operation) -> Result<SendEntry> {
        self.check(flags, operation.opcode())?;
        Ok(self.flagged(flags, operation))
    }

    #[inline(always)]
    fn check(&self, flags: u32, opcode: Opcode) -> Result {
        match flags & !SEND_FLAGS == 0 && self.service.has(opcode) {
            true => Ok(()),
            false => Err(EINVAL),
        }
    }

    #[inline(always)]
    fn flagged(&self, flags: u32, operation: Operation) -> SendEntry {
        SendEntry {
            operation,
            signaled: self.signal_all || flags & sys::IBV_SEND_SIGNALED != 0,
            solicited: flags & sys::IBV_SEND_SOLICITED != 0,
            fence: flags & sys::IBV_SEND_FENCE != 0,
        }
    }

    /// Gives `post` the entry for `request`, with a copy of any inline data.
    ///
    /// Each kind of request has a call to `post` of its own, which the compiler reduces to the few
    /// stores of that kind. Returning the entry would copy it several times.
    ///
    /// # Safety
    ///
    /// The request is as `ibv_post_send` takes it for this queue pair, which is this provider's.
    #[inline(always)]
    pub(super) unsafe fn translate<T>(
        &self,
        request: &ibv_send_wr,
        mut post: impl FnMut(&SendEntry) -> Result<T>,
    ) -> Result<T> {
        let (opcode, flags) = (request.opcode, request.send_flags);
        macro_rules! post {
            ($operation:expr) => {{
                let entry = self.flagged(flags, $operation);
                self.check(flags, entry.operation.opcode())?;
                post(&entry)
            }};
        }

        // SAFETY: The request is valid. The service and the opcode say what its unions hold, and
        // each arm reads nothing else.
        unsafe {
            let immediate = || {
                matches!(
                    opcode,
                    sys::IBV_WR_SEND_WITH_IMM | sys::IBV_WR_RDMA_WRITE_WITH_IMM
                )
                .then(|| u32::from_be(request.__bindgen_anon_1.imm_data))
            };
            let key = || Key(request.__bindgen_anon_1.invalidate_rkey);
            let remote = || Remote {
                address: request.wr.rdma.remote_addr,
                key: Key(request.wr.rdma.rkey),
            };
            let datagram = self.service == Service::Datagram;
            match opcode {
                sys::IBV_WR_SEND | sys::IBV_WR_SEND_WITH_IMM if datagram => self.with_payload(
                    request,
                    #[inline(always)]
                    |payload| {
                        post!(Operation::Datagram {
                            immediate: immediate(),
                            to: self.destination(request)?,
                            payload,
                        })
                    },
                ),
                _ if datagram => Err(EINVAL),
                sys::IBV_WR_SEND | sys::IBV_WR_SEND_WITH_IMM | sys::IBV_WR_SEND_WITH_INV => {
                    let extra = match opcode {
                        sys::IBV_WR_SEND_WITH_INV => Extra::Invalidate(key()),
                        _ => immediate().map_or(Extra::None, Extra::Immediate),
                    };
                    self.with_payload(
                        request,
                        #[inline(always)]
                        |payload| post!(Operation::Send { payload, extra }),
                    )
                }
                sys::IBV_WR_RDMA_WRITE | sys::IBV_WR_RDMA_WRITE_WITH_IMM => self.with_payload(
                    request,
                    #[inline(always)]
                    |payload| {
                        post!(Operation::Write {
                            immediate: immediate(),
                            to: remote(),
                            payload,
                        })
                    },
                ),
                sys::IBV_WR_RDMA_READ => {
                    let read = |into| Operation::Read {
                        from: remote(),
                        into,
                        invalidate: None,
                    };
                    match self.sinks(request)? {
                        [only] => post!(read(sge(only).into())),
                        sinks => post!(read(Scatter::new(sinks.iter().map(sge))?)),
                    }
                }
                sys::IBV_WR_ATOMIC_CMP_AND_SWP | sys::IBV_WR_ATOMIC_FETCH_AND_ADD => {
                    post!(self.atomic(request)?)
                }
                sys::IBV_WR_LOCAL_INV => post!(Operation::Invalidate(key())),
                sys::IBV_WR_BIND_MW => {
                    let bind = &request.__bindgen_anon_2.bind_mw;
                    post!(mw::binding(
                        bind.mw,
                        WindowKind::Type2,
                        bind.rkey,
                        &bind.bind_info
                    )?)
                }
                _ => Err(EINVAL),
            }
        }
    }

    /// # Safety
    ///
    /// The request is a valid send for a datagram queue pair of this provider's.
    #[inline]
    unsafe fn destination(&self, request: &ibv_send_wr) -> Result<Destination> {
        // SAFETY: A datagram has this member.
        let to = unsafe { request.wr.ud };
        if to.remote_qpn > MAX_QPN {
            return Err(EINVAL);
        }
        Ok(Destination {
            // SAFETY: The request's handle is null or live, and the context is this provider's.
            ahn: unsafe { ah::number(to.ah, self.context) }?,
            qpn: Qpn(to.remote_qpn),
            qkey: match to.remote_qkey & OWN_QKEY {
                0 => to.remote_qkey,
                _ => self.qkey,
            },
        })
    }

    /// Gives `then` the data of a send or a write.
    ///
    /// The usual list, of one element, has a call of its own. There the compiler keeps the payload
    /// in registers, and never clears the room for a longer one.
    ///
    /// # Safety
    ///
    /// The request's list is valid, and so is the memory that it names if the data is inline.
    #[inline(always)]
    unsafe fn with_payload<T>(
        &self,
        request: &ibv_send_wr,
        mut then: impl FnMut(Payload) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: The request's list is valid.
        let elements = unsafe { elements(request.sg_list, request.num_sge, self.max_elements) }?;
        match (elements, request.send_flags & sys::IBV_SEND_INLINE != 0) {
            ([only], false) => then(Payload::gather([sge(only)])?),
            (_, false) => then(Payload::gather(elements.iter().map(sge))?),
            // SAFETY: The memory of inline data is valid.
            (_, true) => then(unsafe { inline(elements) }?),
        }
    }

    /// Where the result of a read or an atomic goes.
    ///
    /// # Safety
    ///
    /// The request's list is valid.
    #[inline]
    unsafe fn sinks<'a>(&self, request: &'a ibv_send_wr) -> Result<&'a [ibv_sge]> {
        // SAFETY: The request's list is valid.
        let sinks = unsafe { elements(request.sg_list, request.num_sge, self.max_elements) }?;
        let length: u64 = sinks.iter().map(|sink| u64::from(sink.length)).sum();
        if length > MAX_MESSAGE.into() || request.send_flags & sys::IBV_SEND_INLINE != 0 {
            return Err(EINVAL);
        }
        Ok(sinks)
    }

    /// # Safety
    ///
    /// The request is a valid atomic.
    #[inline(always)]
    unsafe fn atomic(&self, request: &ibv_send_wr) -> Result<Operation> {
        // SAFETY: The list is valid. An atomic has these members, and only one kind uses `swap`.
        unsafe {
            let [into @ ibv_sge { length: 8, .. }] = self.sinks(request)? else {
                return Err(EINVAL);
            };
            let operand = request.wr.atomic.compare_add;
            Ok(Operation::Atomic {
                atomic: match request.opcode {
                    sys::IBV_WR_ATOMIC_FETCH_AND_ADD => Atomic::FetchAdd(operand),
                    _ => Atomic::CompareSwap {
                        compare: operand,
                        swap: request.wr.atomic.swap,
                    },
                },
                target: Remote {
                    address: request.wr.atomic.remote_addr,
                    key: Key(request.wr.atomic.rkey),
                },
                into: sge(into),
            })
        }
    }
}

/// A copy of the bytes that `elements` name.
///
/// # Safety
///
/// Each element is empty, has a null address, or names memory that may be read.
#[inline(always)]
unsafe fn inline(elements: &[ibv_sge]) -> Result<Payload> {
    let pieces = elements.iter().filter(|piece| piece.length != 0);
    if (pieces.clone()).any(|piece| piece.length > MAX_EXTENDED_INLINE || piece.addr == 0) {
        return Err(EINVAL);
    }
    Ok(Payload::inline(pieces.map(|piece| {
        #[expect(clippy::cast_possible_truncation, reason = "addresses have 64 bits")]
        let start = ptr::with_exposed_provenance(piece.addr as usize);
        // SAFETY: The address is not null, and the program lends the bytes for the call.
        unsafe { slice::from_raw_parts(start, piece.length as usize) }
    }))?)
}
