// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest numbers, and the network addresses that are derived from them.

use std::net::{Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

/// The number of a guest, starting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GuestId(pub(crate) u8);

impl GuestId {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (1..u8::MAX).map(Self)
    }

    pub(crate) fn index(self) -> usize {
        usize::from(self.0) - 1
    }

    pub(crate) fn mac(self) -> String {
        format!("02:fe:00:00:00:{:02x}", self.0)
    }

    /// Returns the guest's IPv4 address, in a range that RFC 5737 reserves for documentation.
    pub(crate) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.0)
    }

    /// Returns the guest's IPv6 address, in the range that RFC 3849 reserves for documentation.
    pub(crate) fn ipv6_address(self) -> Ipv6Addr {
        Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.0.into())
    }
}

impl std::fmt::Display for GuestId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "guest{}", self.0)
    }
}
