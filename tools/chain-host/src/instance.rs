// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The copy of a program that serves one connection.
//!
//! The *host* is the server's process, as opposed to the program, which runs on the adapter. An
//! instance has three QPs. The *client QP* is connected to the client. The program runs on the send
//! queue of the *ring QP*, which is connected in loopback to the *host QP*. The host QP is
//! therefore the responder for the program's READs, WRITEs and atomics, and the host posts its own
//! work requests there.
//!
//! The program's rkeys belong to type 2 MWs that are bound to the host QP, so a client cannot use
//! them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ferrule_chain::{Bindings, Keys, Program, RING_DEPTH, RING_MAX_SEND_SGE};
use ferrule_hw::{Cqn, Key, Qpn};
use ferrule_verbs::{
    Access, CmEvent, CmId, CompletionChannel, ControlWr, Cq, EventChannel, Managed, Memory, Mr, Mw,
    Pd, Qp, QpCapacity, SendWr, Side, Token,
};

use crate::ADAPTER_TIMEOUT;
use crate::keepalive::{HOST_QP_DEPTH, Keepalive};

/// The verbs objects that all instances of a server share.
pub(crate) struct SharedResources {
    pub(crate) pd: Arc<Pd>,
    /// The channel of the instances' send and receive CQs. It gets an event only when an instance
    /// fails.
    pub(crate) error_events: Arc<CompletionChannel>,
    /// The MR of the memory that all instances share.
    memory: Mr,
    /// The channel of the host QPs' CQs. The host waits on only one of those CQs at a time.
    host_events: Arc<CompletionChannel>,
}

impl SharedResources {
    pub(crate) fn new(pd: Arc<Pd>, memory: Memory) -> io::Result<Self> {
        let device = pd.device();
        let explain = |error: io::Error| {
            let advice = "the memory is pinned, so it must fit `ulimit -l`";
            io::Error::new(error.kind(), format!("{error}; {advice}"))
        };
        Ok(Self {
            memory: Mr::new(&pd, memory, Access::MwBind).map_err(explain)?,
            error_events: CompletionChannel::new(device)?,
            host_events: CompletionChannel::new(device)?,
            pd,
        })
    }
}

/// A running copy of a program. Dropping it destroys its QPs and so stops it.
pub(crate) struct Instance {
    _loopback: [CmId; 2],
    _mws: Vec<Mw>,
    _mrs: [Mr; 2],
    recv_cq: Arc<Cq>,
    pub(crate) keepalive: Keepalive,
}

/// Connects `ring_qp` and `host_qp` to each other, on the device that has `address`.
fn connect_loopback(
    mut address: SocketAddr,
    ring_qp: &Arc<Qp>,
    host_qp: &Arc<Qp>,
) -> io::Result<[CmId; 2]> {
    let channel = EventChannel::new()?;
    address.set_port(0);
    let listener = CmId::listen(&channel, address)?;
    let mut active = CmId::resolve(&channel, listener.local_address()?)?;
    active.attach(ring_qp)?;
    active.connect()?;
    let mut passive = loop {
        // Any other peer that got this connection could modify the program.
        match channel.next_setup_event()? {
            CmEvent::ConnectRequest(passive)
                if passive.peer_address()? == active.local_address()? =>
            {
                break passive;
            }
            _ => {}
        }
    };
    drop(listener);
    passive.attach(host_qp)?;
    passive.accept(&[])?;
    for _ in 0..2 {
        while !matches!(channel.next_setup_event()?, CmEvent::Established(_)) {}
    }
    Ok([active, passive])
}

fn store(memory: &Memory, words: &[u64]) -> io::Result<()> {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    memory.write(0, &Vec::from_iter(bytes))
}

impl Instance {
    /// Loads and starts `program`, and then accepts the connection request `client`.
    pub(crate) fn start(
        shared: &SharedResources,
        program: &Program,
        client: &mut CmId,
        private_data: &[u8],
    ) -> io::Result<Self> {
        let pd = &shared.pd;
        let send_cq = Cq::counting(&shared.error_events)?;
        let recv_cq = Cq::counting(&shared.error_events)?;
        let host_cq = Cq::new(&shared.host_events, 64)?;
        let capacity = |max_send_wr, max_recv_wr, max_send_sge| QpCapacity {
            max_send_wr,
            max_recv_wr,
            max_send_sge,
        };
        let client_qp = Qp::managed(pd, &send_cq, &recv_cq, capacity(1, 1, 2), Managed::Both)?;
        let ring = capacity(RING_DEPTH, 0, RING_MAX_SEND_SGE);
        // No WQE in the ring is signaled, so the ring QP adds to `recv_cq` only when it fails.
        let ring_qp = Qp::managed(pd, &recv_cq, &recv_cq, ring, Managed::Send)?;
        let host_qp = Qp::new(pd, &host_cq, capacity(HOST_QP_DEPTH, 0, 1))?;
        client.attach(&client_qp)?;
        let loopback = connect_loopback(client.local_address()?, &ring_qp, &host_qp)?;

        let code = Mr::new(pd, Memory::new(program.code_size())?, Access::LocalRead)?;
        let data = Mr::new(pd, Memory::new(program.data_size())?, Access::MwBind)?;
        let ring = Mr::new(pd, ring_qp.ring(Side::Send)?, Access::MwBind)?;
        let reply = Mr::new(pd, client_qp.ring(Side::Send)?, Access::MwBind)?;
        let mut bindings = Bindings {
            client_qp: Qpn(client_qp.qp_num()),
            send_cq: Cqn(send_cq.cqn()?),
            recv_cq: Cqn(recv_cq.cqn()?),
            ..Bindings::default()
        };
        let mut mws = Vec::new();
        let [code_keys, others @ ..] = &mut bindings.keys;
        code_keys.lkey = Key(code.lkey());
        for (keys, mr) in others
            .iter_mut()
            .zip([&data, &shared.memory, &ring, &reply])
        {
            let mw = Mw::new(pd)?;
            host_qp.post_send(SendWr::BindMw(&mw, mr), false)?;
            *keys = Keys {
                lkey: Key(mr.lkey()),
                rkey: Key(mw.rkey()),
            };
            mws.push(mw);
        }

        let image = program.link(&bindings);
        store(code.memory(), &image.code)?;
        store(data.memory(), &image.data)?;
        store(ring.memory(), &image.ring)?;
        store(&client_qp.ring(Side::Receive)?, &image.recv_wqe)?;
        send_cq.req_notify(true)?;
        recv_cq.req_notify(true)?;
        host_qp.post_control(ControlWr::Enable(&client_qp, Side::Receive, 1), false)?;
        host_qp.post_control(ControlWr::Enable(&ring_qp, Side::Send, u64::MAX), true)?;
        host_cq.wait(ADAPTER_TIMEOUT)?;
        client.accept(private_data)?;
        Ok(Self {
            _loopback: loopback,
            _mws: mws,
            _mrs: [code, ring],
            recv_cq,
            keepalive: Keepalive {
                client_qp,
                send_cq,
                host_qp,
                host_cq,
                data,
                wqe: reply,
                expected_completions: 0,
                last_sequence: 0,
            },
        })
    }

    /// Returns whether `cq`, from an event on [`SharedResources::error_events`], belongs to this
    /// instance.
    pub(crate) fn owns(&self, cq: Token) -> bool {
        [self.recv_cq.token(), self.keepalive.send_cq.token()].contains(&cq)
    }
}
