// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keys, rights, privileges and mappings keep memory safe.

use ferrule_hw::cmd::{
    Capabilities, DeregisterRegion, QpState, QueryDevice, RegionKind, RegisterRegion,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::sqe::{Atomic, Extra, Operation, Registration};
use ferrule_hw::{Access, DmaAddress, Key, Pdn, Sge, regs};

use super::guests;
use ferrule_engine::Request;
use ferrule_testing::base::{Mode, connect, gather, read, remote, send, signaled, write};
use ferrule_testing::guest::{EVERYTHING, Guest, PAGE, pattern};

const LENGTH: u32 = 5000;

/// Returns a region of zeros, and ranges of it that are each wrong in one way for `right`.
fn bad_ranges(guest: &Guest, right: Access) -> (Sge, [(Sge, Status); 7]) {
    let region = guest.region(LENGTH, EVERYTHING);
    let good = guest.register(region);
    let alias = |region| {
        guest.register(RegisterRegion {
            key: Key::new(guest.number(), 0),
            ..region
        })
    };
    let access = Access(EVERYTHING.0 & !right.0);
    (
        good,
        [
            (
                Sge {
                    key: Key::new(999, 0),
                    ..good
                },
                Status::LocalKey,
            ),
            (
                Sge {
                    key: Key(good.key.0 ^ 1),
                    ..good
                },
                Status::LocalKey,
            ),
            (
                Sge {
                    address: good.address - 8,
                    ..good
                },
                Status::LocalRange,
            ),
            (
                Sge {
                    address: good.address + 8,
                    ..good
                },
                Status::LocalRange,
            ),
            (
                Sge {
                    address: u64::MAX - 7,
                    ..good
                },
                Status::LocalWrap,
            ),
            (
                alias(RegisterRegion {
                    pdn: Pdn(6),
                    ..region
                }),
                Status::LocalDomain,
            ),
            (
                alias(RegisterRegion { access, ..region }),
                Status::LocalRights,
            ),
        ],
    )
}

fn dma_key(guest: &Guest) -> Key {
    Capabilities::decode(&guest.must(QueryDevice))
        .unwrap()
        .dma_key
}

#[test]
fn a_bad_remote_range_moves_nothing_and_tells_the_responder() {
    for right in [Access::REMOTE_WRITE, Access::REMOTE_READ] {
        let [a, b] = guests();
        let (message, (good, ranges)) = (a.message(LENGTH), bad_ranges(&b, right));
        for (bad, _) in ranges {
            let [ours, theirs] = connect(&a, &b, Mode::User);
            let operation = if right == Access::REMOTE_WRITE {
                write(message, bad)
            } else {
                read(bad, message)
            };
            assert_eq!(ours.execute(operation), Status::RemoteKey);
            assert!(b.is_zero(good) && a.contents(message) == pattern(LENGTH));
            assert_eq!(
                b.async_events().last(),
                Some(&(EventKind::QpAccessError, theirs.qpn.0))
            );
            assert_eq!(
                [ours.status().state, theirs.status().state],
                [QpState::Error; 2]
            );
        }
        assert_eq!(
            (a.async_events().len(), b.async_events().len()),
            (0, ranges.len())
        );
    }
}

#[test]
fn a_bad_local_range_moves_nothing() {
    let [a, b] = guests();
    let (message, (good, ranges)) = (b.message(LENGTH), bad_ranges(&a, Access::LOCAL_WRITE));
    let (first, target) = (a.message(LENGTH), b.buffer(2 * LENGTH));
    // A receive takes the packets that fit before it fails, so it has a region of its own.
    let (_, receives) = bad_ranges(&a, Access::LOCAL_WRITE);
    for ((bad, status), (receive, _)) in ranges.into_iter().zip(receives) {
        let [ours, _theirs] = connect(&a, &b, Mode::User);
        assert_eq!(ours.execute(read(message, bad)), status);

        let [ours, theirs] = connect(&a, &b, Mode::User);
        ours.receive(receive);
        assert_eq!(theirs.execute(send(message)), Status::General);
        assert_eq!(ours.statuses(), [status]);

        if status != Status::LocalRights {
            let [ours, _theirs] = connect(&a, &b, Mode::User);
            let operation = Operation::Write {
                payload: gather(&[first, bad]),
                immediate: None,
                to: remote(target),
            };
            assert_eq!(ours.execute(operation), status);
        }
        assert!(a.is_zero(good) && b.is_zero(target));
    }
}

#[test]
fn a_message_never_overruns_its_receive() {
    let [a, b] = guests();
    let [ours, theirs] = connect(&a, &b, Mode::User);
    let buffer = b.buffer(LENGTH);
    theirs.receive(Sge {
        length: 2000,
        ..buffer
    });
    theirs.receive(buffer);
    assert_eq!(ours.execute(send(a.message(2001))), Status::RemoteFormat);
    assert_eq!(theirs.statuses(), [Status::LocalRange, Status::Flushed]);
    assert_eq!(b.read(buffer.address + 2000, 1), [0]);
}

#[test]
fn an_atomic_needs_its_right_and_an_aligned_word() {
    let [a, b] = guests();
    let (into, open) = (a.buffer(8), b.buffer(16));
    let closed = b.register(b.region(16, Access(EVERYTHING.0 & !Access::REMOTE_ATOMIC.0)));
    let odd = Sge {
        address: open.address + 4,
        ..open
    };
    for (word, status) in [(closed, Status::RemoteKey), (odd, Status::RemoteFormat)] {
        let [ours, _theirs] = connect(&a, &b, Mode::User);
        assert_eq!(
            ours.execute(Operation::Atomic {
                atomic: Atomic::FetchAdd(1),
                target: remote(word),
                into
            }),
            status
        );
    }
    assert!(b.is_zero(open) && b.is_zero(closed));
}

#[test]
fn only_the_kernel_may_name_bus_addresses() {
    let [a, b] = guests();
    let message = a.message(LENGTH);
    // A driver leaves the geometry of such a region uninitialised.
    let region = RegisterRegion {
        kind: RegionKind::Dma,
        page_shift: 31,
        start: 77,
        ..a.region(1, EVERYTHING)
    };
    a.must(region);
    for key in [dma_key(&a), region.key] {
        for (mode, status) in [
            (Mode::User, Status::LocalKey),
            (Mode::Kernel, Status::Success),
        ] {
            let ([ours, _theirs], buffer) = (connect(&a, &b, mode), b.buffer(LENGTH));
            assert_eq!(ours.execute(write(Sge { key, ..message }, buffer)), status);
            assert_eq!(b.contents(buffer) == pattern(LENGTH), mode == Mode::Kernel);
        }
    }
}

#[test]
fn the_dma_key_is_no_remote_key_and_no_regions() {
    let [a, b] = guests();
    let ([ours, _theirs], buffer, key) = (connect(&a, &b, Mode::Kernel), b.buffer(8), dma_key(&b));
    assert_eq!(
        ours.execute(write(a.message(8), Sge { key, ..buffer })),
        Status::RemoteKey
    );
    assert!(b.is_zero(buffer));
    assert!(
        b.command(RegisterRegion {
            key,
            ..b.region(8, EVERYTHING)
        })
        .is_err()
    );
}

/// Creates a fast region, and returns its pages and a request to register them under a new tag.
fn fast_region(guest: &Guest, pages: u32) -> (Sge, Registration) {
    let region = RegisterRegion {
        kind: RegionKind::Fast,
        ..guest.region(pages * 4096, EVERYTHING)
    };
    let buffer = guest.register(region);
    let buffer = Sge {
        key: Key::new(buffer.key.index(), 7),
        ..buffer
    };
    let inline = (pages <= 4)
        .then(|| std::array::from_fn(|page| DmaAddress(buffer.address + page as u64 * PAGE)));
    let Sge {
        address: start,
        length,
        key,
    } = buffer;
    (
        buffer,
        Registration {
            page_shift: None,
            key,
            start,
            length,
            access: EVERYTHING,
            pages,
            inline,
        },
    )
}

#[test]
fn a_fast_region_works_under_the_requests_key_until_it_is_invalidated() {
    for (pages, way) in [(2, "local"), (9, "send"), (4, "read")] {
        let [a, b] = guests();
        let [ours, theirs] = connect(&a, &b, Mode::Kernel);
        let (buffer, registration) = fast_region(&b, pages);
        let message = a.message(buffer.length);
        assert_eq!(
            theirs.execute(Operation::Register(registration)),
            Status::Success
        );
        assert_eq!(ours.execute(write(message, buffer)), Status::Success);
        assert!(b.contents(buffer) == pattern(buffer.length));

        let [stale, _] = connect(&a, &b, Mode::Kernel);
        let old_key = Key::new(buffer.key.index(), 0x42);
        assert_eq!(
            stale.execute(write(
                message,
                Sge {
                    key: old_key,
                    ..buffer
                }
            )),
            Status::RemoteKey
        );

        match way {
            "local" => theirs.post(Operation::Invalidate(buffer.key)),
            "read" => theirs.post(Operation::Read {
                from: remote(message),
                into: buffer.into(),
                invalidate: Some(buffer.key),
            }),
            _ => {
                theirs.receive(Sge::default());
                let operation = Operation::Send {
                    payload: gather(&[]),
                    extra: Extra::Invalidate(buffer.key),
                };
                assert_eq!(ours.execute(operation), Status::Success);
            }
        }
        let completion = theirs.completion();
        assert_eq!(completion.status, Status::Success);
        assert_eq!(
            completion.invalidated(),
            (way == "send").then_some(buffer.key)
        );
        assert_eq!(ours.execute(write(message, buffer)), Status::RemoteKey);
    }
}

#[test]
fn registrations_and_invalidations_are_checked() {
    let [a, b] = guests();
    let (_, good) = fast_region(&a, 5);
    let normal = a.buffer(8).key;
    let register = Operation::Register;
    for (mode, operation, status) in [
        (Mode::User, register(good), Status::LocalFormat),
        (
            Mode::Kernel,
            register(Registration { pages: 6, ..good }),
            Status::LocalRange,
        ),
        (
            Mode::Kernel,
            register(Registration {
                start: good.start + 1,
                ..good
            }),
            Status::LocalRange,
        ),
        (
            Mode::Kernel,
            register(Registration {
                key: normal,
                ..good
            }),
            Status::LocalKey,
        ),
        (
            Mode::Kernel,
            Operation::Invalidate(normal),
            Status::LocalKey,
        ),
        (Mode::Kernel, register(good), Status::Success),
        (Mode::Kernel, register(good), Status::LocalKey),
        (
            Mode::Kernel,
            Operation::Invalidate(Key(good.key.0 ^ 1)),
            Status::LocalKey,
        ),
    ] {
        let [ours, _theirs] = connect(&a, &b, mode);
        assert_eq!(ours.execute(operation), status, "{operation:?}");
    }
}

#[test]
fn no_byte_lands_after_deregistration() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Mode::User);
    let (message, buffer) = (a.message(1 << 20), b.buffer(1 << 20));
    ours.post(write(message, buffer));
    a.turn();
    b.must(DeregisterRegion { key: buffer.key });
    let then = b.contents(buffer);
    assert_eq!(
        (then[0], then.last()),
        (1, Some(&0)),
        "the transfer is under way"
    );
    assert_eq!(ours.statuses(), [Status::RemoteKey]);
    assert!(b.contents(buffer) == then);
}

