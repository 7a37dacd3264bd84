// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Property tests: however a stream is segmented, the outcome equals that of executing each work
//! request once, in order.

use ferrule_transport::iwarp::{Config, Header, Start, mpa};
use ferrule_transport::{
    Atomic, Fence, ImmOrInv, Operation, RecvKind, RemoteRange, Rkey, SendError, SendQueue, Target,
    WorkRequest,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use crate::host::{Bytes, Host, at, message, work};
use crate::link::{CONFIG, End, LINKS, Link, frame, raw};

/// Returns work requests of fewer than `longest` bytes, which often access the same memory.
fn requests(longest: u32, most: usize) -> impl Strategy<Value = Vec<WorkRequest>> {
    let one = (
        0..9,
        0..64u32,
        prop_oneof![0..5u32, 0..longest],
        any::<u32>(),
        0..10usize,
    );
    let one = one.prop_map(|(kind, address, length, value, fence)| {
        let (word, small) = (at(address & 8), u64::from(value % 3));
        let (compare, swap) = (small, u64::from(length % 3));
        let (operation, length) = match kind {
            0 => (Operation::Send(ImmOrInv::None), length),
            1 => (Operation::Send(ImmOrInv::Immediate(value)), length),
            2 => (Operation::Send(ImmOrInv::Invalidate(Rkey(value))), length),
            3 => (
                Operation::Write(at(address), (small > 0).then_some(value)),
                length,
            ),
            4 | 5 => (Operation::Read(at(address)), length),
            6 => (Operation::Atomic(word, Atomic::FetchAdd(small)), 8),
            7 => (
                Operation::Atomic(word, Atomic::CompareSwap { compare, swap }),
                8,
            ),
            _ => (Operation::Local, 0),
        };
        WorkRequest {
            solicited: value & 1 == 1,
            fence: *[Fence::Reads, Fence::All]
                .get(fence)
                .unwrap_or(&Fence::None),
            ..work(operation, length)
        }
    });
    prop::collection::vec(one.boxed(), 0..most).prop_map(|mut requests| {
        // An application must fence a write to memory that an earlier read may still be reading.
        let mut reading = false;
        for work in &mut requests {
            let changes = matches!(work.operation, Operation::Write(..) | Operation::Atomic(..));
            if reading && changes {
                work.fence = Fence::Reads;
            }
            reading &= work.fence == Fence::None;
            reading |= matches!(work.operation, Operation::Read(_));
        }
        requests
    })
}

/// Executes one work request on `peer` directly, without a transport, and returns the data that it
/// reads.
fn perform(index: usize, request: WorkRequest, peer: &mut Host) -> Vec<u8> {
    let (length, data) = (request.length, Bytes(message(index, request.length)));
    let arrival = match request.operation {
        Operation::Read(start) if length > 0 => {
            return peer.read(RemoteRange { start, length }).unwrap().0;
        }
        Operation::Atomic(word, atomic) => {
            return peer.atomic(word, atomic).unwrap().to_le_bytes().into();
        }
        Operation::Send(imm_or_inv) => Some(RecvKind::Send(imm_or_inv)),
        Operation::Write(to, immediate) => {
            (length > 0).then(|| peer.write(to, &data, true).unwrap());
            immediate.map(RecvKind::Write)
        }
        _ => None,
    };
    if let Some(arrival) = arrival {
        peer.claimed = Some((length, data.0));
        peer.deliver(arrival, length, request.solicited);
    }
    if let Operation::Send(ImmOrInv::Invalidate(key)) = request.operation {
        peer.invalidated.push(key);
    }
    Vec::new()
}

/// Checks that `there` has executed every work request of `here`, and that `here` has the results.
fn assert_outcome(here: &Host, there: &Host) {
    let (mut local, mut peer) = (Host::new(), Host::new());
    local.requests.clone_from(&here.requests);
    while let Some((index, Ok(request))) = local.fetch() {
        local
            .executed
            .extend((request.operation == Operation::Local).then_some(index));
        local
            .completions
            .push(Ok(perform(index, request, &mut peer)));
    }
    assert_eq!(
        (&here.completions, &here.executed),
        (&local.completions, &local.executed)
    );
    assert_eq!(
        (&there.received, &there.invalidated),
        (&peer.received, &peer.invalidated)
    );
    assert!(there.memory == peer.memory);
}

fn assert_outcomes(a: &End, b: &End) {
    assert_outcome(&a.machine.host, &b.machine.host);
    assert_outcome(&b.machine.host, &a.machine.host);
}

/// Creates two ends that have enough receive WQEs and use short segments.
fn pair(queues: &[Vec<WorkRequest>; 2]) -> [End; 2] {
    queues.each_ref().map(|requests| {
        let mut end = End::new(CONFIG, requests);
        end.host().receives.resize(20, 50);
        end.limit = 17;
        end
    })
}

/// Sends everything possible, delivers the first `reach` bytes, and returns true if there was
/// progress.
fn flow(from: &mut End, to: &mut End, reach: usize, crc: bool) -> bool {
    let before = (from.stream.len(), to.consumed);
    from.write_all(crc);
    let reach = reach.min(from.stream.len());
    to.read(&from.stream[..reach], crc);
    from.acknowledge(reach);
    before != (from.stream.len(), to.consumed)
}

fn is_done(end: &End, peer: &End) -> bool {
    let host = &end.machine.host;
    host.fetched == host.requests.len()
        && end.endpoint.is_drained()
        && peer.consumed == end.stream.len()
}

fn cases(cases: u32) -> ProptestConfig {
    let mut config = ProptestConfig::with_cases(cases);
    (config.rng_seed, config.failure_persistence) = (RngSeed::Fixed(1), None);
    config
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn no_link_and_no_timing_changes_an_outcome(
        queues in [requests(1500, 30), requests(1500, 30)],
        link in select(&LINKS[..]),
        start in select(&[Start::Open, Start::Write, Start::Read][..]),
        depth in 1..4u16,
        seed: [u8; 32],
    ) {
        let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let passive = if start == Start::Open { start } else { Start::Wait };
        let config = Config { ird: depth, ord: depth, start, ..CONFIG };
        let mut a = End::new(config, &queues[0]);
        let mut b = End::new(Config { start: passive, ..config }, &queues[1]);
        let (mut from, mut to, mut arrived) = (&mut a, &mut b, [0, 0]);
        for step in 0.. {
            prop_assert!(step < 100_000, "the connection is stuck");
            if is_done(from, to) && is_done(to, from) {
                break;
            }
            if rng.random() {
                std::mem::swap(&mut from, &mut to);
                arrived.reverse();
            }
            from.limit = rng.random_range(1..600);
            match (rng.random_range(0..10), link) {
                // Post receive WQEs late, so that messages have to wait.
                (0, _) if to.host().receives.is_empty() => to.host().receives.push_back(1500),
                // The link does not accept the offered segment.
                (1, _) => drop(from.offer()),
                (_, Link::Local) => drop(from.deliver_to(to)),
                (2..6, Link::Wire { crc }) => drop(from.write(crc)),
                (6, _) => from.acknowledge(rng.random_range(0..=arrived[0]).max(to.consumed)),
                (_, Link::Wire { crc }) => {
                    arrived[0] = from.stream.len().min(arrived[0] + rng.random_range(0..900));
                    to.read(&from.stream[..arrived[0]], crc);
                }
            }
            prop_assert_eq!((from.endpoint.failure(), to.endpoint.failure()), (None, None));
        }
        assert_outcomes(&a, &b);
    }

    /// This also checks the assertions in `Host`: no data is placed, and no WQE is claimed or
    /// completed, out of order.
    #[test]
    fn every_wqe_completes_despite_arbitrary_input(
        queues in [requests(50, 12), requests(50, 12)],
        damage in prop::collection::vec((any::<Index>(), prop_oneof![0..4u8, any::<u8>()]), 1..4),
        repeat in any::<Option<[Index; 2]>>(),
    ) {
        let [mut a, mut b] = pair(&queues);
        b.host().requests.push(work(Operation::Read(at(u32::MAX)), 1));
        Link::Wire { crc: false }.settle(&mut a, &mut b);
        for (side, mut stream) in [b.stream, a.stream].into_iter().enumerate() {
            for (place, byte) in &damage {
                *place.get_mut(&mut stream) = *byte;
            }
            if let Some(places) = repeat {
                let [from, to] = places.map(|place| place.index(stream.len()) & !3);
                stream = [&stream[..to], &stream[from..]].concat();
            }
            let end = &mut pair(&queues)[side];
            for arrived in (0..stream.len()).step_by(8).chain([stream.len()]) {
                end.write_all(false);
                end.acknowledge(end.stream.len());
                end.read(&stream[..arrived], false);
            }
            end.endpoint.close(SendError::Flushed, &mut end.machine);
            end.write_all(false);
            prop_assert!(end.endpoint.is_drained());
            prop_assert_eq!(end.results().len(), end.host().fetched);
        }
    }

    #[test]
    fn any_segment_is_rejected_or_survives_a_round_trip(
        control in (select(&[0x01u8, 0x41, 0x81, 0xc1][..]), 0x40..0x50u8),
        queue in 0..4u8,
        fields in prop::collection::vec(prop_oneof![4 => Just(0), 1 => any::<u8>()], 80),
        length in prop_oneof![0..80usize, select(&[26usize, 30, 46, 70][..])],
    ) {
        let mut segment = fields;
        (segment[0], segment[1]) = control;
        segment[6..10].copy_from_slice(&[0, 0, 0, queue]);
        let fpdu = raw(&segment[..length]);
        let header = match mpa::deframe(&fpdu, false) {
            Ok(found) => found.unwrap().header,
            Err(terminate) => Header::Terminate(terminate),
        };
        let again = frame(&header.into(), true);
        prop_assert_eq!(mpa::deframe(&again, true).unwrap().unwrap().header, header);
    }
}

proptest! {
    #![proptest_config(cases(16))]

    /// Each stream pauses at the cut, and then the rest of it arrives.
    #[test]
    fn a_stream_may_be_cut_at_every_byte(queues in [requests(50, 10), requests(50, 10)]) {
        for crc in [false, true] {
            for cut in 0.. {
                let [mut a, mut b] = pair(&queues);
                for reach in [cut, usize::MAX] {
                    while flow(&mut a, &mut b, reach, crc) | flow(&mut b, &mut a, reach, crc) {}
                }
                assert_outcomes(&a, &b);
                if cut >= a.stream.len().max(b.stream.len()) {
                    break;
                }
            }
        }
    }

    #[test]
    fn a_stream_may_come_a_byte_at_a_time(queues in [requests(50, 20), requests(50, 20)]) {
        for crc in [false, true] {
            let [mut a, mut b] = pair(&queues);
            let mut reach = [0, 0];
            for step in 0.. {
                prop_assert!(step < 100_000, "the connection is stuck");
                if is_done(&a, &b) && is_done(&b, &a) {
                    break;
                }
                reach = [a.stream.len().min(reach[0] + 1), b.stream.len().min(reach[1] + 1)];
                flow(&mut a, &mut b, reach[0], crc);
                flow(&mut b, &mut a, reach[1], crc);
            }
            assert_outcomes(&a, &b);
        }
    }
}
