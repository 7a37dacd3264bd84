// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI capability that announces the extensions.

use crate::{
    abi::SIGNATURE,
    layout::{bytes, Field},
};

const VENDOR_SPECIFIC: u8 = 0x09;
const LENGTH: u8 = 16;
/// The version of this capability's layout, and of [`Enable`](super::Enable).
const VERSION: u8 = 1;

/// Where configuration space points to its first capability.
const LIST: usize = 0x34;
/// Capabilities lie between the header and this, so there are at most [`MOST`].
const SPACE: core::ops::RangeInclusive<usize> = 0x40..=0xfc;
const MOST: usize = 48;

layout! {
    struct Raw[2] {
        id: u8 = bytes(0, 1),
        next: u8 = bytes(1, 1),
        length: u8 = bytes(2, 1),
        version: u8 = bytes(3, 1),
        signature: u64 = bytes(4, 8),
        features: u32 = bytes(12, 4),
    }
}

/// The extensions that a function has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announcement {
    /// A mask of the `FEATURE_` constants.
    pub features: u32,
}

impl Announcement {
    /// The capability's four registers, when it is the last in the list.
    pub fn encode(&self) -> [u32; 4] {
        let raw = Raw {
            id: VENDOR_SPECIFIC,
            next: 0,
            length: LENGTH,
            version: VERSION,
            signature: SIGNATURE,
            features: self.features,
        };
        Field::get(&raw.encode(), bytes(0, 4)).unwrap_or_default()
    }

    /// Walks a function's capabilities. `read` gives the register at an offset, if there is one.
    pub fn find(read: impl Fn(usize) -> Option<u32>) -> Option<Self> {
        let mut next = read(LIST)?.to_le_bytes()[0];
        for _ in 0..MOST {
            let offset = Some(usize::from(next & !3)).filter(|offset| SPACE.contains(offset))?;
            let header = read(offset)?;
            let raw = Raw::decode(&[header.into()]).ok()?;
            // Another vendor's capability may end sooner, or have registers that reading disturbs.
            if (raw.id, raw.version) == (VENDOR_SPECIFIC, VERSION) && raw.length >= LENGTH {
                let mut words = [0; 2];
                [
                    header,
                    read(offset + 4)?,
                    read(offset + 8)?,
                    read(offset + 12)?,
                ]
                .put(&mut words, bytes(0, 4));
                let Raw {
                    signature,
                    features,
                    ..
                } = Raw::decode(&words).ok()?;
                if signature == SIGNATURE {
                    return Some(Self { features });
                }
            }
            next = raw.next;
        }
        None
    }
}
