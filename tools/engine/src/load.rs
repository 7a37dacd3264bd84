// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the groups of devices that are busy and independent of each other.

/// The number of rounds that are observed for one decision.
const ROUNDS: u32 = 64;
/// A group is busy if its QPs have used up this many quanta in those rounds.
const BUSY_QUANTA: u32 = ROUNDS / 2;

/// What the devices have done in the last few rounds.
#[derive(Default)]
pub(crate) struct Load {
    rounds: u32,
    /// For each device, the lowest index in its group, and the number of quanta that its QPs have
    /// used up. Two devices are in one group if they have had traffic between them.
    devices: Vec<(usize, u32)>,
    /// Whether a QP has run that needs more than its peer's device.
    needs_engine: bool,
}

impl Load {
    /// Records a quantum of a QP of the device `dev`, whose peer on the local link is on the device
    /// `peer`.
    pub(crate) fn record(&mut self, dev: usize, peer: Option<usize>, used_up: bool) {
        let Some(peer) = peer else {
            self.needs_engine = true;
            return;
        };
        let new = self.devices.len()..=dev.max(peer);
        self.devices.extend(new.map(|index| (index, 0)));
        self.devices[dev].1 += u32::from(used_up);
        let [a, b] = [dev, peer].map(|index| self.devices[index].0);
        if a != b {
            let joining = self.devices.iter_mut().filter(|it| it.0 == a.max(b));
            joining.for_each(|(group, _)| *group = a.min(b));
        }
    }

    /// Counts a round. After every few, returns the devices of each busy group, and starts afresh.
    pub(crate) fn end_round(&mut self) -> Vec<Vec<usize>> {
        self.rounds += 1;
        if self.rounds < ROUNDS {
            return Vec::new();
        }
        let seen = std::mem::take(self);
        let mut groups = vec![(Vec::new(), 0); seen.devices.len()];
        for (dev, (group, quanta)) in seen.devices.into_iter().enumerate() {
            groups[group].0.push(dev);
            groups[group].1 += quanta;
        }
        let busy = (groups.into_iter()).filter(|it| it.1 >= BUSY_QUANTA && !seen.needs_engine);
        busy.map(|(devices, _)| devices).collect()
    }
}
