// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory windows (MWs).

use ferrule_hw::cmd::{CommandError, DeregisterRegion, DestroyQp, MrType, Service};
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::extended::MwType::{Type1, Type2};
use ferrule_hw::extended::{AllocWindow, MwType, ReregisterRegion};
use ferrule_hw::sqe::{Atomic, MwBind, Operation, SendExtra};
use ferrule_hw::{Access, Key, Pdn, Sge};
use ferrule_testing::extended::{Qp, alloc_extended_mr, connect, connect_pair};
use ferrule_testing::guest::{Guest, PD, pattern, refused};
use ferrule_testing::wr::{gather, rdma_read, rdma_write, remote, send, sub_sge};

use super::guests;

/// The access flags of an MR that allows MW binds, but no remote access of its own.
const BINDABLE: Access = Access(Access::BIND.0 | Access::LOCAL_WRITE.0);
const READ_WRITE: Access = Access(Access::REMOTE_READ.0 | Access::REMOTE_WRITE.0);

fn alloc_mw(guest: &Guest, pdn: Pdn, kind: MwType) -> Key {
    let key = Key::new(guest.next_id(), 1);
    guest.exec(AllocWindow { key, pdn, kind });
    key
}

/// Allocates an MW, and returns the WR that binds it to 3,000 bytes in the middle of `whole`.
pub(super) fn binding(guest: &Guest, kind: MwType, whole: Sge) -> MwBind {
    MwBind {
        window: alloc_mw(guest, PD, kind),
        kind,
        tag: 2,
        region: whole.key,
        start: whole.address + 3000,
        length: 3000,
        access: READ_WRITE,
        zero_based: false,
    }
}

