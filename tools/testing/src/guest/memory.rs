// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest's memory and its MRs.

use std::sync::Arc;

use ferrule_engine::{Mapping, Request};
use ferrule_hw::cmd::{MrType, RegisterRegion};
use ferrule_hw::{Access, DmaAddress, Key, Pdn, Sge};
use vm_memory::{Bytes, VolatileMemory};

use super::Guest;
use crate::wr::sub_sge;

/// The size of a page in bytes.
pub const PAGE: u64 = 4096;
/// The DMA address at which a guest's memory starts.
pub const RAM_BASE: u64 = 1 << 32;
/// The size of a guest's memory in bytes.
pub const RAM_SIZE: u64 = 64 << 20;
/// The PD of every object, unless a test chooses another.
pub const PD: Pdn = Pdn(5);
/// All the access flags of the base interface.
pub const ACCESS_ALL: Access = Access(0x1f);

/// Returns `length` bytes of a test pattern that has no zeros and repeats every 251 bytes.
pub fn pattern(length: u32) -> Vec<u8> {
    (0..length)
        .map(|offset| (offset % 251 + 1).to_le_bytes()[0])
        .collect()
}

impl Guest {
    /// Maps a range of the guest's memory for DMA, in place of any earlier mapping.
    pub fn dma_map(&self, address: DmaAddress, length: u64, writable: bool) {
        let (file, offset) = (Some(Arc::clone(&self.ram)), address.0 - RAM_BASE);
        let mapping = Mapping {
            file,
            offset,
            length,
            readable: true,
            writable,
        };
        self.request(Request::Map(address.0, mapping));
    }

    /// Allocates zeroed pages for `length` bytes. They are never freed.
    pub fn allocate(&self, length: u64) -> DmaAddress {
        DmaAddress(
            self.next_address
                .replace(self.next_address.get() + length.next_multiple_of(PAGE)),
        )
    }

    /// Copies bytes to a DMA address.
    pub fn write(&self, address: u64, bytes: &[u8]) {
        let offset = (address - RAM_BASE).try_into().unwrap();
        self.ram
            .as_volatile_slice()
            .write_slice(bytes, offset)
            .unwrap();
    }

    /// Copies `length` bytes from a DMA address.
    pub fn read(&self, address: u64, length: u32) -> Vec<u8> {
        let (mut bytes, offset) = (
            vec![0; length as usize],
            (address - RAM_BASE).try_into().unwrap(),
        );
        self.ram
            .as_volatile_slice()
            .read_slice(&mut bytes, offset)
            .unwrap();
        bytes
    }

    /// Stores little-endian 64-bit words at a DMA address.
    pub fn store(&self, address: DmaAddress, words: &[u64]) {
        self.write(
            address.0,
            &words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
        );
    }

    /// Loads little-endian 64-bit words from a DMA address.
    pub fn load<const N: usize>(&self, address: DmaAddress) -> [u64; N] {
        let word = |index| {
            self.read(address.0 + 8 * index as u64, 8)
                .try_into()
                .unwrap()
        };
        std::array::from_fn(|index| u64::from_le_bytes(word(index)))
    }

    /// Allocates zeroed memory, and returns the command that would register it as an MR. The MR's
    /// virtual addresses equal its DMA addresses.
    pub fn mr_command(&self, length: u32, access: Access) -> RegisterRegion {
        let (start, pages) = (
            self.allocate(length.into()),
            u64::from(length).div_ceil(PAGE),
        );
        let table = self.allocate(8 * pages);
        self.store(
            table,
            &(0..pages)
                .map(|page| start.0 + page * PAGE)
                .collect::<Vec<_>>(),
        );
        RegisterRegion {
            key: Key::new(self.next_id(), 0x42),
            pdn: PD,
            kind: MrType::Normal,
            access,
            start: start.0,
            length: length.into(),
            page_shift: 12,
            pages,
            levels: 1,
            table_order: 0,
            addresses: [table; 4],
        }
    }

    /// Registers an MR, and returns an SGE for all of it.
    pub fn reg_mr(&self, region: RegisterRegion) -> Sge {
        self.exec(region);
        Sge {
            address: region.start,
            length: region.length.try_into().unwrap(),
            key: region.key,
        }
    }

    /// Allocates and registers a zeroed MR with [`ACCESS_ALL`], and returns an SGE for all of it.
    pub fn alloc_mr(&self, length: u32) -> Sge {
        self.reg_mr(self.mr_command(length, ACCESS_ALL))
    }

    /// Allocates and registers an MR that holds the [`pattern`], and returns an SGE for all of it.
    pub fn pattern_mr(&self, length: u32) -> Sge {
        let buffer = self.alloc_mr(length);
        self.write(buffer.address, &pattern(length));
        buffer
    }

    /// Returns the bytes that an SGE refers to.
    pub fn contents(&self, sge: Sge) -> Vec<u8> {
        self.read(sge.address, sge.length)
    }

    /// Returns whether all the bytes that an SGE refers to are zero.
    pub fn is_zero(&self, sge: Sge) -> bool {
        self.contents(sge) == vec![0; sge.length as usize]
    }

    /// Returns the bytes that a list of SGEs refers to, concatenated.
    pub fn contents_of_all(&self, sges: &[Sge]) -> Vec<u8> {
        sges.iter().flat_map(|sge| self.contents(*sge)).collect()
    }

    /// Returns 16 SGEs in a new MR, in descending order of address. Each has `length` bytes and
    /// starts 3 bytes before a page boundary.
    pub fn scattered_sges(&self, length: u32) -> Vec<Sge> {
        let mr = self.alloc_mr(33 * 4096);
        let sge = |index: u64| sub_sge(mr, (2 * index + 1) * PAGE - 3, length);
        (0..16).rev().map(sge).collect()
    }
}
