// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Individual rules of the RC protocol, each tested on a link with one chosen fault.

use ferrule_transport::{
    AccessError, Atomic, Body, Flush, Header, ImmOrInv, Mtu, Nak, Operation, Permissions,
    ReceiveError, Remote, RemoteRange, Request, RequesterConfig, ResponderConfig, ResponderError,
    Response, Rkey, RnrRetry, SendError, Syndrome,
};

use crate::host::{MEMORY, at, flush, message, work};
use crate::link::{REQUESTER, RESPONDER, errors, link, link_with, lose, perfect};

const SEND: Operation = Operation::Send(ImmOrInv::None);
const ADD: Atomic = Atomic::FetchAdd(1);

#[test]
fn messages_are_segmented_with_the_specifications_opcodes() {
    let (immediate, invalidate) = (ImmOrInv::Immediate(1), ImmOrInv::Invalidate(Rkey(1)));
    let swap = Atomic::CompareSwap {
        compare: 0,
        swap: 1,
    };
    let cases: [(Operation, u32, &[u8]); 16] = [
        (SEND, 0, &[0x04, 0x11]),
        (SEND, 513, &[0x00, 0x01, 0x02, 0x11]),
        (Operation::Send(immediate), 256, &[0x05, 0x11]),
        (Operation::Send(immediate), 257, &[0x00, 0x03, 0x11]),
        (Operation::Send(invalidate), 1, &[0x17, 0x11]),
        (Operation::Send(invalidate), 512, &[0x00, 0x16, 0x11]),
        (Operation::Write(at(0), None), 255, &[0x0a, 0x11]),
        (
            Operation::Write(at(0), None),
            513,
            &[0x06, 0x07, 0x08, 0x11],
        ),
        (Operation::Write(at(0), Some(1)), 0, &[0x0b, 0x11]),
        (Operation::Write(at(0), Some(1)), 257, &[0x06, 0x09, 0x11]),
        (Operation::Read(at(0)), 0, &[0x0c, 0x10]),
        (Operation::Read(at(0)), 513, &[0x0c, 0x0d, 0x0e, 0x0f]),
        (Operation::Atomic(at(0), swap), 8, &[0x13, 0x12]),
        (Operation::Atomic(at(0), ADD), 8, &[0x14, 0x12]),
        (Operation::Flush(flush(0, 1000)), 1000, &[0x1c, 0x10]),
        (Operation::AtomicWrite(at(0), 1), 8, &[0x1d, 0x10]),
    ];
    for (operation, length, expected) in cases {
        let mut link = link(&[work(operation, length)]);
        link.ends[1].host.receives.push_back(1000);
        link.run(perfect);
        assert_eq!(link.opcodes(), expected, "{operation:?} of {length} bytes");
        assert!(matches!(
            link.log.last().unwrap().1.body,
            Body::Response { msn: 1, .. }
        ));
    }
}

#[test]
fn a_gap_gets_one_nak_and_is_repaired_without_a_timeout() {
    let mut link = link(&[work(Operation::Write(at(0), None), 2560)]);
    link.run(lose(0x07, 2));
    let nak = Response::Acknowledge(Syndrome::Nak(Nak::Sequence));
    let naks = link.log.iter().filter(|(_, header)| {
        header.body
            == Body::Response {
                response: nak,
                msn: 0,
            }
    });
    assert_eq!(
        naks.map(|(_, header)| header.psn.get()).collect::<Vec<_>>(),
        [2]
    );
    assert!(link.now < REQUESTER.timeout.duration().unwrap());
    assert_eq!(link.ends[1].host.memory[..2560], message(0, 2560));
}

#[test]
fn a_read_resumes_where_its_response_broke_off() {
    let mut link = link(&[work(Operation::Read(at(100)), 1100)]);
    link.ends[1].host.memory = message(5, MEMORY);
    link.run(lose(0x0e, 2));
    let reads: Vec<_> = link
        .requests()
        .map(|header| (header.psn.get(), header.body))
        .collect();
    let read = |address, length| {
        Body::Request(Request::Read(RemoteRange {
            start: at(address),
            length,
        }))
    };
    assert_eq!(reads, [(0, read(100, 1100)), (2, read(612, 588))]);
    assert_eq!(
        link.ends[0].host.completions,
        [Ok(message(5, 1200).split_off(100))]
    );
}

#[test]
fn an_atomic_whose_response_is_lost_runs_once() {
    let mut link = link(&[work(Operation::Atomic(at(0), ADD), 8)]);
    link.run(lose(0x12, 0));
    assert_eq!(link.requests().count(), 2);
    assert_eq!(link.ends[1].host.memory[0], 1);
    assert_eq!(link.ends[0].host.completions, [Ok(vec![0; 8])]);
}

