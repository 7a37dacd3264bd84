// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extended CQEs, which are one block each.

use crate::{
    cmd::Network,
    cqe::{self, Completion, DatagramSource, Fields, Source, Status, SubnetSource},
    layout::{bit, bits, bytes, Span},
    ring::BLOCK_WORDS,
    Malformed, Qpn,
};

pub(crate) const QPN: Span = bytes(4, 3);

pub(super) const TIMESTAMP: Span = bytes(24, 8);
pub(super) const FIELDS: Fields = Fields {
    source: bits(0, 2, 0),
    opcode: bytes(1, 1),
    index: bytes(2, 2),
    qpn: QPN,
    status: bytes(7, 1),
    length: bytes(8, 4),
    invalidated: bytes(12, 4),
};

layout! {
    struct Raw[BLOCK_WORDS] {
        source: Source = FIELDS.source,
        owner: bool = cqe::OWNER,
        opcode: u8 = FIELDS.opcode,
        index: u16 = FIELDS.index,
        qpn: Qpn = QPN,
        // This is the `ib_wc_status` value itself, so that every verbs status can be reported.
        status: u32 = FIELDS.status,
        length: u32 = FIELDS.length,
        value: u32 = FIELDS.invalidated,
        sender: Qpn = bytes(16, 3),
        service_level: u8 = bits(19, 3, 0),
        network: Network = bit(19, 4),
        vlan: Option<u16> = bits(20, 11, 0).when(bit(19, 5)),
        has_grh: bool = bit(19, 7),
        slid: Option<u16> = bytes(20, 2).when(bit(19, 6)),
        path_bits: u8 = bytes(22, 1),
        pkey_index: u8 = bytes(23, 1),
        timestamp: u64 = TIMESTAMP,
    }
}

#[inline]
pub(super) fn encode(completion: &Completion, owner: bool) -> [u64; BLOCK_WORDS] {
    let subnet = completion.sender.infiniband;

    Raw {
        source: completion.source,
        owner,
        opcode: completion.opcode as u8,
        index: completion.index,
        qpn: completion.qpn,
        status: completion.status.verbs_status(),
        length: completion.length,
        value: completion.value,
        sender: completion.sender.qpn,
        service_level: completion.sender.service_level,
        network: completion.sender.network,
        vlan: completion.sender.vlan,
        has_grh: subnet.is_some_and(|it| it.has_grh),
        slid: subnet.map(|it| it.slid),
        path_bits: subnet.map_or(0, |it| it.path_bits),
        pkey_index: subnet.map_or(0, |it| it.pkey_index),
        timestamp: completion.timestamp,
    }
    .encode()
}

#[inline(always)]
pub(super) fn decode(words: &[u64]) -> Result<Completion, Malformed> {
    let raw = Raw::decode(words)?;
    let (opcode, status) = cqe::opcode_and_status(raw.opcode, Status::from_verbs(raw.status));
    Ok(Completion {
        qpn: raw.qpn,
        source: raw.source,
        index: raw.index,
        opcode,
        status,
        length: raw.length,
        value: raw.value,
        sender: DatagramSource {
            qpn: raw.sender,
            service_level: raw.service_level,
            network: raw.network,
            vlan: raw.vlan,
            infiniband: raw.slid.map(|slid| SubnetSource {
                slid,
                path_bits: raw.path_bits,
                pkey_index: raw.pkey_index,
                has_grh: raw.has_grh,
            }),
        },
        timestamp: raw.timestamp,
    })
}
