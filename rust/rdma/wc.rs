// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work completions (WCs) for kernel consumers.

use crate::{
    device::SrqObject,
    pending::PendingWr,
    prelude::*,
    qp,
    wr::ImmOrInvalidate,
    Provider, //
};
use core::mem::{
    ManuallyDrop,
    MaybeUninit, //
};
use kernel::sync::atomic::Relaxed;

c_enum! {
    /// The status of a work completion (InfiniBand specification, 11.6.2).
    ///
    /// Corresponds to the C `enum ib_wc_status`.
    #[doc(alias = "ib_wc_status")]
    pub enum Status else EINVAL {
        /// The WR succeeded (`IB_WC_SUCCESS`).
        Success = ib_wc_status_IB_WC_SUCCESS,
        /// The message is too long, or the receive buffer is too short (`IB_WC_LOC_LEN_ERR`).
        LocalLength = ib_wc_status_IB_WC_LOC_LEN_ERR,
        /// The WR is malformed (`IB_WC_LOC_QP_OP_ERR`).
        LocalOperation = ib_wc_status_IB_WC_LOC_QP_OP_ERR,
        /// A local MR does not allow the access (`IB_WC_LOC_PROT_ERR`).
        LocalProtection = ib_wc_status_IB_WC_LOC_PROT_ERR,
        /// The QP entered the error state before the WR finished (`IB_WC_WR_FLUSH_ERR`).
        Flushed = ib_wc_status_IB_WC_WR_FLUSH_ERR,
        /// A fast registration, an invalidation or an MW bind failed (`IB_WC_MW_BIND_ERR`).
        MemoryManagement = ib_wc_status_IB_WC_MW_BIND_ERR,
        /// The responder sent an unexpected opcode (`IB_WC_BAD_RESP_ERR`).
        BadResponse = ib_wc_status_IB_WC_BAD_RESP_ERR,
        /// A local buffer could not be accessed (`IB_WC_LOC_ACCESS_ERR`).
        LocalAccess = ib_wc_status_IB_WC_LOC_ACCESS_ERR,
        /// The responder found the request invalid (`IB_WC_REM_INV_REQ_ERR`).
        RemoteInvalidRequest = ib_wc_status_IB_WC_REM_INV_REQ_ERR,
        /// The responder's MR does not allow the access (`IB_WC_REM_ACCESS_ERR`).
        RemoteAccess = ib_wc_status_IB_WC_REM_ACCESS_ERR,
        /// The responder could not carry out the operation (`IB_WC_REM_OP_ERR`).
        RemoteOperation = ib_wc_status_IB_WC_REM_OP_ERR,
        /// The transport retry count was exceeded (`IB_WC_RETRY_EXC_ERR`).
        RetryExceeded = ib_wc_status_IB_WC_RETRY_EXC_ERR,
        /// The RNR retry count was exceeded (`IB_WC_RNR_RETRY_EXC_ERR`).
        RnrRetryExceeded = ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
        /// An error that has no other status (`IB_WC_GENERAL_ERR`).
        General = ib_wc_status_IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// The operation that a work completion reports.
    ///
    /// Corresponds to the C `enum ib_wc_opcode`.
    #[doc(alias = "ib_wc_opcode")]
    pub enum Opcode else EINVAL {
        /// A send (`IB_WC_SEND`).
        Send = ib_wc_opcode_IB_WC_SEND,
        /// An RDMA write (`IB_WC_RDMA_WRITE`).
        Write = ib_wc_opcode_IB_WC_RDMA_WRITE,
        /// An RDMA read (`IB_WC_RDMA_READ`).
        Read = ib_wc_opcode_IB_WC_RDMA_READ,
        /// An atomic compare-and-swap (`IB_WC_COMP_SWAP`).
        CompareSwap = ib_wc_opcode_IB_WC_COMP_SWAP,
        /// An atomic fetch-and-add (`IB_WC_FETCH_ADD`).
        FetchAdd = ib_wc_opcode_IB_WC_FETCH_ADD,
        /// A local invalidation (`IB_WC_LOCAL_INV`).
        Invalidate = ib_wc_opcode_IB_WC_LOCAL_INV,
        /// A fast registration (`IB_WC_REG_MR`).
        Register = ib_wc_opcode_IB_WC_REG_MR,
        /// An MW bind (`IB_WC_BIND_MW`).
        Bind = ib_wc_opcode_IB_WC_BIND_MW,
        /// An ATOMIC WRITE (`IB_WC_ATOMIC_WRITE`).
        AtomicWrite = ib_wc_opcode_IB_WC_ATOMIC_WRITE,
        /// A FLUSH (`IB_WC_FLUSH`).
        Flush = ib_wc_opcode_IB_WC_FLUSH,
        /// A received send (`IB_WC_RECV`).
        Receive = ib_wc_opcode_IB_WC_RECV,
        /// A received RDMA write with immediate data (`IB_WC_RECV_RDMA_WITH_IMM`).
        ReceiveWrite = ib_wc_opcode_IB_WC_RECV_RDMA_WITH_IMM,
    }
}

c_enum! {
    /// The kind of network header in the 40-byte GRH area of a UD receive buffer.
    ///
    /// Corresponds to the C `enum rdma_network_type`.
    #[doc(alias = "rdma_network_type")]
    pub enum NetworkType else EINVAL {
        /// An IPv4 header, in the last 20 bytes (`RDMA_NETWORK_IPV4`).
        Ipv4 = rdma_network_type_RDMA_NETWORK_IPV4,
        /// An IPv6 header (`RDMA_NETWORK_IPV6`).
        Ipv6 = rdma_network_type_RDMA_NETWORK_IPV6,
    }
}

/// The source of a received datagram.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// The source QP number.
    pub qpn: u32,
    /// The service level of the datagram.
    pub service_level: u8,
    /// The kind of header in the GRH area.
    pub network: NetworkType,
    /// The VLAN ID of the datagram, if the device reports one.
    pub vlan: Option<u16>,
}

