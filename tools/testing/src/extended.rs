// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of a driver or a provider that works extended queues, with `ferrule-hw`'s own rings.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ferrule_hw::cmd::{
    AddressVector, CreateAh, CreateCq, CreateQp, Doorbells, ModifyQp, Network, QpDoorbells,
    QpState, QpStatus, QueryQp, Service, WorkRing,
};
use ferrule_hw::cqe::{Completion, Source, Status};
use ferrule_hw::extended::{
    CONSUMER_RECORD, ConnectionAttributes, CreateExtendedCq, CreateExtendedQp, CreateSrq, Format,
    HINT_OFFSET, ModifyExtendedQp, ModifySrq, PagedRing, QuerySrq, RegisterExtendedRegion,
    ResizeCq, SrqStatus,
};
use ferrule_hw::queue::{CompletionQueue, Geometry, ReceiveQueue, SendQueue, SharedQueue, Slot};
use ferrule_hw::ring::{Depth, Memory};
use ferrule_hw::sqe::{Destination, Operation};
use ferrule_hw::{Access, Ahn, Cqn, DmaAddress, DoorbellPage, Pdn, Qpn, Sge, Srqn};

use crate::base::{ALLOC, FIRST_PSN, QKEY, gather, signaled};
use crate::guest::{CEQ, ENABLE, Guest, PAGE, PD};

/// The requests in a work queue, and the entries in a completion queue, unless a test says.
pub const REQUESTS: u32 = 16;

/// A ring's memory, which is contiguous although the adapter is given a table of its pages.
#[derive(Clone, Copy)]
pub struct Area<'g> {
    guest: &'g Guest,
    pub start: DmaAddress,
    pub ring: PagedRing,
}

impl<'g> Area<'g> {
    pub fn new(guest: &'g Guest, depth: Depth) -> Self {
        let region = guest.region(depth.block_bytes().try_into().unwrap(), Access(0));
        let ring = PagedRing {
            address: region.addresses[0],
            pages: region.pages.try_into().unwrap(),
            table: true,
            depth,
            ..PagedRing::default()
        };
        let start = DmaAddress(region.start);
        Self { guest, start, ring }
    }

    /// Returns where the entry at `index` is, in a work queue of the largest entries.
    fn entry(&self, index: u16) -> DmaAddress {
        let block = self
            .ring
            .depth
            .slot(u32::from(index) << CreateExtendedQp::MAX_ORDER);
        self.start.offset(32 * block as u64)
    }

    fn for_work(&self, cqn: Cqn) -> WorkRing {
        WorkRing {
            depth: self.ring.depth,
            cqn,
            pages: self.ring.pages,
            table: true,
            addresses: [self.ring.address; 4],
            record: self.guest.allocate(8),
            ..WorkRing::default()
        }
    }
}

impl Memory for Area<'_> {
    fn load(&self, index: usize) -> u64 {
        self.guest.load::<1>(self.start.offset(8 * index as u64))[0]
    }

    fn store(&self, index: usize, value: u64) {
        (self.guest).store(self.start.offset(8 * index as u64), &[value]);
    }

    fn read_barrier(&self) {}
}

fn slots(count: u32) -> Vec<Slot> {
    vec![Slot::default(); count as usize]
}

/// A completion queue, in a context of its own.
pub struct Cq<'g> {
    pub guest: &'g Guest,
    pub cqn: Cqn,
    pub pages: Doorbells,
    pub created: CreateExtendedCq,
    pub area: Cell<Area<'g>>,
    queue: RefCell<CompletionQueue>,
}

impl<'g> Cq<'g> {
    pub fn new(guest: &'g Guest, entries: u32) -> Rc<Self> {
        Self::with(guest, entries, |_| {})
    }

    pub fn with(guest: &'g Guest, entries: u32, edit: fn(&mut CreateExtendedCq)) -> Rc<Self> {
        guest.must(ENABLE);
        let pages = Doorbells::decode(&guest.must(ALLOC)).unwrap();
        let (cqn, depth) = (Cqn(guest.number()), Depth::exactly(entries).unwrap());
        let area = Area::new(guest, depth);
        let base = CreateCq {
            cqn,
            page_order: 0,
            depth,
            ring: area.ring.address,
            eqn: CEQ,
            table: true,
            pages: area.ring.pages,
            record: guest.allocate(16),
            offset: 0,
            doorbell: Some(pages.completion),
        };
        let mut created = CreateExtendedCq {
            base,
            timestamps: false,
            ignore_overrun: false,
            adaptive: false,
        };
        edit(&mut created);
        guest.must(created);
        let queue = CompletionQueue::new(cqn, depth).in_format(Format::Extended);
        Rc::new(Self {
            guest,
            cqn,
            pages,
            created,
            area: area.into(),
            queue: queue.into(),
        })
    }

