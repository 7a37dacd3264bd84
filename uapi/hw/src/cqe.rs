// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queue entries: one block each, and big-endian but for the immediate data.

use crate::{
    cmd::Network,
    layout::{bit, bits, bytes, Field, Span},
    Key, Malformed, Qpn,
};

pub(crate) const OWNER: Span = bit(0, 7);
pub(crate) const QPN: Span = bytes(8, 4).big_endian();

codes! {
    /// The queue whose entry completed.
    pub enum Source {
        /// A send queue.
        Send = 0,
        /// A receive queue.
        Receive = 1,
        /// The command ring.
        Command = 2,
        /// Extended: a shared receive queue.
        Shared = 3,
    }

    /// An operation, in a send entry or a completion.
    pub enum Opcode {
        /// RDMA write.
        Write = 0,
        /// RDMA read.
        Read = 1,
        /// Send.
        Send = 2,
        /// Send with immediate data.
        SendWithImmediate = 3,
        /// A send arrived.
        Receive = 4,
        /// A write with immediate data arrived.
        ReceiveWriteImmediate = 5,
        /// A send arrived, and invalidated a key.
        ReceiveInvalidate = 6,
        /// RDMA write with immediate data.
        WriteWithImmediate = 9,
        /// A send with immediate data arrived.
        ReceiveImmediate = 12,
        /// Send that invalidates one of the peer's keys.
        SendWithInvalidate = 13,
        /// Fast registration.
        RegisterRegion = 14,
        /// Invalidation of a local key.
        LocalInvalidate = 15,
        /// RDMA read that invalidates a local key when it is done.
        ReadWithInvalidate = 16,
        /// Atomic compare and swap.
        CompareSwap = 17,
        /// Atomic fetch and add.
        FetchAdd = 18,
        /// Extended: binding of a memory window.
        BindWindow = 0x20,
        /// Extended: atomic write of one word.
        AtomicWrite = 0x21,
        /// Extended: flush of the peer's memory.
        Flush = 0x22,
        /// Chains: nothing.
        Noop = 0x23,
        /// Chains: a wait for a count of completions.
        Wait = 0x24,
        /// Chains: leave for a managed queue to run.
        Enable = 0x25,
        /// Chains: atomic maximum of a local word.
        Max = 0x26,
        /// Chains: atomic minimum of a local word.
        Min = 0x27,
    }

    /// How a request ended. Only an extended queue has the statuses that say so.
    pub enum Status {
        /// It worked.
        Success = 0,
        /// It failed, and no other status says why.
        General = 1,
        /// The responder's receive entry was malformed, or too short.
        RemoteFormat = 2,
        /// The responder has no such key.
        RemoteKey = 3,
        /// The range is outside the responder's region.
        RemoteRange = 4,
        /// The responder's region does not grant the access.
        RemoteRights = 5,
        /// The responder's region is in another protection domain.
        RemoteDomain = 6,
        /// The range at the responder wraps round.
        RemoteWrap = 7,
        /// The send entry was malformed.
        LocalFormat = 8,
        /// The queue pair may issue no reads.
        LocalReadDepth = 9,
        /// There is no such local key.
        LocalKey = 10,
        /// The range is outside the local region.
        LocalRange = 11,
        /// The local region does not grant the access.
        LocalRights = 12,
        /// The local region is in another protection domain.
        LocalDomain = 13,
        /// The local range wraps round.
        LocalWrap = 14,
        /// The queue pair failed before the request finished.
        Flushed = 15,
        /// The peer never answered.
        RetryExceeded = 16,
        /// Extended: the message is too long, or the receive buffer too short.
        LocalLength = 0x41,
        /// Extended: a local region does not allow the access.
        LocalProtection = 0x44,
        /// Extended: a registration, a binding or an invalidation was refused.
        MemoryManagement = 0x46,
        /// Extended: the answer does not fit the request.
        BadResponse = 0x47,
        /// Extended: a write with immediate data was refused access to the receiver's memory.
        LocalAccess = 0x48,
        /// Extended: the responder found the request invalid.
        RemoteInvalidRequest = 0x49,
        /// Extended: the responder refused access to its memory.
        RemoteAccess = 0x4a,
        /// Extended: the responder failed for a reason of its own.
        RemoteOperation = 0x4b,
        /// Extended: the responder had no receive for too long.
        RnrRetryExceeded = 0x4d,
    }
}