/// One of the two work queues of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueType {
    /// The send queue.
    Send,
    /// The receive queue, or the SRQ that replaces it.
    Receive,
}

/// A work completion, as a driver reports it. It names its WR by slot and not by `wr_id`.
///
/// Corresponds to the C `struct ib_wc`.
///
/// # Examples
///
/// ```
/// use rdma::wc::{Completion, Opcode, QueueType, Status};
///
/// // The receive WR in slot 3 has received 64 bytes.
/// let completion = Completion {
///     byte_len: 64,
///     ..Completion::new(QueueType::Receive, 3, Status::Success)
/// };
/// assert_eq!(completion.opcode, Opcode::Receive);
/// ```
#[doc(alias = "ib_wc")]
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The work queue that the WR was posted to.
    pub queue: QueueType,
    /// The [slot](crate::wr::SendRequests::post_each) that the driver assigned to the WR.
    pub slot: u32,
    /// The completion status.
    pub status: Status,
    /// The device-specific error code.
    pub vendor_error: u32,
    /// The operation that completed.
    pub opcode: Opcode,
    /// The number of bytes transferred. For a receive, it is clamped to the length of the WR's
    /// buffers.
    pub byte_len: u32,
    /// The immediate data or the invalidated rkey of a received message.
    pub imm_or_invalidate: ImmOrInvalidate,
    /// The source of a received datagram.
    pub sender: Option<Sender>,
}

impl Completion {
    /// Creates a completion for the WR in `slot`, with a send or receive opcode, a length of zero
    /// and no optional fields.
    pub fn new(queue: QueueType, slot: u32, status: Status) -> Self {
        Self {
            queue,
            slot,
            status,
            vendor_error: 0,
            opcode: match queue {
                QueueType::Send => Opcode::Send,
                QueueType::Receive => Opcode::Receive,
            },
            byte_len: 0,
            imm_or_invalidate: ImmOrInvalidate::None,
            sender: None,
        }
    }

