// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest cannot make the adapter allocate more than [`LIMIT`].
//!
//! Filling every table would take minutes. So these tests measure some objects of each kind at
//! their dearest, and multiply by the number that a guest may have.

use allocation_counter::measure;
use ferrule_hw::cmd::{CreateAh, CreateQp, QpState, Service};
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::extended::{AttachGroup, ConnectionAttributes, CreateSrq};
use ferrule_hw::{Access, Ahn, Cqn, DmaAddress, Key, Qpn, Sge, Srqn};
use ferrule_transport::{Atomic, Body, Extent, Flush, Remote, Request, Rkey, tcp};

use super::iwarp::{self, foreign};
use super::multicast::GROUPS;
use super::socket::ACK;
use super::wire::{FOREIGN, frame, inject, read_of, route, towards};
use ferrule_engine::Request as Call;
use ferrule_testing::base::{self, Mode, signaled, write};
use ferrule_testing::extended::{Qp, Srq, region};
use ferrule_testing::guest::{EVERYTHING, Guest, PD, RAM};
use ferrule_testing::setup::{guests, guests_on};

/// What the manual promises.
const LIMIT: usize = 2 << 30;
/// The limits that the manual states for one port.
const MAX_MAPPINGS: usize = 1 << 21;
const REQUEST_MEMORY: usize = 32 << 20;
const QUEUE_LIMIT: usize = 4 << 20;
const QUEUE_PAIRS: usize = 16 << 10;
/// Completion queues, regions or address handles.
const OTHERS: usize = 32 << 10;
const GROUP_LIMIT: usize = 1024;

/// Returns the bytes that `work` leaves allocated.
fn kept(work: impl FnOnce()) -> usize {
    measure(work).bytes_current.try_into().unwrap_or(0)
}

/// Returns the cost of one of the objects that `make` makes from numbers.
fn each(make: impl FnMut(u32)) -> usize {
    kept(|| (1024..1280).for_each(make)).div_ceil(256)
}

fn mappings(guest: &Guest) -> usize {
    let place = |number: u32| RAM + 2 * u64::from(number);
    let all = kept(|| {
        (0..12_000).for_each(|number| guest.map(DmaAddress(place(number)), 1, true));
        // This leaves each node of the tree as empty as it may be.
        for address in (0..12_000).step_by(7).map(place) {
            guest.request(Call::Unmap(address, 1));
        }
    });
    all.div_ceil(12_000 / 7 * 6) * MAX_MAPPINGS
}

/// Everything but connections. Each queue is taken to have a backlog of events.
fn objects(guest: &Guest) -> usize {
    let (qp, srq) = (Qp::new(guest, Service::Datagram), Srq::new(guest, PD));
    let (mut new_cq, mut new_qp) = (qp.cq.created, qp.created);
    let (mut new_region, _) = region(guest, 8, EVERYTHING);
    let cq = each(|number| {
        new_cq.base.cqn = Cqn(number);
        guest.must(new_cq);
    });
    let bare_qp = each(|number| {
        (new_qp.base.qpn, new_qp.base.send.cqn) = (Qpn(number), Cqn(number));
        guest.must(new_qp);
    });
    let shared = each(|number| {
        guest.must(CreateSrq {
            srqn: Srqn(number),
            ..srq.created
        });
    });
    let region = each(|number| {
        new_region.base.key = Key::new(number, 0);
        guest.must(new_region);
    });
    let handle = each(|number| {
        let (ahn, path) = (Ahn(number), FOREIGN);
        guest.must(CreateAh { pdn: PD, ahn, path });
    });
    let group = each(|number| {
        let (qpn, mut gid) = (qp.qpn, GROUPS[0]);
        gid[14..].copy_from_slice(&number.to_be_bytes()[2..]);
        guest.must(AttachGroup { qpn, gid });
    });
    const EVENTS: usize = 512;
    (bare_qp + shared + 2 * EVENTS) * QUEUE_PAIRS
        + (cq + region + handle + EVENTS) * OTHERS
        + group * GROUP_LIMIT
}

