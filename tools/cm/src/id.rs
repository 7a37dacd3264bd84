// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RDMA CM ID, which corresponds to the C `struct rdma_id_private` and `struct ucma_context`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use crate::handle::Handle;
use crate::host::{FileId, Source};
use crate::path::Path;
use crate::ports::{Binding, Ports};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QpType {
    Rc,
    Uc,
    Ud,
}

/// Corresponds to the C `enum rdma_cm_state`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Idle,
    AddrBound,
    /// The neighbour is being resolved from `source`, which the ID gets if that succeeds.
    AddrQuery {
        source: Source,
        until: Duration,
    },
    AddrResolved,
    RouteResolved,
    /// `unreported` counts the requests that user space has not read.
    Listen {
        backlog: u32,
        unreported: u32,
    },
    /// A request has been sent or received. The IB CM has the rest of the state.
    Connect,
    Disconnect,
    /// The device has gone, and the ID can only be destroyed.
    DeviceRemoval,
}

/// What `SET_OPTION` has set.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) tos: u8,
    pub(crate) reuseaddr: bool,
    pub(crate) afonly: Option<bool>,
    pub(crate) ack_timeout: Option<u8>,
}

pub(crate) struct Id {
    /// The ID of an incoming request has no file until user space reads the request.
    pub(crate) file: Option<FileId>,
    /// User space's name for the ID. While it is 0, events are dropped.
    pub(crate) uid: u64,
    pub(crate) port_space: u16,
    pub(crate) qp_type: QpType,
    pub(crate) state: State,
    pub(crate) options: Options,
    pub(crate) local: Option<SocketAddr>,
    pub(crate) remote: Option<SocketAddr>,
    pub(crate) source: Option<Source>,
    pub(crate) binding: Option<Binding>,
    pub(crate) path: Option<Path>,
    /// The first PSN that the ID's QP expects to receive.
    pub(crate) psn: u32,
    /// The Q_Key, once user space has been told it.
    pub(crate) qkey: Option<u32>,
    /// The positions of the ID's events in its file's queue.
    pub(crate) events: BTreeSet<u64>,
    pub(crate) events_reported: u32,
    /// The handles of the ID's multicast memberships.
    pub(crate) memberships: BTreeSet<u32>,
}

/// What `rdma resource show cm_id` tells about an ID.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The ID's handle.
    pub number: u32,
    /// The ID's state, as an `enum rdma_cm_state`.
    pub state: u8,
    /// An `enum rdma_ucm_port_space`.
    pub port_space: u16,
    /// The index of the ID's device, unless it has none yet or listens on all.
    pub device: Option<u32>,
    /// The source address and the destination address.
    pub addresses: [Option<SocketAddr>; 2],
}

impl Id {
    pub(crate) fn summary(&self, number: Handle) -> Summary {
        Summary {
            number,
            state: match self.state {
                State::Idle => 0,
                State::AddrQuery { .. } => 1,
                State::AddrResolved => 2,
                State::RouteResolved => 4,
                State::Connect => 5,
                State::Disconnect => 6,
                State::AddrBound => 7,
                State::Listen { .. } => 8,
                State::DeviceRemoval => 9,
            },
            port_space: self.port_space,
            device: self.source.map(|source| source.device),
            addresses: [self.local, self.remote],
        }
    }

    pub(crate) fn new(port_space: u16, qp_type: QpType, random: &mut fastrand::Rng) -> Self {
        Self {
            file: None,
            uid: 0,
            port_space,
            qp_type,
            state: State::Idle,
            options: Options::default(),
            local: None,
            remote: None,
            source: None,
            binding: None,
            path: None,
            psn: random.u32(..1 << 24),
            qkey: None,
            events: BTreeSet::new(),
            events_reported: 0,
            memberships: BTreeSet::new(),
        }
    }

    /// Brings the port's record of an ID that is not listening up to date with its address and
    /// options.
    pub(crate) fn update_binding(&mut self, handle: Handle, ports: &mut Ports) {
        if let (Some(binding), Some(local)) = (&mut self.binding, self.local) {
            ports.remove(handle, *binding);
            binding.claim.address = local.ip();
            binding.claim.reuseaddr = self.options.reuseaddr;
            binding.claim.afonly = self.options.afonly.unwrap_or(local.is_ipv4());
            ports.insert(*binding);
        }
    }
}
