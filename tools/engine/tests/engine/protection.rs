// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory protection by keys, access flags, privileges and DMA mappings.

use ferrule_engine::Request;
use ferrule_hw::cmd::{
    Capabilities, DeregisterRegion, MrType, QpState, QueryDevice, RegisterRegion,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::eqe::EventKind;
use ferrule_hw::sqe::{Atomic, FastRegistration, Operation, SendExtra};
use ferrule_hw::{Access, DmaAddress, Key, Pdn, Sge, regs};
use ferrule_testing::base::{Privilege, connect};
use ferrule_testing::guest::{ACCESS_ALL, Guest, PAGE, pattern};
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, send, signaled};

use super::guests;

const LENGTH: u32 = 5000;

/// Returns a zeroed MR, and SGEs for it that are each invalid in one way for the access `right`.
fn bad_ranges(guest: &Guest, right: Access) -> (Sge, [(Sge, Status); 7]) {
    let region = guest.mr_command(LENGTH, ACCESS_ALL);
    let good = guest.reg_mr(region);
    let alias = |region| {
        guest.reg_mr(RegisterRegion {
            key: Key::new(guest.next_id(), 0),
            ..region
        })
    };
    let access = Access(ACCESS_ALL.0 & !right.0);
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
    Capabilities::decode(&guest.exec(QueryDevice))
        .unwrap()
        .dma_key
}

