// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The resolution of a destination to a local port and a path.

use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use zerocopy::{FromZeros, IntoBytes};

use super::ConnectionManager;
use super::command::Caller;
use crate::abi::{EventResp, EventType, Query, QueryRouteResp, ResolveIp, ResolveRoute};
use crate::address::{Sockaddr, gid, loopback, set_ip, wildcard};
use crate::handle::Handle;
use crate::host::{FileId, Host, Neighbour};
use crate::id::State;
use crate::path::{DEFAULT_PKEY, Path};

const NEIGHBOUR_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Returns the flow label, from which the UDP source port of the QP's packets is derived.
fn flow_label(local: SocketAddr, remote: SocketAddr) -> u32 {
    const MASK: u32 = 0xf_ffff;
    match local {
        SocketAddr::V6(v6) if v6.flowinfo() & MASK != 0 => v6.flowinfo() & MASK,
        _ => (u32::from(local.port()) * 31 + u32::from(remote.port())) & MASK,
    }
}

impl ConnectionManager {
    pub(super) fn resolve_ip(
        &mut self,
        file: FileId,
        command: ResolveIp,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let handle = command.id;
        let mut remote = command.dst_addr.get().ok_or(Errno::INVAL)?;
        let wanted = match command.src_addr.family {
            0 => wildcard(remote),
            _ => command.src_addr.get().ok_or(Errno::INVAL)?,
        };
        if self.ids.usable(file, handle)?.state != State::AddrBound {
            self.bind(file, handle, wanted, Some(remote), host)?;
        }
        let id = self.ids.usable(file, handle)?;
        if id.local.map(|local| local.is_ipv4()) != Some(remote.is_ipv4()) {
            return Err(Errno::INVAL);
        }
        if remote.ip().is_unspecified() {
            // As with a socket, the wildcard address means this host.
            let own = id.source.map_or(loopback(remote), |source| source.address);
            set_ip(&mut remote, own);
        }
        id.remote = Some(remote);
        let destination = remote.ip().to_canonical();
        match id.source.or_else(|| host.route(destination)) {
            // An IPv6 socket address can hold a GID of either version, but a path cannot mix them.
            Some(source) if source.address.is_ipv4() == destination.is_ipv4() => {
                let timeout = Duration::from_millis(command.timeout_ms.into());
                let until = host.now().saturating_add(timeout);
                id.state = State::AddrQuery { source, until };
                self.poll_neighbour(handle, host);
            }
            _ => self.fail_resolution(handle, Errno::NODEV),
        }
        Ok(())
    }

    /// Completes the address resolution of an ID, or sets a timer to try again.
    pub(super) fn poll_neighbour(&mut self, handle: Handle, host: &mut dyn Host) {
        let Some(id) = self.ids.table.get_mut(&handle) else {
            return;
        };
        let (State::AddrQuery { source, until }, Some(local), Some(remote)) =
            (id.state, &mut id.local, id.remote)
        else {
            return;
        };
        let neighbour = match remote.ip().to_canonical() {
            group if group.is_multicast() => Neighbour::Reachable,
            destination => host.neighbour(&source, destination),
        };
        let now = host.now();
        match neighbour {
            Neighbour::Reachable => {
                set_ip(local, source.address);
                id.source = Some(source);
                id.state = State::AddrResolved;
                id.update_binding(handle, &mut self.ports);
                self.report(handle, EventResp::new(EventType::AddrResolved));
            }
            Neighbour::Pending if now < until => {
                let next = now.saturating_add(NEIGHBOUR_POLL_INTERVAL);
                self.neighbour_timers.set(handle, Some(next));
            }
            Neighbour::Pending | Neighbour::Unreachable => {
                self.fail_resolution(handle, Errno::TIMEDOUT);
            }
        }
    }

    pub(super) fn fail_resolution(&mut self, handle: Handle, errno: Errno) {
        if let Some(id) = self.ids.table.get_mut(&handle) {
            id.state = State::AddrBound;
        }
        self.neighbour_timers.set(handle, None);
        self.report(
            handle,
            EventResp::new(EventType::AddrError).with_error(errno),
        );
    }

    /// Makes the ID's path. RoCE has no subnet administrator to ask, so this completes at once.
    pub(super) fn resolve_route(
        &mut self,
        file: FileId,
        command: ResolveRoute,
    ) -> Result<(), Errno> {
        let id = self.ids.usable(file, command.id)?;
        let (State::AddrResolved, Some(source), Some(local), Some(remote), 1..) =
            (id.state, id.source, id.local, id.remote, command.timeout_ms)
        else {
            return Err(Errno::INVAL);
        };
        let mut path = Path::new(source, remote.ip());
        path.traffic_class = id.options.tos;
        path.flow_label = flow_label(local, remote);
        if let Some(timeout @ 1..) = id.options.ack_timeout {
            // The ACK timeout covers a round trip, which is two packet life times.
            path.packet_life_time = timeout.min(31) - 1;
        }
        id.path = Some(path);
        id.state = State::RouteResolved;
        self.report(command.id, EventResp::new(EventType::RouteResolved));
        Ok(())
    }

    pub(super) fn query_route(&mut self, caller: &mut Caller, command: Query) -> Result<(), Errno> {
        let id = self.ids.usable(caller.file, command.id)?;
        let mut response = QueryRouteResp::new_zeroed();
        response.src_addr = id.local.map_or(Sockaddr::new_zeroed(), Sockaddr::from);
        response.dst_addr = id.remote.map_or(Sockaddr::new_zeroed(), Sockaddr::from);
        if let (Some(source), Some(remote)) = (id.source, id.remote) {
            response.node_guid = source.node_guid.into();
            response.ibdev_index = source.device;
            response.port_num = source.port;
            let [record, _] = &mut response.ib_route;
            record.sgid = gid(source.address);
            record.dgid = gid(remote.ip());
            record.pkey = DEFAULT_PKEY.into();
            if let Some(path) = id.path {
                *record = path.record();
                response.num_paths = 1;
            }
        }
        caller.respond(command.response, response.as_bytes())
    }
}
