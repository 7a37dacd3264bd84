// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keys and items, and how they are stored.
//!
//! An item is stored as a *record*: a [`Header`], a *body*, and the rest of a long key. The body is
//! a `BodyHeader` and the value, and is what a get over RDMA returns. Once a record has been
//! written, only the header's `next` pointer and its [`Metadata`] change.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh64::{Xxh64, xxh64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The size of a key's *head*, which is the part in the [`Header`]. It includes the length byte.
pub(crate) const HEAD_SIZE: usize = 24;
/// The size of each *piece* of the rest of a key. The chain compares one piece at a time.
const PIECE_SIZE: usize = 48;

/// Returns this machine's date, in milliseconds since 1970. Expiry uses a [`Clock`](crate::Clock)
/// instead.
pub fn unix_millis() -> u64 {
    let time = SystemTime::now().duration_since(UNIX_EPOCH);
    time.map_or(0, |time| time.as_millis().try_into().unwrap_or(u64::MAX))
}

/// A valid key in its stored form: a length byte and the key, padded with zeros to a head and a
/// whole number of pieces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(Vec<u8>);

impl Key {
    /// The maximum length of a key in bytes.
    pub const MAX: usize = 250;
    /// The maximum size in bytes of a key's stored form.
    pub(crate) const MAX_STORED: usize = HEAD_SIZE + 5 * PIECE_SIZE;

    /// Validates a key for the text protocol, in which it cannot contain a space or a line feed.
    pub fn new(bytes: &[u8]) -> io::Result<Self> {
        if bytes.iter().any(|byte| b" \n".contains(byte)) {
            let why = "a key has no space or line feed";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        Self::binary(bytes)
    }

    /// Validates a key that may contain any bytes, as with the flag `b` of the meta commands.
    pub fn binary(bytes: &[u8]) -> io::Result<Self> {
        let valid = (1..=Self::MAX).contains(&bytes.len());
        let why = "a key has 1 to 250 bytes";
        let length = (u8::try_from(bytes.len()).ok().filter(|_| valid))
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        let mut stored = [&[length], bytes].concat();
        let rest = stored.len().saturating_sub(HEAD_SIZE);
        stored.resize(HEAD_SIZE + rest.next_multiple_of(PIECE_SIZE), 0);
        Ok(Self(stored))
    }

    /// Reassembles a stored key from a record's header and the pieces in `rest`.
    pub(crate) fn from_record(header: &Header, rest: &[u8]) -> Self {
        Self([&header.head, rest].concat())
    }

    /// Returns the key itself, without the length byte and the padding.
    pub fn bytes(&self) -> &[u8] {
        &self.0[1..=usize::from(self.0[0])]
    }

    /// Returns the stored form, with which a get over RDMA ends its request.
    pub(crate) fn stored(&self) -> &[u8] {
        &self.0
    }

    /// Returns the head of the stored form, which is kept in a record's [`Header`].
    pub fn head(&self) -> &[u8] {
        &self.0[..HEAD_SIZE]
    }

    /// Returns the pieces of the stored form that follow the head.
    pub(crate) fn rest(&self) -> &[u8] {
        &self.0[HEAD_SIZE..]
    }

    pub(crate) fn hash(&self, seed: u64) -> u64 {
        xxh64(&self.0, seed)
    }
}

/// The header of a record. Corresponds to `struct item` in `get.fc`, up to its `body`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// The head of the key.
    pub head: [u8; HEAD_SIZE],
    /// The address of the next record in the bucket, or 0.
    pub next: u64,
    /// The address of the rest of the key.
    pub rest: u64,
    /// The size in bytes of the body.
    pub size: u32,
    /// The number of pieces in the rest of the key.
    pub pieces: u32,
    /// The item's [`Metadata`], packed into one word so that it can be replaced atomically.
    pub metadata: u64,
}

/// The state that the text protocol keeps about an item's use. Gets over RDMA neither see nor
/// change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The time at which the item was last stored or read.
    pub accessed: u64,
    /// True if the item has been read since it was stored.
    pub fetched: bool,
    /// True if the item has been invalidated. It is still served until a client replaces it.
    pub stale: bool,
    /// True if a client has been sent the flag `W`, which tells it to replace the item.
    pub recaching: bool,
}

impl Metadata {
    /// Returns the metadata of an item that is stored at the time `now`.
    pub fn new(now: u64) -> Self {
        Self {
            accessed: now,
            ..Self::default()
        }
    }

