// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows.

use ferrule_hw::cmd::{DeregisterRegion, DestroyQp, RegionKind, Service};
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::extended::WindowKind::{Type1, Type2};
use ferrule_hw::extended::{AllocWindow, ReregisterRegion, WindowKind};
use ferrule_hw::sqe::{Atomic, Binding, Extra, Operation};
use ferrule_hw::{Access, Key, Pdn, Sge};

use super::guests;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{gather, read, remote, send, write};
use ferrule_testing::extended::{Qp, connect, join, part, region};
use ferrule_testing::guest::{Guest, PD, pattern, refused};

/// It grants peers nothing by itself.
const BINDABLE: Access = Access(Access::BIND.0 | Access::LOCAL_WRITE.0);
const READ_WRITE: Access = Access(Access::REMOTE_READ.0 | Access::REMOTE_WRITE.0);

fn window(guest: &Guest, pdn: Pdn, kind: WindowKind) -> Key {
    let key = Key::new(guest.number(), 1);
    guest.must(AllocWindow { key, pdn, kind });
    key
}

/// Returns the binding of a new window to 3,000 bytes in the middle of `whole`.
pub(super) fn binding(guest: &Guest, kind: WindowKind, whole: Sge) -> Binding {
    Binding {
        window: window(guest, PD, kind),
        kind,
        tag: 2,
        region: whole.key,
        start: whole.address + 3000,
        length: 3000,
        access: READ_WRITE,
        zero_based: false,
    }
}

/// Binds, and returns what the peer may then name.
#[track_caller]
fn bind(qp: &Qp<'_>, binding: Binding) -> Sge {
    qp.post(Operation::Bind(binding));
    let completion = qp.completion();
    assert_eq!(
        (completion.opcode, completion.status),
        (Opcode::BindWindow, Status::Success)
    );
    Sge {
        address: if binding.zero_based { 0 } else { binding.start },
        length: binding.length.try_into().unwrap(),
        key: Key::new(binding.window.index(), binding.tag),
    }
}

/// Returns how a read of `from` ends.
fn probe(qp: &Qp<'_>, from: Sge) -> Status {
    qp.execute(read(from, qp.guest.buffer(from.length)))
}

fn invalidating(key: Key) -> Operation {
    Operation::Send {
        payload: gather(&[]),
        extra: Extra::Invalidate(key),
    }
}

#[test]
fn a_window_opens_its_range_and_nothing_else() {
    let [a, b] = guests();
    for (kind, zero_based) in [(Type1, false), (Type2, false), (Type2, true)] {
        for case in 0..5 {
            let ([ours, theirs], (_, whole)) = (
                connect(&a, &b, Service::Reliable),
                region(&b, 9000, BINDABLE),
            );
            let request = Binding {
                zero_based,
                ..binding(&b, kind, whole)
            };
            let (opened, one, word) = (bind(&theirs, request), a.message(1), a.buffer(8));
            assert_eq!(
                ours.execute(write(a.message(3000), opened)),
                Status::Success
            );
            let bad = match case {
                0 => write(one, part(opened, 3000, 1)),
                1 => write(
                    one,
                    Sge {
                        address: opened.address.wrapping_sub(1),
                        ..opened
                    },
                ),
                2 => write(
                    one,
                    Sge {
                        key: request.window,
                        ..opened
                    },
                ),
                3 => write(one, whole),
                _ => Operation::Atomic {
                    atomic: Atomic::FetchAdd(1),
                    target: remote(opened),
                    into: word,
                },
            };
            assert_eq!(ours.execute(bad), Status::RemoteAccess);
            assert!(b.contents(whole) == [vec![0; 3000], pattern(3000), vec![0; 3000]].concat());
        }
    }
}

#[test]
fn a_windows_key_is_not_a_local_one() {
    let [a, b] = guests();
    let ([_ours, theirs], (_, whole)) = (
        connect(&a, &b, Service::Reliable),
        region(&b, 9000, BINDABLE),
    );
    let opened = bind(
        &theirs,
        Binding {
            access: Access(0xff),
            ..binding(&b, Type1, whole)
        },
    );
    assert_eq!(theirs.execute(send(opened)), Status::LocalProtection);
}

