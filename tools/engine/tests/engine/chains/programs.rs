// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The example programs, and programs made with the builder.

use std::time::Duration;

use ferrule_chain::{Builder, Condition, Place};
use ferrule_control::Faults;
use ferrule_hw::cmd::QpState;
use ferrule_testing::guest::pattern;
use ferrule_testing::setup::{Setup, guests, guests_on};
use ferrule_testing::wr::{send, sub_sge};

use super::machine::{Machine, SETUPS, bytes};

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../../../chain/examples/", $name, ".fc"))
    };
}

#[test]
fn hash_lookup_tells_colliding_keys_apart() {
    for setup in SETUPS {
        let guests = guests_on(setup);
        let (machine, _) = Machine::compile(&guests, example!("hash"));
        for key in (1..40).chain([22 + (1 << 48), 22 + (1 << 63)]) {
            let expected = [3, 6, 11, 14, 22].contains(&key).then(|| 100 * key);
            assert_eq!(machine.call(&[key, key % 8]), Vec::from_iter(expected));
        }
    }
}

#[test]
fn list_search_breaks_at_its_key() {
    let guests = guests();
    let (machine, _) = Machine::compile(&guests, example!("list"));
    let requests = |key, expected: [u64; 2]| {
        let before = guests[0].stats().tx_requests;
        assert_eq!(machine.call(&[key]), expected);
        guests[0].stats().tx_requests - before
    };
    let costs = (1..=8).map(|position| requests(10 * position, [position, position - 1]));
    assert!(Vec::from_iter(costs).is_sorted_by(|a, b| a < b));
    requests(35, [0, 8]);
}

#[test]
fn the_busy_beaver_leaves_six_ones_after_fourteen_steps() {
    let lossy = Faults {
        loss: "2".parse().ok(),
        duplicate: "2".parse().ok(),
        reorder: "2".parse().ok(),
        ..Faults::default()
    };
    let lossy = Setup {
        rates: Some(lossy),
        ..Setup::WIRE
    };
    for setup in SETUPS.into_iter().chain([lossy]) {
        let guests = guests_on(setup);
        let (machine, _) = Machine::compile(&guests, example!("busy-beaver"));
        for _ in 0..2 {
            assert_eq!(machine.call(&[]), [14, 6]);
        }
    }
}

#[test]
fn a_bounded_loop_ends_by_its_test_by_a_break_or_by_its_bound() {
    // The program stores 1, 3, 4 and so on from address 8. It skips 2.
    let mut chain = Builder::new(16);
    let [limit, stop] = [0, 8].map(|offset| chain.request().part(offset, 8));
    let (count, pointer) = (chain.word(), chain.word());
    chain.copy(count, 0);
    chain.copy(pointer, 0);
    chain.copy(Place::memory(0, 64), 0);
    chain.bounded_while(
        5,
        |_| Condition::less(count, limit),
        |chain, round| {
            chain.add(count, 1);
            chain.if_then(Condition::equal(count, 2), |chain| {
                chain.continue_with(round)
            });
            chain.if_else(
                Condition::equal(count, stop),
                |chain| chain.break_from(round),
                |chain| chain.copy(Place::at(pointer, 8, 8), count),
            );
            chain.add(pointer, 8);
        },
    );
    chain.reply_bytes(Place::memory(8, 0), pointer);
    let guests = guests();
    let machine = Machine::load(&guests, &chain.finish().unwrap(), 64);
    assert_eq!(machine.call(&[3, 0]), [1, 3]);
    assert_eq!(machine.call(&[9, 4]), [1, 3]);
    assert_eq!(machine.call(&[9, 0]), [1, 3, 4, 5]);
    assert!(machine.call(&[0, 0]).is_empty());
}

#[test]
fn an_unbounded_loop_runs_for_as_long_as_it_takes() {
    let mut chain = Builder::new(8);
    let (left, sum) = (chain.request().as_word().unwrap(), chain.word());
    chain.copy(sum, 0);
    chain.while_loop(
        |_| Condition::signed_less(0, left),
        |chain, _| {
            chain.add(sum, left);
            chain.subtract(left, 1);
        },
    );
    chain.reply(sum);
    let guests = guests();
    let machine = Machine::load(&guests, &chain.finish().unwrap(), 8);
    assert_eq!(machine.call(&[1000]), [500_500]);
    assert_eq!(machine.call(&[u64::MAX]), [0]);
}

#[test]
fn values_of_any_size_are_compared_in_every_byte() {
    let guests = guests();
    for size in [1, 8, 9, 32, 33, 513] {
        let source = format!(
            "u8 known[{size}]; void main(u8 given[{size}]) {{
                 if (given == known) reply(1);
                 reply(2 + (given != known));
             }}"
        );
        let (machine, unit) = Machine::compile(&guests, &source);
        let known = pattern(size);
        machine.write(unit.global("known").unwrap().offset, &known);
        assert_eq!(machine.try_call(&known), Some(bytes(&[1])));
        for byte in 0..known.len() {
            let mut other = known.clone();
            other[byte] ^= 0x80;
            assert_eq!(machine.try_call(&other), Some(bytes(&[3])));
        }
    }
}

