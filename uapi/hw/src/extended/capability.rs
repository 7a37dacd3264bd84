// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The vendor-specific PCI capability that advertises the extensions.

use crate::{
    ids::SIGNATURE,
    layout::{bytes, Field},
};

const VENDOR_SPECIFIC: u8 = 0x09;
const LENGTH: u8 = 16;
/// The version of this capability's layout, and of [`Enable`](super::Enable).
const VERSION: u8 = 1;

/// The offset of the capabilities pointer in configuration space.
const CAPABILITIES_POINTER: usize = 0x34;
/// The offsets at which a capability may start. They leave room for at most [`MAX_CAPABILITIES`]
/// capabilities.
const CAPABILITY_OFFSETS: core::ops::RangeInclusive<usize> = 0x40..=0xfc;
const MAX_CAPABILITIES: usize = 48;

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

/// The contents of the PCI capability: the extensions that a device supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciCapability {
    /// A mask of the `FEATURE_` constants.
    pub features: u32,
}

impl PciCapability {
    /// Encodes the capability's four registers, as the last capability in the list.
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

    /// Searches a device's capability list. `read` returns the configuration register at an offset,
    /// or `None` if it cannot be read.
    pub fn find(read: impl Fn(usize) -> Option<u32>) -> Option<Self> {
        let mut next = read(CAPABILITIES_POINTER)?.to_le_bytes()[0];
        for _ in 0..MAX_CAPABILITIES {
            let offset = Some(usize::from(next & !3))
                .filter(|offset| CAPABILITY_OFFSETS.contains(offset))?;
            let header = read(offset)?;
            let raw = Raw::decode(&[header.into()]).ok()?;
            // Check the header first. Another vendor's capability may be shorter, or have registers
            // with side effects on read.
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