#[test]
fn a_type_1_window_serves_its_domain_until_it_is_bound_again() {
    let [a, b] = guests();
    let ([_, binder], (_, whole)) = (
        connect(&a, &b, Service::Unreliable),
        region(&b, 9000, BINDABLE),
    );
    let fresh = |from| probe(&connect(&a, &b, Service::Reliable)[0], from);
    let request = binding(&b, Type1, whole);
    assert_eq!(
        fresh(Sge {
            key: request.window,
            ..whole
        }),
        Status::RemoteAccess
    );
    let first = bind(&binder, request);
    assert_eq!(fresh(first), Status::Success);

    let second = bind(
        &binder,
        Binding {
            window: first.key,
            tag: 3,
            length: 4000,
            ..request
        },
    );
    assert_eq!(
        [first, second].map(fresh),
        [Status::RemoteAccess, Status::Success]
    );
    let foreign = Qp::with(&binder.cq, Service::Reliable, |qp| qp.base.pdn = Pdn(6));
    assert_eq!(
        probe(&join([Qp::new(&a, Service::Reliable), foreign])[0], second),
        Status::RemoteAccess
    );

    let unbind = Binding {
        window: second.key,
        tag: 4,
        length: 0,
        region: Key(0),
        ..request
    };
    let key = bind(&binder, unbind).key;
    assert_eq!(
        [second, Sge { key, ..second }].map(fresh),
        [Status::RemoteAccess; 2]
    );
}

#[test]
fn a_type_2_window_serves_only_the_queue_pair_that_bound_it() {
    let [a, b] = guests();
    let ([ours, theirs], (_, whole)) = (
        connect(&a, &b, Service::Reliable),
        region(&b, 9000, BINDABLE),
    );
    let opened = bind(&theirs, binding(&b, Type2, whole));
    assert_eq!(
        probe(&connect(&a, &b, Service::Reliable)[0], opened),
        Status::RemoteAccess
    );

    let [stranger, its_peer] = connect(&a, &b, Service::Reliable);
    its_peer.receive(&[]);
    assert_eq!(
        stranger.execute(invalidating(opened.key)),
        Status::RemoteAccess
    );
    assert_eq!(its_peer.statuses(), [Status::MemoryManagement]);
    assert_eq!(probe(&ours, opened), Status::Success);

    b.must(DestroyQp { qpn: theirs.qpn });
    let heir = Qp::with(&theirs.cq, Service::Reliable, |qp| qp.base.qpn = theirs.qpn);
    assert_eq!(
        probe(&join([Qp::new(&a, Service::Reliable), heir])[0], opened),
        Status::RemoteAccess
    );
}

#[test]
fn a_type_2_window_is_invalidated_from_either_end_and_bound_again() {
    let [a, b] = guests();
    for by_peer in [false, true] {
        let ([ours, theirs], (_, whole)) = (
            connect(&a, &b, Service::Reliable),
            region(&b, 9000, BINDABLE),
        );
        let request = binding(&b, Type2, whole);
        let [_, last] = [2, 3].map(|tag| {
            let opened = bind(&theirs, Binding { tag, ..request });
            assert_eq!(probe(&ours, opened), Status::Success);
            if by_peer {
                theirs.receive(&[]);
                assert_eq!(ours.execute(invalidating(opened.key)), Status::Success);
                assert_eq!(theirs.completion().invalidated(), Some(opened.key));
            } else {
                let ([_, sibling], invalidate) = (
                    connect(&a, &b, Service::Reliable),
                    Operation::Invalidate(opened.key),
                );
                assert_eq!(sibling.execute(invalidate), Status::MemoryManagement);
                assert_eq!(theirs.execute(invalidate), Status::Success);
            }
            opened
        });
        assert_eq!(probe(&ours, last), Status::RemoteAccess);
    }
}