/// Binds an MW, and returns an SGE for the range that the peer can then access.
#[track_caller]
fn bind(qp: &Qp<'_>, binding: MwBind) -> Sge {
    qp.post_send(Operation::Bind(binding));
    let completion = qp.poll_one();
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

/// Returns the status of an RDMA READ of `from`.
fn read_status(qp: &Qp<'_>, from: Sge) -> Status {
    qp.execute(rdma_read(from, qp.guest.alloc_mr(from.length)))
}

fn send_with_invalidate(key: Key) -> Operation {
    Operation::Send {
        payload: gather(&[]),
        extra: SendExtra::Invalidate(key),
    }
}

#[test]
fn an_mw_grants_access_to_its_range_and_nothing_else() {
    let [a, b] = guests();
    for (kind, zero_based) in [(Type1, false), (Type2, false), (Type2, true)] {
        for case in 0..5 {
            let ([ours, theirs], (_, whole)) = (
                connect(&a, &b, Service::Reliable),
                alloc_extended_mr(&b, 9000, BINDABLE),
            );
            let request = MwBind {
                zero_based,
                ..binding(&b, kind, whole)
            };
            let (opened, one, word) = (bind(&theirs, request), a.pattern_mr(1), a.alloc_mr(8));
            assert_eq!(
                ours.execute(rdma_write(a.pattern_mr(3000), opened)),
                Status::Success
            );
            let bad = match case {
                0 => rdma_write(one, sub_sge(opened, 3000, 1)),
                1 => rdma_write(
                    one,
                    Sge {
                        address: opened.address.wrapping_sub(1),
                        ..opened
                    },
                ),
                2 => rdma_write(
                    one,
                    Sge {
                        key: request.window,
                        ..opened
                    },
                ),
                3 => rdma_write(one, whole),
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
fn the_key_of_an_mw_is_not_an_lkey() {
    let [a, b] = guests();
    let ([_ours, theirs], (_, whole)) = (
        connect(&a, &b, Service::Reliable),
        alloc_extended_mr(&b, 9000, BINDABLE),
    );
    let opened = bind(
        &theirs,
        MwBind {
            access: Access(0xff),
            ..binding(&b, Type1, whole)
        },
    );
    assert_eq!(theirs.execute(send(opened)), Status::LocalProtection);
}

#[test]
fn a_type_1_mw_serves_its_pd_until_it_is_bound_again() {
    let [a, b] = guests();
    let ([_, binder], (_, whole)) = (
        connect(&a, &b, Service::Unreliable),
        alloc_extended_mr(&b, 9000, BINDABLE),
    );
    let fresh = |from| read_status(&connect(&a, &b, Service::Reliable)[0], from);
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
        MwBind {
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
    let other_pd = Qp::with(&binder.cq, Service::Reliable, |qp| qp.base.pdn = Pdn(6));
    assert_eq!(
        read_status(
            &connect_pair([Qp::new(&a, Service::Reliable), other_pd])[0],
            second
        ),
        Status::RemoteAccess
    );

    let unbind = MwBind {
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
fn a_type_2_mw_serves_only_the_qp_that_bound_it() {
    let [a, b] = guests();
    let ([ours, theirs], (_, whole)) = (
        connect(&a, &b, Service::Reliable),
        alloc_extended_mr(&b, 9000, BINDABLE),
    );
    let opened = bind(&theirs, binding(&b, Type2, whole));
    assert_eq!(
        read_status(&connect(&a, &b, Service::Reliable)[0], opened),
        Status::RemoteAccess
    );

    let [other_qp, its_peer] = connect(&a, &b, Service::Reliable);
    its_peer.post_recv(&[]);
    assert_eq!(
        other_qp.execute(send_with_invalidate(opened.key)),
        Status::RemoteAccess
    );
    assert_eq!(its_peer.poll_statuses(), [Status::MemoryManagement]);
    assert_eq!(read_status(&ours, opened), Status::Success);

    b.exec(DestroyQp { qpn: theirs.qpn });
    let successor = Qp::with(&theirs.cq, Service::Reliable, |qp| qp.base.qpn = theirs.qpn);
    assert_eq!(
        read_status(
            &connect_pair([Qp::new(&a, Service::Reliable), successor])[0],
            opened
        ),
        Status::RemoteAccess
    );
}

#[test]
fn a_type_2_mw_is_invalidated_from_either_end_and_bound_again() {
    let [a, b] = guests();
    for by_peer in [false, true] {
        let ([ours, theirs], (_, whole)) = (
            connect(&a, &b, Service::Reliable),
            alloc_extended_mr(&b, 9000, BINDABLE),
        );
        let request = binding(&b, Type2, whole);
        let [_, last] = [2, 3].map(|tag| {
            let opened = bind(&theirs, MwBind { tag, ..request });
            assert_eq!(read_status(&ours, opened), Status::Success);
            if by_peer {
                theirs.post_recv(&[]);
                assert_eq!(
                    ours.execute(send_with_invalidate(opened.key)),
                    Status::Success
                );
                assert_eq!(theirs.poll_one().invalidated(), Some(opened.key));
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
        assert_eq!(read_status(&ours, last), Status::RemoteAccess);
    }
}

#[test]
fn a_binding_ends_when_its_mw_or_its_mr_is_freed_or_reregistered() {
    let [a, b] = guests();
    for kind in [Type1, Type2] {
        for case in 0..3 {
            let ([ours, theirs], (region, whole)) = (
                connect(&a, &b, Service::Reliable),
                alloc_extended_mr(&b, 9000, BINDABLE),
            );
            let opened = bind(&theirs, binding(&b, kind, whole));
            assert_eq!(read_status(&ours, opened), Status::Success);
            match case {
                0 => b.exec(DeregisterRegion { key: opened.key }),
                1 => b.exec(ReregisterRegion { region }),
                _ => {
                    b.exec(DeregisterRegion { key: whole.key });
                    b.exec(region)
                }
            };
            assert_eq!(read_status(&ours, opened), Status::RemoteAccess);
        }
    }
}

#[test]
fn a_refused_binding_or_invalidation_changes_nothing() {
    let [a, b] = guests();
    let ([ours, theirs], (template, whole)) = (
        connect(&a, &b, Service::Reliable),
        alloc_extended_mr(&b, 9000, BINDABLE),
    );
    let (one, two) = (binding(&b, Type1, whole), binding(&b, Type2, whole));
    let (open_one, open_two) = (bind(&theirs, one), bind(&theirs, two));
    let (one, free) = (
        MwBind {
            window: open_one.key,
            tag: 9,
            ..one
        },
        binding(&b, Type2, whole),
    );
    let like_whole = |pdn, kind, access| {
        let mut other = template;
        (
            other.base.key,
            other.base.pdn,
            other.base.kind,
            other.access,
        ) = (Key::new(b.next_id(), 0), pdn, kind, access);
        b.exec(other);
        other.base.key
    };
    let read_only = like_whole(PD, MrType::Normal, Access::BIND);

    let bindings = [
        MwBind {
            region: like_whole(PD, MrType::Normal, Access::LOCAL_WRITE),
            ..one
        },
        MwBind {
            region: like_whole(Pdn(6), MrType::Normal, BINDABLE),
            ..one
        },
        MwBind {
            region: like_whole(PD, MrType::Dma, BINDABLE),
            ..one
        },
        MwBind {
            region: read_only,
            ..one
        },
        MwBind {
            region: read_only,
            access: Access::REMOTE_ATOMIC,
            ..one
        },
        MwBind {
            region: Key(whole.key.0 ^ 1),
            ..one
        },
        MwBind {
            region: open_two.key,
            ..one
        },
        MwBind {
            start: whole.address - 1,
            ..one
        },
        MwBind {
            length: 6001,
            ..one
        },
        MwBind {
            length: u64::MAX,
            ..one
        },
        MwBind {
            zero_based: true,
            ..one
        },
        MwBind { kind: Type2, ..one },
        MwBind {
            window: Key(one.window.0 ^ 1),
            ..one
        },
        MwBind {
            window: alloc_mw(&b, Pdn(6), Type1),
            ..one
        },
        MwBind {
            window: whole.key,
            ..one
        },
        MwBind {
            window: Key::new(999, 0),
            ..one
        },
        MwBind { tag: 9, ..two },
        MwBind { length: 0, ..free },
        MwBind {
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
        MwBind {
            region: read_only,
            access: Access::REMOTE_READ,
            ..free
        },
    );
    assert_eq!(
        [open_one, open_two, readable].map(|from| read_status(&ours, from)),
        [Status::Success; 3]
    );
}

#[test]
fn an_mw_needs_a_free_index() {
    let [a, _] = guests();
    let (_, whole) = alloc_extended_mr(&a, 8, BINDABLE);
    for (key, refusal) in [
        (whole.key, CommandError::Exists),
        (Key::new(32_768, 0), CommandError::Invalid),
    ] {
        assert_eq!(
            a.try_exec(AllocWindow {
                key,
                pdn: PD,
                kind: Type1
            }),
            refused(refusal)
        );
    }
}