#[test]
fn a_silent_peer_exhausts_the_retries() {
    for retries in [0, 3] {
        let config = RequesterConfig {
            retries,
            ..REQUESTER
        };
        let mut link = link_with(config, RESPONDER, &[work(SEND, 1); 2]);
        link.run(|_: &Header| vec![]);
        assert_eq!(
            errors(&link),
            [Some(SendError::RetryExceeded), Some(SendError::Flushed)]
        );
        assert_eq!(link.requests().count(), 2 * (usize::from(retries) + 1));
        assert!(link.now >= config.timeout.duration().unwrap() * (u32::from(retries) + 1));
    }
}

#[test]
fn rnr_retries_are_counted_and_spaced_by_the_responders_timer() {
    for times in [0, 2] {
        let config = RequesterConfig {
            rnr_retries: RnrRetry::Times(times),
            ..REQUESTER
        };
        let mut link = link_with(config, RESPONDER, &[work(SEND, 1)]);
        link.run(perfect);
        assert_eq!(errors(&link), [Some(SendError::RnrRetryExceeded)]);
        let sends: Vec<_> = link
            .log
            .iter()
            .filter(|(_, header)| header.body.opcode() == 0x04)
            .collect();
        assert_eq!(sends.len(), usize::from(times) + 1);
        assert!(
            sends
                .windows(2)
                .all(|pair| pair[1].0 - pair[0].0 >= RESPONDER.rnr_timer.duration())
        );
    }
}

#[test]
fn endless_rnr_retries_succeed_once_a_receive_is_posted() {
    let mut link = link(&[work(SEND, 1)]);
    while link.requests().count() < 300 {
        link.tick(&mut perfect);
    }
    link.ends[1].host.receives.push_back(1);
    link.run(perfect);
    assert_eq!(errors(&link), [None]);
}

#[test]
fn the_window_and_the_read_depth_bound_what_is_outstanding() {
    let write = work(Operation::Write(at(0), None), MEMORY);
    let read = work(Operation::Read(at(0)), 1);
    for (request, limit) in [
        (write, REQUESTER.window),
        (read, REQUESTER.max_reads.into()),
        (
            work(Operation::AtomicWrite(at(0), 1), 8),
            REQUESTER.max_reads.into(),
        ),
        (
            work(Operation::Flush(flush(0, 1)), 0),
            REQUESTER.max_reads.into(),
        ),
    ] {
        let mut link = link(&[request; 20]);
        (0..50).for_each(|_| link.tick(&mut |_: &Header| vec![]));
        assert_eq!(link.requests().count(), usize::from(limit));
    }
}

#[test]
fn each_fatal_nak_is_reported_at_both_ends_and_changes_no_memory() {
    use SendError::{RemoteAccess, RemoteInvalidRequest};
    let wrong_key = Remote {
        key: Rkey(1),
        address: 0,
    };
    let (key, bounds) = (
        ResponderError::Access(AccessError::Key),
        ResponderError::Access(AccessError::Bounds),
    );
    let invalid = ResponderError::InvalidRequest;
    let nothing = Permissions {
        read: false,
        write: false,
        atomic: false,
        flush: false,
    };
    let closed = ResponderConfig {
        permissions: nothing,
        ..RESPONDER
    };
    let persistent = Flush {
        persistent: true,
        ..flush(0, 1)
    };
    let cases = [
        (
            RESPONDER,
            Operation::Write(wrong_key, None),
            1,
            RemoteAccess,
            key,
        ),
        (
            RESPONDER,
            Operation::Write(at(MEMORY - 512), None),
            513,
            RemoteAccess,
            bounds,
        ),
        (
            RESPONDER,
            Operation::Read(at(MEMORY - 512)),
            513,
            RemoteAccess,
            bounds,
        ),
        (
            RESPONDER,
            Operation::Atomic(wrong_key, ADD),
            8,
            RemoteAccess,
            key,
        ),
        (
            RESPONDER,
            Operation::Atomic(at(4), ADD),
            8,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            RESPONDER,
            SEND,
            11,
            RemoteInvalidRequest,
            ResponderError::Receive(ReceiveError::Length),
        ),
        (
            closed,
            Operation::Write(at(0), None),
            1,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            closed,
            Operation::Read(at(0)),
            1,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            closed,
            Operation::Atomic(at(0), ADD),
            8,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            ResponderConfig {
                max_reads: 0,
                ..RESPONDER
            },
            Operation::Read(at(0)),
            1,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            ResponderConfig {
                mtu: Mtu::MAX,
                ..RESPONDER
            },
            SEND,
            257,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            RESPONDER,
            Operation::Write(wrong_key, Some(1)),
            1,
            RemoteAccess,
            ResponderError::Receive(ReceiveError::Access(AccessError::Key)),
        ),
        (
            RESPONDER,
            Operation::Write(wrong_key, Some(1)),
            257,
            RemoteAccess,
            key,
        ),
        (
            RESPONDER,
            Operation::AtomicWrite(wrong_key, 1),
            8,
            RemoteAccess,
            key,
        ),
        (
            RESPONDER,
            Operation::AtomicWrite(at(4), 1),
            8,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            closed,
            Operation::AtomicWrite(at(0), 1),
            8,
            RemoteInvalidRequest,
            invalid,
        ),
        (
            RESPONDER,
            Operation::Flush(flush(1, MEMORY)),
            0,
            RemoteAccess,
            bounds,
        ),
        (
            RESPONDER,
            Operation::Flush(persistent),
            0,
            RemoteAccess,
            ResponderError::Access(AccessError::Rights),
        ),
        (
            closed,
            Operation::Flush(flush(0, 1)),
            0,
            RemoteInvalidRequest,
            invalid,
        ),
    ];
    for (config, operation, length, reported, cause) in cases {
        let after = work(Operation::Write(at(0), None), 8);
        let mut link = link_with(
            REQUESTER,
            config,
            &[work(SEND, 1), work(operation, length), after],
        );
        link.ends[1].host.receives.extend([10, 10]);
        link.run(perfect);
        assert_eq!(
            errors(&link),
            [None, Some(reported), Some(SendError::Flushed)],
            "{operation:?}"
        );
        assert_eq!(
            link.ends[1].responder.failure(),
            Some(cause),
            "{operation:?}"
        );
        assert!(
            link.ends[1].host.memory.iter().all(|byte| *byte == 0),
            "{operation:?}"
        );
    }
}

