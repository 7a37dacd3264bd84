// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Secondary MAC addresses, which a device's GIDs may use instead of the port's own address, as on
//! a macvlan interface.
//!
//! The guest chooses these addresses, so it must be kept from taking another guest's. The
//! configured address of a switch port is never granted. Any other address belongs to the first
//! device that asks for it, until that device removes it from its GID table.

use std::collections::{HashMap, HashSet};

use ferrule_device::Device;
use ferrule_transport::Mac;

use crate::link::Round;
use crate::topology::DevicePort;

/// Maps each secondary address to the port that owns it.
#[derive(Clone, Default)]
pub(super) struct SecondaryMacs(HashMap<Mac, DevicePort>);

impl SecondaryMacs {
    /// Returns the port that owns `mac`.
    pub(super) fn owner(&self, mac: Mac) -> Option<DevicePort> {
        self.0.get(&mac).copied()
    }

    /// Reassigns the addresses if a GID table has changed, and informs the switch.
    pub(super) fn update(&mut self, round: &mut Round<'_>) {
        let changes = round.devices.iter_mut().map(Device::take_gid_change);
        if changes.filter(|changed| *changed).count() == 0 {
            return;
        }
        let (topology, mut wanted) = (&*round.topology, Vec::new());
        for (dev, device) in round.devices.iter().enumerate() {
            let free =
                (device.secondary_macs()).filter(|(mac, _)| topology.configured(*mac).is_none());
            wanted.extend(
                free.filter_map(|(mac, port)| Some((mac, topology.device_port(dev, port)?))),
            );
        }
        let kept: HashSet<_> = (wanted.iter().map(|(mac, it)| (*mac, it.switch_port))).collect();
        (self.0).retain(|mac, owner| kept.contains(&(*mac, owner.switch_port)));
        for (mac, owner) in wanted {
            self.0.entry(mac).or_insert(owner);
        }
        let owners = self.0.iter().map(|(mac, owner)| (*mac, owner.switch_port));
        round.switch.set_secondary_macs(owners);
    }
}
