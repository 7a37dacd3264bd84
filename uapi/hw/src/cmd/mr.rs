// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands for memory regions (MRs).

use crate::{
    layout::{bit, bits, bytes, nested, Field, Span},
    limits::INLINE_PAGES,
    Access, DmaAddress, Key, Malformed, Pdn,
};

codes! {
    /// The type of an MR, which determines where its pages come from.
    pub enum MrType {
        /// The pages are given in the command.
        Normal = 0,
        /// The pages are given by each fast registration. The command gives only the page size and
        /// an empty page table.
        Fast = 1,
        /// The MR has no pages, and its addresses are DMA addresses. Only the key, the PD and the
        /// access flags are used.
        Dma = 2,
    }
}

/// Registers an MR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterRegion {
    /// The MR's key, which the driver chooses.
    pub key: Key,
    /// The PD number.
    pub pdn: Pdn,
    /// The type of the MR.
    pub kind: MrType,
    /// The access flags.
    pub access: Access,
    /// The virtual address of the first byte. Its low bits are that byte's offset in the first
    /// page.
    pub start: u64,
    /// The length in bytes. A value wider than 32 bits needs at least two page table levels.
    pub length: u64,
    /// log2 of the page size.
    pub page_shift: u8,
    /// The number of pages. A value wider than 20 bits needs at least two page table levels.
    pub pages: u64,
    /// The number of page table levels.
    ///
    /// A single level is one contiguous table of any length. With more levels, each table is one
    /// page.
    pub levels: u8,
    /// With two or more levels, the size of each table is `4 KiB << table_order`.
    pub table_order: u8,
    /// The page addresses if `levels` is zero. Otherwise the first element is the address of the
    /// root table.
    pub addresses: [DmaAddress; INLINE_PAGES],
}

/// Deregisters an MR. The adapter has stopped accessing its memory by the time that it replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeregisterRegion {
    /// The MR's key. For a fast-registration MR, the tag is that of the last registration.
    pub key: Key,
}

layout! {
    struct RawKey[2] {
        index: u32 = bits(8, 19, 0),
        tag: u8 = bits(8, 27, 20),
    }

    struct Raw[8] {
        key: DeregisterRegion = nested(0),
        // Whether the second address holds a `Wide`.
        wide: bool = bit(8, 28),
        valid: bool = bit(8, 31),
        access: Access = bits(12, 5, 1),
        kind: MrType = bits(12, 7, 6),
        pdn: Pdn = bits(12, 31, 12),
        start: u64 = bytes(16, 8),
        length: u64 = bytes(24, 4),
        pages: u64 = bits(28, 19, 0),
        levels: u8 = bits(28, 21, 20),
        table_order: u8 = bits(28, 26, 24),
        page_shift: u8 = bits(28, 31, 27),
        addresses: [DmaAddress; INLINE_PAGES] = bytes(32, 8),
    }

    // The high bits of the length and of the page count, which replace the second address.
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
            valid: self.kind == MrType::Normal,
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
