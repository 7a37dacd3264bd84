// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions.

use crate::{
    layout::{bit, bits, bytes, nested, Field, Span},
    limits::INLINE_PAGES,
    Access, DmaAddress, Key, Malformed, Pdn,
};

codes! {
    /// How a region gets its pages.
    pub enum RegionKind {
        /// From the command.
        Normal = 0,
        /// From each fast registration. The command gives only the page size and an empty table.
        Fast = 1,
        /// It has none: its addresses are bus addresses. Only its key, domain and rights count.
        Dma = 2,
    }
}

/// Registers a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterRegion {
    /// Its key, which the driver chooses.
    pub key: Key,
    /// Its domain.
    pub pdn: Pdn,
    /// How it gets its pages.
    pub kind: RegionKind,
    /// The rights that it grants.
    pub access: Access,
    /// The address of its first byte. The low bits are that byte's offset in the first page.
    pub start: u64,
    /// The number of bytes. More than 32 bits need two levels or more.
    pub length: u64,
    /// log2 of the page size.
    pub page_shift: u8,
    /// The number of pages. More than 20 bits need two levels or more.
    pub pages: u64,
    /// The levels of table above the pages.
    ///
    /// A single level is one contiguous table of any length. With more, each table is one page.
    pub levels: u8,
    /// With two levels or more, each table is `4 KiB << table_order` long.
    pub table_order: u8,
    /// With no levels, the pages. Otherwise the first address is the top table.
    pub addresses: [DmaAddress; INLINE_PAGES],
}

/// Deregisters a region. When the reply comes the adapter has finished with its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeregisterRegion {
    /// Its key. A fast region's has the tag of its last registration.
    pub key: Key,
}

layout! {
    struct RawKey[2] {
        index: u32 = bits(8, 19, 0),
        tag: u8 = bits(8, 27, 20),
    }

    struct Raw[8] {
        key: DeregisterRegion = nested(0),
        // Whether the command ends in `Wide`.
        wide: bool = bit(8, 28),
        valid: bool = bit(8, 31),
        access: Access = bits(12, 5, 1),
        kind: RegionKind = bits(12, 7, 6),
        pdn: Pdn = bits(12, 31, 12),
        start: u64 = bytes(16, 8),
        length: u64 = bytes(24, 4),
        pages: u64 = bits(28, 19, 0),
        levels: u8 = bits(28, 21, 20),
        table_order: u8 = bits(28, 26, 24),
        page_shift: u8 = bits(28, 31, 27),
        addresses: [DmaAddress; INLINE_PAGES] = bytes(32, 8),
    }

    // The top bits of the length and the page count, in the place of the second address.
    struct Wide[1] {
        length: u64 = bytes(0, 4),
        pages: u64 = bytes(4, 4),
    }
}

impl Field for DeregisterRegion {
    fn put(&self, words: &mut [u64], at: Span) {
        let (index, tag) = (self.key.index(), self.key.tag());
        RawKey { index, tag }.put(words, at);
    }

    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        let RawKey { index, tag } = RawKey::get(words, at)?;
        let key = Key::new(index, tag);
        Ok(Self { key })
    }
}

impl Field for RegisterRegion {
    fn put(&self, words: &mut [u64], at: Span) {
        let wide = self.levels > 1;
        let mut addresses = self.addresses;
        if wide {
            let (length, pages) = (self.length >> 32, self.pages >> 20);
            [addresses[1].0] = Wide { length, pages }.encode();
        }
        let raw = Raw {
            key: DeregisterRegion { key: self.key },
            wide,
            valid: self.kind == RegionKind::Normal,
            access: self.access,
            kind: self.kind,
            pdn: self.pdn,
            start: self.start,
            length: self.length,
            pages: self.pages,
            levels: self.levels,
            table_order: self.table_order,
            page_shift: self.page_shift,
            addresses,
        };
        raw.put(words, at);
    }

    fn get(words: &[u64], at: Span) -> Result<Self, Malformed> {
        let mut raw = Raw::get(words, at)?;
        if raw.wide {
            let top = Wide::decode(&[core::mem::take(&mut raw.addresses[1].0)])?;
            raw.length |= top.length << 32;
            raw.pages |= top.pages << 20;
        }
        Ok(Self {
            key: raw.key.key,
            pdn: raw.pdn,
            kind: raw.kind,
            access: raw.access,
            start: raw.start,
            length: raw.length,
            page_shift: raw.page_shift,
            pages: raw.pages,
            levels: raw.levels,
            table_order: raw.table_order,
            addresses: raw.addresses,
        })
    }
}
