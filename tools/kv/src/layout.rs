// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The layout of a cache's memory, which comes from compiling the global variables of `get.fc`.

use std::io;
use std::ops::RangeInclusive;

use ferrule_chain::{Program, language};
use ferrule_chain_host::Service;
use ferrule_verbs::Memory;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::item::{BODY_HEADER_SIZE, Item, Key};

const MIB: u64 = 1 << 20;
/// The table has one bucket for every this many bytes of memory.
const BYTES_PER_BUCKET: u64 = 128;
/// The bytes that are reserved for the variables of `get.fc` other than the table and the log.
const SMALL_VARIABLES_SIZE: u64 = 512;

/// The parameters of a cache that a client needs. They are the private data of each connection.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CacheInfo {
    signature: [u8; 8],
    pub(crate) seed: u64,
    pub(crate) buckets: u64,
    max_value: u64,
}

impl CacheInfo {
    const SIGNATURE: [u8; 8] = *b"FERRUKV3";

    /// Parses a server's private data. Returns `None` if it is not from this version of the cache.
    pub(crate) fn decode(private_data: &[u8]) -> Option<Self> {
        let (info, _) = Self::read_from_prefix(private_data).ok()?;
        let valid = info.signature == Self::SIGNATURE && info.max_value <= MIB;
        (valid && info.buckets > 0).then_some(info)
    }

    /// Returns the number of the bucket that `key` hashes to.
    pub fn bucket(&self, key: &Key) -> u64 {
        key.hash(self.seed) % self.buckets
    }

    /// Decodes the item in `body`. Returns `None` if the body is torn, belongs to another key, or
    /// has expired at the time `now`.
    pub fn decode_item(&self, key: &Key, body: &[u8], now: u64) -> Option<Item> {
        Item::decode(key, self.seed, body, now)
    }

    /// Returns the maximum size in bytes of a value.
    pub fn max_value(&self) -> usize {
        self.max_value.try_into().unwrap_or(usize::MAX)
    }
}

/// The addresses of the parts of a cache's memory, and the chain that reads them.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The parameters that clients are sent.
    pub info: CacheInfo,
    /// The address of the first bucket.
    pub table: u64,
    /// The total size in bytes.
    pub size: u64,
    pub(crate) clock: u64,
    pub(crate) clock_origin: u64,
    pub(crate) state: u64,
    pub(crate) log: u64,
    pub(crate) log_size: u64,
    program: Program,
}

impl Layout {
    /// The supported sizes of a cache, in MiB.
    const MEGABYTES: RangeInclusive<u32> = 1..=256 << 10;
    /// The maximum number of items in a bucket.
    pub const MAX_BUCKET_ITEMS: usize = 32;

    /// Computes the layout of a cache of `megabytes` MiB. `seed` keys the hash function. It should
    /// be random, so that only a connected client can predict which keys collide.
    pub fn new(megabytes: u32, seed: u64) -> io::Result<Self> {
        if !Self::MEGABYTES.contains(&megabytes) {
            return Err(io::Error::other("a cache has from 1 MiB to 256 GiB"));
        }
        let size = u64::from(megabytes) * MIB;
        let info = CacheInfo {
            signature: CacheInfo::SIGNATURE,
            seed,
            buckets: size / BYTES_PER_BUCKET,
            max_value: MIB.min(size / 16),
        };
        let max_body = info.max_value + BODY_HEADER_SIZE as u64;
        let log_size = size - 8 * info.buckets - max_body - SMALL_VARIABLES_SIZE;
        let constants = [
            ("BUCKETS", info.buckets),
            ("LOG_SIZE", log_size),
            ("MAX_BODY", max_body),
            ("MAX_BUCKET_ITEMS", Self::MAX_BUCKET_ITEMS as u64),
        ];
        let unit = language::compile(include_bytes!("get.fc"), &constants);
        let unit = unit.map_err(io::Error::other)?;
        let address = |name| unit.global(name).map(|symbol| symbol.offset);
        let address = |name| address(name).ok_or_else(|| io::Error::other(name));
        Ok(Self {
            info,
            table: address("table")?,
            size,
            clock: address("clock")?,
            clock_origin: address("clock_origin")?,
            state: address("state")?,
            log: address("log")?,
            log_size,
            program: unit.program,
        })
    }

    /// Returns the service that answers gets from `memory` for up to `max_clients` clients. The
    /// memory's [`Clock`](crate::Clock) must be publishing the time.
    pub fn service(&self, memory: Memory, max_clients: usize) -> Service {
        Service {
            program: self.program.clone(),
            memory,
            private_data: self.info.as_bytes().to_vec(),
            max_clients,
        }
    }
}
