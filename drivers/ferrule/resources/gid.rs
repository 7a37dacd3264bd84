// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GID tables of the adapter's ports.
//!
//! The emulated adapter cannot see the state of the netdev, and the RDMA core keeps most GIDs while
//! the netdev is down. The driver therefore gives an extended adapter its GIDs only while the
//! netdev is up and has a carrier. Otherwise a connection would keep running through a port that is
//! down.
//!
//! # Lock order
//!
//! `Resources::gids` is held while commands run, so it comes before the command queue's lock.

use crate::{
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    cmd::{
        self,
        Command, //
    },
    extended::{
        self,
        Format, //
    }, //
};
use rdma::{
    gid,
    port, //
};

/// The GIDs that the RDMA core has added and not yet removed.
#[derive(Default)]
pub(super) struct Gids {
    entries: KVec<gid::Entry>,
    /// A bit for each port whose netdev is down, and whose table is therefore kept empty.
    suspended: u32,
}

impl Gids {
    fn is_suspended(&self, port: port::Number) -> bool {
        self.suspended & (1 << port.index()) != 0
    }
}

/// Returns the index by which commands name an entry. No GID table has more than 256 entries.
fn hw_index(port: port::Number, index: u16) -> u16 {
    extended::gid_index(port.index(), index as u8)
}

impl Resources<'_> {
    /// Writes `entry` to the adapter's table, with the simplest command that can describe it.
    fn write_gid(&self, entry: gid::Entry, sleep: &MaySleep) -> Result {
        let base = cmd::SetGid {
            index: hw_index(entry.port, entry.index),
            network: cmd::Network::of(&entry.gid.0),
            delete: false,
            gid: entry.gid.0,
        };
        let gid::Entry { vlan, mac, .. } = entry;
        let command: Command = match vlan {
            _ if mac != self.mac(entry.port) && self.has(extended::FEATURE_SOURCE_MAC) => {
                extended::SetGidWithMac { base, vlan, mac }.into()
            }
            Some(vlan) => extended::SetVlanGid { base, vlan }.into(),
            None => base.into(),
        };
        self.adapter.execute(command, sleep)
    }

    /// Deletes the GID at `index` from a port's table.
    fn clear_gid(&self, port: port::Number, index: u16, sleep: &MaySleep) {
        let command = cmd::SetGid {
            index: hw_index(port, index),
            network: cmd::Network::default(),
            delete: true,
            gid: [0; 16],
        };
        // A card's refusal is only logged, because a retry could delete the next GID at this index.
        if self.adapter.execute(command, sleep).is_err() && self.adapter.is_extended() {
            self.adapter.stop_on_error("would not delete a GID");
        }
    }

    /// Deletes every GID of a port from the adapter if `suspended` is true, and otherwise restores
    /// them all.
    pub(crate) fn set_gids_suspended(&self, port: port::Number, suspended: bool, sleep: &MaySleep) {
        let mut gids = self.gids.lock();
        if gids.is_suspended(port) == suspended {
            return;
        }
        gids.suspended ^= 1 << port.index();
        for &entry in gids.entries.iter().filter(|entry| entry.port == port) {
            if suspended {
                self.clear_gid(port, entry.index, sleep);
            } else if let Err(error) = self.write_gid(entry, sleep) {
                dev_warn!(self.pdev(), "cannot restore a GID: {error:?}\n");
            }
        }
    }

    /// Adds a GID. While the GIDs are suspended, it is only remembered.
    pub(crate) fn add_gid(&self, entry: gid::Entry, sleep: &MaySleep) -> Result {
        // The base command has no field for a VLAN, so the GID's frames would leave untagged.
        if entry.vlan.is_some() && self.format() == Format::Base {
            return Err(refuse(EOPNOTSUPP, fmt!("this adapter has no VLAN GIDs")));
        }
        // Upstream's driver also gives a card such a GID. Whether it works there is not known.
        if entry.mac != self.mac(entry.port)
            && !self.has(extended::FEATURE_SOURCE_MAC)
            && ratelimit()
        {
            dev_warn!(
                self.pdev(),
                "GID {} has a MAC address that this adapter cannot use, so it may carry nothing\n",
                entry.index
            );
        }
        let mut gids = self.gids.lock();
        gids.entries.reserve(1, GFP_KERNEL)?;
        if !gids.is_suspended(entry.port) {
            self.write_gid(entry, sleep)?;
        }
        Ok(gids.entries.push_within_capacity(entry)?)
    }

    /// Removes the GID at `index` of a port's table.
    pub(crate) fn remove_gid(&self, port: port::Number, index: u16, sleep: &MaySleep) {
        let mut gids = self.gids.lock();
        gids.entries
            .retain(|entry| (entry.port, entry.index) != (port, index));
        if !gids.is_suspended(port) {
            self.clear_gid(port, index, sleep);
        }
    }
}
