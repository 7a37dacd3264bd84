// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Work completions, for kernel consumers.

use crate::{
    device::SrqObject,
    pending::PendingWr,
    port::PORT,
    prelude::*,
    qp,
    wr::ImmOrInvalidate,
    Provider, //
};
use core::mem::{
    ManuallyDrop,
    MaybeUninit, //
};

c_enum! {
    /// How a request ended (InfiniBand specification, 11.6.2).
    pub enum Status else EINVAL {
        /// It worked.
        Success = ib_wc_status_IB_WC_SUCCESS,
        /// The message is too long, or the receive buffer too short.
        LocalLength = ib_wc_status_IB_WC_LOC_LEN_ERR,
        /// The request is malformed.
        LocalOperation = ib_wc_status_IB_WC_LOC_QP_OP_ERR,
        /// A local region does not allow it.
        LocalProtection = ib_wc_status_IB_WC_LOC_PROT_ERR,
        /// The queue pair failed before the request finished.
        Flushed = ib_wc_status_IB_WC_WR_FLUSH_ERR,
        /// A registration, an invalidation or a bind was refused.
        MemoryManagement = ib_wc_status_IB_WC_MW_BIND_ERR,
        /// The peer answered with the wrong kind of packet.
        BadResponse = ib_wc_status_IB_WC_BAD_RESP_ERR,
        /// A local buffer could not be accessed.
        LocalAccess = ib_wc_status_IB_WC_LOC_ACCESS_ERR,
        /// The peer found the request invalid.
        RemoteInvalidRequest = ib_wc_status_IB_WC_REM_INV_REQ_ERR,
        /// The peer's region does not allow it.
        RemoteAccess = ib_wc_status_IB_WC_REM_ACCESS_ERR,
        /// The peer could not carry it out.
        RemoteOperation = ib_wc_status_IB_WC_REM_OP_ERR,
        /// The peer never answered.
        RetryExceeded = ib_wc_status_IB_WC_RETRY_EXC_ERR,
        /// The peer never had a receive posted.
        RnrRetryExceeded = ib_wc_status_IB_WC_RNR_RETRY_EXC_ERR,
        /// Anything else.
        General = ib_wc_status_IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a request did.
    pub enum Opcode else EINVAL {
        /// It sent a message.
        Send = ib_wc_opcode_IB_WC_SEND,
        /// It wrote the peer's memory.
        Write = ib_wc_opcode_IB_WC_RDMA_WRITE,
        /// It read the peer's memory.
        Read = ib_wc_opcode_IB_WC_RDMA_READ,
        /// It compared and swapped.
        CompareSwap = ib_wc_opcode_IB_WC_COMP_SWAP,
        /// It fetched and added.
        FetchAdd = ib_wc_opcode_IB_WC_FETCH_ADD,
        /// It invalidated a local key.
        Invalidate = ib_wc_opcode_IB_WC_LOCAL_INV,
        /// It registered a region.
        Register = ib_wc_opcode_IB_WC_REG_MR,
        /// It bound a window.
        Bind = ib_wc_opcode_IB_WC_BIND_MW,
        /// It wrote one word of the peer's memory, atomically.
        AtomicWrite = ib_wc_opcode_IB_WC_ATOMIC_WRITE,
        /// It flushed the peer's memory.
        Flush = ib_wc_opcode_IB_WC_FLUSH,
        /// It received a message.
        Receive = ib_wc_opcode_IB_WC_RECV,
        /// It received a write's immediate data.
        ReceiveWrite = ib_wc_opcode_IB_WC_RECV_RDMA_WITH_IMM,
    }
}

c_enum! {
    /// The header at the start of a datagram's receive buffer.
    pub enum NetworkType else EINVAL {
        /// IPv4, in the last 20 of 40 bytes.
        Ipv4 = rdma_network_type_RDMA_NETWORK_IPV4,
        /// IPv6.
        Ipv6 = rdma_network_type_RDMA_NETWORK_IPV6,
    }
}

/// Who sent a datagram.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// Its queue pair.
    pub qpn: u32,
    /// The service level that it used.
    pub service_level: u8,
    /// The header that came with it.
    pub network: NetworkType,
    /// The VLAN that it came on, if the device says.
    pub vlan: Option<u16>,
}

