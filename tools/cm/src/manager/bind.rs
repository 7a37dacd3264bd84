// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Binding to an address and a port, and listening on them.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::io::Errno;

use super::ConnectionManager;
use crate::abi::{BindIp, Listen};
use crate::address::wildcard;
use crate::handle::Handle;
use crate::host::{FileId, Host};
use crate::id::State;
use crate::ports::{Binding, Claim, ServicePort};

/// The default of Linux's `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;

impl ConnectionManager {
    pub(super) fn bind_ip(
        &mut self,
        file: FileId,
        command: BindIp,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let local = command.addr.get().ok_or(Errno::INVAL)?;
        self.bind(file, command.id, local, None, host)
    }

    /// Binds an idle ID. With a `destination`, it may share an ephemeral port.
    pub(super) fn bind(
        &mut self,
        file: FileId,
        handle: Handle,
        mut local: SocketAddr,
        destination: Option<SocketAddr>,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let id = self.ids.usable(file, handle)?;
        if id.state != State::Idle {
            return Err(Errno::INVAL);
        }
        let address = local.ip();
        let source = (!address.is_unspecified())
            .then(|| {
                host.local(address.to_canonical())
                    .ok_or(Errno::ADDRNOTAVAIL)
            })
            .transpose()?;
        let claim = Claim {
            address,
            afonly: id.options.afonly.unwrap_or(address.is_ipv4()),
            reuseaddr: id.options.reuseaddr,
        };
        let space = id.port_space;
        let (port, destination) = match local.port() {
            0 => {
                let port = self.ports.ephemeral(space, destination, &mut self.random);
                (port.ok_or(Errno::ADDRNOTAVAIL)?, destination)
            }
            number => {
                let port = ServicePort { space, number };
                self.ports.check(port, claim)?;
                (port, None)
            }
        };
        let binding = Binding {
            port,
            claim,
            destination,
        };
        self.ports.insert(binding);
        local.set_port(port.number);
        id.state = State::AddrBound;
        id.binding = Some(binding);
        id.source = source;
        id.local = Some(local);
        id.remote = Some(wildcard(local));
        Ok(())
    }

    pub(super) fn listen(
        &mut self,
        file: FileId,
        command: Listen,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let handle = command.id;
        if self.ids.usable(file, handle)?.state != State::AddrBound {
            self.bind(file, handle, (Ipv4Addr::UNSPECIFIED, 0).into(), None, host)?;
        }
        let id = self.ids.usable(file, handle)?;
        let binding = id.binding.ok_or(Errno::INVAL)?;
        if binding.claim.reuseaddr {
            // A listener shares its address with no other ID, whatever their options are.
            let claim = Claim {
                reuseaddr: false,
                ..binding.claim
            };
            self.ports.remove(handle, binding);
            let result = self.ports.check(binding.port, claim);
            self.ports.insert(binding);
            result?;
            id.options.reuseaddr = false;
            id.update_binding(handle, &mut self.ports);
        }
        let backlog = match command.backlog {
            backlog @ 1..MAX_BACKLOG => backlog,
            _ => MAX_BACKLOG,
        };
        id.state = State::Listen {
            backlog,
            unreported: 0,
        };
        self.ports.listen(binding.port, handle);
        Ok(())
    }
}
