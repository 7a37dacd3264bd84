// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every cause of a Terminate, and which work request it fails. A cause is written as on the wire:
//! one hex digit for the layer, one for the error type, and two for the error code.

use std::time::Duration;

use ferrule_transport::SendError::{
    BadResponse, Flushed, LocalLength, LocalOperation, LocalProtection, MemoryManagement,
    RemoteAccess, RemoteInvalidRequest, RemoteOperation, RnrRetryExceeded,
};
use ferrule_transport::iwarp::{Cause, Config, Failure, Header};
use ferrule_transport::{
    AccessError, Atomic, ImmOrInv, MAX_MESSAGE, Operation, Permissions, ReceiveError,
    ResponderError, Rkey, SendError, WorkRequest,
};

use crate::host::{MEMORY, at, flush, work};
use crate::link::{CONFIG, End, LINKS, Link, hex, raw};
use crate::protocol::RECEIVE_TIMEOUT;

const INVALID: Failure = Failure::Responder(ResponderError::InvalidRequest);

fn cause(number: u16) -> Cause {
    let [class, code] = number.to_be_bytes();
    let (layer, kind) = (class >> 4, class & 0xf);
    Cause { layer, kind, code }
}

fn send(length: u32) -> WorkRequest {
    work(Operation::Send(ImmOrInv::None), length)
}

fn write(address: u32, length: u32) -> WorkRequest {
    work(Operation::Write(at(address), None), length)
}

fn read(length: u32) -> WorkRequest {
    work(Operation::Read(at(0)), length)
}

fn add(address: u32) -> WorkRequest {
    work(Operation::Atomic(at(address), Atomic::FetchAdd(1)), 8)
}

/// Checks on each link that the peer rejects `request`, which is posted between two valid ones.
/// Returns that peer.
fn assert_refused(
    request: WorkRequest,
    prepare: impl Fn(&mut End),
    number: u16,
    error: SendError,
) -> End {
    let [.., peer] = LINKS.map(|link| {
        let mut a = End::new(CONFIG, &[send(0), request, send(0)]);
        let mut b = End::new(CONFIG, &[]);
        b.host().receives.extend([150; 3]);
        prepare(&mut b);
        link.settle(&mut a, &mut b);
        let failure = Failure::Terminated(cause(number));
        assert_eq!(a.endpoint.failure(), Some(failure), "{request:?}, {link:?}");
        assert_eq!(a.results()[..2], [Ok(()), Err(error)], "{link:?}");
        assert!(a.results()[2..].iter().all(|rest| *rest == Err(Flushed)));
        assert_eq!(a.results().len(), a.host().fetched);
        assert!(a.offer().is_none() && b.offer().is_none());
        b
    });
    peer
}

/// Checks that `end` has failed, and has only a Terminate left to send.
fn assert_terminates(end: &mut End, number: u16, failure: Failure) {
    assert_eq!(end.endpoint.failure(), Some(failure), "{number:04x}");
    let header = end.endpoint.take_terminate();
    assert!(
        matches!(header, Some(Header::Terminate(terminate)) if terminate.cause == cause(number)),
        "{number:04x}: {header:x?}"
    );
    assert!(end.offer().is_none());
}

#[test]
fn each_access_error_has_its_code() {
    for (access_error, placing, asking, error) in [
        (AccessError::Key, 0x1100, 0x0100, RemoteAccess),
        (AccessError::Bounds, 0x1101, 0x0101, RemoteAccess),
        (AccessError::Rights, 0x0102, 0x0102, RemoteAccess),
        (AccessError::Domain, 0x1102, 0x0103, RemoteAccess),
        (AccessError::Wrap, 0x1103, 0x0104, RemoteAccess),
        (AccessError::Unreachable, 0x01ff, 0x01ff, RemoteOperation),
    ] {
        for (request, number) in [
            (write(0, 250), placing),
            (read(9), asking),
            (add(0), asking),
        ] {
            let prepare = |end: &mut End| end.machine.access_error = Some(access_error);
            let peer = assert_refused(request, prepare, number, error);
            let failure = Failure::Responder(ResponderError::Access(access_error));
            assert_eq!(peer.endpoint.failure(), Some(failure));
        }
    }
}

