// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Draining a send queue (SQD), and changing QP attributes while it is drained.

use ferrule_transport::{
    Fence, Header, Operation, RequesterConfig, ResponderConfig, SendError, Service, WorkRequest,
};

use crate::host::{at, work};
use crate::link::{Link, REQUESTER, RESPONDER, errors, link, link_with, lose, perfect};

fn read() -> WorkRequest {
    work(Operation::Read(at(0)), 1)
}

/// Starts draining the first end after `ticks`, while a request is in flight, and then runs a while
/// longer.
fn drain(link: &mut Link, ticks: u32, mut faults: impl FnMut(&Header) -> Vec<u32>) {
    (0..ticks).for_each(|_| link.tick(&mut faults));
    link.ends[0].requester.set_draining(true);
    assert!(!link.ends[0].requester.is_drained());
    (0..500).for_each(|_| link.tick(&mut faults));
    assert!(link.ends[0].requester.is_drained());
    assert_eq!(link.ends[0].requester.deadline(), None);
}

fn resume(link: &mut Link) {
    link.ends[0].requester.set_draining(false);
    link.run(perfect);
}

#[test]
fn a_message_that_has_begun_is_finished_and_the_next_waits() {
    for service in [Service::Reliable, Service::Unreliable] {
        let mut link = link_with(
            RequesterConfig {
                service,
                ..REQUESTER
            },
            ResponderConfig {
                service,
                ..RESPONDER
            },
            &[work(Operation::Write(at(0), Some(1)), 1000); 2],
        );
        link.ends[1].host.receives.extend([0; 2]);
        // On RC, recovering the lost packet also takes a timeout.
        drain(&mut link, 1, lose(0x09, 3));
        assert_eq!(errors(&link), [None]);
        assert_eq!(link.ends[0].host.fetched, 1);
        assert_eq!(link.ends[1].host.received.len(), 1);
        resume(&mut link);
        assert_eq!(errors(&link), [None, None]);
    }
}

#[test]
fn a_request_behind_a_fence_has_not_begun() {
    let fenced = WorkRequest {
        fence: Fence::Reads,
        ..work(Operation::Local, 0)
    };
    let mut link = link(&[read(), fenced]);
    drain(&mut link, 2, perfect);
    assert_eq!(link.ends[0].host.fetched, 2);
    assert_eq!(errors(&link), [None]);
    assert_eq!(link.ends[0].host.executed, []);
    resume(&mut link);
    assert_eq!(link.ends[0].host.executed, [1]);
}

#[test]
fn a_read_that_waits_fails_if_reads_are_then_forbidden() {
    let config = |max_reads| RequesterConfig {
        max_reads,
        ..REQUESTER
    };
    let mut link = link_with(config(1), RESPONDER, &[read(); 2]);
    drain(&mut link, 2, perfect);
    link.ends[0].requester.reconfigure(config(0));
    resume(&mut link);
    assert_eq!(errors(&link), [None, Some(SendError::LocalOperation)]);
}

#[test]
fn new_retry_counts_and_read_limits_apply() {
    let mut silent = link(&[read()]);
    let config = RequesterConfig {
        retries: 1,
        ..REQUESTER
    };
    silent.ends[0].requester.reconfigure(config);
    silent.run(|_: &Header| vec![]);
    assert_eq!(silent.requests().count(), 2);

    let mut closed = link(&[read()]);
    let config = ResponderConfig {
        max_reads: 0,
        ..RESPONDER
    };
    closed.ends[1].responder.reconfigure(config);
    closed.run(perfect);
    assert_eq!(errors(&closed), [Some(SendError::RemoteInvalidRequest)]);
}
