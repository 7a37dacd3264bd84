// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles (AHs).

use ferrule_hw::cmd::{AddressVector, CommandError, CreateAh, DestroyAh};
use ferrule_hw::{Ahn, Pdn};

use crate::limits::CAPABILITIES;
use crate::refusal::Result;
use crate::table::Table;

/// The AHs of a device, each with its PD.
pub(crate) struct AhTable(Table<(Pdn, AddressVector)>);

impl AhTable {
    pub(crate) fn new() -> Self {
        Self(Table::new(1 << CAPABILITIES.log2_address_handles))
    }

    pub(crate) fn create(&mut self, command: &CreateAh) -> Result {
        self.0.insert(command.ahn.0, (command.pdn, command.path))
    }

    pub(crate) fn destroy(&mut self, command: &DestroyAh) -> Result {
        (self.path(command.ahn, command.pdn)).ok_or(CommandError::Missing)?;
        self.0.remove(command.ahn.0).map(drop)
    }

    /// Returns the address vector of an AH, if that is in the PD `pdn`.
    pub(crate) fn path(&self, ahn: Ahn, pdn: Pdn) -> Option<AddressVector> {
        let (owner, path) = self.0.get(ahn.0)?;
        (*owner == pdn).then_some(*path)
    }
}
