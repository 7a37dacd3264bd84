// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs a chain program on one guest's device, with a client in the other guest.

use std::time::Duration;

use ferrule_chain::language::{self, Unit};
use ferrule_chain::{Bindings, Keys, Program};
use ferrule_hw::cmd::{QpState, RegisterRegion, Service};
use ferrule_hw::cqe::{Source, Status};
use ferrule_hw::extended::{Control, Managed, Side};
use ferrule_hw::regs::{self, Protocol};
use ferrule_hw::ring::Depth;
use ferrule_hw::sqe::Operation;
use ferrule_hw::{Access, DmaAddress, Key, Sge};
use ferrule_testing::extended::{Cq, Qp};
use ferrule_testing::guest::{ACCESS_ALL, Guest, PAGE};
use ferrule_testing::setup::Setup;
use ferrule_testing::wr::{send, sub_sge};

use crate::tcp_socket::{self, Socket};

const IWARP: Setup = Setup {
    protocol: Protocol::Iwarp,
    ..Setup::LOCAL
};
pub(crate) const SETUPS: [Setup; 4] = [
    Setup::LOCAL,
    Setup::WIRE,
    IWARP,
    Setup {
        protocol: Protocol::Iwarp,
        ..Setup::WIRE
    },
];

pub(super) fn enable(qp: &Qp<'_>, side: Side, count: u64) -> Operation {
    let qpn = qp.qpn;
    Operation::Control(Control::Enable { qpn, side, count })
}

/// Registers an MR whose first byte has the virtual address 0.
pub(super) fn register(guest: &Guest, start: DmaAddress, length: u64, access: Access) -> Key {
    let (pages, table) = (length.div_ceil(PAGE), guest.allocate(length / 512 + 8));
    guest.store(
        table,
        &Vec::from_iter((0..pages).map(|page| start.0 + page * PAGE)),
    );
    let region = RegisterRegion {
        start: 0,
        length,
        pages,
        addresses: [table; 4],
        ..guest.mr_command(0, access)
    };
    guest.reg_mr(region).key
}

/// Connects two QPs in either mode. In iWARP mode, returns their sockets.
pub(crate) fn connect_pair<'g>(pair: [&Qp<'g>; 2]) -> Option<[Socket<'g>; 2]> {
    if pair[0].guest.read_register(regs::PROTOCOL) == Protocol::Iwarp as u32 {
        return Some(tcp_socket::link(pair.map(|qp| (qp.guest, qp.qpn))));
    }
    pair[0].connect_to(pair[1], Default::default());
    pair[1].connect_to(pair[0], Default::default());
    None
}

pub(super) fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(super) struct Machine<'g> {
    worker: Qp<'g>,
    connection: Qp<'g>,
    pub(super) client: Qp<'g>,
    buffer: Sge,
    memory: DmaAddress,
    _sockets: [Option<[Socket<'g>; 2]>; 2],
}

impl<'g> Machine<'g> {
    pub(super) fn load([host, other]: &'g [Guest; 2], program: &Program, memory_size: u64) -> Self {
        let [cq, send_cq] = [(); 2].map(|()| Cq::with(host, 16, |cq| cq.ignore_overrun = true));
        let blocks = |count| Depth::exactly(count).unwrap();
        let worker = Qp::with(&cq, Service::Reliable, |qp| {
            (qp.send_order, qp.base.send.depth) = (Some(3), blocks(128));
            qp.managed.send = true;
        });
        let connection = Qp::with(&cq, Service::Reliable, |qp| {
            (qp.send_order, qp.base.send.depth) = (Some(2), blocks(4));
            (qp.receive_order, qp.base.receive.depth) = (Some(0), blocks(1));
            qp.managed = Managed::from_bits(3);
            qp.base.send.cqn = send_cq.cqn;
        });
        let [loopback, client] = [host, other].map(|guest| Qp::new(guest, Service::Reliable));
        let sockets = [
            connect_pair([&worker, &loopback]),
            connect_pair([&client, &connection]),
        ];

        let allocate = |size| (host.allocate(size), size);
        let segments = [
            allocate(program.code_size() as u64),
            allocate(program.data_size() as u64),
            allocate(memory_size),
            (worker.sq_buffer.start, 4096),
            (connection.sq_buffer.start, 128),
        ];
        let mut access = Access::LOCAL_READ;
        let keys = segments.map(|(start, size)| {
            let key = register(
                host,
                start,
                size,
                std::mem::replace(&mut access, ACCESS_ALL),
            );
            Keys {
                lkey: key,
                rkey: key,
            }
        });
        let image = program.link(&Bindings {
            keys,
            client_qp: connection.qpn,
            send_cq: send_cq.cqn,
            recv_cq: cq.cqn,
        });
        for (start, words) in [
            (segments[0].0, &image.code[..]),
            (segments[1].0, &image.data),
            (segments[3].0, &image.ring),
            (connection.rq_buffer.start, &image.recv_wqe),
        ] {
            host.store(start, words);
        }
        loopback.post_send(enable(&connection, Side::Receive, 1));
        loopback.post_send(enable(&worker, Side::Send, u64::MAX));
        Self {
            worker,
            connection,
            client,
            buffer: other.alloc_mr(1 << 16),
            memory: segments[2].0,
            _sockets: sockets,
        }
    }

    pub(super) fn compile(guests: &'g [Guest; 2], source: &str) -> (Self, Unit) {
        let unit = language::compile(source.as_bytes(), &[]);
        let unit = unit.unwrap_or_else(|error| panic!("{error}\n{source}"));
        let machine = Self::load(guests, &unit.program, unit.memory_size);
        for (address, bytes) in &unit.initial_data {
            machine.write(*address, bytes);
        }
        (machine, unit)
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) {
        self.worker.guest.write(self.memory.0 + address, bytes);
    }

    pub(super) fn read(&self, address: u64, length: u64) -> Vec<u8> {
        (self.worker.guest).read(self.memory.0 + address, length.try_into().unwrap())
    }

    pub(super) fn ask(&self, request: &[u8]) {
        self.client.guest.write(self.buffer.address, request);
        self.client
            .post_recv(&[sub_sge(self.buffer, 1 << 15, 1 << 15)]);
        (self.client).post_send(send(sub_sge(
            self.buffer,
            0,
            request.len().try_into().unwrap(),
        )));
    }

    /// Sends a request and returns the reply, or `None` if the chain fails.
    pub(super) fn try_call(&self, request: &[u8]) -> Option<Vec<u8>> {
        self.ask(request);
        let states = || [&self.worker, &self.connection].map(|qp| qp.query().state);
        for _ in 0..100_000 {
            for completion in self.client.poll() {
                if (completion.source, completion.status) == (Source::Receive, Status::Success) {
                    let reply = sub_sge(self.buffer, 1 << 15, completion.length);
                    return Some(self.client.guest.contents(reply));
                }
            }
            if states().contains(&QpState::Error) {
                return None;
            }
            self.client.guest.run_for(Duration::from_millis(50));
        }
        panic!("no reply came");
    }

    /// Sends a request of 64-bit words, and returns the reply as words.
    pub(super) fn call(&self, request: &[u64]) -> Vec<u64> {
        let reply = self.try_call(&bytes(request)).expect("the chain failed");
        let word = |bytes: &[u8]| u64::from_le_bytes(bytes.try_into().unwrap());
        reply.chunks(8).map(word).collect()
    }
}
