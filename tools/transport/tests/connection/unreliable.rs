// SPDX-License-Identifier: GPL-2.0 OR MIT

//! UC connections, on which a message either arrives whole or produces no receive completion.

use std::time::Duration;

use ferrule_transport::{
    AccessError, Atomic, Header, ImmOrInv, Operation, Permissions, Progress, Psn, ReceiveError,
    RecvKind, Requester, RequesterConfig, ResponderConfig, ResponderError, Rkey, SendError,
    Service, WorkRequest,
};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use crate::host::{MEMORY, at, flush, message, work};
use crate::link::{End, Link, REQUESTER, RESPONDER, errors, link_with, lose, packet, perfect};
use crate::model::{LONGEST, any_body, length};

const SEND: Operation = Operation::Send(ImmOrInv::None);
const SENDER: RequesterConfig = RequesterConfig {
    service: Service::Unreliable,
    ..REQUESTER
};
const RECEIVER: ResponderConfig = ResponderConfig {
    service: Service::Unreliable,
    ..RESPONDER
};

fn link(requests: &[WorkRequest], receives: &[u32]) -> Link {
    let mut link = link_with(SENDER, RECEIVER, requests);
    link.ends[1].host.receives.extend(receives);
    link
}

/// Returns the data of each completed receive.
fn received(link: &Link) -> Vec<Vec<u8>> {
    let receives = link.ends[1].host.received.iter();
    receives
        .map(|receive| receive.clone().unwrap().data)
        .collect()
}

#[test]
fn messages_have_uc_opcodes_and_get_no_ack() {
    let immediate = Operation::Send(ImmOrInv::Immediate(1));
    let cases: [(Operation, u32, &[u8]); 8] = [
        (SEND, 0, &[0x24]),
        (SEND, 513, &[0x20, 0x21, 0x22]),
        (immediate, 256, &[0x25]),
        (immediate, 257, &[0x20, 0x23]),
        (Operation::Write(at(0), None), 1, &[0x2a]),
        (Operation::Write(at(0), None), 513, &[0x26, 0x27, 0x28]),
        (Operation::Write(at(0), Some(1)), 0, &[0x2b]),
        (Operation::Write(at(0), Some(1)), 257, &[0x26, 0x29]),
    ];
    for (operation, length, expected) in cases {
        let mut link = link(&[work(operation, length)], &[1000]);
        link.run(perfect);
        assert_eq!(link.opcodes(), expected, "{operation:?}");
        assert!(link.requests().all(|header| !header.ack_request));
        assert_eq!(errors(&link), [None]);
        assert_eq!(link.ends[0].requester.deadline(), None);
        assert!(link.ends[1].responder.take_established());
    }
}

#[test]
fn a_send_completes_once_the_link_has_taken_its_last_packet() {
    for flushed in [false, true] {
        let End {
            host, requester, ..
        } = &mut link(&[work(SEND, 1)], &[]).ends[0];
        assert!(matches!(
            requester.transmit(Duration::ZERO, 1, host),
            Progress::Packet(_)
        ));
        assert_eq!(host.completions, []);
        match flushed {
            true => requester.flush(host),
            false => assert!(matches!(
                requester.transmit(Duration::ZERO, 1, host),
                Progress::Local
            )),
        }
        assert_eq!(host.completions, [Ok(vec![])]);
    }
}

#[test]
fn any_lost_packet_drops_its_message_and_the_next_reuses_the_receive() {
    for (opcode, psn) in [(0x20, 0), (0x21, 1), (0x21, 2), (0x22, 3)] {
        let mut link = link(&[work(SEND, 1000), work(SEND, 300)], &[1000, 1000]);
        link.run(lose(opcode, psn));
        assert_eq!(errors(&link), [None, None]);
        assert_eq!(received(&link), [message(1, 300)]);
        assert_eq!(link.ends[1].host.receives.len(), 1);
        assert_eq!(link.ends[1].responder.take_dropped(), 1);
    }
}

