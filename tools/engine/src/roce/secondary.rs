// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Secondary MAC addresses, which a device's GIDs may use instead of the port's own address, as on
//! a macvlan interface.
//!
//! The guest chooses these addresses, so it must be kept from taking another guest's. The
//! configured address of a switch port is never granted. Any other address belongs to the first
//! device that asks for it, until that device removes it from its GID table.

use std::collections::{HashMap, HashSet};

use ferrule_device::Device;
use ferrule_fabric::Switch;
use ferrule_transport::Mac;

/// Maps each secondary address to the index of the device that owns it.
#[derive(Default)]
pub(super) struct SecondaryMacs(HashMap<Mac, usize>);

impl SecondaryMacs {
    /// Returns the index of the device that owns `mac`.
    pub(super) fn owner(&self, mac: Mac) -> Option<usize> {
        self.0.get(&mac).copied()
    }

    /// Reassigns the addresses if a GID table has changed, and informs the switch.
    pub(super) fn update(&mut self, devices: &mut [Device], switch: &Switch) {
        let changes = devices.iter_mut().map(Device::take_gid_change);
        if changes.filter(|changed| *changed).count() == 0 {
            return;
        }
        let mut wanted = Vec::new();
        for (index, device) in devices.iter().enumerate() {
            let free = (device.secondary_macs()).filter(|mac| !switch.has_port(*mac));
            wanted.extend(free.map(|mac| (mac, index)));
        }
        let kept: HashSet<_> = wanted.iter().collect();
        self.0.retain(|mac, index| kept.contains(&(*mac, *index)));
        for (mac, index) in wanted {
            self.0.entry(mac).or_insert(index);
        }
        let owners = (self.0.iter()).map(|(mac, index)| (*mac, devices[*index].mac()));
        switch.set_secondary_macs(owners);
    }
}
