// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of a driver or a provider that works a queue pair and its completion queue.

use std::cell::Cell;

use ferrule_hw::cmd::{
    AddressVector, AllocDoorbells, CreateCq, CreateQp, Doorbells, ModifyQp, Network, QpDoorbells,
    QpState, QpStatus, QueryQp, Service, WorkRing,
};
use ferrule_hw::cqe::{Completion, Status};
use ferrule_hw::doorbell::{CompletionDoorbell, WorkDoorbell};
use ferrule_hw::ring::Depth;
use ferrule_hw::rqe::ReceiveEntry;
use ferrule_hw::sqe::{Extra, Operation, Payload, Remote, SendEntry};
use ferrule_hw::{Cqn, DmaAddress, Qpn, Sge, regs};

use crate::guest::{CEQ, Guest, PAGE, PD};

/// Rings of two pages.
pub const RING: Depth = Depth::fixed::<8>();
pub const QKEY: u32 = 0x1111;
/// Close enough to the end that most tests wrap.
pub const FIRST_PSN: u32 = 0xff_fffe;
pub const ALLOC: AllocDoorbells = AllocDoorbells {
    send: true,
    receive: true,
    completion: true,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Kernel,
    User,
}

pub fn gather(elements: &[Sge]) -> Payload {
    Payload::gather(elements.iter().copied()).unwrap()
}

pub fn remote(buffer: Sge) -> Remote {
    Remote {
        address: buffer.address,
        key: buffer.key,
    }
}

pub fn send(from: Sge) -> Operation {
    Operation::Send {
        payload: gather(&[from]),
        extra: Extra::None,
    }
}

pub fn write(from: Sge, to: Sge) -> Operation {
    Operation::Write {
        payload: gather(&[from]),
        immediate: None,
        to: remote(to),
    }
}

pub fn read(from: Sge, into: Sge) -> Operation {
    Operation::Read {
        from: remote(from),
        into: into.into(),
        invalidate: None,
    }
}

pub fn signaled(operation: Operation) -> SendEntry {
    SendEntry {
        operation,
        signaled: true,
        solicited: false,
        fence: false,
    }
}

/// Returns two queue pairs that are connected to each other.
pub fn connect<'g>(a: &'g Guest, b: &'g Guest, mode: Mode) -> [Qp<'g>; 2] {
    let pair = [a, b].map(|guest| Qp::new(guest, Service::Reliable, mode));
    pair[0].start(&pair[1]);
    pair[1].start(&pair[0]);
    pair
}

pub struct Qp<'g> {
    pub guest: &'g Guest,
    pub qpn: Qpn,
    pub pages: Doorbells,
    pub cq: CreateCq,
    pub created: CreateQp,
    pub sends: Cell<u16>,
    pub receives: Cell<u16>,
    polled: Cell<u32>,
}

impl<'g> Qp<'g> {
    pub fn new(guest: &'g Guest, service: Service, mode: Mode) -> Self {
        Self::numbered(guest, service, mode, Qpn(guest.number()))
    }

    /// Creates a queue pair, and a completion queue with the same number.
    pub fn numbered(guest: &'g Guest, service: Service, mode: Mode, qpn: Qpn) -> Self {
        let user = (mode == Mode::User).then(|| Doorbells::decode(&guest.must(ALLOC)).unwrap());
        // Like a kernel driver's, this is one huge page that is not aligned to its size.
        let cq = CreateCq {
            cqn: Cqn(qpn.0),
            page_order: 13,
            depth: RING,
            ring: guest.allocate(2 * PAGE),
            eqn: CEQ,
            table: false,
            pages: 1,
            record: guest.allocate(8),
            offset: 0,
            doorbell: user.map(|pages| pages.completion),
        };
        guest.must(cq);
        // The two pages of each ring are in reverse order on the bus.
        let ring = || {
            let (second, first) = (guest.allocate(PAGE), guest.allocate(PAGE));
            WorkRing {
                depth: RING,
                cqn: cq.cqn,
                page_order: 0,
                offset: 0,
                pages: 2,
                table: false,
                addresses: [first, second, DmaAddress(0), DmaAddress(0)],
                record: guest.allocate(8),
            }
        };
        let doorbells = user.map(|Doorbells { send, receive, .. }| QpDoorbells { send, receive });
        let created = CreateQp {
            qpn,
            pdn: PD,
            service,
            send: ring(),
            receive: ring(),
            doorbells,
        };
        guest.must(created);
        let pages = user.unwrap_or(Doorbells {
            send: regs::KERNEL_SEND_PAGE,
            receive: regs::KERNEL_RECEIVE_PAGE,
            completion: regs::KERNEL_COMPLETION_PAGE,
        });
        let (sends, receives, polled) = Default::default();
        Self {
            guest,
            qpn,
            pages,
            cq,
            created,
            sends,
            receives,
            polled,
        }
    }