#[test]
fn requests_that_are_sent_ahead_each_get_their_own_reply() {
    let guests = guests();
    let (machine, _) = Machine::compile(&guests, "void main(u64 x) { reply(x); }");
    let (client, guest) = (&machine.connection.client, &guests[1]);
    let [requests, replies] = [guest.pattern_mr(24), guest.alloc_mr(24)];
    (0..3).for_each(|index| client.post_send(send(sub_sge(requests, 8 * index, 8))));
    guest.run_for(Duration::from_millis(10));
    (0..3).for_each(|index| client.post_recv(&[sub_sge(replies, 8 * index, 8)]));
    guest.run_for(Duration::from_millis(100));
    assert_eq!(guest.contents(replies), guest.contents(requests));
}

#[test]
fn an_address_out_of_range_fails_only_its_own_connection() {
    let guests = guests();
    let (bystander, _) = Machine::compile(&guests, example!("list"));
    for statement in [
        "reply(*(u64 *)x);",
        "*(u64 *)x = 1;",
        "*(u64 *)x += 1;",
        "u8 own[2]; own[x] = 1;",
        "reply(&only, x);",
    ] {
        let source = format!("u64 only; void main(u64 x) {{ {statement} }}");
        let (machine, _) = Machine::compile(&guests, &source);
        assert!(machine.try_call(&bytes(&[0])).is_some());
        assert_eq!(machine.try_call(&bytes(&[4096])), None);
    }
    assert_eq!(bystander.call(&[20]), [2, 1]);
}

#[test]
fn the_bytes_that_a_short_request_lacks_are_zero() {
    let guests = guests();
    let source = "void main(u64 a, u64 b) { u64 sum = a + b; b = 77; reply(sum); }";
    let (machine, _) = Machine::compile(&guests, source);
    assert_eq!(machine.call(&[1, 1000]), [1001]);
    assert_eq!(machine.call(&[2]), [2]);
    assert_eq!(machine.call(&[]), [0]);
}

#[test]
fn a_reply_can_have_any_part_of_the_request() {
    let mut chain = Builder::new(32);
    let [offset, length] = [0, 8].map(|at| chain.request().part(at, 8).as_word().unwrap());
    let start = chain.offset_by(chain.request().part(16, 0), offset);
    chain.reply_bytes(start, length);
    let guests = guests();
    let machine = Machine::load(&guests, &chain.finish().unwrap(), 8);
    assert_eq!(machine.call(&[0, 16, 5, 6]), [5, 6]);
    assert_eq!(machine.call(&[8, 8, 7, 9]), [9]);
}

#[test]
fn a_reply_gathers_two_ranges() {
    let source = "u64 t[3] = {1, 2, 3};
        void main(u64 i, u64 n) { if (n) reply(&t[2], 8, &t[i], n); reply(9); }";
    for setup in SETUPS {
        let guests = guests_on(setup);
        let (machine, _) = Machine::compile(&guests, source);
        assert_eq!(machine.call(&[0, 16]), [3, 1, 2]);
        assert_eq!(machine.call(&[0, 0]), [9]);
        assert_eq!(machine.call(&[1, 8]), [3, 2]);
    }
}

#[test]
fn an_index_outside_its_array_fails_before_it_reaches_a_neighbour() {
    let (past, negative, wraps) = (4, u64::MAX, 1 << 61);
    for (statement, bad) in [
        ("reply(t[i]);", &[past, negative, wraps][..]),
        ("t[i] = 0;", &[past, negative]),
        ("t[(u8)i] += 0;", &[past]),
        ("reply(t[min(i, 4)]);", &[past]),
        ("reply(t[min((i64)i, 3)]);", &[negative]),
        ("reply(&t[i], 8);", &[past]),
        ("reply(grid[0][i]);", &[past]),
        ("reply(box.inner[i]);", &[past]),
        ("u64 own[4]; u64 after = 1; reply(own[i]);", &[past]),
        ("reply(given[i]);", &[negative]),
        ("reply(&t[0], i);", &[(1 << 32) + 8]),
    ] {
        let source = format!(
            "struct box {{ u64 inner[4]; u64 after; }};
             u64 before = 7; u64 t[4]; u64 after = 7; u64 grid[2][4]; struct box box;
             void main(u64 i, u64 given[4]) {{ {statement} }}"
        );
        for index in bad {
            let guests = guests();
            let (machine, unit) = Machine::compile(&guests, &source);
            assert!(machine.try_call(&bytes(&[3])).is_some(), "{statement}");
            assert_eq!(machine.try_call(&bytes(&[*index])), None, "{statement}");
            for name in ["before", "after"] {
                assert_eq!(machine.read(unit.global(name).unwrap().offset, 1), [7]);
            }
        }
    }
}

