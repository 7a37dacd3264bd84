// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queue entries (CQEs). A base CQE is one block, and is big-endian except for the
//! immediate data.

mod plain;

pub(crate) use plain::Fields;
pub use plain::{PlainCompletion, PlainOperation};

use crate::{
    ids::Network,
    layout::{bit, bits, bytes, Field, Span},
    Key, Malformed, Qpn, Srqn,
};

pub(crate) const OWNER: Span = bit(0, 7);
pub(crate) const QPN: Span = bytes(8, 4).big_endian();
pub(crate) const FIELDS: Fields = Fields {
    opcode: bytes(1, 1),
    source: bytes(2, 1),
    status: bytes(3, 1),
    index: bytes(6, 2).big_endian(),
    qpn: QPN,
    invalidated: bytes(12, 4).big_endian(),
    length: bytes(16, 4).big_endian(),
};

codes! {
    /// The kind of queue to which a completed WQE was posted.
    pub enum Source {
        /// A send queue.
        Send = 0,
        /// A receive queue.
        Receive = 1,
        /// The command queue.
        Command = 2,
        /// Extended: an SRQ.
        Srq = 3,
        /// Extended: an XRC SRQ; see [`Completion::xrc_srqn`].
        XrcSrq = 4,
    }

    /// The opcode of a send WQE or of a CQE.
    pub enum Opcode {
        /// RDMA write.
        Write = 0,
        /// RDMA read.
        Read = 1,
        /// Send.
        Send = 2,
        /// Send with immediate data.
        SendWithImmediate = 3,
        /// A send was received.
        Receive = 4,
        /// An RDMA write with immediate data was received.
        ReceiveWriteImmediate = 5,
        /// A send with invalidate was received.
        ReceiveInvalidate = 6,
        /// RDMA write with immediate data.
        WriteWithImmediate = 9,
        /// A send with immediate data was received.
        ReceiveImmediate = 12,
        /// Send with invalidate.
        SendWithInvalidate = 13,
        /// Fast registration of an MR.
        RegisterRegion = 14,
        /// Local invalidate.
        LocalInvalidate = 15,
        /// RDMA read that invalidates a local key when it completes.
        ReadWithInvalidate = 16,
        /// Atomic compare and swap.
        CompareSwap = 17,
        /// Atomic fetch and add.
        FetchAdd = 18,
        /// Extended: memory window bind.
        BindWindow = 0x20,
        /// Extended: ATOMIC WRITE of one word.
        AtomicWrite = 0x21,
        /// Extended: FLUSH of remote memory.
        Flush = 0x22,
        /// Chains: NOOP, which does nothing.
        Noop = 0x23,
        /// Chains: WAIT, which waits until a CQ has had a number of completions.
        Wait = 0x24,
        /// Chains: ENABLE, which lets a managed queue run.
        Enable = 0x25,
        /// Chains: MAX, an atomic maximum on a local word.
        Max = 0x26,
        /// Chains: MIN, an atomic minimum on a local word.
        Min = 0x27,
        /// Chains: JUMP, which continues a managed SQ at another WQE.
        Jump = 0x28,
        /// Chains: BRANCH, which is a JUMP with a condition.
        Branch = 0x29,
        /// Chains: COPY, a copy within local memory.
        Copy = 0x2a,
        /// Chains: CALC, which applies an operator to two local numbers.
        Calculate = 0x2b,
        /// Chains: ADD, an atomic addition or subtraction on a local word.
        Add = 0x2c,
        /// Chains: SWAP, a compare and swap of local memory.
        Swap = 0x2d,
        /// Chains: SUM, which adds one local array to another.
        Sum = 0x2e,
    }

    /// The status of a CQE. The statuses marked "Extended" appear only on extended CQs.
    pub enum Status {
        /// The work request succeeded.
        Success = 0,
        /// The work request failed for a reason that has no more specific status.
        General = 1,
        /// The responder's receive WQE was malformed or too short.
        RemoteFormat = 2,
        /// The R_Key is not valid at the responder.
        RemoteKey = 3,
        /// The range is outside the responder's MR.
        RemoteRange = 4,
        /// The responder's MR does not allow the access.
        RemoteRights = 5,
        /// The responder's MR belongs to another PD.
        RemoteDomain = 6,
        /// The remote range wraps around the address space.
        RemoteWrap = 7,
        /// The send WQE was malformed.
        LocalFormat = 8,
        /// The QP's limit on outstanding RDMA reads is zero.
        LocalReadDepth = 9,
        /// The L_Key is not valid.
        LocalKey = 10,
        /// The range is outside the local MR.
        LocalRange = 11,
        /// The local MR does not allow the access.
        LocalRights = 12,
        /// The local MR belongs to another PD.
        LocalDomain = 13,
        /// The local range wraps around the address space.
        LocalWrap = 14,
        /// The QP entered the error state before the work request completed.
        Flushed = 15,
        /// The peer did not respond within the retry count.
        RetryExceeded = 16,
        /// Extended: the message is too long, or the receive buffer is too short.
        LocalLength = 0x41,
        /// Extended: a local MR does not allow the access.
        LocalProtection = 0x44,
        /// Extended: a fast registration, a memory window bind or a local invalidate failed.
        MemoryManagement = 0x46,
        /// Extended: the response does not match the request.
        BadResponse = 0x47,
        /// Extended: an incoming RDMA write with immediate data was denied access to its target.
        LocalAccess = 0x48,
        /// Extended: the responder rejected the request as invalid.
        RemoteInvalidRequest = 0x49,
        /// Extended: the responder denied access to its memory.
        RemoteAccess = 0x4a,
        /// Extended: the responder had an internal error.
        RemoteOperation = 0x4b,
        /// Extended: the responder had no receive WQE within the RNR retry count.
        RnrRetryExceeded = 0x4d,
    }
}

