// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random programs give the same results on the engine as in the reference interpreter.

use std::ops::Range;

use fastrand::Rng;
use ferrule_testing::setup::{Setup, guests_on};

use super::machine::{Machine, SETUPS, bytes};
use super::model::{self, CELLS, Interpreter};

fn compare(setup: Setup, seeds: Range<u64>) {
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let (program, mut reference) = (model::block(rng, 2, false), Interpreter::new(rng));
        let (guests, source) = (guests_on(setup), program.source());
        let (machine, unit) = Machine::compile(&guests, &source);
        assert_eq!(unit.global("cells").unwrap().offset, CELLS as u64);
        machine.write(0, reference.memory());
        for _ in 0..3 {
            let request = bytes(&[(); 3].map(|()| model::number(rng)));
            let expected = reference.call(&program, &request);
            assert_eq!(
                (
                    machine.try_call(&request),
                    &machine.read(0, unit.memory_size)[..]
                ),
                (Some(expected), reference.memory()),
                "seed {seed}, request {request:?}:{source}"
            );
        }
    }
}

#[test]
fn random_programs_match_the_interpreter_on_the_local_link() {
    compare(Setup::LOCAL, 0..150);
}

#[test]
fn random_programs_match_the_interpreter_on_the_wire_link_and_in_iwarp_mode() {
    for (first, setup) in (1000..).step_by(5).zip(&SETUPS[1..]) {
        compare(*setup, first..first + 5);
    }
}
