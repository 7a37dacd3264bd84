// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The conversion of a CQE to a `struct ibv_wc`.

use crate::sys::{self, ibv_wc};
use ferrule_hw::{
    Qpn,
    cmd::{Network, Service},
    cqe::{Completion, Opcode, PlainCompletion, PlainOperation, Source, Status},
    extended::Side,
};

#[inline]
fn opcode(opcode: Opcode) -> sys::ibv_wc_opcode {
    match opcode {
        Opcode::Send | Opcode::SendWithImmediate | Opcode::SendWithInvalidate => sys::IBV_WC_SEND,
        Opcode::Write | Opcode::WriteWithImmediate => sys::IBV_WC_RDMA_WRITE,
        Opcode::Read | Opcode::ReadWithInvalidate => sys::IBV_WC_RDMA_READ,
        Opcode::CompareSwap => sys::IBV_WC_COMP_SWAP,
        Opcode::FetchAdd => sys::IBV_WC_FETCH_ADD,
        Opcode::LocalInvalidate => sys::IBV_WC_LOCAL_INV,
        Opcode::BindWindow => sys::IBV_WC_BIND_MW,
        Opcode::AtomicWrite => sys::IBV_WC_ATOMIC_WRITE,
        Opcode::Flush => sys::IBV_WC_FLUSH,
        // libibverbs has no opcode for these operations.
        Opcode::RegisterRegion
        | Opcode::Noop
        | Opcode::Wait
        | Opcode::Enable
        | Opcode::Max
        | Opcode::Min
        | Opcode::Jump
        | Opcode::Branch
        | Opcode::Copy
        | Opcode::Calculate
        | Opcode::Add
        | Opcode::Swap
        | Opcode::Sum => sys::IBV_WC_DRIVER1,
        Opcode::Receive | Opcode::ReceiveImmediate | Opcode::ReceiveInvalidate => sys::IBV_WC_RECV,
        Opcode::ReceiveWriteImmediate => sys::IBV_WC_RECV_RDMA_WITH_IMM,
    }
}

/// Returns the `status`, `vendor_err` and `opcode` of a failed completion. It is out of line to
/// keep the success path short.
#[cold]
#[inline(never)]
fn failure(status: Status, received: bool, opcode: u32) -> (u32, u32, u32) {
    // The opcode of a failed completion is undefined in verbs, but applications use it to tell
    // sends from receives.
    let opcode = match (received, opcode & sys::IBV_WC_RECV != 0) {
        (true, false) => sys::IBV_WC_RECV,
        (false, true) => sys::IBV_WC_SEND,
        _ => opcode,
    };
    (status.verbs_status(), status.vendor_error(), opcode)
}

/// Builds the work completion for a WQE that is flushed in software.
pub(super) fn flushed(qpn: Qpn, side: Side, id: u64) -> ibv_wc {
    ibv_wc {
        wr_id: id,
        qp_num: qpn.0,
        status: sys::IBV_WC_WR_FLUSH_ERR,
        opcode: match side {
            Side::Send => sys::IBV_WC_SEND,
            Side::Receive => sys::IBV_WC_RECV,
        },
        ..ibv_wc::default()
    }
}

/// Returns the value to report in the `sl` field of a received datagram.
///
/// On RoCE, mlx5 reports the packet type in that field, and UCX drops every IPv4 datagram that
/// lacks the right type.
fn packet_type(network: Network) -> u8 {
    match network {
        Network::Ipv6 => 1,
        Network::Ipv4 => 2,
    }
}

/// Builds the work completion for a plain CQE, whose WQE had the `wr_id` `id`.
#[inline(always)]
pub(super) fn from_plain(cqe: &PlainCompletion, id: u64) -> ibv_wc {
    let mut wc = ibv_wc {
        wr_id: id,
        qp_num: cqe.qpn.0,
        byte_len: cqe.length,
        opcode: match cqe.operation {
            PlainOperation::Send => sys::IBV_WC_SEND,
            PlainOperation::Write => sys::IBV_WC_RDMA_WRITE,
            PlainOperation::Read => sys::IBV_WC_RDMA_READ,
            PlainOperation::Receive | PlainOperation::ReceiveInvalidate(_) => sys::IBV_WC_RECV,
        },
        ..ibv_wc::default()
    };
    if let PlainOperation::ReceiveInvalidate(key) = cqe.operation {
        (wc.wc_flags, wc.ex.invalidate_rkey) = (sys::IBV_WC_WITH_INV, key.0);
    }
    wc
}

