// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When an endpoint sends, waits and completes work requests.

use std::time::Duration;

use ferrule_transport::iwarp::{
    Config, Failure, Header, MaskedAtomic, ReceiveOutcome, Segment, Start,
};
use ferrule_transport::{
    AccessError, Fence, ImmOrInv, Operation, Permissions, RecvKind, ResponderError, SendError,
    WorkRequest,
};

use crate::host::{Bytes, at, message, work};
use crate::link::{CONFIG, End, LINKS, Link, frame, hex, raw};

/// How long an endpoint waits for the peer's first segment.
const START_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a message may wait for a receive WQE.
pub(crate) const RECEIVE_TIMEOUT: Duration = Duration::from_secs(4);

const SEND: Operation = Operation::Send(ImmOrInv::None);

#[test]
fn a_request_completes_when_its_last_byte_is_acknowledged() {
    let requests = [work(SEND, 150), work(Operation::Local, 0), work(SEND, 1)];
    let mut end = End::new(CONFIG, &requests);
    end.write_all(true);
    for (position, completed) in [(0, 0), (199, 0), (200, 2), (0, 2), (227, 2), (228, 3)] {
        assert!(!end.endpoint.is_drained());
        end.acknowledge(position);
        assert_eq!(end.results(), vec![Ok(()); completed]);
    }
    assert!(end.endpoint.is_drained());
}

#[test]
fn a_response_acknowledges_what_came_before_its_request() {
    let requests = [
        work(SEND, 0),
        work(Operation::Read(at(0)), 1),
        work(SEND, 0),
    ];
    let mut end = End::new(CONFIG, &requests);
    end.write_all(false);
    // The last segment of a response may be empty.
    end.feed(&raw(&hex("8142 ffffff00 0000000100000000 07")));
    assert_eq!(end.results(), [Ok(())]);
    end.feed(&raw(&hex("c142 00000000 0000000000000000")));
    assert_eq!(end.host().completions, [Ok(vec![]), Ok(vec![7])]);
}

#[test]
fn the_ord_and_fences_hold_requests_back() {
    let read = work(Operation::Read(at(0)), 1);
    let fenced = |fence| WorkRequest {
        fence,
        ..work(SEND, 0)
    };
    for (requests, sent) in [
        (vec![read; 9], 4),
        (vec![read, fenced(Fence::None)], 2),
        (vec![read, fenced(Fence::Reads)], 1),
        (vec![fenced(Fence::All), fenced(Fence::Reads)], 2),
        (vec![fenced(Fence::None), fenced(Fence::All)], 1),
        (vec![fenced(Fence::None); 1030], 1024),
    ] {
        let (mut a, mut b) = (End::new(CONFIG, &requests), End::new(CONFIG, &[]));
        a.write_all(true);
        assert_eq!(a.log.len(), sent);
        b.host().receives.resize(requests.len(), 0);
        Link::Wire { crc: true }.settle(&mut a, &mut b);
        assert_eq!(a.results(), vec![Ok(()); requests.len()]);
    }
}

#[test]
fn the_passive_side_waits_for_an_rtr_message_that_has_no_cqe() {
    for (link, start) in LINKS
        .into_iter()
        .flat_map(|link| [(link, Start::Write), (link, Start::Read)])
    {
        let closed = Config {
            ird: 0,
            ord: 0,
            permissions: Permissions {
                read: false,
                write: false,
                ..Permissions::ALL
            },
            start: Start::Wait,
        };
        let mut passive = End::new(closed, &[work(Operation::Local, 0), work(SEND, 3)]);
        passive.host().receives.push_back(0);
        assert!(passive.offer().is_none());
        assert_eq!(passive.results(), [Ok(())]);

        let mut active = End::new(Config { start, ..closed }, &[]);
        active.host().receives.push_back(3);
        link.settle(&mut active, &mut passive);
        assert_eq!(
            (active.results().len(), passive.results()),
            (0, vec![Ok(()); 2])
        );
        assert_eq!(
            (active.host().received.len(), passive.host().received.len()),
            (1, 0)
        );
        assert!(active.endpoint.is_drained() && passive.endpoint.is_drained());
    }
}

