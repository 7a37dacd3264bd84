// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The port's GIDs and the address handles.

use ferrule_hw::cmd::{AddressVector, CreateAh, DestroyAh, SetGid};
use ferrule_hw::{Ahn, Pdn};

use super::limits::CAPABILITIES;
use super::refusal::{Refusal, require};
use super::table::Table;
use crate::frame::{Gid, NO_GID};

const GIDS: usize = 1 << CAPABILITIES.log2_gids;

pub(super) struct Addresses {
    /// Each with its VLAN, if it is on one.
    gids: [Option<(Gid, Option<u16>)>; GIDS],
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

    pub(super) fn set_gid(&mut self, command: &SetGid, vlan: Option<u16>) -> Result<(), Refusal> {
        let place = self
            .gids
            .get_mut(usize::from(command.index))
            .ok_or(Refusal::Invalid)?;
        *place = (!command.delete).then_some((command.gid, vlan));
        Ok(())
    }

    /// Returns the GID that a path starts from, or [`NO_GID`] if it has been removed, and its VLAN.
    pub(super) fn source(&self, path: &AddressVector) -> (Gid, Option<u16>) {
        self.gids
            .get(usize::from(path.gid_index))
            .copied()
            .flatten()
            .unwrap_or((NO_GID, None))
    }

    /// Returns whether the port has a GID on a VLAN. VLAN 0 stands for none.
    pub(super) fn is_local(&self, gid: &Gid, vlan: Option<u16>) -> bool {
        (self.gids.iter().flatten())
            .any(|(own, on)| own == gid && on.unwrap_or(0) == vlan.unwrap_or(0))
    }

    /// Returns whether the port has any GID on a VLAN.
    pub(super) fn is_on(&self, vlan: Option<u16>) -> bool {
        (self.gids.iter().flatten()).any(|(_, on)| on.unwrap_or(0) == vlan.unwrap_or(0))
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
