// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ATOMIC WRITE and FLUSH requests.

use ferrule_transport::{
    Body, Flush, Header, MAX_MESSAGE, Operation, Position, RemoteRange, Request, ResponderConfig,
    ResponderError, Response, SendError,
};

use crate::host::{MEMORY, at, flush, work};
use crate::link::{End, REQUESTER, RESPONDER, errors, link, link_with, lose, packet, perfect};

#[test]
fn a_duplicate_atomic_write_or_flush_is_not_executed_again() {
    let mut link = link(&[
        work(Operation::AtomicWrite(at(8), 0x0102), 8),
        work(Operation::Flush(flush(8, 8)), 0),
    ]);
    let mut faults = lose(0x10, 0);
    while link.ends[1].host.flushed.is_empty() {
        link.tick(&mut faults);
    }
    assert_eq!(link.ends[1].host.memory[8..16], [2, 1, 0, 0, 0, 0, 0, 0]);
    link.ends[1].host.memory[8] = 9;
    link.run(faults);
    assert_eq!((errors(&link), link.requests().count()), (vec![None; 2], 4));
    assert_eq!(link.ends[1].host.memory[8], 9);
    assert_eq!(link.ends[1].host.flushed, [flush(8, 8)]);
}

#[test]
fn an_empty_flush_checks_nothing_and_a_whole_mr_flush_checks_no_range() {
    let region = Flush {
        whole_mr: true,
        ..flush(2 * MEMORY, 0)
    };
    let flushes = [flush(2 * MEMORY, 0), region, flush(0, MAX_MESSAGE + 1)];
    let mut link = link(&flushes.map(|flush| work(Operation::Flush(flush), 0)));
    link.run(perfect);
    assert_eq!(errors(&link), [None, None, Some(SendError::LocalLength)]);
    assert_eq!(link.ends[1].host.flushed, [region]);
}

#[test]
fn an_atomic_write_of_another_length_is_invalid() {
    let End {
        host, responder, ..
    } = &mut link(&[]).ends[1];
    let (start, length) = (at(0), 16);
    let request = Request::AtomicWrite(RemoteRange { start, length }, 1);
    responder.receive(&packet(0, Body::Request(request), 0), 1, host);
    assert!(
        responder
            .transmit(1, host)
            .unwrap()
            .header
            .body
            .is_fatal_nak()
    );
    assert_eq!(responder.failure(), Some(ResponderError::InvalidRequest));
    assert_eq!(host.memory[0], 0);
}

#[test]
fn a_response_with_a_payload_is_a_bad_response() {
    let mut link = link(&[work(Operation::AtomicWrite(at(0), 1), 8)]);
    link.tick(&mut |_: &Header| vec![]);
    let End {
        host, requester, ..
    } = &mut link.ends[0];
    let (response, msn) = (Response::Read(Position::Only), 1);
    requester.receive(
        link.now,
        &packet(0, Body::Response { response, msn }, 8),
        1,
        host,
    );
    assert_eq!(errors(&link), [Some(SendError::BadResponse)]);
}

#[test]
fn flushes_beyond_the_limit_on_reads_are_served_and_their_backlog_is_bounded() {
    let config = ResponderConfig {
        max_reads: 1,
        ..RESPONDER
    };
    let End {
        host, responder, ..
    } = &mut link_with(REQUESTER, config, &[]).ends[1];
    for psn in 0..1000 {
        let body = Body::Request(Request::Flush(flush(0, 8)));
        responder.receive(&packet(psn, body, 0), 1, host);
    }
    let answers = std::iter::from_fn(|| responder.transmit(1, host))
        .filter(|answer| answer.header.body.opcode() == 0x10)
        .count();
    assert_eq!((answers, host.flushed.len()), (256, 256));
    assert_eq!((responder.psn().get(), responder.failure()), (256, None));
}