#[test]
fn the_passive_side_begins_if_the_active_side_does_not() {
    let start = Start::Wait;
    let mut passive = End::new(Config { start, ..CONFIG }, &[work(SEND, 3)]);
    let handover = Duration::from_secs(7);
    for now in [handover, handover + START_TIMEOUT - Duration::from_nanos(1)] {
        passive.endpoint.expire(now, &mut passive.machine);
        assert_eq!(passive.endpoint.deadline(), Some(handover + START_TIMEOUT));
        assert!(passive.offer().is_none());
    }
    (passive.endpoint).expire(handover + START_TIMEOUT, &mut passive.machine);
    assert_eq!(passive.endpoint.deadline(), None);
    assert!(passive.offer().is_some());
}

#[test]
fn the_active_side_repeats_its_rtr_message_once_to_a_silent_peer() {
    let start = Start::Write;
    for (link, answers) in LINKS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let answer = [work(Operation::Write(at(0), None), 1)];
        let mut active = End::new(Config { start, ..CONFIG }, &[]);
        let mut passive = End::new(CONFIG, &answer[..answers.into()]);
        // The timer does not start until the first RTR message has been delivered.
        let times = [0, 9, 10, 10, 11, 12].map(|waits| START_TIMEOUT * waits);
        for (turn, now) in times.into_iter().enumerate() {
            active.endpoint.expire(now, &mut active.machine);
            if turn > 0 {
                link.settle(&mut active, &mut passive);
                assert_eq!(active.log.len(), 1 + usize::from(turn >= 4 && !answers));
            }
        }
        assert!(active.results().is_empty() && active.endpoint.is_drained());
        assert_eq!(active.endpoint.deadline(), None);
    }
}

#[test]
fn a_late_receive_lets_the_stream_go_on() {
    for (link, expired) in LINKS
        .into_iter()
        .flat_map(|link| [(link, false), (link, true)])
    {
        let requests = [work(SEND, 250), work(Operation::Write(at(0), None), 4)];
        let (mut a, mut b) = (End::new(CONFIG, &requests), End::new(CONFIG, &[]));
        link.settle(&mut a, &mut b);
        assert_eq!(b.endpoint.deadline(), Some(RECEIVE_TIMEOUT));
        assert_eq!(b.host().memory[..4], [0; 4]);
        b.host().receives.push_back(250);
        if expired {
            b.endpoint.expire(RECEIVE_TIMEOUT, &mut b.machine);
        }
        link.settle(&mut a, &mut b);
        assert_eq!(
            (a.results(), b.endpoint.deadline()),
            (vec![Ok(()); 2], None)
        );
        assert_eq!(b.host().received[0].as_ref().unwrap().data, message(0, 250));
        assert_eq!(b.host().memory[..4], message(1, 4));
    }
}

#[test]
fn requests_and_responses_take_turns_by_whole_messages() {
    let mut a = End::new(CONFIG, &[work(Operation::Read(at(0)), 200); 2]);
    let mut b = End::new(CONFIG, &[work(Operation::Write(at(0), Some(0)), 200); 2]);
    a.host().receives.extend([0; 2]);
    assert!(b.deliver_to(&mut a) && a.deliver_to(&mut b) && a.deliver_to(&mut b));
    while b.deliver_to(&mut a) {}
    let letter = |header: &Header| match header {
        Header::Write { .. } => 'w',
        Header::Immediate { .. } => 'i',
        _ => 'r',
    };
    assert_eq!(b.log.iter().map(letter).collect::<String>(), "wwirrwwirr");
}

