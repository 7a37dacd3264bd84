// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where things are in a cache's memory. The compiler decides, from `get.fc`.

use std::io;
use std::ops::RangeInclusive;

use ferrule_chain::{Program, language};
use ferrule_chain_host::Service;
use ferrule_verbs::Memory;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::item::{Item, Key, LABEL};

const MIB: u64 = 1 << 20;
/// The bytes of memory for each bucket.
const BUCKET_SHARE: u64 = 128;
/// Room for the small variables.
const SPARE: u64 = 512;

/// What a client has to know, and is told as it connects.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Index {
    signature: [u8; 8],
    seed: u64,
    buckets: u64,
    max_value: u64,
}

impl Index {
    const SIGNATURE: [u8; 8] = *b"FERRUKV2";

    /// Reads a server's greeting.
    pub fn decode(greeting: &[u8]) -> Option<Self> {
        let (index, _) = Self::read_from_prefix(greeting).ok()?;
        let valid = index.signature == Self::SIGNATURE && index.max_value <= MIB;
        (valid && index.buckets > 0).then_some(index)
    }

    /// The bucket that `key` is in.
    pub fn bucket(&self, key: &Key) -> u64 {
        key.hash(self.seed) % self.buckets
    }

    /// The item in `body`, if that is whole, is `key`'s, and has not expired at the time `now`.
    pub fn check(&self, key: &Key, body: &[u8], now: u64) -> Option<Item> {
        Item::check(key, self.seed, body, now)
    }

    pub(crate) fn seed(&self) -> u64 {
        self.seed
    }

    pub(crate) fn buckets(&self) -> u64 {
        self.buckets
    }

    /// The most bytes in a value.
    pub fn max_value(&self) -> usize {
        self.max_value.try_into().unwrap_or(usize::MAX)
    }
}

/// The parts of a cache's memory, and the chain that reads them.
#[derive(Clone, Debug)]
pub struct Layout {
    /// How keys are found.
    pub index: Index,
    /// The address of the first bucket.
    pub table: u64,
    /// The bytes in all.
    pub size: u64,
    pub(crate) clock: u64,
    pub(crate) clock_origin: u64,
    pub(crate) state: u64,
    pub(crate) log: u64,
    pub(crate) log_size: u64,
    program: Program,
}

impl Layout {
    /// The sizes of cache that there are, in MiB.
    pub const MEGABYTES: RangeInclusive<u32> = 1..=256 << 10;
    /// The most items in a bucket.
    pub const MAX_CHAIN: usize = 32;

    /// Lays a cache out. `seed` should be random, so that nobody can tell which keys will collide
    /// without asking.
    pub fn new(megabytes: u32, seed: u64) -> io::Result<Self> {
        if !Self::MEGABYTES.contains(&megabytes) {
            return Err(io::Error::other("a cache has from 1 MiB to 256 GiB"));
        }
        let size = u64::from(megabytes) * MIB;
        let index = Index {
            signature: Index::SIGNATURE,
            seed,
            buckets: size / BUCKET_SHARE,
            max_value: MIB.min(size / 16),
        };
        let max_body = index.max_value + LABEL as u64;
        let log_size = size - 8 * index.buckets - max_body - SPARE;
        let constants = [
            ("BUCKETS", index.buckets),
            ("LOG_SIZE", log_size),
            ("MAX_BODY", max_body),
            ("MAX_CHAIN", Self::MAX_CHAIN as u64),
        ];
        let unit = language::compile(include_bytes!("get.fc"), &constants);
        let unit = unit.map_err(io::Error::other)?;
        let address = |name| unit.global(name).map(|symbol| symbol.offset);
        let address = |name| address(name).ok_or_else(|| io::Error::other(name));
        Ok(Self {
            index,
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

    /// What answers the gets of up to `clients` from `memory`, whose [`Clock`](crate::Clock) must
    /// be publishing.
    pub fn service(&self, memory: Memory, clients: usize) -> Service {
        Service {
            program: self.program.clone(),
            memory,
            greeting: self.index.as_bytes().to_vec(),
            clients,
        }
    }
}