#[test]
fn an_endless_program_does_not_starve_another() {
    let guests = guests();
    let (other, unit) = Machine::compile(&guests, "u64 seen; void main() { seen = 1; }");
    let (endless, _) = Machine::compile(&guests, "void main() { while (1); }");
    endless.connection.ask(&[]);
    (0..20).for_each(|_| guests[0].run_round());
    other.connection.ask(&[]);
    (0..20).for_each(|_| guests[0].run_round());
    assert_eq!(other.read(unit.globals[0].offset, 1), [1]);
    assert!(!guests[0].engine_is_idle());
}

#[test]
fn a_get_from_the_cache_takes_at_most_twelve_work_requests() {
    let guests = guests();
    let (machine, unit) = Machine::compile(&guests, include_str!("../../../../kv/src/get.fc"));
    let [table, log] = ["table", "log"].map(|name| unit.global(name).unwrap().offset);
    machine.write(table + 8 * 5, &bytes(&[log]));
    machine.write(log, &bytes(&[1, 2, 3, 0, 0, 16, 0, 77, 78]));
    let requests = || guests.iter().map(|it| it.stats().tx_requests).sum::<u64>();
    let before = requests();
    assert_eq!(machine.call(&[5, 1, 2, 3]), [0, 77, 78]);
    assert_eq!(requests() - before, 10, "{}", unit.program);
    assert_eq!(machine.call(&[5, 1, 2, 4]), [0]);
    assert_eq!(machine.call(&[6, 1, 2, 3]), [0]);

    // The item's key gets a piece, and so no longer comes in the first argument.
    machine.write(log + 32, &bytes(&[log + 128, (1 << 32) | 16]));
    machine.write(log + 128, &bytes(&[4]));
    assert_eq!(machine.call(&[5, 0, 0, 0, 1, 2, 3, 4]), [0, 77, 78]);
    assert_eq!(machine.call(&[5, 0, 0, 0, 1, 2, 3, 5]), [0]);
    assert_eq!(machine.call(&[6, 0, 0, 0, 1, 2, 3, 4]), [0]);
}

#[test]
fn a_program_sends_and_writes_to_its_client_before_it_replies() {
    for setup in SETUPS {
        let guests = guests_on(setup);
        let source = example!("primes").replace("8 * count++", "base + 8 * count++");
        let source = source.replace("u32 rkey", "u64 rkey, u64 base");
        let (machine, _) = Machine::compile(&guests, &source);
        let target = guests[1].alloc_mr(8 * 12);
        let primes = [2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37];
        let (messages, reply) =
            machine.exchange(&bytes(&[40, target.key.0.into(), target.address]));
        assert_eq!(messages, primes.map(|prime| bytes(&[prime])));
        assert_eq!(
            (reply, guests[1].contents(target)),
            (Some(bytes(&[12])), bytes(&primes))
        );
    }
}

#[test]
fn a_program_that_is_longer_than_any_ring_runs_in_overlays() {
    let mut source = "u64 total; void main(u64 laps, u64 stop) { while (laps--) {".to_string();
    for step in 1..=1500 {
        source += &format!("total += {step}; if (stop == {step}) reply(&total, stop & 8);");
    }
    let guests = guests();
    let (machine, unit) = Machine::compile(&guests, &(source + "} reply(total); }"));
    assert!(unit.program.code_size() > 2 << 20);
    let mut total = 3 * 1500 * 1501 / 2;
    assert_eq!(machine.call(&[3, 0]), [total]);
    for stop in (8..1490)
        .step_by(16)
        .flat_map(|first| first..first + 8)
        .step_by(7)
    {
        total += stop * (stop + 1) / 2;
        assert_eq!(machine.call(&[1, stop]), [total]);
    }
    machine.send_keepalive();
    assert!(!machine.awaits_keepalive());
}

#[test]
fn a_keepalive_is_invisible_to_a_live_client_and_finds_a_dead_one() {
    for setup in [Setup::LOCAL, Setup::WIRE] {
        let guests = guests_on(setup);
        let (machine, _) = Machine::compile(&guests, example!("list"));
        for _ in 0..3 {
            let before = guests[1].stats().rx_packets;
            machine.send_keepalive();
            assert!(!machine.awaits_keepalive() && guests[1].stats().rx_packets > before);
            assert_eq!(machine.call(&[20]), [2, 1]);
        }
        machine.connection.client.modify_to(QpState::Reset);
        machine.send_keepalive();
        guests[0].run_for(Duration::from_secs(60));
        assert!(machine.awaits_keepalive());
        assert_eq!(machine.connection.server.query().state, QpState::Error);
    }
}
