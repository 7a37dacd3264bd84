// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The copy of a program that serves one connection.
//!
//! Its requests reach its own memory through a connection to a second queue pair, the mirror. They
//! use windows that the mirror has bound, so their keys are of no use to a client.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrule_hw::{Cqn, Key, Qpn};
use ferrule_verbs::{
    Access, Capacity, CompletionChannel, Control, Cq, Domain, Event, EventChannel, Id, Managed,
    Memory, Qp, Region, Request, Side, Token, Window,
};

use crate::{Bindings, ENTRY_ELEMENTS, Keys, Program, RING_ENTRIES};

/// How long the adapter may take over the requests that start a program.
const START_TIME: Duration = Duration::from_secs(20);

/// What the instances on one device share.
pub(super) struct Platform {
    pub(super) domain: Arc<Domain>,
    /// It has an event for each instance that fails.
    pub(super) failures: Arc<CompletionChannel>,
    memory: Region,
    /// Where the requests complete that start an instance.
    starts: Arc<Cq>,
}

impl Platform {
    pub(super) fn new(domain: Arc<Domain>, memory: Memory) -> io::Result<Self> {
        let device = domain.device();
        let hint = |error: io::Error| {
            let advice = "the memory is pinned, so it must fit `ulimit -l`";
            io::Error::new(error.kind(), format!("{error}; {advice}"))
        };
        Ok(Self {
            memory: Region::new(&domain, memory, Access::Write).map_err(hint)?,
            failures: CompletionChannel::new(device)?,
            starts: Cq::new(&CompletionChannel::new(device)?, 64)?,
            domain,
        })
    }
}

pub(super) struct Instance {
    _client: Id,
    _loopback: [Id; 2],
    _windows: Vec<Window>,
    _regions: [Region; 4],
    completions: Arc<Cq>,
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
    pub(super) fn start(
        platform: &Platform,
        program: &Program,
        mut client: Id,
        greeting: &[u8],
    ) -> io::Result<Self> {
        let (domain, completions) = (&platform.domain, Cq::counting(&platform.failures)?);
        let capacity = |sends, receives, elements| Capacity {
            sends,
            receives,
            elements,
        };
        let connection = Qp::managed(domain, &completions, capacity(1, 1, 1), Managed::Both)?;
        let ring = capacity(RING_ENTRIES, 0, ENTRY_ELEMENTS);
        let worker = Qp::managed(domain, &completions, ring, Managed::Send)?;
        let mirror = Qp::new(domain, &platform.starts, capacity(8, 0, 1))?;
        client.attach(&connection)?;
        let loopback = join(client.local_address()?, &worker, &mirror)?;

        let code = Region::new(domain, Memory::new(program.code_size())?, Access::Read)?;
        let data = Region::new(domain, Memory::new(program.data_size())?, Access::Write)?;
        let ring = Region::new(domain, worker.ring(Side::Send)?, Access::Write)?;
        let reply = Region::new(domain, connection.ring(Side::Send)?, Access::Write)?;
        let mut bindings = Bindings {
            connection: Qpn(connection.number()),
            completions: Cqn(completions.number()?),
            ..Bindings::default()
        };
        let mut windows = Vec::new();
        let [code_keys, others @ ..] = &mut bindings.keys;
        code_keys.local = Key(code.local_key());
        for (keys, region) in others
            .iter_mut()
            .zip([&data, &platform.memory, &ring, &reply])
        {
            let window = Window::new(domain)?;
            mirror.post(Request::Bind(&window, region), false)?;
            *keys = Keys {
                local: Key(region.local_key()),
                remote: Key(window.key()),
            };
            windows.push(window);
        }

        let image = program.link(&bindings);
        store(code.memory(), &image.code)?;
        store(data.memory(), &image.data)?;
        store(ring.memory(), &image.ring)?;
        store(reply.memory(), &image.reply)?;
        store(&connection.ring(Side::Receive)?, &image.receive)?;
        completions.arm(true)?;
        mirror.control(Control::Enable(&connection, Side::Receive, 1), false)?;
        mirror.control(Control::Enable(&worker, Side::Send, u64::MAX), true)?;
        platform.starts.wait(START_TIME)?;
        client.accept(greeting)?;
        Ok(Self {
            _client: client,
            _loopback: loopback,
            _windows: windows,
            _regions: [code, data, ring, reply],
            completions,
        })
    }

    /// What stands for it in the events of [`Platform::failures`].
    pub(super) fn failure(&self) -> Token {
        self.completions.token()
    }
}