    /// Returns the completion that the consumer of `request` is to receive, or `None` for an
    /// unsignaled WR that succeeded.
    ///
    /// Consumers infer the type of a WR from the opcode, and read `byte_len` bytes of a receive's
    /// buffers whatever the opcode is. Both fields are therefore corrected to agree with the WR.
    fn checked(mut self, request: &PendingWr) -> Option<Self> {
        if self.status == Status::Success && request.unsignaled {
            return None;
        }
        let is_receive = matches!(self.opcode, Opcode::Receive | Opcode::ReceiveWrite);
        if is_receive != (self.queue == QueueType::Receive) {
            self.opcode = Self::new(self.queue, self.slot, self.status).opcode;
        }
        if self.queue == QueueType::Receive && self.byte_len > request.buffer_len {
            self.byte_len = request.buffer_len;
            // An RDMA write with immediate data does not use the buffers, so its length may exceed
            // theirs.
            if self.status == Status::Success && self.opcode != Opcode::ReceiveWrite {
                self.status = Status::LocalLength;
            }
        }
        Some(self)
    }
}

/// The array of `struct ib_wc` that a consumer passed to `ib_poll_cq`.
///
/// # Examples
///
/// ```
/// use core::ops::Range;
/// use rdma::{qp, wc, Provider};
///
/// /// Flushes the send WRs in `slots`, and leaves in `slots` those that do not fit in `out`.
/// fn flush<T: Provider>(
///     qp: &qp::Handle<'_, T>,
///     slots: &mut Range<u32>,
///     out: &mut wc::Completions<'_>,
/// ) {
///     while !out.is_full() {
///         let Some(slot) = slots.next() else { return };
///         out.push(qp, &wc::Completion::new(wc::QueueType::Send, slot, wc::Status::Flushed));
///     }
/// }
/// ```
pub struct Completions<'a> {
    /// The CQ that is being polled. The pointer is only compared, never dereferenced.
    cq: *mut bindings::ib_cq,
    array: &'a mut [MaybeUninit<bindings::ib_wc>],
    /// The number of completions that have been written to `array`.
    pub(crate) filled: usize,
}

