// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Re-registration, atomic writes and flushes.

use ferrule_hw::cmd::{RegionKind, RegisterRegion, Service};
use ferrule_hw::cqe::{Opcode, Status};
use ferrule_hw::extended::{
    AllocWindow, ConnectionAttributes, RegisterExtendedRegion, ReregisterRegion, WindowKind,
};
use ferrule_hw::sqe::{Flush, Operation};
use ferrule_hw::{Access, Key, Pdn, Sge};

use super::guests;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{remote, write};
use ferrule_testing::extended::{Qp, connect, part, region};
use ferrule_testing::guest::{EVERYTHING, PD, pattern, refused};

fn reregister(base: RegisterRegion, access: Access) -> ReregisterRegion {
    ReregisterRegion {
        region: RegisterExtendedRegion { base, access },
    }
}

pub(super) fn flush(range: Sge) -> Flush {
    Flush {
        start: remote(range),
        length: range.length,
        global: true,
        persistent: false,
        whole_region: false,
    }
}

#[test]
fn reregistration_changes_the_memory_the_rights_and_the_domain() {
    let [a, b] = guests();
    let ((first, old), message) = (region(&b, 8, EVERYTHING), a.message(8));
    let second = RegisterRegion {
        key: old.key,
        ..b.region(8, Access(0))
    };
    let new = Sge {
        address: second.start,
        ..old
    };
    for (base, access, target, status) in [
        (first.base, Access::LOCAL_WRITE, old, Status::RemoteAccess),
        (
            RegisterRegion {
                pdn: Pdn(6),
                ..first.base
            },
            EVERYTHING,
            old,
            Status::RemoteAccess,
        ),
        (second, EVERYTHING, old, Status::RemoteAccess),
        (second, EVERYTHING, new, Status::Success),
    ] {
        b.must(reregister(base, access));
        let [ours, _] = connect(&a, &b, Service::Reliable);
        assert_eq!(ours.execute(write(message, target)), status);
    }
    assert!(b.is_zero(old) && b.contents(new) == pattern(8));
}

#[test]
fn no_byte_reaches_the_old_memory_after_the_reply() {
    const LENGTH: u32 = 400 << 10;
    let [a, b] = guests();
    let ([ours, _], (first, old)) = (
        connect(&a, &b, Service::Reliable),
        region(&b, LENGTH, EVERYTHING),
    );
    let other = b.region(LENGTH, EVERYTHING);
    ours.post(write(a.message(LENGTH), old));
    a.turn();
    b.must(reregister(
        RegisterRegion {
            addresses: other.addresses,
            ..first.base
        },
        EVERYTHING,
    ));
    let before = b.contents(old);
    assert_eq!(ours.statuses(), [Status::Success]);
    assert!(b.contents(old) == before && (before[0], before.last()) == (1, Some(&0)));
    assert_eq!(b.read(other.start, LENGTH).last(), pattern(LENGTH).last());
}

#[test]
fn a_refused_reregistration_keeps_the_region() {
    let [a, b] = guests();
    let (RegisterExtendedRegion { base, .. }, target) = region(&b, 8, EVERYTHING);
    let (fast, key) = (
        RegisterRegion {
            kind: RegionKind::Fast,
            ..b.region(8, EVERYTHING)
        },
        Key::new(100, 0),
    );
    b.must(fast);
    b.must(AllocWindow {
        key,
        pdn: PD,
        kind: WindowKind::Type1,
    });
    for (bad, refusal) in [
        (
            RegisterRegion {
                key: Key::new(999, 0),
                ..base
            },
            Refusal::Missing,
        ),
        (
            RegisterRegion {
                key: Key(base.key.0 ^ 1),
                ..base
            },
            Refusal::Invalid,
        ),
        (
            RegisterRegion {
                key: fast.key,
                ..base
            },
            Refusal::Invalid,
        ),
        (RegisterRegion { key, ..base }, Refusal::Invalid),
        (
            RegisterRegion {
                kind: RegionKind::Dma,
                ..base
            },
            Refusal::Invalid,
        ),
        (
            RegisterRegion {
                length: 4097,
                ..base
            },
            Refusal::Invalid,
        ),
    ] {
        assert_eq!(b.command(reregister(bad, Access(0))), refused(refusal));
    }
    let [ours, _] = connect(&a, &b, Service::Reliable);
    assert_eq!(ours.execute(write(a.message(8), target)), Status::Success);
}

#[test]
fn an_atomic_write_stores_one_aligned_word() {
    let [a, b] = guests();
    let (_, open) = region(&b, 20, Access::REMOTE_WRITE);
    let (_, closed) = region(&b, 8, Access::REMOTE_ATOMIC);
    for (target, status) in [
        (part(open, 8, 8), Status::Success),
        (part(open, 4, 8), Status::RemoteInvalidRequest),
        (part(open, 16, 8), Status::RemoteAccess),
        (closed, Status::RemoteAccess),
    ] {
        let [ours, _] = connect(&a, &b, Service::Reliable);
        let value = u64::from_le_bytes([1, 2, 3, 4, 5, 6, 7, 8]);
        ours.post(Operation::AtomicWrite {
            value,
            to: remote(target),
        });
        let completion = ours.completion();
        assert_eq!(
            (completion.opcode, completion.status),
            (Opcode::AtomicWrite, status)
        );
    }
    assert_eq!(
        b.contents(open),
        [vec![0; 8], pattern(8), vec![0; 4]].concat()
    );
    assert!(b.is_zero(closed));
}

#[test]
fn a_flush_needs_the_right_and_is_never_persistent() {
    let [a, b] = guests();
    let ((_, open), closed) = (region(&b, 100, Access::REMOTE_FLUSH), b.buffer(100));
    let whole = |range, length| Flush {
        whole_region: true,
        length,
        ..flush(range)
    };
    let (allowed, forbidden) = (Access::REMOTE_FLUSH, EVERYTHING);
    for (request, access, status) in [
        (flush(open), allowed, Status::Success),
        (whole(open, 0), allowed, Status::Success),
        (whole(open, 12_345_678), allowed, Status::Success),
        (flush(part(open, 1, 100)), allowed, Status::RemoteAccess),
        (flush(closed), allowed, Status::RemoteAccess),
        (whole(closed, 0), allowed, Status::RemoteAccess),
        (
            Flush {
                persistent: true,
                global: false,
                ..flush(open)
            },
            allowed,
            Status::RemoteAccess,
        ),
        (flush(open), forbidden, Status::RemoteInvalidRequest),
    ] {
        let [ours, theirs] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable));
        let attributes = ConnectionAttributes {
            access: Some(access),
            ..Default::default()
        };
        ours.start(&theirs, attributes);
        theirs.start(&ours, attributes);
        ours.post(Operation::Flush(request));
        let completion = ours.completion();
        assert_eq!(
            (completion.opcode, completion.status),
            (Opcode::Flush, status),
            "{request:?}"
        );
    }
}