// The verbs statuses.
const SUCCESS: u32 = 0;
const LOC_LEN_ERR: u32 = 1;
const LOC_QP_OP_ERR: u32 = 2;
const LOC_PROT_ERR: u32 = 4;
const WR_FLUSH_ERR: u32 = 5;
const MW_BIND_ERR: u32 = 6;
const BAD_RESP_ERR: u32 = 7;
const LOC_ACCESS_ERR: u32 = 8;
const REM_INV_REQ_ERR: u32 = 9;
const REM_ACCESS_ERR: u32 = 10;
const REM_OP_ERR: u32 = 11;
const RETRY_EXC_ERR: u32 = 12;
const RNR_RETRY_EXC_ERR: u32 = 13;
const GENERAL_ERR: u32 = 21;

impl Status {
    /// The exact status for a verbs status, or [`Self::General`].
    #[inline]
    pub(crate) const fn from_verbs(status: u32) -> Self {
        match status {
            SUCCESS => Self::Success,
            LOC_QP_OP_ERR => Self::LocalFormat,
            WR_FLUSH_ERR => Self::Flushed,
            RETRY_EXC_ERR => Self::RetryExceeded,
            LOC_LEN_ERR => Self::LocalLength,
            LOC_PROT_ERR => Self::LocalProtection,
            MW_BIND_ERR => Self::MemoryManagement,
            BAD_RESP_ERR => Self::BadResponse,
            LOC_ACCESS_ERR => Self::LocalAccess,
            REM_INV_REQ_ERR => Self::RemoteInvalidRequest,
            REM_ACCESS_ERR => Self::RemoteAccess,
            REM_OP_ERR => Self::RemoteOperation,
            RNR_RETRY_EXC_ERR => Self::RnrRetryExceeded,
            _ => Self::General,
        }
    }

    /// The nearest verbs status: the kernel's `enum ib_wc_status`, and `enum ibv_wc_status`.
    pub const fn verbs_status(self) -> u32 {
        match self {
            Self::Success => SUCCESS,
            Self::General | Self::RemoteFormat | Self::LocalReadDepth => GENERAL_ERR,
            Self::RemoteKey
            | Self::RemoteRange
            | Self::RemoteRights
            | Self::RemoteDomain
            | Self::RemoteWrap => REM_ACCESS_ERR,
            Self::LocalFormat => LOC_QP_OP_ERR,
            Self::LocalKey
            | Self::LocalRange
            | Self::LocalRights
            | Self::LocalDomain
            | Self::LocalWrap => LOC_ACCESS_ERR,
            Self::Flushed => WR_FLUSH_ERR,
            Self::RetryExceeded => RETRY_EXC_ERR,
            Self::LocalLength => LOC_LEN_ERR,
            Self::LocalProtection => LOC_PROT_ERR,
            Self::MemoryManagement => MW_BIND_ERR,
            Self::BadResponse => BAD_RESP_ERR,
            Self::LocalAccess => LOC_ACCESS_ERR,
            Self::RemoteInvalidRequest => REM_INV_REQ_ERR,
            Self::RemoteAccess => REM_ACCESS_ERR,
            Self::RemoteOperation => REM_OP_ERR,
            Self::RnrRetryExceeded => RNR_RETRY_EXC_ERR,
        }
    }

    /// The `vendor_err` that tells apart the causes behind one verbs status.
    pub const fn vendor_error(self) -> u32 {
        match self {
            Self::RemoteFormat => 0x01,
            Self::RemoteKey => 0x02,
            Self::RemoteRange => 0x03,
            Self::RemoteRights => 0x04,
            Self::RemoteDomain => 0x05,
            Self::RemoteWrap => 0x06,
            Self::LocalFormat => 0x20,
            Self::LocalReadDepth => 0x21,
            Self::LocalKey => 0x30,
            Self::LocalRange => 0x31,
            Self::LocalRights => 0x32,
            Self::LocalDomain => 0x33,
            Self::LocalWrap => 0x34,
            _ => 0,
        }
    }
}

/// What a completion with `opcode` and `status` reports. No unknown operation is a success.
#[inline(always)]
pub(crate) fn outcome(opcode: u8, status: Status) -> (Opcode, Status) {
    match (Opcode::try_from(u64::from(opcode)), status) {
        (Ok(opcode), status) => (opcode, status),
        (Err(_), Status::Success) => (Opcode::Send, Status::General),
        (Err(_), status) => (Opcode::Send, status),
    }
}

