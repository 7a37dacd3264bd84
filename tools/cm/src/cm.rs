// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The InfiniBand communication manager (IBTA volume 1, chapter 12), the counterpart of `cm.c`.
//!
//! A [`Connection`] is the state machine of one end. [`Connections`] finds the one that a MAD or a
//! timer is for. A connection has the handle of the ID that owns it, and ends with that ID, so a
//! MAD that finds no listener leaves no state behind.

mod connection;
mod handshake;
mod mad;
mod qp_attr;
mod receive;
mod sidr;

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

pub(crate) use connection::Connection;
pub(crate) use mad::{reason, sidr_status};
pub(crate) use qp_attr::unconnected_qp_attr;
pub(crate) use receive::Received;

use crate::abi::Ece;
use crate::handle::{Handle, MAX_HANDLE};
use crate::host::Host;
use crate::timers::Timers;

/// What one end offers in a request or a reply. In a received one, `responder_resources` and
/// `initiator_depth` are swapped, so that they always describe the local QP.
#[derive(Default)]
pub(crate) struct Parameters {
    pub(crate) qpn: u32,
    pub(crate) srq: bool,
    pub(crate) responder_resources: u8,
    pub(crate) initiator_depth: u8,
    pub(crate) flow_control: bool,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry_count: u8,
    pub(crate) ece: Ece,
    pub(crate) private_data: Vec<u8>,
}

/// What a connection tells its ID. Corresponds to the C `struct ib_cm_event`.
pub(crate) enum Indication {
    Reply(Parameters),
    SidrReply {
        status: u8,
        qpn: u32,
        qkey: u32,
        private_data: Vec<u8>,
    },
    Established,
    Rejected {
        reason: u16,
        private_data: Vec<u8>,
    },
    /// A REQ, REP or SIDR_REQ was never answered.
    Unreachable,
    Disconnected,
    /// A DREQ was never answered.
    DisconnectTimeout,
    TimewaitExit,
}

/// A name that the peer has for a connection. `guid` is the peer's node GUID.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RemoteKey {
    CommunicationId { peer: IpAddr, guid: u64, id: u32 },
    Qpn { peer: IpAddr, guid: u64, qpn: u32 },
    SidrRequest { peer: IpAddr, id: u32 },
}

pub(crate) struct Connections {
    table: HashMap<Handle, Connection>,
    by_remote: HashMap<RemoteKey, Handle>,
    timers: Timers,
    /// A local communication ID is a handle XORed with this, so that a restarted manager is not
    /// mistaken for its predecessor. The top bit is set, so that no communication ID is 0.
    id_mask: u32,
}

impl Connections {
    pub(crate) fn new(random: u32) -> Self {
        Self {
            table: HashMap::new(),
            by_remote: HashMap::new(),
            timers: Timers::default(),
            id_mask: random | !MAX_HANDLE,
        }
    }

    pub(crate) fn get(&self, handle: Handle) -> Option<&Connection> {
        self.table.get(&handle)
    }

    /// Returns the local communication ID of the connection of `handle`.
    pub(crate) fn local_id(&self, handle: Handle) -> u32 {
        handle ^ self.id_mask
    }

    pub(crate) fn insert(&mut self, handle: Handle, mut connection: Connection) {
        connection.local_id = self.local_id(handle);
        self.table.insert(handle, connection);
        self.update(handle, |_| ());
    }

    /// Applies `change` to a connection, and makes its timer and remote keys match its new state.
    pub(crate) fn update<R>(
        &mut self,
        handle: Handle,
        change: impl FnOnce(&mut Connection) -> R,
    ) -> Option<R> {
        let connection = self.table.get_mut(&handle)?;
        for key in connection.remote_keys() {
            if self.by_remote.get(&key) == Some(&handle) {
                self.by_remote.remove(&key);
            }
        }
        let result = change(connection);
        for key in connection.remote_keys() {
            self.by_remote.entry(key).or_insert(handle);
        }
        self.timers.set(handle, connection.deadline());
        Some(result)
    }

    /// Removes the connection of `handle`, if it has one, and tells the peer.
    pub(crate) fn destroy(&mut self, handle: Handle, host: &mut dyn Host) {
        self.update(handle, |connection| connection.abort(host));
        self.table.remove(&handle);
    }

    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.timers.earliest()
    }

    /// Runs the timers that have expired by `now`, until one of them has something to indicate.
    pub(crate) fn run_timers(
        &mut self,
        now: Duration,
        host: &mut dyn Host,
    ) -> Option<(Handle, Indication)> {
        loop {
            let handle = self.timers.pop_expired(now)?;
            if let Some(Some(indication)) = self.update(handle, |entry| entry.expire(host)) {
                return Some((handle, indication));
            }
        }
    }
}
