// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The counters of a port, and the attributes in which the PMA reports them (section 16.1).

use std::cell::Cell;

use std::ops::AddAssign;

use ferrule_transport::Header;
use ferrule_transport::infiniband::Route;

use crate::field::Field;

/// An amount of traffic. The default is none, with which a route can be tried and nothing is counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub(crate) packets: u64,
    /// The length of the packets, in words of four bytes.
    pub(crate) words: u64,
}

impl Load {
    /// Returns the load of the packets that are coalesced under `header`, and that have `length`
    /// bytes of payload together.
    pub fn of(route: &Route, header: &Header, packets: u32, length: u32) -> Self {
        Self {
            packets: packets.into(),
            words: route.words(header, packets, length),
        }
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.packets = self.packets.saturating_add(other.packets);
        self.words = self.words.saturating_add(other.words);
    }
}

/// The counters that can change here, by their names in the specification without "Port".
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    LinkDowned,
    RcvErrors,
    RcvSwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvConstraintErrors,
    XmitData,
    RcvData,
    XmitPkts,
    RcvPkts,
    UnicastXmitPkts,
    UnicastRcvPkts,
    MulticastXmitPkts,
    MulticastRcvPkts,
}

/// The counters of an attribute, each with its bit in `CounterSelect` and its field.
pub(crate) type Layout = [(Counter, u8, Field)];

pub(crate) const PORT_COUNTERS: &Layout = &[
    (Counter::LinkDowned, 2, Field::bytes(7, 1)),
    (Counter::RcvErrors, 3, Field::bytes(8, 2)),
    (Counter::RcvSwitchRelayErrors, 5, Field::bytes(12, 2)),
    (Counter::XmitDiscards, 6, Field::bytes(14, 2)),
    (Counter::XmitConstraintErrors, 7, Field::bytes(16, 1)),
    (Counter::RcvConstraintErrors, 8, Field::bytes(17, 1)),
    (Counter::XmitData, 12, Field::bytes(24, 4)),
    (Counter::RcvData, 13, Field::bytes(28, 4)),
    (Counter::XmitPkts, 14, Field::bytes(32, 4)),
    (Counter::RcvPkts, 15, Field::bytes(36, 4)),
];

pub(crate) const PORT_COUNTERS_EXTENDED: &Layout = &[
    (Counter::XmitData, 0, Field::bytes(8, 8)),
    (Counter::RcvData, 1, Field::bytes(16, 8)),
    (Counter::XmitPkts, 2, Field::bytes(24, 8)),
    (Counter::RcvPkts, 3, Field::bytes(32, 8)),
    (Counter::UnicastXmitPkts, 4, Field::bytes(40, 8)),
    (Counter::UnicastRcvPkts, 5, Field::bytes(48, 8)),
    (Counter::MulticastXmitPkts, 6, Field::bytes(56, 8)),
    (Counter::MulticastRcvPkts, 7, Field::bytes(64, 8)),
];

/// The counters of one port. They are cells, so that forwarding needs no mutable borrow.
#[derive(Default)]
pub(crate) struct Counters([Cell<u64>; Counter::MulticastRcvPkts as usize + 1]);

impl Counters {
    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        let cell = &self.0[counter as usize];
        cell.set(cell.get().saturating_add(amount));
    }

    /// Zeroes the counters whose bits are set in `selected`.
    pub(crate) fn clear(&self, layout: &Layout, selected: u16) {
        for (counter, ..) in layout
            .iter()
            .filter(|(_, bit, _)| (selected >> bit) & 1 != 0)
        {
            self.0[*counter as usize].set(0);
        }
    }

    /// Writes the counters to an attribute. One that is too large for its field saturates.
    pub(crate) fn write(&self, layout: &Layout, attribute: &mut [u8]) {
        for (counter, _, field) in layout {
            field.set(attribute, self.0[*counter as usize].get().min(field.max()));
        }
    }
}