#[test]
fn the_halves_of_two_messages_are_not_joined() {
    let mut link = link(&[work(SEND, 512); 3], &[1000]);
    link.run(|header: &Header| match header.psn.get() {
        1 | 2 => vec![],
        _ => vec![1],
    });
    assert_eq!(received(&link), [message(2, 512)]);
}

#[test]
fn a_writes_immediate_data_takes_the_receive_that_a_dropped_send_held() {
    let write = work(Operation::Write(at(0), Some(7)), 4);
    let mut link = link(&[work(SEND, 257), write], &[1000]);
    link.run(lose(0x22, 1));
    let [Ok(receive)] = &link.ends[1].host.received[..] else {
        panic!("exactly one receive must complete");
    };
    assert_eq!((receive.arrival, receive.length), (RecvKind::Write(7), 4));
}

#[test]
fn a_message_with_no_receive_is_dropped_even_if_one_comes_halfway() {
    let mut link = link(&[work(SEND, 1000), work(SEND, 1)], &[]);
    (0..3).for_each(|_| link.tick(&mut perfect));
    link.ends[1].host.receives.push_back(1000);
    link.run(perfect);
    assert_eq!(received(&link), [message(1, 1)]);
    assert_eq!(link.ends[1].responder.take_dropped(), 1);
}

#[test]
fn a_refused_write_is_dropped_and_the_connection_goes_on() {
    for (write, address, length) in [(true, MEMORY - 512, 513), (true, MEMORY, 1), (false, 0, 1)] {
        let permissions = Permissions {
            write,
            ..Permissions::ALL
        };
        let requests = [
            work(Operation::Write(at(address), Some(1)), length),
            work(SEND, 1),
        ];
        let mut link = link(&requests, &[1]);
        (link.ends[1].responder).reconfigure(ResponderConfig {
            permissions,
            ..RECEIVER
        });
        link.run(perfect);
        assert_eq!(errors(&link), [None, None]);
        assert_eq!(received(&link), [message(1, 1)]);
        assert_eq!(link.ends[1].responder.failure(), None);
        assert!(link.ends[1].host.memory.iter().all(|byte| *byte == 0));
    }
}

#[test]
fn a_short_receive_fails_its_own_end_only() {
    let mut link = link(&[work(SEND, 300), work(SEND, 1)], &[299, 299]);
    link.run(perfect);
    assert_eq!((errors(&link), link.log.len()), (vec![None, None], 3));
    let error = ReceiveError::Length;
    assert_eq!(link.ends[1].host.received, [Err(error)]);
    assert_eq!(
        link.ends[1].responder.failure(),
        Some(ResponderError::Receive(error))
    );
}

#[test]
fn an_rc_only_opcode_is_a_local_error() {
    for operation in [
        Operation::Read(at(0)),
        Operation::Atomic(at(0), Atomic::FetchAdd(1)),
        Operation::AtomicWrite(at(0), 1),
        Operation::Flush(flush(0, 8)),
        Operation::Send(ImmOrInv::Invalidate(Rkey(1))),
    ] {
        let mut link = link(&[work(Operation::Local, 0), work(operation, 8)], &[]);
        link.run(perfect);
        assert_eq!(errors(&link), [None, Some(SendError::LocalOperation)]);
        assert_eq!(link.log, []);
    }
}

#[test]
fn a_sender_that_failed_in_mid_message_can_start_again() {
    let mut link = link(&[work(SEND, 1000)], &[1000]);
    link.tick(&mut perfect);
    link.ends[0].host.unreadable = Some(0);
    link.run(perfect);
    let end = &mut link.ends[0];
    end.requester = Requester::new(SENDER, end.requester.psn());
    end.host.requests.push(work(SEND, 5));
    link.run(perfect);
    assert_eq!(
        errors(&link),
        [Some(SendError::LocalProtection(AccessError::Key)), None]
    );
    assert_eq!(received(&link), [message(1, 5)]);
}