#[test]
fn a_window_does_not_outlive_its_region_or_itself() {
    let [a, b] = guests();
    for kind in [Type1, Type2] {
        for case in 0..3 {
            let ([ours, theirs], (region, whole)) = (
                connect(&a, &b, Service::Reliable),
                region(&b, 9000, BINDABLE),
            );
            let opened = bind(&theirs, binding(&b, kind, whole));
            assert_eq!(probe(&ours, opened), Status::Success);
            match case {
                0 => b.must(DeregisterRegion { key: opened.key }),
                1 => b.must(ReregisterRegion { region }),
                _ => {
                    b.must(DeregisterRegion { key: whole.key });
                    b.must(region)
                }
            };
            assert_eq!(probe(&ours, opened), Status::RemoteAccess);
        }
    }
}

#[test]
fn a_refused_binding_or_invalidation_changes_nothing() {
    let [a, b] = guests();
    let ([ours, theirs], (model, whole)) = (
        connect(&a, &b, Service::Reliable),
        region(&b, 9000, BINDABLE),
    );
    let (one, two) = (binding(&b, Type1, whole), binding(&b, Type2, whole));
    let (open_one, open_two) = (bind(&theirs, one), bind(&theirs, two));
    let (one, free) = (
        Binding {
            window: open_one.key,
            tag: 9,
            ..one
        },
        binding(&b, Type2, whole),
    );
    let like_whole = |pdn, kind, access| {
        let mut other = model;
        (
            other.base.key,
            other.base.pdn,
            other.base.kind,
            other.access,
        ) = (Key::new(b.number(), 0), pdn, kind, access);
        b.must(other);
        other.base.key
    };
    let read_only = like_whole(PD, RegionKind::Normal, Access::BIND);

    let bindings = [
        Binding {
            region: like_whole(PD, RegionKind::Normal, Access::LOCAL_WRITE),
            ..one
        },
        Binding {
            region: like_whole(Pdn(6), RegionKind::Normal, BINDABLE),
            ..one
        },
        Binding {
            region: like_whole(PD, RegionKind::Dma, BINDABLE),
            ..one
        },
        Binding {
            region: read_only,
            ..one
        },
        Binding {
            region: read_only,
            access: Access::REMOTE_ATOMIC,
            ..one
        },
        Binding {
            region: Key(whole.key.0 ^ 1),
            ..one
        },
        Binding {
            region: open_two.key,
            ..one
        },
        Binding {
            start: whole.address - 1,
            ..one
        },
        Binding {
            length: 6001,
            ..one
        },
        Binding {
            length: u64::MAX,
            ..one
        },
        Binding {
            zero_based: true,
            ..one
        },
        Binding { kind: Type2, ..one },
        Binding {
            window: Key(one.window.0 ^ 1),
            ..one
        },
        Binding {
            window: window(&b, Pdn(6), Type1),
            ..one
        },
        Binding {
            window: whole.key,
            ..one
        },
        Binding {
            window: Key::new(999, 0),
            ..one
        },
        Binding { tag: 9, ..two },
        Binding { length: 0, ..free },
        Binding {
            kind: Type1,
            ..free
        },
    ];
    let invalidations =
        [open_one.key, Key(open_two.key.0 ^ 1), whole.key].map(Operation::Invalidate);
    for operation in bindings
        .map(Operation::Bind)
        .into_iter()
        .chain(invalidations)
    {
        let [_, qp] = connect(&a, &b, Service::Reliable);
        assert_eq!(
            qp.execute(operation),
            Status::MemoryManagement,
            "{operation:x?}"
        );
    }
    let [_, datagrams] = connect(&a, &b, Service::Datagram);
    assert_eq!(datagrams.execute(Operation::Bind(one)), Status::LocalFormat);

    let readable = bind(
        &theirs,
        Binding {
            region: read_only,
            access: Access::REMOTE_READ,
            ..free
        },
    );
    assert_eq!(
        [open_one, open_two, readable].map(|from| probe(&ours, from)),
        [Status::Success; 3]
    );
}

#[test]
fn a_window_needs_a_free_index() {
    let [a, _] = guests();
    let (_, whole) = region(&a, 8, BINDABLE);
    for (key, refusal) in [
        (whole.key, Refusal::Exists),
        (Key::new(32_768, 0), Refusal::Invalid),
    ] {
        assert_eq!(
            a.command(AllocWindow {
                key,
                pdn: PD,
                kind: Type1
            }),
            refused(refusal)
        );
    }
}