/// A peer asks for all that it may while a rate limit holds the answers back.
fn roce_connection(guest: &Guest) -> usize {
    let qp = Qp::new(guest, Service::Reliable);
    let (_, buffer) = region(guest, 2048, Access(0x7f));
    let mut numbered = base::Qp::new(guest, Service::Reliable, Mode::User);
    numbered.qpn = qp.qpn;
    let start = Remote {
        key: Rkey(buffer.key.0),
        address: buffer.address,
    };
    let atomic = Body::Request(Request::Atomic(start, Atomic::FetchAdd(1)));
    let flush = Body::Request(Request::Flush(Flush {
        extent: Extent { start, length: 0 },
        global: true,
        persistent: false,
        whole_region: false,
    }));
    let read = read_of(Sge {
        length: 1024,
        ..buffer
    });
    let requests = [(atomic, 128), (read, 2), (flush, 255), (read, 127)];
    let limited = ConnectionAttributes {
        rate_limit: Some(1),
        ..ConnectionAttributes::default()
    };
    let cost = kept(|| {
        qp.start_on(FOREIGN, qp.qpn, limited);
        let bodies = requests
            .into_iter()
            .flat_map(|(body, count)| vec![body; count]);
        for (index, body) in (0..).zip(bodies) {
            inject(guest, frame(route(guest), &numbered, index, body, 0));
        }
        qp.post(write(buffer, buffer));
    });
    assert_eq!(qp.status().receive_psn, 510, "a request was refused");
    cost
}

/// A peer asks for all that it may, and acknowledges nothing.
fn iwarp_connection(guest: &Guest) -> usize {
    let buffer = guest.buffer(1 << 20);
    let read = |msn: u32| {
        let source = [
            &buffer.key.0.to_be_bytes()[..],
            &buffer.address.to_be_bytes(),
        ]
        .concat();
        let header = [[0; 4], [0, 0, 0, 1], msn.to_be_bytes(), [0; 4]].concat();
        let length = buffer.length.to_be_bytes();
        foreign::fpdu(&[&[0x41, 0x41], &header, &[0; 12], &length, &source])
    };
    let mut made = None;
    let bare = kept(|| made = Some(foreign::towards(guest, false)));
    let (qp, [_, device]) = made.unwrap();
    // The first fills the stream, which is counted with TCP.
    device.send(ACK, &read(1));
    let requests: Vec<_> = (2..=128).flat_map(read).collect();
    let replies = kept(|| device.send(ACK, &requests));
    assert_eq!(qp.status().state, QpState::ReadyToSend);
    bare + replies
}

#[test]
fn everything_that_a_guest_may_have_fits_in_the_limit() {
    let ([a, b], [c, _]) = (guests(), guests_on(iwarp::LOCAL));
    // A port's queue and the functions' each have two buffers, which may have doubled.
    let common = objects(&a) + mappings(&a) + 8 * QUEUE_LIMIT + REQUEST_MEMORY;
    let roce = common + roce_connection(&b) * QUEUE_PAIRS;
    let iwarp = common + iwarp_connection(&c) * QUEUE_PAIRS + tcp::MAX_MEMORY;
    println!("RoCEv2: {} MiB, iWARP: {} MiB", roce >> 20, iwarp >> 20);
    assert!(roce.max(iwarp) <= LIMIT);
}

#[test]
fn requests_that_nobody_answers_keep_to_their_budget() {
    const COUNT: u32 = 1000;
    let [a, _] = guests();
    let first = towards(&a, FOREIGN);
    let entry = signaled(write(Sge::default(), Sge::default()));
    let [doorbell] = (0..128).map(|_| first.prepare(entry)).last().unwrap();
    let producer = WorkDoorbell::decode(&[doorbell]).unwrap().producer;
    let mut qp = first;
    let used = kept(|| {
        for qpn in (100..100 + COUNT).map(Qpn) {
            // They all read the same ring.
            a.must(CreateQp { qpn, ..qp.created });
            qp.qpn = qpn;
            qp.start_on(FOREIGN, qpn);
            a.ring(
                qp.pages.send.offset(),
                WorkDoorbell { producer, qpn }.encode(),
            );
            a.run();
        }
    });
    let fetched = a.stats().tx_requests;
    assert!((u64::from(COUNT) * 4..u64::from(COUNT) * 128).contains(&fetched));
    assert!((REQUEST_MEMORY..REQUEST_MEMORY + (4 << 20)).contains(&used));
}
