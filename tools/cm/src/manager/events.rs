// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The reporting of events to user space.

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::ConnectionManager;
use super::command::Caller;
use crate::abi::{EventResp, EventType, WriteCmEvent};
use crate::channel::{Event, Subject};
use crate::handle::Handle;
use crate::host::FileId;
use crate::id::State;

impl ConnectionManager {
    /// Queues an event about an ID, unless the ID is that of a request that is not yet accepted.
    pub(super) fn report(&mut self, handle: Handle, response: EventResp) {
        if let Some(id) = self.ids.table.get_mut(&handle).filter(|id| id.uid != 0) {
            let event = Event {
                owner: handle,
                subject: Subject::Owner,
                response: Box::new(EventResp {
                    uid: id.uid,
                    id: handle,
                    ..response
                }),
            };
            self.channels.push(id, event);
        }
    }

    pub(super) fn get_event(&mut self, caller: &mut Caller, address: u64) -> Result<(), Errno> {
        let (position, event) = self.channels.first(caller.file).ok_or(Errno::AGAIN)?;
        caller.respond(address, event.response.as_bytes())?;
        let subject = event.subject;
        let owner = self.ids.owned(caller.file, event.owner)?;
        self.channels.remove(owner, position);
        // librdmacm waits for as many acknowledgements as it is told of when it destroys an ID. It
        // counts a multicast event for both the membership and the ID.
        owner.events_reported = owner.events_reported.wrapping_add(1);
        match subject {
            Subject::Owner => {}
            Subject::Request(handle) => {
                if let State::Listen { unreported, .. } = &mut owner.state {
                    *unreported -= 1;
                }
                if let Some(request) = self.ids.table.get_mut(&handle) {
                    self.channels.attach(caller.file, handle, request);
                }
            }
            Subject::Membership(handle) => {
                let membership = self.memberships.entry(handle);
                membership.and_modify(|membership| membership.unread_event = None);
            }
        }
        Ok(())
    }

    pub(super) fn write_cm_event(
        &mut self,
        file: FileId,
        command: WriteCmEvent,
    ) -> Result<(), Errno> {
        let mut allowed = [EventType::User, EventType::Internal].into_iter();
        let event = allowed.find(|&event| event as u32 == command.event);
        let event = EventResp::new(event.ok_or(Errno::INVAL)?).with_status(command.status);
        if self.ids.usable(file, command.id)?.uid == 0 {
            return Err(Errno::INVAL);
        }
        self.report(command.id, event.with_param(command.arg.as_bytes()));
        Ok(())
    }
}
