// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The validation of commands, in whatever order they come.

use std::collections::HashSet;

use ferrule_device::REGISTER_BAR_SIZE;
use ferrule_engine::Request;
use ferrule_hw::cmd::{
    Capabilities, Command, CommandError, ConfigureDevice, CreateCq, CreateQp, DeregisterRegion,
    DestroyCq, DestroyEq, DestroyQp, Doorbells, EqKind, FreeDoorbells, GetStats, Network,
    QpDoorbells, QueryDevice, RegisterRegion, Service, SetGid, WorkRing,
};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress, Eqn, Key, Qpn, regs};
use ferrule_testing::base::{ALLOC_DOORBELLS, Privilege, Qp};
use ferrule_testing::guest::{ACCESS_ALL, refused};
use ferrule_testing::setup::guests;

fn free(pages: Doorbells) -> FreeDoorbells {
    FreeDoorbells {
        send: Some(pages.send),
        receive: Some(pages.receive),
        completion: Some(pages.completion),
    }
}

#[test]
fn bad_commands_are_refused_and_change_nothing() {
    let [a, _] = guests();
    let [qp, other] = [0; 2].map(|_| Qp::new(&a, Service::Reliable, Privilege::User));
    let cq = CreateCq {
        cqn: Cqn(100),
        ..qp.cq
    };
    let new = CreateQp {
        qpn: Qpn(100),
        ..qp.created
    };
    let ring = |send| CreateQp { send, ..new };
    let rung_on = |send| CreateQp {
        doorbells: Some(QpDoorbells {
            send,
            receive: qp.pages.receive,
        }),
        ..new
    };
    let region = a.mr_command(8192, ACCESS_ALL);
    let cases: &[(Command, CommandError)] = &[
        (qp.cq.into(), CommandError::Exists),
        (qp.created.into(), CommandError::Exists),
        (CreateCq { eqn: Eqn(0), ..cq }.into(), CommandError::Missing),
        (
            CreateCq {
                page_order: 0,
                ..cq
            }
            .into(),
            CommandError::Invalid,
        ),
        (CreateCq { offset: 8, ..cq }.into(), CommandError::Invalid),
        (
            CreateCq {
                doorbell: Some(regs::KERNEL_COMPLETION_PAGE),
                ..cq
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            ring(WorkRing {
                cqn: Cqn(99),
                ..new.send
            })
            .into(),
            CommandError::Missing,
        ),
        (
            ring(WorkRing {
                pages: 1,
                ..new.send
            })
            .into(),
            CommandError::Invalid,
        ),
        (
            ring(WorkRing {
                pages: 5,
                ..new.send
            })
            .into(),
            CommandError::Invalid,
        ),
        (
            ring(WorkRing {
                depth: Depth::fixed::<16>(),
                page_order: 10,
                ..new.send
            })
            .into(),
            CommandError::Invalid,
        ),
        (rung_on(other.pages.send).into(), CommandError::Invalid),
        (
            RegisterRegion { pages: 1, ..region }.into(),
            CommandError::Invalid,
        ),
        (
            RegisterRegion { start: 1, ..region }.into(),
            CommandError::Invalid,
        ),
        (
            RegisterRegion {
                start: u64::MAX - 4095,
                ..region
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            RegisterRegion {
                page_shift: 11,
                pages: 4,
                ..region
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            RegisterRegion {
                levels: 2,
                pages: (1 << 18) + 1,
                ..region
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            DeregisterRegion { key: region.key }.into(),
            CommandError::Missing,
        ),
        (
            DestroyQp { qpn: Qpn(u32::MAX) }.into(),
            CommandError::Missing,
        ),
        (DestroyCq { cqn: qp.cq.cqn }.into(), CommandError::Busy),
        (
            DestroyEq {
                vector: 0,
                eqn: Eqn(0),
                kind: EqKind::Completion,
            }
            .into(),
            CommandError::Invalid,
        ),
        (free(qp.pages).into(), CommandError::Busy),
        (
            SetGid {
                index: 32,
                network: Network::Ipv6,
                delete: false,
                gid: [1; 16],
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            ConfigureDevice {
                page_shift: Some(17),
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            GetStats {
                address: a.allocate(8),
                length: 8,
            }
            .into(),
            CommandError::Invalid,
        ),
        (
            GetStats {
                address: DmaAddress(0),
                length: 256,
            }
            .into(),
            CommandError::Fault,
        ),
    ];
    for (command, refusal) in cases {
        assert_eq!(a.try_exec(*command), refused(*refusal), "{command:x?}");
    }
    assert_eq!(
        a.try_exec_raw(&[u64::MAX; 16]),
        refused(CommandError::Invalid)
    );

    a.exec(region);
    a.exec(DestroyQp { qpn: qp.qpn });
    a.exec(DestroyCq { cqn: qp.cq.cqn });
    a.exec(free(qp.pages));
    assert_eq!(a.try_exec(free(qp.pages)), refused(CommandError::Missing));
}

#[test]
fn the_advertised_limits_are_exact() {
    let [a, _] = guests();
    let limits = Capabilities::decode(&a.exec(QueryDevice)).unwrap();
    let (qp, region) = (
        Qp::new(&a, Service::Reliable, Privilege::Kernel),
        a.mr_command(8, ACCESS_ALL),
    );
    for below in [0, 1] {
        let commands: [Command; 3] = [
            CreateQp {
                qpn: Qpn(limits.queue_pairs() - below),
                ..qp.created
            }
            .into(),
            CreateCq {
                cqn: Cqn(limits.completion_queues() - below),
                ..qp.cq
            }
            .into(),
            RegisterRegion {
                key: Key::new(limits.regions() - below, 0),
                ..region
            }
            .into(),
        ];
        assert_eq!(
            commands.map(|command| a.try_exec(command).is_ok()),
            [below == 1; 3]
        );
    }
}

#[test]
fn over_a_thousand_contexts_get_their_own_doorbell_pages() {
    let [a, _] = guests();
    let allocate = || {
        a.try_exec(ALLOC_DOORBELLS)
            .ok()
            .map(|reply| Doorbells::decode(&reply).unwrap())
    };
    let contexts: Vec<_> = std::iter::from_fn(allocate).collect();
    let pages: HashSet<_> = contexts
        .iter()
        .flat_map(|c| [c.send, c.receive, c.completion])
        .collect();
    assert!(contexts.len() > 1000 && pages.len() == 3 * contexts.len());
    assert!(
        pages
            .iter()
            .all(|page| *page > regs::KERNEL_COMPLETION_PAGE && page.offset() < REGISTER_BAR_SIZE)
    );
    a.exec(free(contexts[7]));
    assert_eq!(allocate(), Some(contexts[7]));
}

#[test]
fn init_needs_valid_rings_and_bus_mastering() {
    let [a, _] = guests();
    for (depth, master, status) in [
        (0, true, regs::RESET),
        (2, true, regs::RESET),
        (24, true, regs::RESET),
        (16, false, regs::RESET),
        (16, true, regs::INIT),
    ] {
        a.request(Request::BusMaster(master));
        for register in [regs::COMMAND_DEPTH, regs::REPLY_EQ_DEPTH, regs::AEQ_DEPTH] {
            a.write_register(register, depth);
        }
        a.write_register(regs::CONTROL, regs::INIT);
        assert_eq!(a.read_register(regs::STATUS), status);
    }
}