#[test]
fn immediate_data_reports_only_the_write_just_before_it() {
    let mut end = End::new(CONFIG, &[]);
    end.host().receives.extend([0; 2]);
    for segment in [
        "c140 00001200 0000000000000000 010203",
        "8140 00001200 0000000000000000 01",
        "c140 00001200 0000000000000001 02",
        "4148 00000000 00000000 00000001 00000000 00000005ffffffff",
        "4148 00000000 00000000 00000002 00000000 0000000600000000",
    ] {
        end.feed(&raw(&hex(segment)));
    }
    let received = end.host().received.iter().flatten();
    let received: Vec<_> = received.map(|one| (one.arrival, one.length)).collect();
    assert_eq!(received, [(RecvKind::Write(5), 2), (RecvKind::Write(6), 0)]);
}

/// Returns the original and the new value of `word` after a masked atomic.
fn masked(word: u64, atomic: MaskedAtomic, contention: u32) -> Result<(u64, u64), Failure> {
    let mut end = End::new(CONFIG, &[]);
    end.host().memory[..8].copy_from_slice(&word.to_le_bytes());
    end.machine.contention = contention;
    let (msn, id, word) = (1, 77, at(0));
    let request = Header::AtomicRequest {
        msn,
        id,
        word,
        atomic,
    };
    end.feed(&frame(&request.into(), false));
    end.endpoint.failure().map_or(Ok(()), Err)?;
    let Header::AtomicResponse {
        msn: 1,
        id: 77,
        original,
    } = end.offer().unwrap().header
    else {
        panic!("the response is not this atomic's");
    };
    Ok((
        original,
        u64::from_le_bytes(end.host().memory[..8].try_into().unwrap()),
    ))
}

#[test]
fn a_peer_may_mask_its_atomics() {
    let add = MaskedAtomic::FetchAdd {
        add: 0x01_81_01,
        boundaries: 0x80_80,
    };
    assert_eq!(masked(0xff_7f_ff, add, 0), Ok((0xff_7f_ff, 0x0100_0000)));
    assert_eq!(masked(0x10, add, 3), Ok((0x13, 0x01_81_14)));
    let starved = Failure::Responder(ResponderError::Access(AccessError::Unreachable));
    assert_eq!(masked(0, add, u32::MAX), Err(starved));

    let swap = MaskedAtomic::CompareSwap {
        compare: 0xf2,
        compare_mask: 0x0f,
        swap: 0xabcd,
        swap_mask: 0x0ff0,
    };
    assert_eq!(masked(0x1112, swap, 0), Ok((0x1112, 0x1bc2)));
    assert_eq!(masked(0x1113, swap, 0), Ok((0x1113, 0x1113)));
}

#[test]
fn the_local_link_takes_segments_that_mpa_could_not() {
    let mut a = End::new(CONFIG, &[work(SEND, 1 << 20); 2]);
    let mut b = End::new(CONFIG, &[]);
    a.limit = u32::MAX;
    b.host().receives.extend([1 << 20, 0]);
    Link::Local.settle(&mut a, &mut b);
    assert_eq!(a.log.len(), 1);
    assert!(b.host().received[0].as_ref().unwrap().data == message(0, 1 << 20));
    assert_eq!(a.results(), [Ok(()), Err(SendError::RemoteInvalidRequest)]);
}

#[test]
fn closing_fails_the_oldest_wqe_and_sends_no_terminate() {
    let start = Start::Read;
    let mut end = End::new(Config { start, ..CONFIG }, &[work(SEND, 0); 2]);
    end.write_all(false);
    let error = SendError::RetryExceeded;
    end.endpoint.close(error, &mut end.machine);
    assert_eq!(end.results(), [Err(error), Err(SendError::Flushed)]);
    assert!(end.offer().is_none());

    let (header, payload) = (
        Header::Write {
            to: at(0),
            last: true,
        },
        Bytes(vec![1]),
    );
    assert_eq!(
        end.receive(&Segment { header, payload }),
        ReceiveOutcome::Refused
    );
    assert_eq!(end.host().memory[0], 0);
}
