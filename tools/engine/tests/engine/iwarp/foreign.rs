// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A function and a foreign device on its uplink, whose bytes the tests write and read.

use std::time::Duration;

use ferrule_hw::Sge;
use ferrule_hw::cmd::Network;
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::extended::ConnectIwarpQp;

use super::{LOCAL, new_qp};
use crate::socket::{ACK, Address, FIN, RST, Socket};
use ferrule_fabric::{FaultRates, Percent};
use ferrule_testing::base::{send, write};
use ferrule_testing::extended::{Qp, joined, part};
use ferrule_testing::guest::{Guest, pattern};
use ferrule_testing::setup::{Setup, guests_on};

/// Returns a queue pair that has connected to the device, its kernel's socket, and the device's.
pub(crate) fn towards(guest: &Guest, crc: bool) -> (Qp<'_>, [Socket<'_>; 2]) {
    let (qp, from) = (new_qp(guest), Address::of(guest, Network::Ipv4));
    let [kernel, device] = Socket::pair(guest, from, Address::FOREIGN);
    device.reply(&kernel);
    guest.must(ConnectIwarpQp {
        crc,
        ..kernel.handover(qp.qpn, false)
    });
    (qp, [kernel, device])
}

/// Frames a DDP segment, with no CRC (RFC 5044, 4).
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

/// Returns a stream's first send (RFC 5041, 4.3).
pub(crate) fn first_send(data: &[u8]) -> Vec<u8> {
    fpdu(&[&[0x41, 0x43], &[0; 8], &[0, 0, 0, 1], &[0; 4], data])
}

/// Returns a write of one segment (RFC 5041, 4.2).
pub(super) fn tagged(to: Sge, data: &[u8]) -> Vec<u8> {
    fpdu(&[
        &[0xc1, 0x40],
        &to.key.0.to_be_bytes(),
        &to.address.to_be_bytes(),
        data,
    ])
}

/// Takes the bytes that have come to the device.
fn stream(device: &Socket<'_>) -> Vec<u8> {
    device
        .take()
        .into_iter()
        .flat_map(|it| it.payload)
        .collect()
}

#[test]
fn requests_are_standard_fpdus_that_complete_when_tcp_acknowledges_them() {
    let [a, _] = guests_on(LOCAL);
    let (qp, [_, device]) = towards(&a, false);
    let (message, there) = (a.message(9), a.buffer(9));
    qp.post(send(message));
    qp.post(write(message, there));
    let expected = [first_send(&pattern(9)), tagged(there, &pattern(9))];
    assert_eq!(stream(&device), expected.concat());
    for fpdu in expected {
        assert_eq!(qp.poll(), []);
        let next = &device.receive_next;
        next.set(next.get() + u32::try_from(fpdu.len()).unwrap());
        device.send(ACK, &[]);
        assert_eq!(qp.statuses(), [Status::Success]);
    }
}

#[test]
fn the_longest_fpdu_is_placed_in_elements_that_all_cross_pages() {
    let [a, _] = guests_on(LOCAL);
    let (qp, [kernel, device]) = towards(&a, false);
    let whole = a.buffer(1 << 20);
    let length = |index| if index == 0 { 65_457 } else { 4 };
    let place = |index: u64| part(whole, (15 - index) * 8192 + 4095, length(index));
    let inbox: Vec<_> = (0..16).map(place).collect();
    qp.receive(&inbox);
    for piece in first_send(&pattern(65_517)).chunks(1447) {
        device.send(ACK, piece);
    }
    assert_eq!(qp.completion().length, 65_517);
    assert!(joined(&a, &inbox) == pattern(65_517));
    assert_eq!(kernel.take(), []);
}

#[test]
fn the_last_message_completes_before_the_kernel_hears_the_fin() {
    let [a, _] = guests_on(LOCAL);
    let (qp, [kernel, device]) = towards(&a, false);
    device.send(FIN | ACK, &first_send(b"bye"));
    assert_eq!(kernel.hears(FIN), None);
    (0..2).for_each(|_| qp.receive(&[a.buffer(3)]));
    assert_eq!(qp.statuses(), [Status::Success, Status::Flushed]);
    assert_eq!(kernel.hears(FIN), Some(kernel.receive_next.get()));
    assert_eq!(a.async_events(), []);
}

#[test]
fn a_wrong_crc_and_garbage_are_answered_by_a_terminate() {
    for (crc, cause, counts) in [(true, [0x20, 2], (1, 0)), (false, [0x11, 4], (0, 1))] {
        let [a, _] = guests_on(LOCAL);
        let (qp, [_, device]) = towards(&a, crc);
        let target = a.buffer(9);
        let mut bytes = tagged(target, &pattern(9));
        // The version of DDP.
        bytes[2] ^= if crc { 0 } else { 2 };
        device.send(ACK, &bytes);
        let answer = stream(&device);
        assert_eq!(
            (&answer[2..4], &answer[20..22]),
            (&[0x41, 0x47][..], &cause[..])
        );
        assert_eq!(a.async_events(), [(EventKind::QpRequestError, qp.qpn.0)]);
        let counters = a.counters();
        assert_eq!((counters.crc_errors, counters.malformed_frames), counts);
        assert!(a.is_zero(target));
    }
}

#[test]
fn a_peer_that_resets_stops_short_or_falls_silent_fails_the_queue_pair() {
    let half = &first_send(&[1; 40])[..30];
    for (flags, bytes, heard) in [(RST, &[][..], RST), (FIN | ACK, half, FIN), (ACK, &[], RST)] {
        let [a, _] = guests_on(LOCAL);
        let (qp, [kernel, device]) = towards(&a, false);
        (0..2).for_each(|_| qp.post(send(Sge::default())));
        a.run();
        device.send(flags, bytes);
        a.run_for(Duration::from_secs(31));
        assert_eq!(qp.statuses(), [Status::RetryExceeded, Status::Flushed]);
        assert_eq!(a.async_events(), [(EventKind::QpFatal, qp.qpn.0)]);
        assert_eq!(kernel.hears(heard), Some(kernel.receive_next.get()));
    }
}

#[test]
fn faults_spare_the_handshake_and_strike_an_offloaded_stream_both_ways() {
    let loss = Some(Percent(100.0));
    let rates = Some(FaultRates {
        loss,
        ..FaultRates::default()
    });
    let [a, _] = guests_on(Setup { rates, ..LOCAL });
    let (qp, [_, device]) = towards(&a, false);
    let target = a.buffer(9);
    device.send(ACK, &tagged(target, &pattern(9)));
    qp.post(send(a.message(9)));
    assert!(stream(&device).is_empty() && a.is_zero(target));
}