    pub(crate) fn encode(self) -> u64 {
        let bit = |set, shift| u64::from(set) << shift;
        (self.accessed << 3) | bit(self.fetched, 2) | bit(self.stale, 1) | bit(self.recaching, 0)
    }

    pub(crate) fn decode(word: u64) -> Self {
        Self {
            accessed: word >> 3,
            fetched: word & 4 != 0,
            stale: word & 2 != 0,
            recaching: word & 1 != 0,
        }
    }
}

impl Header {
    pub(crate) fn rest_size(&self) -> usize {
        self.pieces as usize * PIECE_SIZE
    }

    /// Returns the size in bytes of the record that starts with this header.
    pub(crate) fn record_size(&self) -> usize {
        record_size(self.size as usize, self.rest_size())
    }
}

fn record_size(body: usize, rest: usize) -> usize {
    size_of::<Header>() + body.next_multiple_of(8) + rest
}

/// The part of a body that precedes the value.
#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct BodyHeader {
    /// A checksum of the key and the rest of the body, which detects a torn body, or the body of
    /// another key.
    checksum: u64,
    /// The time from which the item is a miss: its expiry, or that of a delayed flush if sooner.
    pub(crate) deadline: u64,
    pub(crate) expiry: u64,
    pub(crate) unique: u64,
    flags: u32,
    pub(crate) length: u32,
}

/// The size in bytes of the part of a body that precedes the value.
pub(crate) const BODY_HEADER_SIZE: usize = size_of::<BodyHeader>();

/// Returns the checksum of a body. Without knowing `seed`, a client cannot craft a value that
/// contains a valid body.
fn checksum(key: &Key, seed: u64, body: &[u8]) -> u64 {
    let mut sum = Xxh64::new(seed);
    sum.update(key.stored());
    sum.update(&body[size_of::<u64>()..]);
    sum.digest()
}

/// A cached value and its attributes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Item {
    /// The value's bytes.
    pub value: Vec<u8>,
    /// The opaque flags that the client stored with the value.
    pub flags: u32,
    /// The CAS unique, which a `cas` command must quote to replace the item.
    pub unique: u64,
    /// The time at which the item expires, by the server's [`Clock`](crate::Clock).
    pub expiry: u64,
}

impl Item {
    /// The expiry of an item that never expires.
    pub const NEVER_EXPIRES: u64 = u64::MAX;

    pub(crate) fn decode(key: &Key, seed: u64, body: &[u8], now: u64) -> Option<Self> {
        let (body_header, value) = BodyHeader::read_from_prefix(body).ok()?;
        let is_intact = body_header.checksum == checksum(key, seed, body);
        (is_intact && now < body_header.deadline).then(|| Self {
            value: value.to_vec(),
            flags: body_header.flags,
            unique: body_header.unique,
            expiry: body_header.expiry,
        })
    }

    /// Returns the size in bytes of the item's record.
    pub(crate) fn record_size(&self, key: &Key) -> usize {
        record_size(BODY_HEADER_SIZE + self.value.len(), key.rest().len())
    }

    /// Encodes the record that is to be stored at `address`, with `next` as its successor in the
    /// bucket. The value must not exceed the layout's maximum size.
    pub(crate) fn record(
        &self,
        key: &Key,
        seed: u64,
        [address, next]: [u64; 2],
        deadline: u64,
        metadata: Metadata,
    ) -> Vec<u8> {
        let short = |count: usize| count.try_into().unwrap_or(u32::MAX);
        let rest = self.record_size(key) - key.rest().len();
        let mut header = Header {
            next,
            metadata: metadata.encode(),
            rest: address + rest as u64,
            size: short(BODY_HEADER_SIZE + self.value.len()),
            pieces: short(key.rest().len() / PIECE_SIZE),
            ..Header::default()
        };
        header.head.copy_from_slice(key.head());
        let body_header = BodyHeader {
            checksum: 0,
            deadline,
            expiry: self.expiry,
            unique: self.unique,
            flags: self.flags,
            length: short(self.value.len()),
        };
        let mut record = [header.as_bytes(), body_header.as_bytes(), &self.value].concat();
        let body = &mut record[size_of::<Header>()..];
        let sum = checksum(key, seed, body);
        body[..size_of::<u64>()].copy_from_slice(sum.as_bytes());
        record.resize(rest, 0);
        record.extend(key.rest());
        record
    }
}