/// Builds the work completion for a CQE, whose WQE had the `wr_id` `id` and was on a QP of
/// `service`.
#[inline]
pub(super) fn from_cqe(completion: &Completion, id: u64, service: Service) -> ibv_wc {
    let received = matches!(
        completion.source,
        Source::Receive | Source::Srq | Source::XrcSrq
    );
    let mut wc = ibv_wc {
        wr_id: id,
        qp_num: completion.qpn.0,
        opcode: opcode(completion.opcode),
        ..ibv_wc::default()
    };
    if completion.status != Status::Success {
        (wc.status, wc.vendor_err, wc.opcode) = failure(completion.status, received, wc.opcode);
        return wc;
    }

    wc.byte_len = completion.length;
    if !received {
        return wc;
    }
    if let Some(immediate) = completion.immediate() {
        wc.wc_flags |= sys::IBV_WC_WITH_IMM;
        wc.ex.imm_data = immediate.to_be();
    } else if let Some(key) = completion.invalidated() {
        wc.wc_flags |= sys::IBV_WC_WITH_INV;
        wc.ex.invalidate_rkey = key.0;
    }
    if service == Service::Datagram {
        let sender = &completion.sender;
        wc.src_qp = sender.qpn.0;
        if sender.infiniband.is_none_or(|it| it.has_grh) {
            wc.wc_flags |= sys::IBV_WC_GRH;
        }
        match sender.infiniband {
            None => wc.sl = packet_type(sender.network),
            Some(source) => {
                (wc.slid, wc.sl) = (source.slid, sender.service_level);
                (wc.dlid_path_bits, wc.pkey_index) = (source.path_bits, source.pkey_index.into());
            }
        }
    }
    wc
}

#[cfg(test)]
mod tests {
    use super::*;
    use ferrule_hw::cqe::DatagramSource;

    fn received(opcode: Opcode, status: Status, service: Service) -> ibv_wc {
        let completion = Completion {
            qpn: Qpn(5),
            source: Source::Receive,
            index: 0,
            opcode,
            status,
            length: 140,
            value: 0x0102_0304,
            sender: DatagramSource {
                qpn: Qpn(9),
                service_level: 3,
                ..DatagramSource::default()
            },
            timestamp: 0,
        };
        from_cqe(&completion, 77, service)
    }

    #[test]
    fn a_datagram_has_a_header_and_a_sender() {
        let wc = received(Opcode::Receive, Status::Success, Service::Datagram);
        assert_eq!((wc.wr_id, wc.qp_num, wc.byte_len), (77, 5, 140));
        assert_eq!((wc.wc_flags, wc.src_qp, wc.sl), (sys::IBV_WC_GRH, 9, 2));
        let wc = received(Opcode::Receive, Status::Success, Service::Reliable);
        assert_eq!((wc.wc_flags, wc.src_qp, wc.sl), (0, 0, 0));
    }

    #[test]
    fn immediate_data_is_in_network_order_and_a_key_is_not() {
        let fields = |opcode| {
            let wc = received(opcode, Status::Success, Service::Reliable);
            (wc.opcode, wc.wc_flags, wc.value())
        };
        assert_eq!(
            fields(Opcode::ReceiveWriteImmediate),
            (
                sys::IBV_WC_RECV_RDMA_WITH_IMM,
                sys::IBV_WC_WITH_IMM,
                [1, 2, 3, 4]
            )
        );
        assert_eq!(
            fields(Opcode::ReceiveInvalidate),
            (
                sys::IBV_WC_RECV,
                sys::IBV_WC_WITH_INV,
                0x0102_0304_u32.to_ne_bytes()
            )
        );
    }

    #[test]
    fn a_failed_receive_is_a_receive_with_no_data() {
        let wc = received(Opcode::Write, Status::LocalRange, Service::Datagram);
        assert_eq!(
            (wc.status, wc.vendor_err),
            (sys::IBV_WC_LOC_ACCESS_ERR, 0x31)
        );
        assert_eq!(
            (wc.opcode, wc.wc_flags, wc.byte_len),
            (sys::IBV_WC_RECV, 0, 0)
        );
    }
}