#[test]
fn each_service_ignores_the_others_packets() {
    for (requester, responder) in [(SENDER, RESPONDER), (REQUESTER, RECEIVER)] {
        let mut link = link_with(requester, responder, &[work(SEND, 1)]);
        link.ends[1].host.receives.push_back(1);
        link.run(perfect);
        assert_eq!(link.ends[1].host.received, []);
        assert!(!link.ends[1].responder.take_established());
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// Each message carries its index as immediate data, and each RDMA write has its own target
    /// range.
    #[test]
    fn delivered_messages_are_whole_and_a_loss_drops_only_its_message(
        messages in prop::collection::vec((any::<bool>(), length()), 0..40),
        loss in 0..20u32,
        disorder in prop_oneof![Just(0), 0..20u32],
        psn in prop_oneof![any::<u32>(), 0xff_ffc0..0x100_0000u32],
        seed: [u8; 16],
    ) {
        let mut rng = TestRng::from_seed(RngAlgorithm::XorShift, &seed);
        let mut link = Link::new(SENDER, RECEIVER, Psn::new(psn));
        link.ends[1].host.memory = vec![0; messages.len() * LONGEST as usize];
        link.ends[1].host.receives.extend([LONGEST; 100]);
        let mut owners = Vec::new();
        for (index, &(write, length)) in (0..).zip(&messages) {
            let operation = match write {
                true => Operation::Write(at(index * LONGEST), Some(index)),
                false => Operation::Send(ImmOrInv::Immediate(index)),
            };
            link.ends[0].host.requests.push(work(operation, length));
            owners.extend((0..SENDER.mtu.packets(length)).map(|_| index as usize));
        }

        let mut whole: Vec<usize> = (0..messages.len()).collect();
        link.run(|header: &Header| {
            if rng.random_ratio(loss, 100) {
                whole.retain(|index| *index != owners[header.psn.since(Psn::new(psn)) as usize]);
                return vec![];
            }
            let copies = 1 + u32::from(rng.random_ratio(disorder, 100));
            (0..copies).map(|_| if rng.random_ratio(disorder, 100) { rng.random_range(4..20) } else { 3 }).collect()
        });

        prop_assert_eq!(errors(&link), vec![None; messages.len()]);
        prop_assert_eq!(link.log.len(), owners.len());
        let host = &link.ends[1].host;
        let mut delivered = Vec::new();
        for receive in &host.received {
            let receive = receive.as_ref().unwrap();
            let (index, data) = match receive.arrival {
                RecvKind::Write(index) => (index as usize, &host.memory[(index * LONGEST) as usize..][..receive.length as usize]),
                RecvKind::Send(ImmOrInv::Immediate(index)) => (index as usize, &receive.data[..]),
                RecvKind::Send(_) => panic!("its immediate data is missing"),
            };
            prop_assert!(data == message(index, messages[index].1));
            delivered.push(index);
        }
        prop_assert_eq!(host.receives.len() + delivered.len() + usize::from(host.claimed.is_some()), 100);
        if disorder == 0 {
            prop_assert_eq!(delivered, whole);
        }
    }

    #[test]
    fn arbitrary_packets_get_no_response_and_corrupt_no_later_message(
        packets in prop::collection::vec((any_body(), 0..3u32, prop_oneof![Just(256), length()]), 0..100),
    ) {
        let mut link = link(&[work(SEND, 600)], &[MEMORY * 2; 101]);
        let End { host, responder, .. } = &mut link.ends[1];
        for (body, gap, length) in packets {
            responder.receive(&packet(responder.psn().get() + gap / 2, body, length), 1, host);
            prop_assert!(!responder.has_output());
        }
        link.run(perfect);
        prop_assert_eq!(received(&link).pop(), Some(message(0, 600)));
    }
}
