// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The port's GIDs and the address handles.

use ferrule_hw::cmd::{AddressVector, CreateAh, DestroyAh, SetGid};
use ferrule_hw::{Ahn, Pdn};

use super::limits::CAPABILITIES;
use super::refusal::{Refusal, require};
use super::table::Table;
use crate::frame::{Gid, NO_GID};
use crate::mac::Mac;

const GIDS: usize = 1 << CAPABILITIES.log2_gids;

/// An entry of the GID table.
#[derive(Clone, Copy)]
pub(super) struct GidEntry {
    pub(super) gid: Gid,
    pub(super) vlan: Option<u16>,
    /// Its source MAC address, unless that is the function's own.
    pub(super) mac: Option<Mac>,
}

impl GidEntry {
    /// What a path starts from once its GID has been removed.
    const REMOVED: Self = Self {
        gid: NO_GID,
        vlan: None,
        mac: None,
    };

    /// Returns whether it is on a VLAN. VLAN 0 stands for none.
    fn is_on(&self, vlan: Option<u16>) -> bool {
        self.vlan.unwrap_or(0) == vlan.unwrap_or(0)
    }
}

pub(super) struct Addresses {
    gids: [Option<GidEntry>; GIDS],
    handles: Table<(Pdn, AddressVector)>,
}

/// Refuses a path whose source is outside the GID table. The entry is looked up for each packet.
pub(super) fn check_path(path: &AddressVector) -> Result<(), Refusal> {
    require(usize::from(path.gid_index) < GIDS)
}

impl Addresses {
    pub(super) fn new() -> Self {
        Self {
            gids: [None; GIDS],
            handles: Table::new(1 << CAPABILITIES.log2_address_handles),
        }
    }

    pub(super) fn set_gid(
        &mut self,
        command: &SetGid,
        vlan: Option<u16>,
        mac: Option<Mac>,
    ) -> Result<(), Refusal> {
        require(command.delete || mac.is_none_or(Mac::is_unicast))?;
        let place = self
            .gids
            .get_mut(usize::from(command.index))
            .ok_or(Refusal::Invalid)?;
        let gid = command.gid;
        *place = (!command.delete).then_some(GidEntry { gid, vlan, mac });
        Ok(())
    }

    /// Returns the entry that a path starts from. If it has been removed, its GID is [`NO_GID`].
    pub(super) fn source(&self, path: &AddressVector) -> &GidEntry {
        let entry = self.gids.get(usize::from(path.gid_index));
        entry.and_then(Option::as_ref).unwrap_or(&GidEntry::REMOVED)
    }

    /// Returns whether the port has a GID on a VLAN.
    pub(super) fn is_local(&self, gid: &Gid, vlan: Option<u16>) -> bool {
        (self.gids.iter().flatten()).any(|entry| entry.gid == *gid && entry.is_on(vlan))
    }

    /// Returns whether the port has any GID on a VLAN.
    pub(super) fn is_on(&self, vlan: Option<u16>) -> bool {
        self.gids.iter().flatten().any(|entry| entry.is_on(vlan))
    }

    /// Returns the source MAC addresses that GIDs have been given. One may come several times.
    pub(super) fn macs(&self) -> impl Iterator<Item = Mac> {
        self.gids.iter().flatten().filter_map(|entry| entry.mac)
    }

    pub(super) fn create_handle(&mut self, command: &CreateAh) -> Result<(), Refusal> {
        check_path(&command.path)?;
        self.handles
            .insert(command.ahn.0, (command.pdn, command.path))
    }

    pub(super) fn destroy_handle(&mut self, command: &DestroyAh) -> Result<(), Refusal> {
        self.path(command.ahn, command.pdn)
            .ok_or(Refusal::Missing)?;
        self.handles.remove(command.ahn.0).map(drop)
    }

    /// Returns the path behind a handle of the domain `pdn`.
    pub(super) fn path(&self, ahn: Ahn, pdn: Pdn) -> Option<AddressVector> {
        self.handles
            .get(ahn.0)
            .filter(|(owner, _)| *owner == pdn)
            .map(|(_, path)| *path)
    }
}