    pub fn set_consumer_record(&self, word: u64) {
        let record = self.created.base.record.offset(CONSUMER_RECORD as u64);
        self.guest.store(record, &[word]);
    }

    /// Runs the adapter, and takes up to `most` completions.
    pub fn take(&self, most: usize) -> Vec<Completion> {
        self.guest.run();
        let mut queue = self.queue.borrow_mut();
        let entries = std::iter::from_fn(|| queue.pop(&self.area.get())).take(most);
        let decode = |words: [u64; 4]| Format::Extended.decode_completion(&words).unwrap();
        let completions = entries.map(decode).collect();
        self.set_consumer_record(queue.consumed());
        completions
    }

    pub fn poll(&self) -> Vec<Completion> {
        self.take(usize::MAX)
    }

    pub fn arm(&self, solicited: bool) {
        let doorbell = [self.queue.borrow_mut().arm(solicited, 0)];
        self.guest.store(self.created.base.record, &doorbell);
        self.guest.ring(self.pages.completion.offset(), doorbell);
    }

    pub fn resize(&self, entries: u32) -> Result<[u64; 2], u8> {
        let depth = Depth::exactly(entries).unwrap();
        let (area, mut queue) = (Area::new(self.guest, depth), self.queue.borrow_mut());
        queue.prepare(&area, depth);
        let (cqn, ring) = (self.cqn, area.ring);
        self.guest.command(ResizeCq { cqn, ring }).inspect(|_| {
            queue.resized(depth);
            self.area.set(area);
        })
    }
}

pub struct Srq<'g> {
    guest: &'g Guest,
    pub srqn: Srqn,
    pub created: CreateSrq,
    pub area: Cell<Area<'g>>,
    queue: RefCell<SharedQueue<Vec<Slot>>>,
}

impl<'g> Srq<'g> {
    pub fn new(guest: &'g Guest, pdn: Pdn) -> Self {
        let geometry = Geometry::for_receives(Format::Extended, REQUESTS, 16).unwrap();
        let (srqn, area) = (Srqn(guest.number()), Area::new(guest, geometry.depth()));
        let created = CreateSrq {
            srqn,
            order: geometry.order(),
            pdn,
            privileged: false,
            ring: area.ring,
            record: guest.allocate(8),
        };
        guest.must(ENABLE);
        guest.must(created);
        Self {
            guest,
            srqn,
            created,
            area: area.into(),
            queue: SharedQueue::new(geometry, slots(REQUESTS)).unwrap().into(),
        }
    }

    pub fn post(&self, id: u64, buffers: &[Sge]) {
        self.try_post(id, buffers).unwrap();
    }

    pub fn try_post(&self, id: u64, buffers: &[Sge]) -> Option<DmaAddress> {
        let mut queue = self.queue.borrow_mut();
        let entry = self.area.get().entry(queue.record().try_into().unwrap());
        queue
            .post(&self.area.get(), id, buffers.iter().copied())
            .ok()?;
        self.guest.store(self.created.record, &[queue.record()]);
        Some(entry)
    }

    /// Returns the identifier of the request that a completion ends.
    pub fn retire(&self, completion: &Completion) -> u64 {
        assert_eq!(completion.source, Source::Shared);
        self.queue.borrow_mut().retire(completion.index).unwrap()
    }

    pub fn limit(&self, limit: u16) -> ModifySrq {
        ModifySrq {
            srqn: self.srqn,
            limit: Some(limit),
            ring: None,
        }
    }

    pub fn resize(&self, requests: u32) {
        let mut queue = self.queue.borrow_mut();
        let geometry = queue.geometry().resized(requests).unwrap();
        let area = Area::new(self.guest, geometry.depth());
        let slots = vec![Slot::default(); queue.slots_for(geometry)];
        *queue = (queue.resized(&self.area.replace(area), &area, geometry, slots)).unwrap();
        self.guest.must(ModifySrq {
            srqn: self.srqn,
            limit: None,
            ring: Some(area.ring),
        });
    }

