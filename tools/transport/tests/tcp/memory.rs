// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that streams and watches use with worst-case peers.

use allocation_counter::measure;
use ferrule_transport::tcp::{Offload, Status};

use crate::BUFFER_SIZE;
use crate::script::{MPA, Script, peer};
use crate::wire::{Ends, mpa};

/// The memory that each stream may use beyond the budget.
const MIN_STREAM_MEMORY: usize = 24 << 10;

const CONNECTIONS: u16 = 64;

fn within(budget: usize) -> Script {
    Script {
        offload: Offload::new(budget),
        ..Script::new()
    }
}

/// Returns the peak memory use when every connection is subjected to `attack`.
fn cost(budget: usize, attack: fn(&mut Script)) -> usize {
    let mut script = within(budget);
    let used = measure(|| {
        for port in 1..=CONNECTIONS {
            script.ends = Ends::v4(port);
            attack(&mut script);
            script.offload.poll(script.now, |_, _| {});
        }
    });
    used.bytes_max.try_into().unwrap()
}

/// The peer acknowledges nothing, and fills the window or leaves a gap.
fn stall(script: &mut Script) {
    script.establish().unwrap();
    while script.stream().room() >= 4608 {
        script.write(4608);
    }
    let _ = script.peer(&peer(0, [MPA + BUFFER_SIZE - 1, MPA], &[1]));
    let _ = script.peer(&peer(0, [MPA, MPA], &[1; 10_000]));
}

#[test]
fn streams_keep_to_their_budget() {
    let frugal = usize::from(CONNECTIONS) * MIN_STREAM_MEMORY;
    assert!(cost(usize::MAX, stall) > usize::from(CONNECTIONS) * BUFFER_SIZE * 3 / 2);
    assert!(cost(4 << 20, stall) < (5 << 20) + frugal);
    assert!(cost(0, stall) < frugal);
}

#[test]
fn watches_keep_to_the_same_budget() {
    let hurry = |script: &mut Script| {
        script.connect(&mpa(true, 2));
        let _ = script.peer(&peer(0, [0, MPA], &mpa(false, 2)));
        let _ = script.peer(&peer(0, [MPA, MPA], &[1; 60_000]));
    };
    assert!(cost(usize::MAX, hurry) > usize::from(CONNECTIONS) * 60_000);
    assert!(cost(1 << 20, hurry) < 3 << 19);
}

#[test]
fn a_stream_makes_progress_with_a_budget_of_zero() {
    let mut script = within(0);
    script.establish().unwrap();
    for round in 0..10 {
        let offset = MPA + round * 4000;
        script.write(4000);
        let sent = script.poll(0).1.into_iter().flat_map(|it| it.data);
        assert_eq!((sent.count(), script.stream().room()), (4000, 0));
        script.answer(&peer(0, [offset, offset + 4000], &[9; 4000]));
        assert_eq!(script.stream().received(), [9; 4000]);
        script.stream().consume(4000);
    }
    assert_eq!(script.stream().status(), Status::Open);
}
