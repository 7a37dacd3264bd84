// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Commands are checked, in whatever order they come.

use std::collections::HashSet;

use ferrule_hw::cmd::{
    Capabilities, Command, ConfigureDevice, CreateCq, CreateQp, DeregisterRegion, DestroyCq,
    DestroyEq, DestroyQp, Doorbells, EqKind, FreeDoorbells, GetStats, Network, QpDoorbells,
    QueryDevice, RegisterRegion, Service, SetGid, WorkRing,
};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, DmaAddress, Eqn, Key, Qpn, regs};

use ferrule_device::REGISTER_BAR_SIZE;
use ferrule_engine::Request;
use ferrule_hw::cmd::Refusal;
use ferrule_testing::base::{ALLOC, Mode, Qp};
use ferrule_testing::guest::{EVERYTHING, refused};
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
    let [qp, other] = [0; 2].map(|_| Qp::new(&a, Service::Reliable, Mode::User));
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
    let region = a.region(8192, EVERYTHING);
    let cases: &[(Command, Refusal)] = &[
        (qp.cq.into(), Refusal::Exists),
        (qp.created.into(), Refusal::Exists),
        (CreateCq { eqn: Eqn(0), ..cq }.into(), Refusal::Missing),
        (
            CreateCq {
                page_order: 0,
                ..cq
            }
            .into(),
            Refusal::Invalid,
        ),
        (CreateCq { offset: 8, ..cq }.into(), Refusal::Invalid),
        (
            CreateCq {
                doorbell: Some(regs::KERNEL_COMPLETION_PAGE),
                ..cq
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            ring(WorkRing {
                cqn: Cqn(99),
                ..new.send
            })
            .into(),
            Refusal::Missing,
        ),
        (
            ring(WorkRing {
                pages: 1,
                ..new.send
            })
            .into(),
            Refusal::Invalid,
        ),
        (
            ring(WorkRing {
                pages: 5,
                ..new.send
            })
            .into(),
            Refusal::Invalid,
        ),
        (
            ring(WorkRing {
                depth: Depth::fixed::<16>(),
                page_order: 10,
                ..new.send
            })
            .into(),
            Refusal::Invalid,
        ),
        (rung_on(other.pages.send).into(), Refusal::Invalid),
        (
            RegisterRegion { pages: 1, ..region }.into(),
            Refusal::Invalid,
        ),
        (
            RegisterRegion { start: 1, ..region }.into(),
            Refusal::Invalid,
        ),
        (
            RegisterRegion {
                start: u64::MAX - 4095,
                ..region
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            RegisterRegion {
                page_shift: 11,
                pages: 4,
                ..region
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            RegisterRegion {
                levels: 2,
                pages: (1 << 18) + 1,
                ..region
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            DeregisterRegion { key: region.key }.into(),
            Refusal::Missing,
        ),
        (DestroyQp { qpn: Qpn(u32::MAX) }.into(), Refusal::Missing),
        (DestroyCq { cqn: qp.cq.cqn }.into(), Refusal::Busy),
        (
            DestroyEq {
                vector: 0,
                eqn: Eqn(0),
                kind: EqKind::Completion,
            }
            .into(),
            Refusal::Invalid,
        ),
        (free(qp.pages).into(), Refusal::Busy),
        (
            SetGid {
                index: 32,
                network: Network::Ipv6,
                delete: false,
                gid: [1; 16],
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            ConfigureDevice {
                page_shift: Some(17),
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            GetStats {
                address: a.allocate(8),
                length: 8,
            }
            .into(),
            Refusal::Invalid,
        ),
        (
            GetStats {
                address: DmaAddress(0),
                length: 256,
            }
            .into(),
            Refusal::Fault,
        ),
    ];
    for (command, refusal) in cases {
        assert_eq!(a.command(*command), refused(*refusal), "{command:x?}");
    }
    assert_eq!(a.submit(&[u64::MAX; 16]), refused(Refusal::Invalid));

    a.must(region);
    a.must(DestroyQp { qpn: qp.qpn });
    a.must(DestroyCq { cqn: qp.cq.cqn });
    a.must(free(qp.pages));
    assert_eq!(a.command(free(qp.pages)), refused(Refusal::Missing));
}

#[test]
fn the_advertised_limits_are_exact() {
    let [a, _] = guests();
    let limits = Capabilities::decode(&a.must(QueryDevice)).unwrap();
    let (qp, region) = (
        Qp::new(&a, Service::Reliable, Mode::Kernel),
        a.region(8, EVERYTHING),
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
            commands.map(|command| a.command(command).is_ok()),
            [below == 1; 3]
        );
    }
}

#[test]
fn over_a_thousand_contexts_get_pages_of_their_own() {
    let [a, _] = guests();
    let allocate = || {
        a.command(ALLOC)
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
    a.must(free(contexts[7]));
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