    pub fn status(&self) -> SrqStatus {
        SrqStatus::decode(&self.guest.must(QuerySrq { srqn: self.srqn })).unwrap()
    }
}

/// A queue pair whose entries hold 16 elements.
pub struct Qp<'g> {
    pub guest: &'g Guest,
    pub qpn: Qpn,
    pub cq: Rc<Cq<'g>>,
    pub created: CreateExtendedQp,
    pub send_area: Area<'g>,
    pub receive_area: Area<'g>,
    sends: RefCell<SendQueue<Vec<Slot>>>,
    receives: RefCell<ReceiveQueue<Vec<Slot>>>,
}

impl<'g> Qp<'g> {
    pub fn new(guest: &'g Guest, service: Service) -> Self {
        Self::with(&Cq::new(guest, REQUESTS), service, |_| {})
    }

    pub fn sharing(srq: &Srq<'g>, service: Service) -> Self {
        Self::with(&Cq::new(srq.guest, REQUESTS), service, |qp| {
            (qp.receive_order, qp.shared) = (None, Some(srq.srqn));
        })
    }

    pub fn with(
        cq: &Rc<Cq<'g>>,
        service: Service,
        edit: impl FnOnce(&mut CreateExtendedQp),
    ) -> Self {
        let (guest, qpn) = (cq.guest, Qpn(cq.guest.number()));
        let sends = Geometry::for_sends(Format::Extended, REQUESTS, 16, 0).unwrap();
        let receives = Geometry::for_receives(Format::Extended, REQUESTS, 16).unwrap();
        let [send_area, receive_area] = [sends, receives].map(|of| Area::new(guest, of.depth()));
        let Doorbells { send, receive, .. } = cq.pages;
        let base = CreateQp {
            qpn,
            pdn: PD,
            service,
            send: send_area.for_work(cq.cqn),
            receive: receive_area.for_work(cq.cqn),
            doorbells: Some(QpDoorbells { send, receive }),
        };
        let mut created = CreateExtendedQp {
            base,
            send_order: Some(sends.order()),
            receive_order: Some(receives.order()),
            shared: None,
            hints: false,
            managed: Default::default(),
        };
        edit(&mut created);
        guest.must(created);
        let qpn = created.base.qpn;
        Self {
            guest,
            qpn,
            cq: Rc::clone(cq),
            created,
            send_area,
            receive_area,
            sends: SendQueue::new(qpn, sends, slots(REQUESTS)).unwrap().into(),
            receives: (ReceiveQueue::new(qpn, receives, slots(REQUESTS)).unwrap()).into(),
        }
    }

    pub fn to(&self, state: QpState) -> ModifyExtendedQp {
        let base = ModifyQp {
            qpn: self.qpn,
            state: Some(state),
            ..ModifyQp::default()
        };
        ModifyExtendedQp {
            base,
            connection: ConnectionAttributes::default(),
            notify_drained: false,
        }
    }

    pub fn enter(&self, state: QpState) {
        self.guest.must(self.to(state));
    }

    /// Goes from RESET to RTR.
    pub fn listen(&self, path: AddressVector, peer: Qpn, connection: ConnectionAttributes) {
        self.enter(QpState::Init);
        let mut change = self.to(QpState::ReadyToReceive);
        (change.base.path, change.base.peer) = (Some(path), Some(peer));
        (change.base.qkey, change.base.receive_psn) = (Some(QKEY), Some(FIRST_PSN));
        change.connection = connection;
        self.guest.must(change);
    }

    /// Goes from RESET to RTS.
    pub fn start(&self, peer: &Qp<'_>, connection: ConnectionAttributes) {
        self.start_on(peer.guest.path(Network::Ipv4), peer.qpn, connection);
    }

    pub fn start_on(&self, path: AddressVector, peer: Qpn, connection: ConnectionAttributes) {
        self.listen(path, peer, connection);
        let mut change = self.to(QpState::ReadyToSend);
        change.base.send_psn = Some(FIRST_PSN);
        self.guest.must(change);
    }

    pub fn status(&self) -> QpStatus {
        QpStatus::decode(&self.guest.must(QueryQp { qpn: self.qpn })).unwrap()
    }