#[test]
fn a_doorbell_counts_only_on_its_owners_pages() {
    let [a, b] = guests();
    let ([victim, _], [other, _]) = (connect(&a, &b, Mode::User), connect(&a, &b, Mode::User));
    let [kernel, _] = connect(&a, &b, Mode::Kernel);
    let entry = signaled(write(a.message(8), b.buffer(8)));
    for (qp, foreign) in [
        (&victim, other.pages),
        (&victim, kernel.pages),
        (&kernel, other.pages),
    ] {
        let doorbell = qp.prepare(entry);
        for page in [foreign.send, foreign.receive, foreign.completion] {
            a.ring(page.offset(), doorbell);
            a.ring(page.offset(), qp.prepare_arm(false));
        }
        assert_eq!(qp.poll(), []);
        a.ring(qp.pages.send.offset() + 4088, doorbell);
        assert_eq!(qp.statuses(), [Status::Success]);
    }
    assert_eq!(a.completion_events(0), []);
}

#[test]
fn unmapped_and_read_only_memory_fault() {
    for read_only in [false, true] {
        let [a, b] = guests();
        let ([ours, _theirs], buffer) = (connect(&a, &b, Mode::User), b.buffer(8));
        b.request(Request::Unmap(buffer.address, PAGE));
        if read_only {
            b.map(DmaAddress(buffer.address), PAGE, false);
        }
        assert_eq!(ours.execute(write(a.message(8), buffer)), Status::General);
        assert!(b.is_zero(buffer));
        assert_eq!(b.faults(), 1);
    }
}

#[test]
fn every_kind_of_reset_stops_dma_and_leaves_nothing() {
    let resets: [fn(&Guest); 3] = [
        |guest| guest.write_register(regs::CONTROL, regs::RESET),
        |guest| guest.write_register(regs::CONTROL, regs::INIT),
        |guest| _ = guest.request(Request::BusMaster(false)),
    ];
    for reset in resets {
        let [a, b] = guests();
        let [ours, theirs] = connect(&a, &b, Mode::User);
        let region = b.region(1 << 20, EVERYTHING);
        let buffer = b.register(region);
        ours.post(write(a.message(1 << 20), buffer));
        a.turn();
        reset(&b);
        let then = b.contents(buffer);
        b.request(Request::BusMaster(true));
        a.run_for(std::time::Duration::from_secs(5));
        assert_eq!(ours.statuses(), [Status::RetryExceeded]);
        assert!(b.contents(buffer) == then);

        b.start();
        assert_eq!(b.stats(), Default::default());
        b.must(region);
        b.must(ferrule_testing::base::ALLOC);
        b.must(theirs.cq);
        b.must(theirs.created);
    }
}
