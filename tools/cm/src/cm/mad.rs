// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages of the IB CM as they are on the wire (IBTA volume 1, sections 12.6 and 12.11).
//!
//! A field that packs several of the specification's is named after them, from the most
//! significant bits down.

use zerocopy::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::host::MAD_SIZE;
use crate::layout::layouts;

/// The base version, management class, class version and method (Send) of every CM MAD.
const CM_SEND: [u8; 4] = [1, 7, 2, 3];

/// The reasons for a REJ (section 12.6.7.2).
pub(crate) mod reason {
    pub(crate) const TIMEOUT: u16 = 4;
    pub(crate) const INVALID_SERVICE_ID: u16 = 8;
    pub(crate) const STALE_CONNECTION: u16 = 10;
    pub(crate) const INVALID_MTU: u16 = 26;
    pub(crate) const CONSUMER_DEFINED: u16 = 28;
    pub(crate) const VENDOR_OPTION_NOT_SUPPORTED: u16 = 35;
}

/// The statuses of a SIDR_REP.
pub(crate) mod sidr_status {
    pub(crate) const SUCCESS: u8 = 0;
    pub(crate) const UNSUPPORTED: u8 = 1;
    pub(crate) const REJECT: u8 = 2;
}

/// The message that an MRA or a REJ answers. It is in the top two bits of its byte.
pub(super) mod answers {
    pub(crate) const MASK: u8 = 3 << 6;
    pub(crate) const REQ: u8 = 0;
    pub(crate) const REP: u8 = 1 << 6;
    pub(crate) const OTHER: u8 = 2 << 6;
}

layouts! {
    Header[24] {
        class_and_method: [u8; 4],
        status: U16,
        class_specific: U16,
        tid: U64,
        attribute: U16,
        reserved: U16,
        modifier: U32,
    }
    /// The primary or alternate path of a REQ, as its sender sees it.
    ReqPath[44] {
        local_lid: U16,
        remote_lid: U16,
        local_gid: [u8; 16],
        remote_gid: [u8; 16],
        flow_label_rate: U32,
        traffic_class: u8,
        hop_limit: u8,
        sl_subnet_local: u8,
        ack_timeout: u8,
    }
    Req[232] {
        local_id: U32,
        vendor_id: U32,
        service_id: U64,
        ca_guid: U64,
        reserved: U32,
        qkey: U32,
        qpn: U24,
        responder_resources: u8,
        local_eecn: U24,
        initiator_depth: u8,
        remote_eecn: U24,
        remote_timeout_transport_flow_control: u8,
        starting_psn: U24,
        local_timeout_retry_count: u8,
        pkey: U16,
        mtu_rdc_rnr_retry_count: u8,
        max_retries_srq_extended_transport: u8,
        primary: ReqPath,
        alternate: ReqPath,
        private_data: [u8; 92],
    }
    Mra[232] {
        local_id: U32,
        remote_id: U32,
        answers: u8,
        service_timeout: u8,
        private_data: [u8; 222],
    }
    Rej[232] {
        local_id: U32,
        remote_id: U32,
        answers: u8,
        ari_length: u8,
        reason: U16,
        ari_guid: U64,
        ari_rest: [u8; 64],
        private_data: [u8; 148],
    }
    Rep[232] {
        local_id: U32,
        remote_id: U32,
        qkey: U32,
        qpn: U24,
        vendor_id_high: u8,
        eecn: U24,
        vendor_id_middle: u8,
        starting_psn: U24,
        vendor_id_low: u8,
        responder_resources: u8,
        initiator_depth: u8,
        ack_delay_failover_flow_control: u8,
        rnr_retry_count_srq: u8,
        ca_guid: U64,
        private_data: [u8; 196],
    }
    Rtu[232] { local_id: U32, remote_id: U32, private_data: [u8; 224] }
    Dreq[232] {
        local_id: U32,
        remote_id: U32,
        remote_qpn: U24,
        reserved: u8,
        private_data: [u8; 220],
    }
    Drep[232] { local_id: U32, remote_id: U32, private_data: [u8; 224] }
    SidrReq[232] {
        request_id: U32,
        pkey: U16,
        reserved: U16,
        service_id: U64,
        private_data: [u8; 216],
    }
    SidrRep[232] {
        request_id: U32,
        status: u8,
        information_length: u8,
        vendor_id_high: [u8; 2],
        qpn: U24,
        vendor_id_low: u8,
        service_id: U64,
        qkey: U32,
        information: [u8; 72],
        private_data: [u8; 136],
    }
    /// A big-endian number of 24 bits.
    U24[3] { bytes: [u8; 3] }
}

impl U24 {
    /// Keeps the low 24 bits of `value`.
    pub(super) fn new(value: u32) -> Self {
        let [_, bytes @ ..] = value.to_be_bytes();
        Self { bytes }
    }

    pub(super) fn get(self) -> u32 {
        let [high, middle, low] = self.bytes;
        u32::from_be_bytes([0, high, middle, low])
    }
}

/// The part of a MAD that follows the header.
pub(super) trait Body: IntoBytes + Immutable {
    const ATTRIBUTE: u16;

    /// Returns the whole MAD. The attribute modifier carries the ECE options.
    fn encode(&self, tid: u64, modifier: u32) -> [u8; MAD_SIZE] {
        let header = Header {
            class_and_method: CM_SEND,
            tid: tid.into(),
            attribute: Self::ATTRIBUTE.into(),
            modifier: modifier.into(),
            ..Header::new_zeroed()
        };
        let mut mad = [0; MAD_SIZE];
        let (start, rest) = mad.split_at_mut(size_of::<Header>());
        start.copy_from_slice(header.as_bytes());
        rest.copy_from_slice(self.as_bytes());
        mad
    }
}

macro_rules! messages {
    ($($name:ident = $attribute:literal),*) => {
        pub(super) enum Message {
            $($name($name)),*
        }

        $(impl Body for $name {
            const ATTRIBUTE: u16 = $attribute;
        })*

        /// Parses a MAD. Returns `None` if it is short or is not a supported CM message.
        pub(super) fn decode(mad: &[u8]) -> Option<(Header, Message)> {
            let (header, body) = Header::read_from_prefix(mad).ok()?;
            let message = match (header.class_and_method, header.attribute.get()) {
                $((CM_SEND, $attribute) => Message::$name($name::read_from_prefix(body).ok()?.0),)*
                _ => return None,
            };
            Some((header, message))
        }
    };
}

messages! {
    Req = 0x10, Mra = 0x11, Rej = 0x12, Rep = 0x13, Rtu = 0x14, Dreq = 0x15, Drep = 0x16,
    SidrReq = 0x17, SidrRep = 0x18
}
