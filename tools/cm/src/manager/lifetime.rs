// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The creation, migration and destruction of IDs.

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::ConnectionManager;
use super::command::Caller;
use crate::abi::{CreateId, EventResp, EventType, MigrateId, Query};
use crate::channel::Subject;
use crate::handle::Handle;
use crate::host::Host;
use crate::id::{Id, QpType, State};

const RDMA_PS_IPOIB: u16 = 0x0002;
const RDMA_PS_TCP: u16 = 0x0106;
const RDMA_PS_UDP: u16 = 0x0111;
const RDMA_PS_IB: u16 = 0x013f;

const IB_QPT_RC: u8 = 2;
const IB_QPT_UC: u8 = 3;
const IB_QPT_UD: u8 = 4;

impl ConnectionManager {
    pub(super) fn create_id(
        &mut self,
        caller: &mut Caller,
        command: CreateId,
    ) -> Result<(), Errno> {
        let qp_type = match (command.ps, command.qp_type) {
            (RDMA_PS_TCP, _) | (RDMA_PS_IB, IB_QPT_RC) => QpType::Rc,
            (RDMA_PS_IB, IB_QPT_UC) => QpType::Uc,
            (RDMA_PS_UDP | RDMA_PS_IPOIB, _) | (RDMA_PS_IB, IB_QPT_UD) => QpType::Ud,
            _ => return Err(Errno::INVAL),
        };
        let handle = self.ids.unused_handle();
        caller.respond(command.response, handle.as_bytes())?;
        let mut id = Id::new(command.ps, qp_type, &mut self.random);
        id.uid = command.uid;
        self.channels.attach(caller.file, handle, &mut id);
        self.ids.table.insert(handle, id);
        Ok(())
    }

    pub(super) fn destroy_id(
        &mut self,
        caller: &mut Caller,
        command: Query,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        let events_reported = self.ids.owned(caller.file, command.id)?.events_reported;
        self.destroy(command.id, host);
        caller.respond(command.response, events_reported.as_bytes())
    }

    /// Destroys an ID with its unread events, and rejects the requests among those.
    pub(super) fn destroy(&mut self, handle: Handle, host: &mut dyn Host) {
        self.release(handle, host);
        let Some(mut id) = self.ids.table.remove(&handle) else {
            return;
        };
        for membership in &id.memberships {
            self.memberships.remove(membership);
        }
        for event in self.channels.detach(handle, &mut id) {
            if let Subject::Request(request) = event.subject {
                self.destroy(request, host);
            }
        }
    }

    /// Ends an ID's connection and address resolution, and gives up its port.
    fn release(&mut self, handle: Handle, host: &mut dyn Host) {
        self.connections.destroy(handle, host);
        self.neighbour_timers.set(handle, None);
        if let Some(binding) = self
            .ids
            .table
            .get_mut(&handle)
            .and_then(|id| id.binding.take())
        {
            self.ports.remove(handle, binding);
        }
    }

    /// Handles the removal of `device` for one ID, which need not be using it.
    pub(super) fn leave_device(&mut self, handle: Handle, device: u32, host: &mut dyn Host) {
        let Some(id) = self.ids.table.get_mut(&handle) else {
            return;
        };
        if id
            .source
            .take_if(|source| source.device == device)
            .is_some()
        {
            id.state = State::DeviceRemoval;
            self.report(handle, EventResp::new(EventType::DeviceRemoval));
            self.release(handle, host);
        } else if matches!(id.state, State::AddrQuery { source, .. } if source.device == device) {
            self.fail_resolution(handle, Errno::NODEV);
        }
    }

    /// Moves an ID and its unread events to the caller's file.
    pub(super) fn migrate_id(
        &mut self,
        caller: &mut Caller,
        command: MigrateId,
    ) -> Result<(), Errno> {
        let old_file = caller.process.file(command.fd).ok_or(Errno::INVAL)?;
        let id = self.ids.usable(old_file, command.id)?;
        let events = self.channels.detach(command.id, id);
        self.channels.attach(caller.file, command.id, id);
        for event in events {
            let subject = event.subject;
            let position = self.channels.push(id, event);
            if let Subject::Membership(handle) = subject {
                let membership = self.memberships.entry(handle);
                membership.and_modify(|membership| membership.unread_event = position);
            }
        }
        // Linux does not look at the size of this response buffer.
        caller
            .process
            .write(command.response, id.events_reported.as_bytes())
    }
}
