// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The negotiation of the extensions, and the attributes of a queue pair that opts in.

use std::time::Duration;

use ferrule_hw::cmd::{
    Command, CreateQp, GetStats, Network, QpState, QueryLimits, Service, SetGid,
};
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{
    AllocWindow, AttachGroup, CLOCK_OFFSET, ConnectionAttributes, CreateExtendedCq,
    CreateExtendedQp, CreateSrq, DestroySrq, DetachGroup, Enable, FEATURE_ATTRIBUTES, GetWireStats,
    Limits, ModerateCq, ModifyExtendedQp, ModifySrq, QuerySrq, RegisterExtendedRegion,
    ReregisterRegion, ResizeCq, SetVlanGid, WindowKind,
};
use ferrule_hw::ring::Depth;
use ferrule_hw::sqe::Operation;
use ferrule_hw::{Access, Cqn, Key, Qpn, Sge, Srqn, regs};

use super::multicast::GROUPS;
use ferrule_device::Profile;
use ferrule_engine::Request;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{self as base, Mode, read, remote, send, write};
use ferrule_testing::extended::{Area, Qp};
use ferrule_testing::guest::ENABLE;
use ferrule_testing::guest::{EVERYTHING, Guest, PD, pattern, refused};
use ferrule_testing::setup::{Setup, guests, guests_on};

/// Returns one of each command that extends the interface, in an order in which all work.
fn extensions(guest: &Guest) -> Vec<Command> {
    let model = base::Qp::new(guest, Service::Datagram, Mode::User);
    let (cqn, qpn, srqn) = (Cqn(100), Qpn(100), Srqn(100));
    let mut cq = CreateExtendedCq {
        base: model.cq,
        timestamps: true,
        ignore_overrun: false,
        adaptive: false,
    };
    let mut qp = CreateExtendedQp {
        base: model.created,
        send_order: None,
        receive_order: None,
        shared: None,
        hints: false,
        managed: Default::default(),
    };
    let mut change = ModifyExtendedQp {
        base: model.to(QpState::Init),
        connection: ConnectionAttributes::default(),
        notify_drained: false,
    };
    (cq.base.cqn, qp.base.qpn, change.base.qpn) = (cqn, qpn, qpn);
    let (ring, record) = (
        Area::new(guest, Depth::fixed::<4>()).ring,
        guest.allocate(256),
    );
    let region = RegisterExtendedRegion {
        base: guest.region(8, EVERYTHING),
        access: Access::BIND,
    };
    let (gid, network) = (guest.gid(Network::Ipv4), Network::Ipv4);
    let member = AttachGroup {
        qpn,
        gid: GROUPS[0],
    };
    vec![
        QueryLimits.into(),
        GetWireStats {
            base: GetStats {
                address: record,
                length: 256,
            },
        }
        .into(),
        SetVlanGid {
            base: SetGid {
                index: 2,
                network,
                delete: false,
                gid,
            },
            vlan: 7,
        }
        .into(),
        cq.into(),
        ResizeCq { cqn, ring }.into(),
        ModerateCq {
            cqn,
            count: 2,
            period: 2,
        }
        .into(),
        qp.into(),
        change.into(),
        member.into(),
        DetachGroup { member }.into(),
        region.into(),
        ReregisterRegion { region }.into(),
        AllocWindow {
            key: Key::new(100, 0),
            pdn: PD,
            kind: WindowKind::Type1,
        }
        .into(),
        CreateSrq {
            srqn,
            order: 0,
            pdn: PD,
            privileged: false,
            ring,
            record,
        }
        .into(),
        ModifySrq {
            srqn,
            limit: Some(1),
            ring: None,
        }
        .into(),
        QuerySrq { srqn }.into(),
        DestroySrq { srqn }.into(),
    ]
}