// The values of `enum ib_wc_status`.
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
    /// Converts an `ib_wc_status` value. One that has no equivalent becomes [`Self::General`].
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

    /// Returns the closest value of `enum ib_wc_status`, which is the same in `enum ibv_wc_status`.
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

    /// Returns the `vendor_err` value, which distinguishes statuses that share one verbs status.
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

/// Decodes a CQE's opcode, and returns it with the status to report. A CQE with an unknown opcode
/// is never reported as a success.
#[inline(always)]
pub(crate) fn opcode_and_status(opcode: u8, status: Status) -> (Opcode, Status) {
    match (Opcode::try_from(u64::from(opcode)), status) {
        (Ok(opcode), status) => (opcode, status),
        (Err(_), Status::Success) => (Opcode::Send, Status::General),
        (Err(_), status) => (Opcode::Send, status),
    }
}

/// The source of a received datagram. It is undefined in other CQEs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DatagramSource {
    /// The source QP number.
    pub qpn: Qpn,
    /// The datagram's service level.
    pub service_level: u8,
    /// The IP version of the header in the GRH area of the receive buffer.
    pub network: Network,
    /// The datagram's VLAN ID. Only an extended CQ reports it.
    pub vlan: Option<u16>,
    /// Present in InfiniBand mode, where `network` and `vlan` have no meaning.
    pub infiniband: Option<SubnetSource>,
}

/// How a datagram has arrived from an InfiniBand subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubnetSource {
    /// The source LID.
    pub slid: u16,
    /// The low bits of the destination LID, as many as the port's LMC covers.
    pub path_bits: u8,
    /// The entry of the P_Key table that has admitted the datagram.
    pub pkey_index: u8,
    /// Whether the first 40 bytes of the receive buffer hold a GRH.
    pub has_grh: bool,
}

layout! {
    struct Raw[4] {
        owner: bool = OWNER,
        opcode: u8 = FIELDS.opcode,
        source: Source = FIELDS.source,
        status: u8 = FIELDS.status,
        index: u16 = FIELDS.index,
        qpn: Qpn = QPN,
        value: u32 = bytes(12, 4),
        length: u32 = FIELDS.length,
        sender: u32 = bytes(28, 4).big_endian(),
    }

    struct RawSender[1] {
        qpn: Qpn = bits(0, 19, 0),
        service_level: u8 = bits(0, 27, 20),
        network: Network = bit(0, 31),
    }
}

/// A decoded CQE for a send or receive WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The number of the WQE's QP.
    pub qpn: Qpn,
    /// The kind of queue to which the WQE was posted.
    pub source: Source,
    /// The free-running index of the WQE or, for an SRQ, its tag.
    pub index: u16,
    /// The opcode. It is undefined unless `status` is [`Status::Success`].
    pub opcode: Opcode,
    /// The completion status.
    pub status: Status,
    /// The number of bytes transferred. For a datagram this includes the GRH.
    pub length: u32,
    /// The immediate data or the invalidated R_Key, in host byte order, if `opcode` has one.
    pub value: u32,
    /// The source of a received datagram.
    pub sender: DatagramSource,
    /// The adapter's clock at completion, if the CQ is extended and was created with timestamps.
    pub timestamp: u64,
}

impl Completion {
    /// Returns the number of the WQE's SRQ, if that is an XRC SRQ. It takes the place of a
    /// datagram's source QP number.
    #[inline]
    pub fn xrc_srqn(&self) -> Option<Srqn> {
        (self.source == Source::XrcSrq).then_some(Srqn(self.sender.qpn.0))
    }

    /// Returns the immediate data that was received, if any, in host byte order.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(
            self.opcode,
            Opcode::ReceiveImmediate | Opcode::ReceiveWriteImmediate
        )
        .then_some(self.value)
    }

    /// Returns the R_Key that a send with invalidate has invalidated, if any.
    #[inline]
    pub fn invalidated(&self) -> Option<Key> {
        (self.opcode == Opcode::ReceiveInvalidate).then_some(Key(self.value))
    }

    /// Converts `value` to or from its byte order in the CQE. An R_Key is big-endian, and immediate
    /// data is little-endian.
    #[inline]
    fn reorder(opcode: u8, value: u32) -> u32 {
        match opcode == Opcode::ReceiveInvalidate as u8 {
            true => value.swap_bytes(),
            false => value,
        }
    }

    /// Encodes the CQE, with the given [owner bit](crate::ring::Depth::owner).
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

    /// Decodes the base CQE in `words`.
    ///
    /// A CQE with an unknown status or opcode still completes its WQE. It is reported as
    /// [`Status::General`] if its status is unknown or claims success.
    #[inline]
    pub fn decode(words: &[u64]) -> Result<Self, Malformed> {
        let raw = Raw::decode(words)?;
        let sender = RawSender::decode(&[raw.sender.into()])?;
        let status = Status::try_from(u64::from(raw.status)).ok();
        let status = status.filter(|_| raw.status <= Status::RetryExceeded as u8);
        let (opcode, status) = opcode_and_status(raw.opcode, status.unwrap_or(Status::General));
        Ok(Self {
            qpn: raw.qpn,
            source: raw.source,
            index: raw.index,
            opcode,
            status,
            length: raw.length,
            value: Self::reorder(raw.opcode, raw.value),
            sender: DatagramSource {
                qpn: sender.qpn,
                service_level: sender.service_level,
                network: sender.network,
                vlan: None,
                infiniband: None,
            },
            timestamp: 0,
        })
    }
}