#[test]
fn a_bad_remote_range_moves_nothing_and_raises_an_event_at_the_responder() {
    for right in [Access::REMOTE_WRITE, Access::REMOTE_READ] {
        let [a, b] = guests();
        let (message, (good, ranges)) = (a.pattern_mr(LENGTH), bad_ranges(&b, right));
        for (bad, _) in ranges {
            let [ours, theirs] = connect(&a, &b, Privilege::User);
            let operation = if right == Access::REMOTE_WRITE {
                rdma_write(message, bad)
            } else {
                rdma_read(bad, message)
            };
            assert_eq!(ours.execute(operation), Status::RemoteKey);
            assert!(b.is_zero(good) && a.contents(message) == pattern(LENGTH));
            assert_eq!(
                b.async_events().last(),
                Some(&(EventKind::QpAccessError, theirs.qpn.0))
            );
            assert_eq!(
                [ours.query().state, theirs.query().state],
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
    let (message, (good, ranges)) = (b.pattern_mr(LENGTH), bad_ranges(&a, Access::LOCAL_WRITE));
    let (first, target) = (a.pattern_mr(LENGTH), b.alloc_mr(2 * LENGTH));
    // A receive WQE takes the packets that fit before it fails, so it needs a separate MR.
    let (_, receives) = bad_ranges(&a, Access::LOCAL_WRITE);
    for ((bad, status), (receive, _)) in ranges.into_iter().zip(receives) {
        let [ours, _theirs] = connect(&a, &b, Privilege::User);
        assert_eq!(ours.execute(rdma_read(message, bad)), status);

        let [ours, theirs] = connect(&a, &b, Privilege::User);
        ours.post_recv(receive);
        assert_eq!(theirs.execute(send(message)), Status::General);
        assert_eq!(ours.poll_statuses(), [status]);

        if status != Status::LocalRights {
            let [ours, _theirs] = connect(&a, &b, Privilege::User);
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
    let [ours, theirs] = connect(&a, &b, Privilege::User);
    let buffer = b.alloc_mr(LENGTH);
    theirs.post_recv(Sge {
        length: 2000,
        ..buffer
    });
    theirs.post_recv(buffer);
    assert_eq!(ours.execute(send(a.pattern_mr(2001))), Status::RemoteFormat);
    assert_eq!(
        theirs.poll_statuses(),
        [Status::LocalRange, Status::Flushed]
    );
    assert_eq!(b.read(buffer.address + 2000, 1), [0]);
}

#[test]
fn an_atomic_needs_its_access_flag_and_an_aligned_word() {
    let [a, b] = guests();
    let (into, open) = (a.alloc_mr(8), b.alloc_mr(16));
    let closed = b.reg_mr(b.mr_command(16, Access(ACCESS_ALL.0 & !Access::REMOTE_ATOMIC.0)));
    let odd = Sge {
        address: open.address + 4,
        ..open
    };
    for (word, status) in [(closed, Status::RemoteKey), (odd, Status::RemoteFormat)] {
        let [ours, _theirs] = connect(&a, &b, Privilege::User);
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
fn only_a_kernel_qp_may_use_dma_addresses() {
    let [a, b] = guests();
    let message = a.pattern_mr(LENGTH);
    // A driver leaves the page size and the start of a DMA MR uninitialised.
    let region = RegisterRegion {
        kind: MrType::Dma,
        page_shift: 31,
        start: 77,
        ..a.mr_command(1, ACCESS_ALL)
    };
    a.exec(region);
    for key in [dma_key(&a), region.key] {
        for (privilege, status) in [
            (Privilege::User, Status::LocalKey),
            (Privilege::Kernel, Status::Success),
        ] {
            let ([ours, _theirs], buffer) = (connect(&a, &b, privilege), b.alloc_mr(LENGTH));
            assert_eq!(
                ours.execute(rdma_write(Sge { key, ..message }, buffer)),
                status
            );
            assert_eq!(
                b.contents(buffer) == pattern(LENGTH),
                privilege == Privilege::Kernel
            );
        }
    }
}

#[test]
fn the_local_dma_key_is_no_rkey_and_cannot_be_given_to_an_mr() {
    let [a, b] = guests();
    let ([ours, _theirs], buffer, key) = (
        connect(&a, &b, Privilege::Kernel),
        b.alloc_mr(8),
        dma_key(&b),
    );
    assert_eq!(
        ours.execute(rdma_write(a.pattern_mr(8), Sge { key, ..buffer })),
        Status::RemoteKey
    );
    assert!(b.is_zero(buffer));
    assert!(
        b.try_exec(RegisterRegion {
            key,
            ..b.mr_command(8, ACCESS_ALL)
        })
        .is_err()
    );
}

/// Creates an MR for fast registration. Returns an SGE for its pages, and the WR that registers
/// them with a new key.
fn fast_reg_mr(guest: &Guest, pages: u32) -> (Sge, FastRegistration) {
    let region = RegisterRegion {
        kind: MrType::Fast,
        ..guest.mr_command(pages * 4096, ACCESS_ALL)
    };
    let buffer = guest.reg_mr(region);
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
        FastRegistration {
            page_shift: None,
            key,
            start,
            length,
            access: ACCESS_ALL,
            pages,
            inline,
        },
    )
}

#[test]
fn a_fast_reg_mr_works_with_its_new_key_until_it_is_invalidated() {
    for (pages, way) in [(2, "local"), (9, "send"), (4, "read")] {
        let [a, b] = guests();
        let [ours, theirs] = connect(&a, &b, Privilege::Kernel);
        let (buffer, registration) = fast_reg_mr(&b, pages);
        let message = a.pattern_mr(buffer.length);
        assert_eq!(
            theirs.execute(Operation::Register(registration)),
            Status::Success
        );
        assert_eq!(ours.execute(rdma_write(message, buffer)), Status::Success);
        assert!(b.contents(buffer) == pattern(buffer.length));

        let [stale, _] = connect(&a, &b, Privilege::Kernel);
        let old_key = Key::new(buffer.key.index(), 0x42);
        assert_eq!(
            stale.execute(rdma_write(
                message,
                Sge {
                    key: old_key,
                    ..buffer
                }
            )),
            Status::RemoteKey
        );

        match way {
            "local" => theirs.post_send(Operation::Invalidate(buffer.key)),
            "read" => theirs.post_send(Operation::Read {
                from: remote(message),
                into: buffer.into(),
                invalidate: Some(buffer.key),
            }),
            _ => {
                theirs.post_recv(Sge::default());
                let operation = Operation::Send {
                    payload: gather(&[]),
                    extra: SendExtra::Invalidate(buffer.key),
                };
                assert_eq!(ours.execute(operation), Status::Success);
            }
        }
        let completion = theirs.poll_one();
        assert_eq!(completion.status, Status::Success);
        assert_eq!(
            completion.invalidated(),
            (way == "send").then_some(buffer.key)
        );
        assert_eq!(ours.execute(rdma_write(message, buffer)), Status::RemoteKey);
    }
}

#[test]
fn registrations_and_invalidations_are_checked() {
    let [a, b] = guests();
    let (_, good) = fast_reg_mr(&a, 5);
    let normal = a.alloc_mr(8).key;
    let register = Operation::Register;
    for (privilege, operation, status) in [
        (Privilege::User, register(good), Status::LocalFormat),
        (
            Privilege::Kernel,
            register(FastRegistration { pages: 6, ..good }),
            Status::LocalRange,
        ),
        (
            Privilege::Kernel,
            register(FastRegistration {
                start: good.start + 1,
                ..good
            }),
            Status::LocalRange,
        ),
        (
            Privilege::Kernel,
            register(FastRegistration {
                key: normal,
                ..good
            }),
            Status::LocalKey,
        ),
        (
            Privilege::Kernel,
            Operation::Invalidate(normal),
            Status::LocalKey,
        ),
        (Privilege::Kernel, register(good), Status::Success),
        (Privilege::Kernel, register(good), Status::LocalKey),
        (
            Privilege::Kernel,
            Operation::Invalidate(Key(good.key.0 ^ 1)),
            Status::LocalKey,
        ),
    ] {
        let [ours, _theirs] = connect(&a, &b, privilege);
        assert_eq!(ours.execute(operation), status, "{operation:?}");
    }
}

#[test]
fn no_byte_is_written_after_deregistration() {
    let [a, b] = guests();
    let [ours, _theirs] = connect(&a, &b, Privilege::User);
    let (message, buffer) = (a.pattern_mr(1 << 20), b.alloc_mr(1 << 20));
    ours.post_send(rdma_write(message, buffer));
    a.run_round();
    b.exec(DeregisterRegion { key: buffer.key });
    let then = b.contents(buffer);
    assert_eq!(
        (then[0], then.last()),
        (1, Some(&0)),
        "the transfer is under way"
    );
    assert_eq!(ours.poll_statuses(), [Status::RemoteKey]);
    assert!(b.contents(buffer) == then);
}

#[test]
fn a_doorbell_counts_only_on_its_owners_pages() {
    let [a, b] = guests();
    let ([victim, _], [other, _]) = (
        connect(&a, &b, Privilege::User),
        connect(&a, &b, Privilege::User),
    );
    let [kernel, _] = connect(&a, &b, Privilege::Kernel);
    let wqe = signaled(rdma_write(a.pattern_mr(8), b.alloc_mr(8)));
    for (qp, others) in [
        (&victim, other.pages),
        (&victim, kernel.pages),
        (&kernel, other.pages),
    ] {
        let doorbell = qp.write_send_wqe(wqe);
        for page in [others.send, others.receive, others.completion] {
            a.ring_doorbell(page.offset(), doorbell);
            a.ring_doorbell(page.offset(), qp.write_arm_record(false));
        }
        assert_eq!(qp.poll(), []);
        a.ring_doorbell(qp.pages.send.offset() + 4088, doorbell);
        assert_eq!(qp.poll_statuses(), [Status::Success]);
    }
    assert_eq!(a.completion_events(0), []);
}

#[test]
fn unmapped_and_read_only_memory_fault() {
    for read_only in [false, true] {
        let [a, b] = guests();
        let ([ours, _theirs], buffer) = (connect(&a, &b, Privilege::User), b.alloc_mr(8));
        b.request(Request::Unmap(buffer.address, PAGE));
        if read_only {
            b.dma_map(DmaAddress(buffer.address), PAGE, false);
        }
        assert_eq!(
            ours.execute(rdma_write(a.pattern_mr(8), buffer)),
            Status::General
        );
        assert!(b.is_zero(buffer));
        assert_eq!(b.dma_faults(), 1);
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
        let [ours, theirs] = connect(&a, &b, Privilege::User);
        let region = b.mr_command(1 << 20, ACCESS_ALL);
        let buffer = b.reg_mr(region);
        ours.post_send(rdma_write(a.pattern_mr(1 << 20), buffer));
        a.run_round();
        reset(&b);
        let then = b.contents(buffer);
        b.request(Request::BusMaster(true));
        a.run_for(std::time::Duration::from_secs(5));
        assert_eq!(ours.poll_statuses(), [Status::RetryExceeded]);
        assert!(b.contents(buffer) == then);

        b.probe();
        assert_eq!(b.stats(), Default::default());
        b.exec(region);
        b.exec(ferrule_testing::base::ALLOC_DOORBELLS);
        b.exec(theirs.cq);
        b.exec(theirs.created);
    }
}