fn assert_base(guest: &Guest) {
    for command in extensions(guest) {
        assert_eq!(
            guest.command(command),
            refused(Refusal::Invalid),
            "{command:?}"
        );
    }
    guest.run_for(Duration::from_secs(1));
    let offset = regs::KERNEL_COMPLETION_PAGE.offset() + CLOCK_OFFSET;
    assert_eq!(guest.request(Request::Read(offset)), 0);
}

#[test]
fn extensions_work_only_between_enabling_and_reset() {
    let [a, _] = guests();
    assert_eq!(
        a.command(Enable { features: 1 << 31 }),
        refused(Refusal::Invalid)
    );
    assert_base(&a);
    a.must(ENABLE);
    for command in extensions(&a) {
        assert!(a.command(command).is_ok(), "{command:?}");
    }
    a.write_register(regs::CONTROL, regs::RESET);
    a.start();
    assert_base(&a);
}

#[test]
fn the_erdma_profile_has_no_extension() {
    let profile = Profile::Erdma;
    let [a, _] = guests_on(Setup {
        profile,
        ..Setup::LOCAL
    });
    assert_eq!(a.command(ENABLE), refused(Refusal::Invalid));
    assert_base(&a);
}

#[test]
fn the_limits_are_those_of_the_manual() {
    let [a, _] = guests();
    a.must(ENABLE);
    let expected = Limits {
        shared_queues: 16_384,
        log2_shared_depth: 15,
        groups: 1024,
        group_members: 64,
    };
    assert_eq!(Limits::decode(&a.must(QueryLimits)), Ok(expected));
}

#[test]
fn formats_do_not_mix() {
    let [a, _] = guests();
    let new = Qp::new(&a, Service::Reliable);
    let old = base::Qp::new(&a, Service::Datagram, Mode::User);
    let (qpn, cqn) = (Qpn(100), old.cq.cqn);
    let on_base_cq = CreateExtendedQp {
        base: CreateQp { qpn, ..old.created },
        ..new.created
    };
    let commands: [Command; 7] = [
        CreateQp {
            qpn,
            ..new.created.base
        }
        .into(),
        on_base_cq.into(),
        CreateQp {
            qpn,
            service: Service::Unreliable,
            ..old.created
        }
        .into(),
        ModifyExtendedQp {
            base: old.to(QpState::Init),
            ..new.to(QpState::Init)
        }
        .into(),
        ResizeCq {
            cqn,
            ring: new.cq.area.get().ring,
        }
        .into(),
        ModerateCq {
            cqn,
            count: 2,
            period: 2,
        }
        .into(),
        AttachGroup {
            qpn: old.qpn,
            gid: GROUPS[0],
        }
        .into(),
    ];
    for command in commands {
        assert_eq!(a.command(command), refused(Refusal::Invalid), "{command:?}");
    }
}

#[test]
fn an_entrys_size_must_be_possible() {
    let [a, _] = guests();
    let mut valid = Qp::new(&a, Service::Reliable).created;
    valid.base.qpn = Qpn(100);
    let mut shallow = valid;
    shallow.base.receive.depth = Depth::fixed::<3>();
    let sends = [0, 5, 255].map(|order| CreateExtendedQp {
        send_order: Some(order),
        ..valid
    });
    let receives = [5, 255].map(|order| CreateExtendedQp {
        receive_order: Some(order),
        ..valid
    });
    for command in sends.into_iter().chain(receives).chain([shallow]) {
        assert_eq!(a.command(command), refused(Refusal::Invalid), "{command:?}");
    }
    a.must(valid);
}

#[test]
fn a_base_queue_pair_ignores_an_atomic_write() {
    let [a, b] = guests();
    let (ours, target) = (Qp::new(&a, Service::Reliable), b.buffer(8));
    let theirs = base::Qp::new(&b, Service::Reliable, Mode::User);
    theirs.start_on(a.path(Network::Ipv4), ours.qpn);
    ours.start_on(
        b.path(Network::Ipv4),
        theirs.qpn,
        ConnectionAttributes::default(),
    );
    ours.post(Operation::AtomicWrite {
        value: 1,
        to: remote(target),
    });
    a.run_for(Duration::from_secs(10));
    assert_eq!(ours.statuses(), [Status::RetryExceeded]);
    assert!(b.is_zero(target));
    assert_eq!(theirs.status().state, QpState::ReadyToSend);
}

