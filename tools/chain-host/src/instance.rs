// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The copy of a program that serves one connection.
//!
//! Its requests reach its own memory through a connection to a second queue pair, the mirror. They
//! use windows that the mirror has bound, so their keys are of no use to a client.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrule_chain::{Bindings, Keys, Program, RING_DEPTH, RING_MAX_SEND_SGE};
use ferrule_hw::{Cqn, Key, Qpn};
use ferrule_verbs::{
    Access, Capacity, CompletionChannel, Control, Cq, Domain, Event, EventChannel, Id, Managed,
    Memory, Qp, Region, Request, Side, Token, Window,
};

use crate::keepalive::{Keepalive, MIRROR_DEPTH};

/// How long the adapter may take over a work request that needs no peer.
pub(crate) const ADAPTER_TIMEOUT: Duration = Duration::from_secs(20);

/// What the instances on one device share.
pub(crate) struct Platform {
    pub(crate) domain: Arc<Domain>,
    /// It has an event for each instance that fails.
    pub(crate) failures: Arc<CompletionChannel>,
    memory: Region,
    /// The channel of the mirrors' CQs. The host waits for one of them at a time.
    mirror_events: Arc<CompletionChannel>,
}

impl Platform {
    pub(crate) fn new(domain: Arc<Domain>, memory: Memory) -> io::Result<Self> {
        let device = domain.device();
        let hint = |error: io::Error| {
            let advice = "the memory is pinned, so it must fit `ulimit -l`";
            io::Error::new(error.kind(), format!("{error}; {advice}"))
        };
        Ok(Self {
            memory: Region::new(&domain, memory, Access::Write).map_err(hint)?,
            failures: CompletionChannel::new(device)?,
            mirror_events: CompletionChannel::new(device)?,
            domain,
        })
    }
}

pub(crate) struct Instance {
    _loopback: [Id; 2],
    _windows: Vec<Window>,
    _regions: [Region; 2],
    recv_cq: Arc<Cq>,
    pub(crate) keepalive: Keepalive,
}

/// Connects two queue pairs of the device that has `address`.
fn join(mut address: SocketAddr, worker: &Arc<Qp>, mirror: &Arc<Qp>) -> io::Result<[Id; 2]> {
    let channel = EventChannel::new()?;
    address.set_port(0);
    let listener = Id::listen(&channel, address)?;
    let mut near = Id::resolve(&channel, listener.local_address()?)?;
    near.attach(worker)?;
    near.connect()?;
    let mut far = loop {
        // Whoever got this connection could edit the program.
        match channel.progress()? {
            Event::Request(far) if far.peer_address()? == near.local_address()? => break far,
            _ => {}
        }
    };
    drop(listener);
    far.attach(mirror)?;
    far.accept(&[])?;
    for _ in 0..2 {
        while !matches!(channel.progress()?, Event::Established(_)) {}
    }
    Ok([near, far])
}

fn store(memory: &Memory, words: &[u64]) -> io::Result<()> {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    memory.write(0, &Vec::from_iter(bytes))
}

impl Instance {
    /// Starts `program`, and accepts the `client` that it is to serve.
    pub(crate) fn start(
        platform: &Platform,
        program: &Program,
        client: &mut Id,
        greeting: &[u8],
    ) -> io::Result<Self> {
        let domain = &platform.domain;
        let send_cq = Cq::counting(&platform.failures)?;
        let recv_cq = Cq::counting(&platform.failures)?;
        let mirror_cq = Cq::new(&platform.mirror_events, 64)?;
        let capacity = |sends, receives, elements| Capacity {
            sends,
            receives,
            elements,
        };
        let connection =
            Qp::managed_with_cqs(domain, &send_cq, &recv_cq, capacity(1, 1, 2), Managed::Both)?;
        let ring = capacity(RING_DEPTH, 0, RING_MAX_SEND_SGE);
        // None of its requests is signaled, so it adds to the CQ only when it fails.
        let worker = Qp::managed(domain, &recv_cq, ring, Managed::Send)?;
        let mirror = Qp::new(domain, &mirror_cq, capacity(MIRROR_DEPTH, 0, 1))?;
        client.attach(&connection)?;
        let loopback = join(client.local_address()?, &worker, &mirror)?;

        let code = Region::new(domain, Memory::new(program.code_size())?, Access::Read)?;
        let data = Region::new(domain, Memory::new(program.data_size())?, Access::Write)?;
        let ring = Region::new(domain, worker.ring(Side::Send)?, Access::Write)?;
        let reply = Region::new(domain, connection.ring(Side::Send)?, Access::Write)?;
        let mut bindings = Bindings {
            client_qp: Qpn(connection.number()),
            send_cq: Cqn(send_cq.number()?),
            recv_cq: Cqn(recv_cq.number()?),
            ..Bindings::default()
        };
        let mut windows = Vec::new();
        let [code_keys, others @ ..] = &mut bindings.keys;
        code_keys.lkey = Key(code.local_key());
        for (keys, region) in others
            .iter_mut()
            .zip([&data, &platform.memory, &ring, &reply])
        {
            let window = Window::new(domain)?;
            mirror.post(Request::Bind(&window, region), false)?;
            *keys = Keys {
                lkey: Key(region.local_key()),
                rkey: Key(window.key()),
            };
            windows.push(window);
        }

        let image = program.link(&bindings);
        store(code.memory(), &image.code)?;
        store(data.memory(), &image.data)?;
        store(ring.memory(), &image.ring)?;
        store(&connection.ring(Side::Receive)?, &image.recv_wqe)?;
        send_cq.arm(true)?;
        recv_cq.arm(true)?;
        mirror.control(Control::Enable(&connection, Side::Receive, 1), false)?;
        mirror.control(Control::Enable(&worker, Side::Send, u64::MAX), true)?;
        mirror_cq.wait(ADAPTER_TIMEOUT)?;
        client.accept(greeting)?;
        Ok(Self {
            _loopback: loopback,
            _windows: windows,
            _regions: [code, ring],
            recv_cq,
            keepalive: Keepalive {
                connection,
                send_cq,
                mirror,
                mirror_cq,
                data,
                wqe: reply,
                awaited: 0,
                last_ticket: 0,
            },
        })
    }

    /// Whether `cq`, from an event of [`Platform::failures`], is one of its CQs.
    pub(crate) fn owns(&self, cq: Token) -> bool {
        [self.recv_cq.token(), self.keepalive.send_cq.token()].contains(&cq)
    }
}
