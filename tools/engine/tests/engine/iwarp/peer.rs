// SPDX-License-Identifier: GPL-2.0 OR MIT

//! iWARP between a device and a third-party device on the uplink, whose TCP stream the tests write
//! and read.

use std::time::Duration;

use ferrule_control::{Faults, Percent};
use ferrule_hw::Sge;
use ferrule_hw::cmd::Network;
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::ConnectIwarpQp;
use ferrule_testing::extended::Qp;
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::{Setup, guests_on};
use ferrule_testing::wr::{rdma_write, send, sub_sge};

use super::{LOCAL, new_qp};
use crate::roce_peer::{PEER, UPLINK};
use crate::tcp_socket::{ACK, Address, FIN, RST, Socket};

/// Returns a QP that is connected to the third-party device, its kernel's socket, and that device's
/// socket.
pub(crate) fn qp_to_peer(guest: &Guest, crc: bool) -> (Qp<'_>, [Socket<'_>; 2]) {
    let (qp, from) = (new_qp(guest), Address::of(guest, Network::Ipv4));
    let [kernel, device] = Socket::pair(guest, from, Address::new(UPLINK, PEER, 7174));
    device.reply(&kernel);
    guest.exec(ConnectIwarpQp {
        crc,
        ..kernel.handover(qp.qpn, false)
    });
    (qp, [kernel, device])
}

/// Builds an FPDU without a CRC from the parts of a DDP segment (RFC 5044, 4).
pub(crate) fn fpdu(parts: &[&[u8]]) -> Vec<u8> {
    let segment = parts.concat();
    let mut bytes = [
        &u16::try_from(segment.len()).unwrap().to_be_bytes()[..],
        &segment,
    ]
    .concat();
    bytes.resize(bytes.len().next_multiple_of(4) + 4, 0);
    bytes
}

/// Returns the FPDU of the first Send message in a stream (RFC 5041, 4.3).
pub(crate) fn first_send(data: &[u8]) -> Vec<u8> {
    fpdu(&[&[0x41, 0x43], &[0; 8], &[0, 0, 0, 1], &[0; 4], data])
}

/// Returns the FPDU of an RDMA Write with one segment (RFC 5041, 4.2).
pub(super) fn tagged(to: Sge, data: &[u8]) -> Vec<u8> {
    fpdu(&[
        &[0xc1, 0x40],
        &to.key.0.to_be_bytes(),
        &to.address.to_be_bytes(),
        data,
    ])
}

/// Returns the stream data that the third-party device has received.
fn stream(device: &Socket<'_>) -> Vec<u8> {
    device
        .take()
        .into_iter()
        .flat_map(|segment| segment.payload)
        .collect()
}

#[test]
fn requests_are_standard_fpdus_that_complete_when_tcp_acknowledges_them() {
    let [a, _] = guests_on(LOCAL);
    let (qp, [_, device]) = qp_to_peer(&a, false);
    let (message, there) = (a.pattern_mr(9), a.alloc_mr(9));
    qp.post_send(send(message));
    qp.post_send(rdma_write(message, there));
    let expected = [first_send(&pattern(9)), tagged(there, &pattern(9))];
    assert_eq!(stream(&device), expected.concat());
    for fpdu in expected {
        assert_eq!(qp.poll(), []);
        let next = &device.receive_next;
        next.set(next.get() + u32::try_from(fpdu.len()).unwrap());
        device.send(ACK, &[]);
        assert_eq!(qp.poll_statuses(), [Status::Success]);
    }
}

#[test]
fn the_longest_fpdu_is_placed_in_sges_that_all_cross_pages() {
    let [a, _] = guests_on(LOCAL);
    let (qp, [kernel, device]) = qp_to_peer(&a, false);
    let whole = a.alloc_mr(1 << 20);
    let length = |index| if index == 0 { 65_457 } else { 4 };
    let sge = |index: u64| sub_sge(whole, (15 - index) * 8192 + 4095, length(index));
    let inbox: Vec<_> = (0..16).map(sge).collect();
    qp.post_recv(&inbox);
    for piece in first_send(&pattern(65_517)).chunks(1447) {
        device.send(ACK, piece);
    }
    assert_eq!(qp.poll_one().length, 65_517);
    assert!(a.contents_of_all(&inbox) == pattern(65_517));
    assert_eq!(kernel.take(), []);
}

#[test]
fn the_last_message_completes_before_the_kernel_receives_the_fin() {
    let [a, _] = guests_on(LOCAL);
    let (qp, [kernel, device]) = qp_to_peer(&a, false);
    device.send(FIN | ACK, &first_send(b"bye"));
    assert_eq!(kernel.find_flag(FIN), None);
    (0..2).for_each(|_| qp.post_recv(&[a.alloc_mr(3)]));
    assert_eq!(qp.poll_statuses(), [Status::Success, Status::Flushed]);
    assert_eq!(kernel.find_flag(FIN), Some(kernel.receive_next.get()));
    assert_eq!(a.async_events(), []);
}

#[test]
fn a_wrong_crc_and_garbage_are_answered_by_a_terminate() {
    for (crc, cause, counts) in [(true, [0x20, 2], (1, 0)), (false, [0x11, 4], (0, 1))] {
        let [a, _] = guests_on(LOCAL);
        let (qp, [_, device]) = qp_to_peer(&a, crc);
        let target = a.alloc_mr(9);
        let mut bytes = tagged(target, &pattern(9));
        // Without a CRC, corrupt the DDP version instead.
        bytes[2] ^= if crc { 0 } else { 2 };
        device.send(ACK, &bytes);
        let answer = stream(&device);
        assert_eq!(
            (&answer[2..4], &answer[20..22]),
            (&[0x41, 0x47][..], &cause[..])
        );
        assert_eq!(a.async_events(), [(EventKind::QpRequestError, qp.qpn.0)]);
        let counters = a.wire_stats();
        assert_eq!((counters.crc_errors, counters.malformed_frames), counts);
        assert!(a.is_zero(target));
    }
}

#[test]
fn a_reset_a_truncated_fpdu_or_a_timeout_fails_the_qp() {
    let half = &first_send(&[1; 40])[..30];
    for (flags, bytes, flag) in [(RST, &[][..], RST), (FIN | ACK, half, FIN), (ACK, &[], RST)] {
        let [a, _] = guests_on(LOCAL);
        let (qp, [kernel, device]) = qp_to_peer(&a, false);
        (0..2).for_each(|_| qp.post_send(send(Sge::default())));
        a.run_until_idle();
        device.send(flags, bytes);
        a.run_for(Duration::from_secs(31));
        assert_eq!(qp.poll_statuses(), [Status::RetryExceeded, Status::Flushed]);
        assert_eq!(a.async_events(), [(EventKind::QpFatal, qp.qpn.0)]);
        assert_eq!(kernel.find_flag(flag), Some(kernel.receive_next.get()));
    }
}

#[test]
fn faults_skip_the_handshake_and_apply_to_an_offloaded_stream_both_ways() {
    let loss = Some(Percent(100.0));
    let rates = Some(Faults {
        loss,
        ..Faults::default()
    });
    let [a, _] = guests_on(Setup { rates, ..LOCAL });
    let (qp, [_, device]) = qp_to_peer(&a, false);
    let target = a.alloc_mr(9);
    device.send(ACK, &tagged(target, &pattern(9)));
    qp.post_send(send(a.pattern_mr(9)));
    assert!(stream(&device).is_empty() && a.is_zero(target));
}
