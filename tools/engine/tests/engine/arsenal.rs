// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The extended objects, commands and entries that the hostile guest starts from.

use ferrule_fuzz::Input;
use ferrule_hw::cmd::{
    AddressVector, Command, DeregisterRegion, DestroyCq, DestroyQp, Network, QpState, QueryLimits,
    Service,
};
use ferrule_hw::extended::{
    AllocWindow, AttachGroup, CreateSrq, DestroySrq, DetachGroup, ModerateCq, ModifyExtendedQp,
    ModifySrq, QuerySrq, RegisterExtendedRegion, ReregisterRegion, ResizeCq, WindowKind,
};
use ferrule_hw::ring::Depth;
use ferrule_hw::sqe::{Binding, Extra, Operation, Payload, Scatter};
use ferrule_hw::{Access, Cqn, DmaAddress, Key, Qpn, Sge, Srqn};

use super::multicast::{GROUPS, MULTICAST};
use super::placement::flush;
use super::windows::binding;
use ferrule_testing::base::{gather, remote, write};
use ferrule_testing::extended::{
    Area, Cq, Qp, Srq, connect, datagram, join, part, region, scattered,
};
use ferrule_testing::guest::{Guest, PD};

pub(super) struct Arsenal<'g> {
    guest: &'g Guest,
    pub(super) qps: Vec<Qp<'g>>,
    srq: Srq<'g>,
    region: RegisterExtendedRegion,
    buffers: Vec<Sge>,
    operations: Vec<Operation>,
}

impl<'g> Arsenal<'g> {
    /// Gives `a` queue pairs of each service, towards itself and towards `b`, who has a `secret`.
    pub(super) fn new(a: &'g Guest, b: &'g Guest, secret: Sge) -> Self {
        let (srq, theirs) = (Srq::new(a, PD), b.buffer(5000));
        // It is soon overrun.
        let small = Cq::with(a, 2, |cq| cq.timestamps = true);
        let mut qps = Vec::new();
        for service in [Service::Reliable, Service::Unreliable, Service::Datagram] {
            qps.extend(join([
                Qp::with(&small, service, |_| {}),
                Qp::sharing(&srq, service),
            ]));
            let [near, far] = connect(a, b, service);
            (0..8).for_each(|_| far.receive(&[theirs]));
            if service == Service::Datagram {
                for qp in qps[6..].iter().chain([&far]) {
                    qp.guest.must(AttachGroup {
                        qpn: qp.qpn,
                        gid: GROUPS[0],
                    });
                }
            }
            qps.push(near);
        }

        let ((region, whole), buffers) = (region(a, 9000, Access(0x7f)), scattered(a, 200));
        let [one, two] = [WindowKind::Type1, WindowKind::Type2].map(|kind| binding(a, kind, whole));
        let bound = |binding: Binding| Key::new(binding.window.index(), binding.tag);
        let (payload, extra) = (gather(&buffers), Extra::None);
        let (into, short) = (
            Scatter::new(buffers.iter().copied()).unwrap(),
            part(whole, 0, 100),
        );
        let group = AddressVector {
            gid: GROUPS[0],
            ..a.path(Network::Ipv4)
        };
        let operations = vec![
            Operation::Send { payload, extra },
            Operation::Send {
                payload: Payload::inline([&[7; 256][..]]).unwrap(),
                extra,
            },
            Operation::Send {
                payload,
                extra: Extra::Invalidate(bound(two)),
            },
            Operation::Write {
                payload,
                immediate: Some(1),
                to: remote(whole),
            },
            Operation::Read {
                from: remote(whole),
                into,
                invalidate: None,
            },
            write(
                short,
                Sge {
                    key: bound(one),
                    ..part(whole, 3000, 100)
                },
            ),
            write(
                short,
                Sge {
                    key: bound(two),
                    ..Sge::default()
                },
            ),
            Operation::Bind(one),
            Operation::Bind(Binding {
                zero_based: true,
                ..two
            }),
            Operation::Invalidate(bound(two)),
            Operation::AtomicWrite {
                value: 1,
                to: remote(whole),
            },
            Operation::AtomicWrite {
                value: 1,
                to: remote(secret),
            },
            Operation::Flush(flush(whole)),
            datagram(a, short, group, MULTICAST),
        ];
        Self {
            guest: a,
            qps,
            srq,
            region,
            buffers,
            operations,
        }
    }

    pub(super) fn commands(&self) -> Vec<Command> {
        let Self {
            guest, srq, region, ..
        } = self;
        let (qp, srqn, region) = (&self.qps[1], srq.srqn, *region);
        let (cqn, ring) = (qp.cq.cqn, Area::new(guest, Depth::fixed::<6>()).ring);
        let (mut new_cq, mut new_qp) = (qp.cq.created, qp.created);
        (new_cq.base.cqn, new_qp.base.qpn) = (Cqn(200), Qpn(200));
        let member = AttachGroup {
            qpn: self.qps[7].qpn,
            gid: GROUPS[0],
        };
        vec![
            QueryLimits.into(),
            new_cq.into(),
            ResizeCq { cqn, ring }.into(),
            ResizeCq {
                cqn: self.qps[0].cq.cqn,
                ring,
            }
            .into(),
            ModerateCq {
                cqn,
                count: 3,
                period: 500,
            }
            .into(),
            DestroyCq { cqn }.into(),
            new_qp.into(),
            ModifyExtendedQp {
                notify_drained: true,
                ..qp.to(QpState::SendDrained)
            }
            .into(),
            qp.to(QpState::Error).into(),
            qp.to(QpState::Reset).into(),
            self.qps[4].to(QpState::ReadyToSend).into(),
            DestroyQp { qpn: qp.qpn }.into(),
            CreateSrq {
                srqn: Srqn(200),
                ..srq.created
            }
            .into(),
            ModifySrq {
                ring: Some(ring),
                ..srq.limit(2)
            }
            .into(),
            QuerySrq { srqn }.into(),
            DestroySrq { srqn }.into(),
            member.into(),
            DetachGroup { member }.into(),
            region.into(),
            ReregisterRegion { region }.into(),
            DeregisterRegion {
                key: region.base.key,
            }
            .into(),
            AllocWindow {
                key: Key::new(200, 0),
                pdn: PD,
                kind: WindowKind::Type2,
            }
            .into(),
        ]
    }

    /// Damages the head and the first elements of an entry that the adapter has yet to read.
    fn spoil(&self, entry: Option<DmaAddress>, input: &mut Input<'_>) {
        if let Some(entry) = entry {
            let mut words = self.guest.load::<8>(entry);
            input.damage_words(&mut words);
            self.guest.store(entry, &words);
        }
    }

    pub(super) fn post(&self, input: &mut Input<'_>) {
        let entry = (input.pick(&self.qps)).try_post(*input.pick(&self.operations));
        self.spoil(entry, input);
    }

    pub(super) fn receive(&self, input: &mut Input<'_>) {
        let entry = match input.any() {
            true => input.pick(&self.qps).try_receive(&self.buffers),
            false => self.srq.try_post(0, &self.buffers),
        };
        self.spoil(entry, input);
    }

    /// Sets the shared queue's record, and a completion queue's consumer record.
    pub(super) fn set_records(&self, input: &mut Input<'_>) {
        let value = input.word();
        self.guest.store(self.srq.created.record, &[value]);
        input.pick(&self.qps).cq.set_consumer_record(value);
    }
}
