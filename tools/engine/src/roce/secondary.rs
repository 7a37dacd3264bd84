// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Secondary MAC addresses: those that a function's GIDs have besides its own, as on a macvlan.
//!
//! A guest chooses them, so it must not get one that is another's. A port's configured address is
//! never granted, and any other belongs to the first function that asks, until it lets go.

use std::collections::{HashMap, HashSet};

use ferrule_device::Device;
use ferrule_fabric::Switch;
use ferrule_transport::Mac;

/// The index of the function that holds each secondary address.
#[derive(Default)]
pub(super) struct SecondaryMacs(HashMap<Mac, usize>);

impl SecondaryMacs {
    /// Returns the index of the function that holds `mac`.
    pub(super) fn holder(&self, mac: Mac) -> Option<usize> {
        self.0.get(&mac).copied()
    }

    /// Follows the changes to the functions' GID tables, and tells the switch.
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
        let qpns = (self.0.iter()).map(|(mac, index)| (*mac, devices[*index].mac()));
        switch.set_secondary_macs(qpns);
    }
}