    /// Returns whether the hint of a record is set.
    pub fn is_hinted(&self, record: DmaAddress) -> bool {
        self.guest.load(record.offset(HINT_OFFSET as u64)) != [0]
    }

    fn announce(&self, record: DmaAddress, page: DoorbellPage, doorbell: [u64; 1]) {
        self.guest.store(record, &doorbell);
        if !self.is_hinted(record) {
            self.guest.ring(page.offset(), doorbell);
        }
    }

    /// Posts a request, and rings its doorbell. The adapter has no turn yet.
    pub fn post(&self, operation: Operation) {
        self.try_post(operation).unwrap();
    }

    /// Does the same unless the queue is full, and returns where the entry is.
    pub fn try_post(&self, operation: Operation) -> Option<DmaAddress> {
        let mut queue = self.sends.borrow_mut();
        let entry = self.send_area.entry(queue.producer());
        queue.post(&self.send_area, 0, &signaled(operation)).ok()?;
        let doorbell = [queue.doorbell()];
        self.announce(self.created.base.send.record, self.cq.pages.send, doorbell);
        Some(entry)
    }

    pub fn receive(&self, buffers: &[Sge]) {
        self.try_receive(buffers).unwrap();
    }

    pub fn try_receive(&self, buffers: &[Sge]) -> Option<DmaAddress> {
        let mut queue = self.receives.borrow_mut();
        let entry = self.receive_area.entry(queue.producer());
        queue
            .post(&self.receive_area, 0, buffers.iter().copied())
            .ok()?;
        let doorbell = [queue.doorbell()];
        self.announce(
            self.created.base.receive.record,
            self.cq.pages.receive,
            doorbell,
        );
        Some(entry)
    }

    /// Runs the adapter, and takes every new completion.
    pub fn poll(&self) -> Vec<Completion> {
        let completions = self.cq.poll();
        for completion in completions.iter().filter(|entry| entry.qpn == self.qpn) {
            let retired = match completion.source {
                Source::Send => self.sends.borrow_mut().retire(completion.index),
                Source::Receive => self.receives.borrow_mut().retire(completion.index),
                Source::Shared | Source::Command => continue,
            };
            assert!(retired.is_some(), "{completion:?} ends no request");
        }
        completions
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.poll().iter().map(|entry| entry.status).collect()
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

/// Connects two queue pairs to each other.
pub fn join(pair: [Qp<'_>; 2]) -> [Qp<'_>; 2] {
    pair[0].start(&pair[1], ConnectionAttributes::default());
    pair[1].start(&pair[0], ConnectionAttributes::default());
    pair
}

pub fn connect<'g>(a: &'g Guest, b: &'g Guest, service: Service) -> [Qp<'g>; 2] {
    join([a, b].map(|guest| Qp::new(guest, service)))
}

/// Returns the request for a datagram from `guest`.
pub fn datagram(guest: &Guest, message: Sge, path: AddressVector, qpn: Qpn) -> Operation {
    let (ahn, qkey) = (Ahn(guest.number()), QKEY);
    guest.must(CreateAh { pdn: PD, ahn, path });
    Operation::Datagram {
        payload: gather(&[message]),
        immediate: None,
        to: Destination { ahn, qpn, qkey },
    }
}

/// Registers zeros, and returns the command and the whole region.
pub fn region(guest: &Guest, length: u32, access: Access) -> (RegisterExtendedRegion, Sge) {
    let base = guest.region(length, Access(0));
    let command = RegisterExtendedRegion { base, access };
    guest.must(ENABLE);
    guest.must(command);
    let (address, key) = (base.start, base.key);
    let whole = Sge {
        address,
        length,
        key,
    };
    (command, whole)
}

pub fn part(buffer: Sge, offset: u64, length: u32) -> Sge {
    Sge {
        address: buffer.address + offset,
        length,
        key: buffer.key,
    }
}

/// Returns 16 buffers of `length` bytes that each cross a page, in falling order of address.
pub fn scattered(guest: &Guest, length: u32) -> Vec<Sge> {
    let whole = guest.buffer(33 * 4096);
    let place = |index: u64| part(whole, (2 * index + 1) * PAGE - 3, length);
    (0..16).rev().map(place).collect()
}

/// Returns what a list of buffers holds.
pub fn joined(guest: &Guest, buffers: &[Sge]) -> Vec<u8> {
    (buffers.iter().flat_map(|buffer| guest.contents(*buffer))).collect()
}