#[test]
fn each_permission_is_needed() {
    for (request, [read, write, atomic]) in [
        (read(1), [false, true, true]),
        (write(0, 1), [true, false, true]),
        (add(0), [true, true, false]),
    ] {
        let permissions = Permissions {
            read,
            write,
            atomic,
            flush: true,
        };
        let prepare = |end: &mut End| end.endpoint.set_permissions(permissions);
        assert_refused(request, prepare, 0x0102, RemoteAccess);
    }
}

#[test]
fn a_receive_that_fails_says_why_at_both_ends() {
    let key = AccessError::Key;
    let invalidate = work(Operation::Send(ImmOrInv::Invalidate(Rkey(1))), 0);
    for (request, here, number, there) in [
        (
            send(151),
            ReceiveError::Length,
            0x1205,
            RemoteInvalidRequest,
        ),
        (
            send(1),
            ReceiveError::Protection(key),
            0x02ff,
            RemoteOperation,
        ),
        (
            invalidate,
            ReceiveError::Invalidation(key),
            0x0109,
            RemoteAccess,
        ),
    ] {
        let access_error = (here != ReceiveError::Length).then_some(key);
        let prepare = |end: &mut End| end.machine.access_error = access_error;
        let mut peer = assert_refused(request, prepare, number, there);
        assert_eq!(peer.host().received[1..], [Err(here)]);
        let failure = Failure::Responder(ResponderError::Receive(here));
        assert_eq!(peer.endpoint.failure(), Some(failure));
    }
}

#[test]
fn a_misaligned_atomic_and_a_read_beyond_the_ird_are_invalid() {
    assert_refused(add(4), |_| {}, 0x0207, RemoteInvalidRequest);

    let mut a = End::new(CONFIG, &[read(1), send(0), add(0), read(1)]);
    let mut b = End::new(Config { ird: 2, ..CONFIG }, &[]);
    b.host().receives.push_back(0);
    Link::Wire { crc: true }.settle(&mut a, &mut b);
    assert_eq!(
        a.endpoint.failure(),
        Some(Failure::Terminated(cause(0x0207)))
    );
    assert_eq!(
        a.results(),
        [Flushed, Flushed, Flushed, RemoteInvalidRequest].map(Err)
    );
}

#[test]
fn a_message_waits_four_seconds_for_a_receive() {
    let notify = work(Operation::Write(at(0), Some(1)), 250);
    for (link, request) in LINKS
        .into_iter()
        .flat_map(|link| [(link, send(1)), (link, notify)])
    {
        let (mut a, mut b) = (End::new(CONFIG, &[request]), End::new(CONFIG, &[]));
        for second in 1..=5 {
            assert_eq!(a.results(), []);
            b.now = Duration::from_secs(second);
            b.endpoint.expire(b.now, &mut b.machine);
            link.settle(&mut a, &mut b);
            let deadline = (second < 5).then_some(Duration::from_secs(1) + RECEIVE_TIMEOUT);
            assert_eq!(b.endpoint.deadline(), deadline);
        }
        assert_eq!(
            a.endpoint.failure(),
            Some(Failure::Terminated(cause(0x1202)))
        );
        assert_eq!(a.results(), [Err(RnrRetryExceeded)]);
    }
}

#[test]
fn a_terminate_fails_the_longer_of_two_writes_to_one_address() {
    for link in LINKS {
        let requests = [8, 100, 150, 8].map(|length| write(MEMORY - 120, length));
        let (mut a, mut b) = (End::new(CONFIG, &requests), End::new(CONFIG, &[]));
        link.settle(&mut a, &mut b);
        assert_eq!(a.results()[..3], [Ok(()), Ok(()), Err(RemoteAccess)]);
    }
}

#[test]
fn a_terminate_for_a_completed_wqe_blames_no_other() {
    let mut a = End::new(CONFIG, &[write(MEMORY, 1)]);
    let mut b = End::new(CONFIG, &[]);
    a.write_all(true);
    a.acknowledge(a.stream.len());
    a.host().requests.extend([write(0, 1), send(0)]);
    Link::Wire { crc: true }.settle(&mut a, &mut b);
    assert_eq!(a.results(), [Ok(()), Err(Flushed), Err(Flushed)]);
    assert_eq!(
        a.endpoint.failure(),
        Some(Failure::Terminated(cause(0x1101)))
    );
}