/// The sender of a datagram. It means nothing on other completions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    /// Its queue pair.
    pub qpn: Qpn,
    /// The service level that it used.
    pub service_level: u8,
    /// The kind of header at the start of the receive buffer.
    pub network: Network,
    /// The VLAN that it came on. Only an extended queue reports it.
    pub vlan: Option<u16>,
}

layout! {
    struct Raw[4] {
        owner: bool = OWNER,
        opcode: u8 = bytes(1, 1),
        source: Source = bytes(2, 1),
        status: u8 = bytes(3, 1),
        index: u16 = bytes(6, 2).big_endian(),
        qpn: Qpn = QPN,
        value: u32 = bytes(12, 4),
        length: u32 = bytes(16, 4).big_endian(),
        sender: u32 = bytes(28, 4).big_endian(),
    }

    struct RawSender[1] {
        qpn: Qpn = bits(0, 19, 0),
        service_level: u8 = bits(0, 27, 20),
        network: Network = bit(0, 31),
    }
}

/// The end of a send or receive request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's queue pair.
    pub qpn: Qpn,
    /// Which of its queues.
    pub source: Source,
    /// The free-running index of the request's entry, or its tag in a shared queue.
    pub index: u16,
    /// What was done. It means nothing unless `status` is [`Status::Success`].
    pub opcode: Opcode,
    /// How it ended.
    pub status: Status,
    /// The bytes transferred. For a datagram this includes the network header.
    pub length: u32,
    /// The immediate data or the invalidated key, where `opcode` has one; in the CPU's byte order.
    pub value: u32,
    /// Who sent a datagram.
    pub sender: Sender,
    /// The adapter's clock, if the queue is extended and was created with timestamps.
    pub timestamp: u64,
}

impl Completion {
    /// The immediate data that arrived, in the CPU's byte order.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(
            self.opcode,
            Opcode::ReceiveImmediate | Opcode::ReceiveWriteImmediate
        )
        .then_some(self.value)
    }

    /// The key that the sender invalidated.
    #[inline]
    pub fn invalidated(&self) -> Option<Key> {
        (self.opcode == Opcode::ReceiveInvalidate).then_some(Key(self.value))
    }

    /// Converts `value` to or from its stored form: a key is big-endian, immediate data is not.
    #[inline]
    fn reorder(opcode: u8, value: u32) -> u32 {
        match opcode == Opcode::ReceiveInvalidate as u8 {
            true => value.swap_bytes(),
            false => value,
        }
    }

    /// The entry's words, with the [owner bit](crate::ring::Depth::owner) of its lap.
    #[inline]
    pub fn encode(&self, owner: bool) -> [u64; 4] {
        let sender = RawSender {
            qpn: self.sender.qpn,
            service_level: self.sender.service_level,
            network: self.sender.network,
        };
        Raw {
            owner,
            opcode: self.opcode as u8,
            source: self.source,
            status: self.status as u8,
            index: self.index,
            qpn: self.qpn,
            value: Self::reorder(self.opcode as u8, self.value),
            length: self.length,
            sender: u32::get(&sender.encode(), bytes(0, 4)).unwrap_or(0),
        }
        .encode()
    }

    /// The completion in `words`.
    ///
    /// An unknown status or opcode still ends its request, as [`Status::General`] if it claimed
    /// success.
    #[inline]
    pub fn decode(words: &[u64]) -> Result<Self, Malformed> {
        let raw = Raw::decode(words)?;
        let sender = RawSender::decode(&[raw.sender.into()])?;
        let status = Status::try_from(u64::from(raw.status)).ok();
        let status = status.filter(|_| raw.status <= Status::RetryExceeded as u8);
        let (opcode, status) = outcome(raw.opcode, status.unwrap_or(Status::General));
        Ok(Self {
            qpn: raw.qpn,
            source: raw.source,
            index: raw.index,
            opcode,
            status,
            length: raw.length,
            value: Self::reorder(raw.opcode, raw.value),
            sender: Sender {
                qpn: sender.qpn,
                service_level: sender.service_level,
                network: sender.network,
                vlan: None,
            },
            timestamp: 0,
        })
    }
}