impl Completions<'_> {
    /// # Safety
    ///
    /// `array` must be valid for writes of `count` completions, and unused by anything else, for
    /// the result's lifetime.
    pub(crate) unsafe fn new(
        cq: *mut bindings::ib_cq,
        array: *mut bindings::ib_wc,
        count: usize,
    ) -> Self {
        Self {
            cq,
            array: match count {
                0 => &mut [],
                // SAFETY: Guaranteed by the safety requirements of this function.
                _ => unsafe { core::slice::from_raw_parts_mut(array.cast(), count) },
            },
            filled: 0,
        }
    }

    /// Returns true if the array has no room for another completion.
    pub fn is_full(&self) -> bool {
        self.filled == self.array.len()
    }

    /// Removes and returns the WR that `completion` names, if it is outstanding and its work queue
    /// uses this CQ.
    fn complete<T: Provider>(
        &self,
        qp: &qp::Handle<'_, T>,
        completion: &Completion,
    ) -> Option<PendingWr> {
        let (raw, data) = (qp.0.as_raw(), qp.0.data());
        // SAFETY: The handle keeps the QP live, and with it its SRQ. These fields do not change.
        let (cq, pending) = unsafe {
            match (completion.queue, (*raw).srq) {
                (QueueType::Send, _) => ((*raw).send_cq, &data.sends),
                (QueueType::Receive, srq) if srq.is_null() => ((*raw).recv_cq, &data.receives),
                (QueueType::Receive, srq) => ((*raw).recv_cq, &SrqObject::<T>::get(srq).receives),
            }
        };
        (cq == self.cq).then(|| pending.complete(completion.slot))?
    }

    /// Appends a completion of `qp`. It does nothing if the array is full.
    ///
    /// The completion is dropped unless it names an outstanding WR whose work queue uses this CQ.
    /// The successful completion of an unsignaled WR is dropped too. The driver must not reuse the
    /// slot until this call has returned.
    pub fn push<T: Provider>(&mut self, qp: &qp::Handle<'_, T>, completion: &Completion) {
        let request = (!self.is_full())
            .then(|| self.complete(qp, completion))
            .flatten();
        let reported =
            request.and_then(|request| Some((request.wr_id, completion.checked(&request)?)));
        let Some(((wr_id, completion), entry)) = reported.zip(self.array.get_mut(self.filled))
        else {
            return;
        };
        // SAFETY: A completion consists of integers and a pointer, so zero is valid.
        let wc = entry.write(unsafe { core::mem::zeroed() });
        self.filled += 1;

        wc.__bindgen_anon_1.wr_id = ManuallyDrop::new(wr_id);
        wc.status = completion.status as u32;
        wc.vendor_err = completion.vendor_error;
        wc.opcode = completion.opcode as u32;
        wc.byte_len = completion.byte_len;
        wc.qp = qp.0.as_raw();
        wc.port_num = qp.0.data().port.load(Relaxed);
        let mut flags = match completion.imm_or_invalidate {
            ImmOrInvalidate::None => 0,
            ImmOrInvalidate::Immediate(value) => {
                wc.ex.imm_data = ManuallyDrop::new(value.to_be());
                bindings::ib_wc_flags_IB_WC_WITH_IMM
            }
            ImmOrInvalidate::Invalidate(key) => {
                wc.ex.invalidate_rkey = ManuallyDrop::new(key);
                bindings::ib_wc_flags_IB_WC_WITH_INVALIDATE
            }
        };
        if let Some(sender) = completion.sender {
            wc.src_qp = sender.qpn;
            wc.sl = sender.service_level;
            wc.network_hdr_type = sender.network as u8;
            flags |=
                bindings::ib_wc_flags_IB_WC_GRH | bindings::ib_wc_flags_IB_WC_WITH_NETWORK_HDR_TYPE;
            if let Some(vlan) = sender.vlan {
                wc.vlan_id = vlan;
                flags |= bindings::ib_wc_flags_IB_WC_WITH_VLAN;
            }
        }
        wc.wc_flags = flags as c_int;
        // SAFETY: The tracepoint reads the QP, which is live, and the parent of its device, which
        // is set.
        unsafe { bindings::trace_rdma_completion(wc) };
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_wc)]
mod tests {
    use super::*;

    fn reported(completion: Completion, unsignaled: bool) -> Option<(Status, Opcode, u32)> {
        let request = PendingWr {
            wr_id: 0,
            unsignaled,
            buffer_len: 8,
        };
        (completion.checked(&request))
            .map(|reported| (reported.status, reported.opcode, reported.byte_len))
    }

    #[test]
    fn an_unsignaled_wr_is_reported_only_if_it_fails() {
        let send = |status, unsignaled| {
            reported(Completion::new(QueueType::Send, 0, status), unsignaled)
                .map(|reported| reported.0)
        };
        assert_eq!(send(Status::Success, false), Some(Status::Success));
        assert_eq!(send(Status::Success, true), None);
        assert_eq!(send(Status::Flushed, true), Some(Status::Flushed));
    }

    #[test]
    fn the_opcode_suits_the_queue_and_the_length_fits_the_buffers() {
        use Opcode::{
            Receive,
            ReceiveWrite,
            Send, //
        };
        use Status::{
            LocalLength,
            Success, //
        };

        for (queue, opcode, byte_len, expected) in [
            (QueueType::Receive, Receive, 8, (Success, Receive, 8)),
            (QueueType::Receive, Receive, 9, (LocalLength, Receive, 8)),
            (QueueType::Receive, Send, 9, (LocalLength, Receive, 8)),
            (
                QueueType::Receive,
                ReceiveWrite,
                9,
                (Success, ReceiveWrite, 8),
            ),
            (QueueType::Send, Receive, 9, (Success, Send, 9)),
        ] {
            let completion = Completion {
                opcode,
                byte_len,
                ..Completion::new(queue, 0, Success)
            };
            assert_eq!(reported(completion, false), Some(expected));
        }
    }
}