#[test]
fn deregistering_an_mr_terminates_a_read_of_it() {
    let (mut a, mut b) = (End::new(CONFIG, &[read(250)]), End::new(CONFIG, &[]));
    assert!(a.deliver_to(&mut b) && b.deliver_to(&mut a));
    b.host().revoked = true;
    Link::Local.settle(&mut a, &mut b);
    assert_eq!(
        a.endpoint.failure(),
        Some(Failure::Terminated(cause(0x0100)))
    );
    assert_eq!(a.results(), [Err(RemoteAccess)]);
}

#[test]
fn a_local_error_waits_for_earlier_requests_and_tells_the_peer() {
    let key = AccessError::Key;
    for (request, error) in [
        (write(0, 1), LocalProtection(key)),
        (
            work(Operation::Local, 0),
            MemoryManagement(AccessError::Rights),
        ),
        (send(MAX_MESSAGE + 1), LocalLength),
        (
            WorkRequest {
                length: 4,
                ..add(0)
            },
            LocalLength,
        ),
        (work(Operation::AtomicWrite(at(0), 0), 8), LocalOperation),
        (work(Operation::Flush(flush(0, 8)), 0), LocalOperation),
    ] {
        for link in LINKS {
            let mut a = End::new(CONFIG, &[read(250), request, send(0)]);
            let mut b = End::new(CONFIG, &[]);
            (a.host().unreadable, a.host().refused) = (Some(1), Some(1));
            link.settle(&mut a, &mut b);
            assert_eq!(a.results(), [Ok(()), Err(error)]);
            assert_eq!(a.endpoint.failure(), Some(Failure::Request(error)));
            assert_eq!(b.endpoint.failure(), Some(Failure::Terminated(cause(0))));
        }
    }

    let mut a = End::new(Config { ord: 0, ..CONFIG }, &[read(1)]);
    a.endpoint.transmit(1, &mut a.machine);
    assert_terminates(&mut a, 0, Failure::Request(LocalOperation));

    for request in [read(1), add(0)] {
        let (mut a, mut b) = (End::new(CONFIG, &[request]), End::new(CONFIG, &[]));
        a.machine.access_error = Some(key);
        assert!(a.deliver_to(&mut b) && b.deliver_to(&mut a));
        assert_terminates(&mut a, 0, Failure::Request(LocalProtection(key)));
    }
}

#[test]
fn each_malformed_segment_has_its_code() {
    let read = |ddp: &str, length: &str| {
        format!("{ddp} 00000001 0000000000000000 {length} 00001200 0000000000000000")
    };
    let first = "4141 00000000 00000001 00000001 00000000";
    let swap = format!(
        "414a 00000000 00000001 00000001 00000000 00000001 {:096}",
        0
    );
    let cases: [(u16, &str); 22] = [
        (0x1104, "c240 00001200 0000000000000000"),
        (0x1206, "4043 00000000 00000000 00000001 00000000"),
        (0x0205, "4183 00000000 00000000 00000001 00000000"),
        (0x0206, "414c 00000000 00000000 00000001 00000000"),
        (0x0206, "4140 00000000 00000000 00000001 00000000"),
        (0x0206, "c143 00001200 0000000000000000"),
        (0x0206, &swap),
        (0x0207, ""),
        (0x0207, "c140 00001200 00000000000000"),
        (0x0207, "4143 00000000 00000000 00000001 000000"),
        (0x0207, first),
        (0x0207, &read(first, "80000001")),
        (
            0x0207,
            "0148 00000000 00000000 00000001 00000000 0000000000000000",
        ),
        (0x1201, "4143 00000000 00000001 00000001 00000000"),
        (
            0x1201,
            &read("4141 00000000 00000000 00000001 00000000", "00000001"),
        ),
        (0x1203, "4143 00000000 00000000 00000002 00000000"),
        (
            0x1203,
            &read("4141 00000000 00000001 00000000 00000000", "00000001"),
        ),
        (0x1204, "4143 00000000 00000000 00000001 00000001"),
        (
            0x1204,
            &read("4141 00000000 00000001 00000001 00000004", "00000001"),
        ),
        (
            0x1205,
            "4148 00000000 00000000 00000001 00000000 0000000000000000 00",
        ),
        // These two responses match no request.
        (0x1100, "c142 ffffff00 0000000100000000 00"),
        (
            0x1202,
            "414b 00000000 00000003 00000001 00000000 00000001 0000000000000000",
        ),
    ];
    for (number, segment) in cases {
        let mut end = End::new(CONFIG, &[]);
        end.host().receives.push_back(100);
        end.feed(&raw(&hex(segment)));
        assert_terminates(&mut end, number, INVALID);
        assert_eq!(end.host().receives.len(), 1);
    }
}