/// Connects two extended queue pairs, runs one request for up to a second, and returns its status.
fn outcome(
    [a, b]: &[Guest; 2],
    [ours, theirs]: [ConnectionAttributes; 2],
    operation: Operation,
) -> Option<Status> {
    let [qp, peer] = [a, b].map(|guest| Qp::new(guest, Service::Reliable));
    qp.start(&peer, ours);
    peer.start(&qp, theirs);
    qp.post(operation);
    a.run_for(Duration::from_secs(1));
    qp.statuses().pop()
}

#[test]
fn the_path_mtu_sets_the_size_of_packets() {
    let pair = guests();
    let small = ConnectionAttributes {
        path_mtu: Some(1),
        ..Default::default()
    };
    let target = pair[1].buffer(1000);
    let operation = write(pair[0].message(1000), target);
    assert_eq!(outcome(&pair, [small; 2], operation), Some(Status::Success));
    assert_eq!(pair[1].contents(target), pattern(1000));
    assert_eq!(pair[0].stats().tx_packets, 4);
}

#[test]
fn attributes_act_on_a_base_queue_pair_once_that_is_enabled() {
    let [a, b] = guests();
    let features = ENABLE.features | FEATURE_ATTRIBUTES;
    b.must(Enable { features });
    let [ours, theirs] = base::connect(&a, &b, Mode::User);
    let read_only = ModifyExtendedQp {
        base: theirs.to(QpState::ReadyToSend),
        connection: ConnectionAttributes {
            access: Some(Access::REMOTE_READ),
            ..Default::default()
        },
        notify_drained: false,
    };
    let with_event = ModifyExtendedQp {
        notify_drained: true,
        ..read_only
    };
    assert_eq!(b.command(with_event), refused(Refusal::Invalid));
    b.must(read_only);

    let target = b.buffer(8);
    ours.post(read(target, a.buffer(8)));
    ours.post(write(a.message(8), target));
    let expected = [Status::Success, Status::RemoteFormat];
    assert_eq!(ours.statuses(), expected);
    assert!(b.is_zero(target));
}

#[test]
fn statuses_are_exact_and_attributes_act() {
    let pair @ [a, b] = &guests();
    let none = ConnectionAttributes::default();
    let (ours, theirs) = (a.message(8), b.buffer(8));
    let unknown = |buffer| Sge {
        key: Key(0x7777),
        ..buffer
    };
    let impatient = ConnectionAttributes {
        rnr_retries: Some(0),
        ..none
    };
    let patient = ConnectionAttributes {
        rnr_retries: Some(7),
        ..none
    };
    let read_only = ConnectionAttributes {
        access: Some(Access::REMOTE_READ),
        ..none
    };
    let no_reads = ConnectionAttributes {
        outgoing_reads: Some(0),
        ..none
    };
    for (attributes, operation, status) in [
        (
            [none; 2],
            write(unknown(ours), theirs),
            Some(Status::LocalProtection),
        ),
        (
            [none; 2],
            write(ours, unknown(theirs)),
            Some(Status::RemoteAccess),
        ),
        (
            [impatient, none],
            send(ours),
            Some(Status::RnrRetryExceeded),
        ),
        ([patient, none], send(ours), None),
        (
            [none, read_only],
            write(ours, theirs),
            Some(Status::RemoteInvalidRequest),
        ),
        (
            [no_reads, none],
            read(theirs, a.buffer(8)),
            Some(Status::LocalFormat),
        ),
    ] {
        assert_eq!(
            outcome(pair, attributes, operation),
            status,
            "{operation:?}"
        );
    }
    assert!(b.is_zero(theirs));
}