    pub fn to(&self, state: QpState) -> ModifyQp {
        ModifyQp {
            qpn: self.qpn,
            state: Some(state),
            ..Default::default()
        }
    }

    pub fn enter(&self, state: QpState) {
        self.guest.must(self.to(state));
    }

    /// Goes from RESET to RTS.
    pub fn start(&self, peer: &Qp<'_>) {
        self.start_on(peer.guest.path(Network::Ipv4), peer.qpn);
    }

    pub fn start_on(&self, path: AddressVector, peer: Qpn) {
        let (path, peer) = (Some(path), Some(peer));
        let psn = Some(FIRST_PSN);
        self.guest.must(ModifyQp {
            qkey: Some(QKEY),
            ..self.to(QpState::Init)
        });
        self.guest.must(ModifyQp {
            path,
            peer,
            receive_psn: psn,
            ..self.to(QpState::ReadyToReceive)
        });
        self.guest.must(ModifyQp {
            send_psn: psn,
            ..self.to(QpState::ReadyToSend)
        });
    }

    pub fn status(&self) -> QpStatus {
        QpStatus::decode(&self.guest.must(QueryQp { qpn: self.qpn })).unwrap()
    }

    /// Stores blocks in a ring, then the doorbell in its record.
    fn append(&self, ring: &WorkRing, producer: &Cell<u16>, words: &[u64]) -> [u64; 1] {
        for block in words.chunks(4) {
            let slot = RING.slot(producer.replace(producer.get().wrapping_add(1)).into());
            self.guest.store(
                ring.addresses[slot / 128].offset(32 * (slot % 128) as u64),
                block,
            );
        }
        let doorbell = WorkDoorbell {
            producer: producer.get(),
            qpn: self.qpn,
        }
        .encode();
        self.guest.store(ring.record, &doorbell);
        doorbell
    }

    pub fn post_words(&self, words: &[u64]) {
        self.guest.ring(
            self.pages.send.offset(),
            self.append(&self.created.send, &self.sends, words),
        );
    }

    /// Posts an entry, and returns its doorbell without ringing it.
    pub fn prepare(&self, entry: SendEntry) -> [u64; 1] {
        self.append(
            &self.created.send,
            &self.sends,
            entry.encode(self.qpn, self.sends.get()).words(),
        )
    }

    pub fn post_entry(&self, entry: SendEntry) {
        self.guest
            .ring(self.pages.send.offset() + 128, self.prepare(entry));
    }

    pub fn post(&self, operation: Operation) {
        self.post_entry(signaled(operation));
    }

    /// Posts a receive, and returns its doorbell without ringing it.
    pub fn prepare_receive(&self, buffer: Sge) -> [u64; 1] {
        let doorbell = WorkDoorbell {
            producer: self.receives.get().wrapping_add(1),
            qpn: self.qpn,
        };
        self.append(
            &self.created.receive,
            &self.receives,
            &ReceiveEntry { doorbell, buffer }.encode(),
        )
    }

    pub fn receive(&self, buffer: Sge) {
        self.guest.ring(
            self.pages.receive.offset() + 32,
            self.prepare_receive(buffer),
        );
    }

    /// Records a request for an event, and returns its doorbell without ringing it.
    pub fn prepare_arm(&self, solicited: bool) -> [u64; 1] {
        let (consumer, cqn) = (self.polled.get(), self.cq.cqn);
        let doorbell = CompletionDoorbell {
            consumer,
            events: 0,
            solicited,
            arm: true,
            cqn,
            sequence: 0,
        }
        .encode();
        self.guest.store(self.cq.record, &doorbell);
        doorbell
    }

    pub fn arm(&self, solicited: bool) {
        self.guest.ring(
            self.pages.completion.offset() + 8,
            self.prepare_arm(solicited),
        );
    }

    /// Runs the adapter, and takes every new completion.
    pub fn poll(&self) -> Vec<Completion> {
        self.guest.run();
        self.peek()
    }

    /// Takes every new completion.
    pub fn peek(&self) -> Vec<Completion> {
        let next = || {
            let index = self.polled.get();
            let words = self
                .guest
                .load(self.cq.ring.offset(32 * RING.slot(index) as u64));
            let completion = Completion::decode(&words).unwrap();
            (words == completion.encode(RING.owner(index))).then(|| {
                self.polled.set(index + 1);
                completion
            })
        };
        std::iter::from_fn(next).collect()
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.poll()
            .iter()
            .map(|completion| completion.status)
            .collect()
    }

    /// Returns the one new completion.
    #[track_caller]
    pub fn completion(&self) -> Completion {
        let completions = self.poll();
        assert_eq!(completions.len(), 1, "{completions:?}");
        completions[0]
    }

    /// Posts a request, and returns how it ended.
    #[track_caller]
    pub fn execute(&self, operation: Operation) -> Status {
        self.post(operation);
        self.completion().status
    }
}