#[test]
fn immediate_data_cannot_end_a_send() {
    let mut end = End::new(CONFIG, &[]);
    end.host().receives.push_back(100);
    end.feed(&raw(&hex("0143 00000000 00000000 00000001 00000000 01")));
    end.feed(&raw(&hex(
        "4148 00000000 00000000 00000001 00000000 0000000000000000",
    )));
    assert_terminates(&mut end, 0x1204, INVALID);
    assert_eq!(end.host().received, []);
}

#[test]
fn a_response_must_fit_its_request() {
    let atomic = |numbers| format!("414b 00000000 00000003 {numbers} 0000000000000000");
    let cases: [(WorkRequest, u16, &str); 8] = [
        (read(2), 0x1100, "c142 00001200 0000000100000000 0102"),
        (read(2), 0x1101, "c142 ffffff00 0000000200000000 0102"),
        (read(2), 0x1101, "8142 ffffff00 0000000100000000 010203"),
        (read(2), 0x1101, "c142 ffffff00 0000000100000000 01"),
        (
            add(0),
            0x1100,
            "c142 ffffff00 0000000100000000 0000000000000000",
        ),
        (read(8), 0x0207, &atomic("00000001 00000000 00000001")),
        (add(0), 0x0207, &atomic("00000001 00000000 00000002")),
        (add(0), 0x1203, &atomic("00000002 00000000 00000001")),
    ];
    for (request, number, response) in cases {
        let mut end = End::new(CONFIG, &[request, send(0)]);
        end.write_all(false);
        end.feed(&raw(&hex(response)));
        assert_terminates(&mut end, number, Failure::Request(BadResponse));
        assert_eq!(end.results(), [Err(BadResponse), Err(Flushed)]);
    }
}

#[test]
fn a_corrupt_fpdu_places_no_data() {
    let mut a = End::new(CONFIG, &[write(0, 5)]);
    a.write_all(true);
    for bit in 0..a.stream.len() * 8 {
        let (mut stream, mut b) = (a.stream.clone(), End::new(CONFIG, &[]));
        stream[bit / 8] ^= 1 << (bit % 8);
        // The flipped bit may have increased the length field.
        stream.resize(1 << 16, 0);
        b.read(&stream, true);
        assert_terminates(&mut b, 0x2002, INVALID);
        assert_eq!(b.host().memory[..8], [0; 8]);
    }
}

#[test]
fn garbage_is_rejected_before_its_claimed_length_arrives() {
    let mut end = End::new(CONFIG, &[]);
    end.feed(b"GET ");
    assert_terminates(&mut end, 0x1206, INVALID);
}

#[test]
fn a_terminate_is_never_answered_however_short() {
    let whole = hex("4147 00000000 00000007 00000009 00000000 1205c000
                     0013 4143 00000000 00000000 00000001 00000000");
    for length in 18..=whole.len() {
        let mut end = End::new(CONFIG, &[send(1)]);
        end.write_all(false);
        end.feed(&raw(&whole[..length]));
        assert!(matches!(
            end.endpoint.failure(),
            Some(Failure::Terminated(_))
        ));
        let error = if length == whole.len() {
            RemoteInvalidRequest
        } else {
            Flushed
        };
        assert_eq!(end.results(), [Err(error)]);
        assert!(end.offer().is_none());
    }
}