/// One of a queue pair's two queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueType {
    /// Its send queue.
    Send,
    /// Its receive queue, which may be a shared one.
    Receive,
}

/// The end of a request.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    /// The queue that it was posted to.
    pub queue: QueueType,
    /// The [place](crate::wr::SendRequests::post_each) that it was given there.
    pub slot: u32,
    /// How it ended.
    pub status: Status,
    /// The device's own code for an error.
    pub vendor_error: u32,
    /// What it did.
    pub opcode: Opcode,
    /// The bytes transferred. A consumer is never told of more than a receive's buffers hold.
    pub byte_len: u32,
    /// What came with a message.
    pub imm_or_invalidate: ImmOrInvalidate,
    /// Who sent it, if it was a datagram.
    pub sender: Option<Sender>,
}

impl Completion {
    /// The end of the request in `slot`, with nothing to tell but `status`.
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

    /// What the consumer of `request` is to hear, if anything.
    ///
    /// Consumers choose a request's type by the opcode, and read `byte_len` bytes of a receive's
    /// buffers whatever the opcode is. So both are made to agree with the request.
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
            // A write does not use the buffers, so it may rightly be longer than they are.
            if self.status == Status::Success && self.opcode != Opcode::ReceiveWrite {
                self.status = Status::LocalLength;
            }
        }
        Some(self)
    }
}

/// A consumer's room for completions.
pub struct Completions<'a> {
    /// The queue that is being polled. It is only compared.
    cq: *mut bindings::ib_cq,
    array: &'a mut [MaybeUninit<bindings::ib_wc>],
    filled: usize,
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
                // SAFETY: The caller guarantees it.
                _ => unsafe { core::slice::from_raw_parts_mut(array.cast(), count) },
            },
            filled: 0,
        }
    }

    pub(crate) fn filled(&self) -> usize {
        self.filled
    }

    /// Whether there is no room for another.
    pub fn is_full(&self) -> bool {
        self.filled == self.array.len()
    }

    /// Ends the request that `completion` names, if it is pending and completes on this queue.
    fn complete<T: Provider>(
        &self,
        qp: &qp::Handle<'_, T>,
        completion: &Completion,
    ) -> Option<PendingWr> {
        let (raw, data) = (qp.0.as_raw(), qp.0.data());
        // SAFETY: The handle keeps the queue pair live, and with it its shared queue. These fields
        // do not change.
        let (cq, pending) = unsafe {
            match (completion.queue, (*raw).srq) {
                (QueueType::Send, _) => ((*raw).send_cq, &data.sends),
                (QueueType::Receive, srq) if srq.is_null() => ((*raw).recv_cq, &data.receives),
                (QueueType::Receive, srq) => ((*raw).recv_cq, &SrqObject::<T>::get(srq).receives),
            }
        };
        (cq == self.cq).then(|| pending.complete(completion.slot))?
    }

    /// Adds a completion of `qp`, if there is room.
    ///
    /// It is dropped unless it ends a pending request that completes on this queue. So is the
    /// success of an unsignaled one. The place must not be used again until this has returned.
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
        // SAFETY: A completion is integers and a pointer, so zero is valid.
        let wc = entry.write(unsafe { core::mem::zeroed() });
        self.filled += 1;

        wc.__bindgen_anon_1.wr_id = ManuallyDrop::new(wr_id);
        wc.status = completion.status as u32;
        wc.vendor_err = completion.vendor_error;
        wc.opcode = completion.opcode as u32;
        wc.byte_len = completion.byte_len;
        wc.qp = qp.0.as_raw();
        wc.port_num = PORT;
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
        // SAFETY: Its queue pair is live, so that one's device has the parent that the trace names.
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
    fn an_unsignaled_request_is_heard_of_only_if_it_fails() {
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
