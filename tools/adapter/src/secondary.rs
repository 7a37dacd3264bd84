// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Secondary MAC addresses: those that a function's GIDs have besides its own, as on a macvlan.
//!
//! A guest chooses them, so it must not get one that is another's. A port's configured address is
//! never granted, and any other belongs to the first function that asks, until it lets go.

use std::collections::{HashMap, HashSet};

use crate::function::Function;
use crate::mac::Mac;
use crate::switch::Switch;

/// The index of the function that holds each secondary address.
#[derive(Default)]
pub(crate) struct SecondaryMacs(HashMap<Mac, usize>);

impl SecondaryMacs {
    /// Returns the index of the function that holds `mac`.
    pub(crate) fn holder(&self, mac: Mac) -> Option<usize> {
        self.0.get(&mac).copied()
    }

    /// Follows the changes to the functions' GID tables, and tells the switch.
    pub(crate) fn update(&mut self, functions: &mut [Function], switch: &Switch) {
        let changes = functions.iter_mut().map(Function::take_gid_change);
        if changes.filter(|changed| *changed).count() == 0 {
            return;
        }
        let mut wanted = Vec::new();
        for (index, function) in functions.iter().enumerate() {
            let free = (function.secondary_macs()).filter(|mac| !switch.has_port(*mac));
            wanted.extend(free.map(|mac| (mac, index)));
        }
        let kept: HashSet<_> = wanted.iter().collect();
        self.0.retain(|mac, index| kept.contains(&(*mac, *index)));
        for (mac, index) in wanted {
            self.0.entry(mac).or_insert(index);
        }
        let owners = (self.0.iter()).map(|(mac, index)| (*mac, functions[*index].mac()));
        switch.set_secondary_macs(owners);
    }
}
