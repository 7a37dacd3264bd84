// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event channels: the open files, with their IDs and their queues of events.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rustix::io::Errno;
use zerocopy::{FromZeros, IntoBytes};

use crate::abi::{AhAttr, ConnParam, EventResp, EventType, UdParam, padded};
use crate::cm::Parameters;
use crate::handle::Handle;
use crate::host::FileId;
use crate::id::Id;

/// What an event is about.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    /// The event's owner.
    Owner,
    /// The new ID of a request that the owner has received.
    Request(Handle),
    /// One of the owner's multicast memberships.
    Membership(u32),
}

pub(crate) struct Event {
    pub(crate) owner: Handle,
    pub(crate) subject: Subject,
    pub(crate) response: Box<EventResp>,
}

impl EventResp {
    pub(crate) fn new(event: EventType) -> Self {
        Self {
            event: event as u32,
            ..Self::new_zeroed()
        }
    }

    pub(crate) fn with_status(self, status: i32) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn with_error(self, errno: Errno) -> Self {
        self.with_status(-errno.raw_os_error())
    }

    /// Sets the start of the union `param`.
    pub(crate) fn with_param(self, bytes: &[u8]) -> Self {
        let param = padded(bytes).unwrap_or(self.param);
        Self { param, ..self }
    }

    pub(crate) fn with_conn(mut self, parameters: &Parameters) -> Self {
        let (private_data, private_data_len) = private_data(&parameters.private_data);
        let param = ConnParam {
            qp_num: parameters.qpn,
            private_data,
            private_data_len,
            srq: parameters.srq.into(),
            responder_resources: parameters.responder_resources,
            initiator_depth: parameters.initiator_depth,
            flow_control: parameters.flow_control.into(),
            retry_count: parameters.retry_count,
            rnr_retry_count: parameters.rnr_retry_count,
            ..ConnParam::new_zeroed()
        };
        self.ece = parameters.ece;
        self.with_param(param.as_bytes())
    }

    /// Sets the private data of a UD event, and the address, QPN and Q_Key to send to, if any.
    pub(crate) fn with_ud(self, target: Option<(AhAttr, u32, u32)>, data: &[u8]) -> Self {
        let mut param = UdParam::new_zeroed();
        (param.private_data, param.private_data_len) = private_data(data);
        if let Some(target) = target {
            (param.ah_attr, param.qp_num, param.qkey) = target;
        }
        self.with_param(param.as_bytes())
    }
}

/// Returns the `private_data` and `private_data_len` of an event. A MAD's private data always fits.
fn private_data(data: &[u8]) -> ([u8; 256], u8) {
    let fields = padded(data).zip(u8::try_from(data.len()).ok());
    fields.unwrap_or(([0; 256], 0))
}

#[derive(Default)]
struct Channel {
    ids: BTreeSet<Handle>,
    /// The events by position, so that those of one ID can be removed without a search.
    events: BTreeMap<u64, Event>,
    /// What [`Channels::take_readiness_change`] last said of the file.
    readable: bool,
}

#[derive(Default)]
pub(crate) struct Channels {
    files: HashMap<FileId, Channel>,
    /// The files whose queues have changed.
    changed: BTreeSet<FileId>,
    last_position: u64,
}

impl Channels {
    pub(crate) fn open(&mut self, file: FileId) {
        self.files.entry(file).or_default();
    }

    pub(crate) fn is_open(&self, file: FileId) -> bool {
        self.files.contains_key(&file)
    }

    pub(crate) fn close(&mut self, file: FileId) {
        self.files.remove(&file);
        self.changed.remove(&file);
    }

    pub(crate) fn ids(&self, file: FileId) -> Vec<Handle> {
        let channel = self.files.get(&file).into_iter();
        channel.flat_map(|channel| &channel.ids).copied().collect()
    }

    /// Adds an ID that has no file to `file`.
    pub(crate) fn attach(&mut self, file: FileId, handle: Handle, id: &mut Id) {
        if let Some(channel) = self.files.get_mut(&file) {
            channel.ids.insert(handle);
            id.file = Some(file);
        }
    }

    /// Takes an ID out of its file, and returns its unread events in order.
    pub(crate) fn detach(&mut self, handle: Handle, id: &mut Id) -> Vec<Event> {
        let positions = std::mem::take(&mut id.events).into_iter();
        let events = positions.filter_map(|at| self.remove(id, at)).collect();
        if let Some(channel) = id.file.take().and_then(|file| self.files.get_mut(&file)) {
            channel.ids.remove(&handle);
        }
        events
    }

    /// Queues an event of `owner`, and returns its position.
    pub(crate) fn push(&mut self, owner: &mut Id, event: Event) -> Option<u64> {
        let file = owner.file?;
        let channel = self.files.get_mut(&file)?;
        self.last_position += 1;
        channel.events.insert(self.last_position, event);
        owner.events.insert(self.last_position);
        self.changed.insert(file);
        Some(self.last_position)
    }

    /// Returns the oldest event of `file` and its position.
    pub(crate) fn first(&self, file: FileId) -> Option<(u64, &Event)> {
        let (&position, event) = self.files.get(&file)?.events.first_key_value()?;
        Some((position, event))
    }

    /// Removes the event of `owner` at `position`, if it is still queued.
    pub(crate) fn remove(&mut self, owner: &mut Id, position: u64) -> Option<Event> {
        let file = owner.file?;
        owner.events.remove(&position);
        self.changed.insert(file);
        self.files.get_mut(&file)?.events.remove(&position)
    }

    pub(crate) fn take_readiness_change(&mut self) -> Option<(FileId, bool)> {
        loop {
            let file = self.changed.pop_first()?;
            let Some(channel) = self.files.get_mut(&file) else {
                continue;
            };
            let readable = !channel.events.is_empty();
            if std::mem::replace(&mut channel.readable, readable) != readable {
                return Some((file, readable));
            }
        }
    }
}
