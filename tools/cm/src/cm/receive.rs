// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the connection that a MAD is for, and filters out duplicate and stale requests.

use std::net::IpAddr;

use zerocopy::big_endian::U32;

use super::connection::{Connection, State, drep};
use super::mad::{self, Body, Header, Message, Rej, Rep, Req, answers, reason};
use super::{Connections, Indication, Parameters, RemoteKey};
use crate::handle::Handle;
use crate::host::Host;
use crate::path::Path;

/// What a MAD means to the RDMA CM.
pub(crate) enum Received {
    /// A new REQ or SIDR_REQ. Its connection is not in the table.
    Request(Connection, Parameters),
    Indication(Handle, Indication),
}

impl Connections {
    /// Handles a MAD that arrived by the reverse of `path`.
    pub(crate) fn receive(
        &mut self,
        path: Path,
        mad: &[u8],
        host: &mut dyn Host,
    ) -> Option<Received> {
        let peer = path.destination;
        let (header, message) = mad::decode(mad)?;
        let tid = header.tid.get();
        match message {
            Message::Req(req) => self.receive_req(path, &header, &req, host),
            Message::Mra(mra) => {
                let handle = self.find(peer, mra.remote_id, None)?;
                self.update(handle, |entry| entry.receive_mra(&mra, host));
                None
            }
            Message::Rej(rej) => {
                let handle = self.find_rejected(peer, &rej)?;
                self.deliver(handle, |entry| entry.receive_rej(&rej, host))
            }
            Message::Rep(rep) => self.receive_rep(peer, &header, &rep, host),
            Message::Rtu(rtu) => {
                let handle = self.find(peer, rtu.remote_id, Some(rtu.local_id))?;
                self.deliver(handle, |entry| entry.establish().ok())
            }
            Message::Dreq(dreq) => {
                let Some(handle) = self.find(peer, dreq.remote_id, Some(dreq.local_id)) else {
                    // The connection is gone, which is what the peer wants.
                    let drep = drep(dreq.remote_id.get(), dreq.local_id.get());
                    path.send(&drep.encode(tid, 0), host);
                    return None;
                };
                self.deliver(handle, |entry| entry.receive_dreq(tid, &dreq, host))
            }
            Message::Drep(drep) => {
                let handle = self.find(peer, drep.remote_id, Some(drep.local_id))?;
                self.deliver(handle, |entry| entry.receive_drep(host))
            }
            Message::SidrReq(req) => {
                let id = req.request_id.get();
                if self
                    .by_remote
                    .contains_key(&RemoteKey::SidrRequest { peer, id })
                {
                    return None;
                }
                let (connection, offer) = Connection::from_sidr_req(path, &header, &req);
                Some(Received::Request(connection, offer))
            }
            Message::SidrRep(rep) => {
                let handle = self.find(peer, rep.request_id, None)?;
                self.deliver(handle, |entry| entry.receive_sidr_rep(&rep))
            }
        }
    }

    fn deliver(
        &mut self,
        handle: Handle,
        receive: impl FnOnce(&mut Connection) -> Option<Indication>,
    ) -> Option<Received> {
        Some(Received::Indication(handle, self.update(handle, receive)??))
    }

    /// Finds a connection to `peer` by our communication ID and, if given, the peer's.
    fn find(&self, peer: IpAddr, ours: U32, theirs: Option<U32>) -> Option<Handle> {
        let handle = ours.get() ^ self.id_mask;
        let connection = self.table.get(&handle)?;
        let matches = theirs.is_none_or(|theirs| theirs == connection.remote_id);
        (matches && connection.path.destination == peer).then_some(handle)
    }

    fn find_rejected(&self, peer: IpAddr, rej: &Rej) -> Option<Handle> {
        if rej.reason == reason::TIMEOUT {
            let (guid, id) = (rej.ari_guid.get(), rej.local_id.get());
            let key = RemoteKey::CommunicationId { peer, guid, id };
            self.by_remote.get(&key).copied()
        } else if rej.answers & answers::MASK == answers::REQ {
            self.find(peer, rej.remote_id, Some(U32::ZERO))
        } else {
            self.find(peer, rej.remote_id, Some(rej.local_id))
        }
    }

    /// Returns whether another connection has the peer's QP, and if so disconnects that one: the
    /// peer has evidently forgotten it (IBTA section 12.4.1).
    fn disconnect_stale(&mut self, peer: IpAddr, guid: u64, qpn: u32, host: &mut dyn Host) -> bool {
        let Some(&stale) = self.by_remote.get(&RemoteKey::Qpn { peer, guid, qpn }) else {
            return false;
        };
        self.update(stale, |entry| entry.disconnect(host));
        true
    }

    fn receive_req(
        &mut self,
        path: Path,
        header: &Header,
        req: &Req,
        host: &mut dyn Host,
    ) -> Option<Received> {
        let (peer, guid, id) = (path.destination, req.ca_guid.get(), req.local_id.get());
        if let Some(handle) = self
            .by_remote
            .get(&RemoteKey::CommunicationId { peer, guid, id })
        {
            self.table.get(handle)?.receive_duplicate_req(host);
            return None;
        }
        let (connection, offer) = Connection::from_req(path, header, req);
        let is_rd_or_xrc = req.remote_timeout_transport_flow_control & (2 << 1) != 0;
        let reason = if self.disconnect_stale(peer, guid, offer.qpn, host) {
            reason::STALE_CONNECTION
        } else if !(1..=5).contains(&connection.path.mtu) {
            reason::INVALID_MTU
        } else if is_rd_or_xrc {
            reason::CONSUMER_DEFINED
        } else {
            return Some(Received::Request(connection, offer));
        };
        connection.send(&connection.rej(answers::REQ, reason), host);
        None
    }

    fn receive_rep(
        &mut self,
        peer: IpAddr,
        header: &Header,
        rep: &Rep,
        host: &mut dyn Host,
    ) -> Option<Received> {
        let handle = self.find(peer, rep.remote_id, None)?;
        if let State::ReqSent(_) = self.table.get(&handle)?.state {
            let (guid, id) = (rep.ca_guid.get(), rep.local_id.get());
            if self
                .by_remote
                .contains_key(&RemoteKey::CommunicationId { peer, guid, id })
            {
                return None;
            }
            if self.disconnect_stale(peer, guid, rep.qpn.get(), host) {
                let connection = self.table.get(&handle)?;
                let mut rej = connection.rej(answers::REP, reason::STALE_CONNECTION);
                rej.remote_id = rep.local_id;
                connection.send(&rej, host);
                return None;
            }
        }
        self.deliver(handle, |entry| entry.receive_rep(header, rep, host))
    }
}
