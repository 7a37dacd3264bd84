// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GID table.
//!
//! The emulated adapter cannot see the state of the network device, and the core keeps most entries
//! while that is down. So an adapter with the extensions has its GIDs only while the network device
//! is up and has a carrier. Otherwise a connection would run on through a port that is down.

use super::Ferrule;
use ferrule_hw::{
    cmd::{
        Command,
        Network,
        SetGid, //
    },
    extended::{
        Format,
        SetGidWithMac,
        SetVlanGid,
        FEATURE_SOURCE_MAC, //
    }, //
};
use kernel::prelude::*;
use kernel_ext::{
    log::ratelimit,
    sync::MaySleep, //
};
use rdma::{
    gid::{
        Entry,
        GidTable, //
    },
    log::refuse, //
};

/// The entries that the core has added and not removed.
#[derive(Default)]
pub(super) struct Gids {
    entries: KVec<Entry>,
    /// The adapter has none of them.
    withheld: bool,
}

impl Ferrule<'_> {
    fn write_gid(&self, entry: Entry, sleep: &MaySleep) -> Result {
        let base = SetGid {
            index: entry.index,
            network: Network::of(&entry.gid.0),
            delete: false,
            gid: entry.gid.0,
        };
        let Entry { vlan, mac, .. } = entry;
        let command: Command = match vlan {
            _ if mac != self.address && self.has(FEATURE_SOURCE_MAC) => {
                SetGidWithMac { base, vlan, mac }.into()
            }
            Some(vlan) => SetVlanGid { base, vlan }.into(),
            None => base.into(),
        };
        self.adapter.execute(command, sleep).map(drop)
    }

    fn clear_gid(&self, index: u16, sleep: &MaySleep) {
        let command = SetGid {
            index,
            network: Network::default(),
            delete: true,
            gid: [0; 16],
        };
        // A card's refusal has been logged. A later attempt could delete the index's next GID.
        if self.adapter.execute(command, sleep).is_err() && self.adapter.is_extended() {
            self.adapter.abandon("would not delete a GID");
        }
    }

    /// Takes every GID from the adapter, or gives them all back.
    pub(super) fn withhold_gids(&self, withheld: bool, sleep: &MaySleep) {
        let mut gids = self.gids.lock();
        if core::mem::replace(&mut gids.withheld, withheld) == withheld {
            return;
        }
        for &entry in &gids.entries {
            if withheld {
                self.clear_gid(entry.index, sleep);
            } else if let Err(error) = self.write_gid(entry, sleep) {
                dev_warn!(self.adapter.pdev(), "cannot restore a GID: {error:?}\n");
            }
        }
    }
}

impl GidTable for Ferrule<'_> {
    fn add_gid(&self, &entry: &Entry, sleep: &MaySleep) -> Result {
        // The base command has no room for a VLAN, so its frames would leave untagged.
        if entry.vlan.is_some() && self.format() == Format::Base {
            return Err(refuse(
                EOPNOTSUPP,
                fmt!("this adapter has no GIDs on VLANs"),
            ));
        }
        // Upstream's driver gives a card such a GID too. Whether it works there is not known.
        if entry.mac != self.address && !self.has(FEATURE_SOURCE_MAC) && ratelimit() {
            dev_warn!(
                self.adapter.pdev(),
                "GID {} has a MAC address that this adapter cannot use, so it may carry nothing\n",
                entry.index
            );
        }
        let mut gids = self.gids.lock();
        gids.entries.reserve(1, GFP_KERNEL)?;
        if !gids.withheld {
            self.write_gid(entry, sleep)?;
        }
        Ok(gids.entries.push_within_capacity(entry)?)
    }

    fn remove_gid(&self, index: u16, sleep: &MaySleep) {
        let mut gids = self.gids.lock();
        gids.entries.retain(|entry| entry.index != index);
        if !gids.withheld {
            self.clear_gid(index, sleep);
        }
    }
}
