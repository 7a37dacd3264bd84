// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast memberships.
//!
//! On RoCE a join only yields the group's address. librdmacm attaches the QP itself, unless it has
//! joined as a send-only member.

use std::net::IpAddr;

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::ConnectionManager;
use super::command::Caller;
use crate::abi::{EventResp, EventType, JoinIpMcast, Query, RDMA_UDP_QKEY};
use crate::channel::{Event, Subject};
use crate::handle::{Handle, next_handle};
use crate::id::{QpType, State};
use crate::path::Path;

const MULTICAST_QPN: u32 = 0xff_ffff;

/// The kernel's own error number, which reaches user space for an IPv6 group on RoCEv2.
const ENOTSUPP: Errno = Errno::from_raw_os_error(524);

pub(super) struct Membership {
    owner: Handle,
    /// The position of the membership's only event in the owner's queue, until it is read.
    pub(super) unread_event: Option<u64>,
}

impl ConnectionManager {
    pub(super) fn join_multicast(
        &mut self,
        caller: &mut Caller,
        command: JoinIpMcast,
    ) -> Result<(), Errno> {
        let group = command.addr.get().ok_or(Errno::INVAL)?.ip();
        let owner = command.id;
        let id = self.ids.usable(caller.file, owner)?;
        let (State::AddrBound | State::AddrResolved, QpType::Ud, Some(source)) =
            (id.state, id.qp_type, id.source)
        else {
            return Err(Errno::INVAL);
        };
        match group {
            IpAddr::V4(_) if group.is_multicast() => {}
            IpAddr::V6(_) if !group.is_unspecified() => return Err(ENOTSUPP),
            _ => return Err(Errno::INVAL),
        }
        let in_use = |handle: &u32| self.memberships.contains_key(handle);
        let handle = next_handle(&mut self.last_membership, in_use);
        caller.respond(command.response, handle.as_bytes())?;

        let qkey = *id.qkey.insert(RDMA_UDP_QKEY);
        let target = (Path::new(source, group).ah_attr(), MULTICAST_QPN, qkey);
        let response = EventResp {
            uid: command.uid,
            id: handle,
            ..EventResp::new(EventType::MulticastJoin).with_ud(Some(target), &[])
        };
        let event = Event {
            owner,
            subject: Subject::Membership(handle),
            response: Box::new(response),
        };
        let unread_event = self.channels.push(id, event);
        id.memberships.insert(handle);
        self.memberships.insert(
            handle,
            Membership {
                owner,
                unread_event,
            },
        );
        Ok(())
    }

    pub(super) fn leave_multicast(
        &mut self,
        caller: &mut Caller,
        command: Query,
    ) -> Result<(), Errno> {
        let membership = self.memberships.get(&command.id).ok_or(Errno::NOENT)?;
        let id = self.ids.usable(caller.file, membership.owner)?;
        let events_reported = u32::from(membership.unread_event.is_none());
        if let Some(position) = membership.unread_event {
            self.channels.remove(id, position);
        }
        id.memberships.remove(&command.id);
        self.memberships.remove(&command.id);
        caller.respond(command.response, events_reported.as_bytes())
    }
}