#[test]
fn a_local_error_waits_for_earlier_requests() {
    let mut link = link(&[work(SEND, 1); 3]);
    link.ends[0].host.unreadable = Some(1);
    link.ends[1].host.receives.extend([1; 3]);
    link.run(lose(0x04, 0));
    assert_eq!(
        errors(&link),
        [
            None,
            Some(SendError::LocalProtection(AccessError::Key)),
            Some(SendError::Flushed)
        ]
    );
    assert_eq!(link.ends[1].host.received.len(), 1);
}

#[test]
fn a_refused_write_fails_the_receive_of_its_immediate_data_if_there_is_one() {
    let failed = ReceiveError::Access(AccessError::Bounds);
    for (receives, cause, received) in [
        (1, ResponderError::Receive(failed), vec![Err(failed)]),
        (0, ResponderError::Access(AccessError::Bounds), vec![]),
    ] {
        let mut link = link(&[work(Operation::Write(at(MEMORY), Some(1)), 1)]);
        link.ends[1].host.receives.resize(receives, 0);
        link.run(perfect);
        assert_eq!(errors(&link), [Some(SendError::RemoteAccess)]);
        assert_eq!(link.ends[1].responder.failure(), Some(cause));
        assert_eq!(link.ends[1].host.received, received);
    }
}

#[test]
fn a_local_request_runs_once_before_what_follows_and_a_refusal_stops_the_queue() {
    let (send, local) = (work(SEND, 1), work(Operation::Local, 0));
    let mut link = link(&[send, local, send, local, send]);
    link.ends[0].host.refused = Some(3);
    link.ends[1].host.receives.extend([1; 3]);
    let mut faults = lose(0x04, 0);
    while link.requests().count() < 2 {
        link.tick(&mut faults);
    }
    assert_eq!(link.ends[0].host.executed, [1]);
    link.run(faults);
    let refused = Some(SendError::MemoryManagement(AccessError::Rights));
    assert_eq!(
        errors(&link),
        [None, None, None, refused, Some(SendError::Flushed)]
    );
    assert_eq!(link.ends[0].host.executed, [1]);
    assert_eq!(link.ends[1].host.received.len(), 2);
}

#[test]
fn the_first_request_alone_establishes_communication() {
    let mut link = link(&[]);
    link.ends[1].host.receives.extend([1; 2]);
    assert!(!link.ends[1].responder.take_established());
    for news in [true, false] {
        link.ends[0].host.requests.push(work(SEND, 1));
        link.run(perfect);
        assert_eq!(link.ends[1].responder.take_established(), news);
    }
    assert!(!link.ends[0].responder.take_established());
}

#[test]
fn deregistering_an_mr_in_mid_transfer_fails_the_transfer() {
    for operation in [Operation::Write(at(0), None), Operation::Read(at(0))] {
        let mut link = link(&[work(operation, MEMORY)]);
        (0..10).for_each(|_| link.tick(&mut perfect));
        link.ends[1].host.revoked = true;
        link.run(perfect);
        assert_eq!(errors(&link), [Some(SendError::RemoteAccess)]);
        assert_eq!(
            link.ends[1].responder.failure(),
            Some(ResponderError::Access(AccessError::Key))
        );
    }
}

#[test]
fn a_duplicate_read_of_a_deregistered_mr_is_not_fatal() {
    let mut link = link(&[work(Operation::Read(at(0)), 1)]);
    while link.ends[0].host.completions.is_empty() {
        link.tick(&mut |header: &Header| {
            if header.body.opcode() == 0x0c {
                vec![1, 50]
            } else {
                vec![1]
            }
        });
    }
    link.ends[1].host.revoked = true;
    link.run(perfect);
    link.ends[0].host.requests.push(work(SEND, 1));
    link.ends[1].host.receives.push_back(1);
    link.run(perfect);
    assert_eq!(errors(&link), [None, None]);
}
