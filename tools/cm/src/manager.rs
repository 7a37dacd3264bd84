// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The public face of the crate, and the tables that its commands share.

mod bind;
mod command;
mod connect;
mod events;
mod incoming;
mod lifetime;
mod multicast;
mod options;
mod resolve;

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use rustix::io::Errno;

use crate::channel::Channels;
use crate::cm::{Connections, Received};
use crate::handle::{Handle, next_handle};
use crate::host::{FileId, Host, Process, Source};
use crate::id::{Id, State, Summary};
use crate::path::Path;
use crate::ports::Ports;
use crate::timers::Timers;

/// All the IDs, event channels and connections of one host.
///
/// After any call that takes a [`Host`], the caller should drain [`Self::take_readiness_change`]
/// and read [`Self::deadline`] again.
pub struct ConnectionManager {
    ids: Ids,
    channels: Channels,
    ports: Ports,
    connections: Connections,
    /// When to ask again for the neighbour of each ID that is resolving an address.
    neighbour_timers: Timers,
    memberships: HashMap<u32, multicast::Membership>,
    last_membership: u32,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Ids {
    table: HashMap<Handle, Id>,
    last: Handle,
}

impl Ids {
    fn unused_handle(&mut self) -> Handle {
        next_handle(&mut self.last, |handle| self.table.contains_key(handle))
    }

    /// Returns the ID that a command on `file` names, even if its device has gone.
    fn owned(&mut self, file: FileId, handle: Handle) -> Result<&mut Id, Errno> {
        let id = self.table.get_mut(&handle).ok_or(Errno::NOENT)?;
        match id.file {
            Some(owner) if owner == file => Ok(id),
            Some(_) => Err(Errno::INVAL),
            None => Err(Errno::NOENT),
        }
    }

    /// Returns the ID that a command on `file` names.
    fn usable(&mut self, file: FileId, handle: Handle) -> Result<&mut Id, Errno> {
        let id = self.owned(file, handle)?;
        match id.state {
            State::DeviceRemoval => Err(Errno::NXIO),
            _ => Ok(id),
        }
    }
}

impl ConnectionManager {
    /// Returns a manager with no files. `seed` determines its PSNs, ephemeral ports and
    /// communication IDs, and should differ from that of an earlier manager at the same address.
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            ids: Ids::default(),
            channels: Channels::default(),
            ports: Ports::default(),
            connections: Connections::new(random.u32(..)),
            neighbour_timers: Timers::default(),
            memberships: HashMap::new(),
            last_membership: 0,
            random,
        }
    }

    /// Adds an event channel, which is not readable at first.
    pub fn open(&mut self, file: FileId) {
        self.channels.open(file);
    }

    /// Removes an event channel and destroys its IDs. Their peers get a DREQ, DREP or REJ.
    pub fn close(&mut self, file: FileId, host: &mut dyn Host) {
        for handle in self.channels.ids(file) {
            self.destroy(handle, host);
        }
        self.channels.close(file);
    }

    /// Runs a command, given as the header and body that `process` wrote to `file`.
    ///
    /// It never blocks: `GET_EVENT` fails with `EAGAIN` if there is no event.
    pub fn write(
        &mut self,
        file: FileId,
        command: &[u8],
        process: &mut dyn Process,
        host: &mut dyn Host,
    ) -> Result<(), Errno> {
        if !self.channels.is_open(file) {
            return Err(Errno::BADF);
        }
        self.dispatch(file, command, process, host)
    }

    /// Handles a MAD, without its GRH, that `peer` sent to QP1 at the address `local`.
    pub fn receive_mad(&mut self, local: &Source, peer: IpAddr, mad: &[u8], host: &mut dyn Host) {
        match self.connections.receive(Path::new(*local, peer), mad, host) {
            Some(Received::Request(connection, offer)) => {
                self.receive_request(connection, offer, host);
            }
            Some(Received::Indication(handle, indication)) => self.indicate(handle, indication),
            None => {}
        }
    }

    /// Returns the time, on the clock of [`Host::now`], at which [`Self::run_timers`] is next due.
    pub fn deadline(&self) -> Option<Duration> {
        let deadlines = [
            self.connections.deadline(),
            self.neighbour_timers.earliest(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Runs the timers that have expired.
    pub fn run_timers(&mut self, host: &mut dyn Host) {
        let now = host.now();
        while let Some(handle) = self.neighbour_timers.pop_expired(now) {
            self.poll_neighbour(handle, host);
        }
        while let Some((handle, indication)) = self.connections.run_timers(now, host) {
            self.indicate(handle, indication);
        }
    }

    /// Reports `RDMA_CM_EVENT_DEVICE_REMOVAL` to the IDs of `device`, and ends their connections.
    /// Every command on them but `DESTROY_ID` then fails with `ENXIO`.
    pub fn remove_device(&mut self, device: u32, host: &mut dyn Host) {
        let mut handles: Vec<_> = self.ids.table.keys().copied().collect();
        handles.sort_unstable();
        for handle in handles {
            self.leave_device(handle, device, host);
        }
    }

    /// Returns a file whose readability has changed, and whether it is now readable.
    pub fn take_readiness_change(&mut self) -> Option<(FileId, bool)> {
        self.channels.take_readiness_change()
    }

    /// Describes each ID, in no particular order.
    pub fn ids(&self) -> impl Iterator<Item = Summary> {
        (self.ids.table.iter()).map(|(handle, id)| id.summary(*handle))
    }

    /// Returns the number of IDs, including those of requests that user space has not read.
    pub fn id_count(&self) -> usize {
        self.ids.table.len()
    }
}
