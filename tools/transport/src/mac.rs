// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MAC addresses.

use std::fmt;
use std::str::FromStr;

/// An Ethernet MAC address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Returns the destination and source addresses of a frame, or `None` if it is too short.
    pub fn of_frame(frame: &[u8]) -> Option<[Self; 2]> {
        let header: &[u8; 14] = frame.first_chunk()?;
        Some([0, 6].map(|at| Self(std::array::from_fn(|byte| header[at + byte]))))
    }

    /// Returns true for the address of an IPv4 or IPv6 multicast group (RFC 1112 and RFC 2464).
    pub fn is_group(self) -> bool {
        matches!(self.0, [0x01, 0x00, 0x5e, ..] | [0x33, 0x33, ..])
    }

    /// Returns true for a unicast address that is not all zeros.
    pub fn is_unicast(self) -> bool {
        self.0[0] & 1 == 0 && self.0 != [0; 6]
    }
}

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let byte = |part: &str| {
            let hex = part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
            u8::from_str_radix(part, 16).ok().filter(|_| hex)
        };
        let bytes: Option<Vec<u8>> = text.split(':').map(byte).collect();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or_else(|| format!("'{text}' is not a MAC address such as 52:54:00:00:00:01"))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}
