// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The cache's storage: records in a circular log, which a hash table links into one list per
//! bucket.
//!
//! The adapter reads the memory concurrently, and the process may be killed at any instruction.
//! Each change therefore takes effect by a single write of a word, and the memory is valid both
//! before and after that write. A flush consists of many changes, so [`Store::open`] finishes one
//! that was interrupted.

use std::mem::offset_of;

use ferrule_verbs::Memory;
use zerocopy::{FromBytes, IntoBytes};

use crate::clock::Clock;
use crate::item::{BodyHeader, Header, Item, Key, Metadata};
use crate::layout::Layout;

const IN_RANGE: &str = "a store follows only the addresses that it has made";
const HEADER: u64 = size_of::<Header>() as u64;

/// The indices of the words in the array `state` of `get.fc`.
#[derive(Clone, Copy)]
enum State {
    /// The total number of bytes that have been appended to the log.
    Head,
    /// The total number of bytes that have been reclaimed from the log.
    Tail,
    /// The last CAS unique that was assigned.
    Unique,
    /// The time of the latest flush. Every item that is stored before that time expires then.
    Flush,
    /// Nonzero while the flush time has not yet been applied to every item.
    Flushing,
}

/// The error for a value that is longer than the cache allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

/// The occupancy of a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The number of items, including any that have expired but are still linked.
    pub items: u64,
    /// The total size in bytes of the items' records.
    pub bytes: u64,
    /// The number of items that have been evicted since the store was opened or the count was
    /// reset.
    pub evictions: u64,
}

/// The attributes of an item, without its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ItemSummary {
    /// The item's key.
    pub key: Key,
    /// The size in bytes of the value.
    pub length: u32,
    /// The size in bytes of the record.
    pub size: usize,
    /// The CAS unique; see [`Item::unique`].
    pub unique: u64,
    /// The time of expiry; see [`Item::expiry`].
    pub expiry: u64,
    /// The item's state in the text protocol.
    pub metadata: Metadata,
}

/// A record that is linked into its bucket's list.
#[derive(Clone, Copy)]
struct LinkedRecord {
    /// The address of the pointer to the record: the bucket, or the previous record's `next`.
    link: u64,
    address: u64,
    header: Header,
}

/// Reads and changes the items in a cache's memory. Only one store may use that memory at a time.
pub struct Store {
    memory: Memory,
    layout: Layout,
    clock: Clock,
    usage: Usage,
}

fn offset(address: u64) -> usize {
    address.try_into().expect(IN_RANGE)
}

impl Store {
    /// Opens `memory`, which must be zeroed, or have last been used by a store with the same
    /// layout.
    pub fn open(memory: Memory, layout: Layout) -> Self {
        let mut store = Self {
            clock: Clock::open(memory.clone(), &layout),
            memory,
            layout,
            usage: Usage::default(),
        };
        let mut usage = Usage::default();
        if store.state(State::Head) != store.state(State::Tail) {
            for record in (0..store.layout.info.buckets).flat_map(|bucket| store.walk(bucket)) {
                usage.items += 1;
                usage.bytes += record.header.record_size() as u64;
            }
        }
        store.usage = usage;
        if store.state(State::Flushing) != 0 {
            store.flush(store.state(State::Flush), store.clock.now());
        }
        store
    }

    /// Returns the layout of the cache's memory.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Returns the cache's clock.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Resets the count of evictions to zero.
    pub fn reset_evictions(&mut self) {
        self.usage.evictions = 0;
    }

    /// Returns the current occupancy.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    fn word(&self, address: u64) -> u64 {
        self.memory.load(offset(address)).expect(IN_RANGE)
    }

    /// Writes a word with release ordering, so that it becomes visible after every earlier write.
    fn set_word(&self, address: u64, value: u64) {
        self.memory.store(offset(address), value).expect(IN_RANGE);
    }

    fn state(&self, word: State) -> u64 {
        self.word(self.layout.state + 8 * word as u64)
    }

    fn set_state(&self, word: State, value: u64) {
        self.set_word(self.layout.state + 8 * word as u64, value);
    }

    fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        if length > 0 {
            self.memory
                .read(offset(address), &mut bytes)
                .expect(IN_RANGE);
        }
        bytes
    }

    fn read<T: FromBytes + IntoBytes>(&self, address: u64) -> T {
        let mut value = T::new_zeroed();
        (self.memory.read(offset(address), value.as_mut_bytes())).expect(IN_RANGE);
        value
    }

    fn key(&self, header: &Header) -> Key {
        Key::from_record(header, &self.bytes(header.rest, header.rest_size()))
    }

    /// Iterates over a bucket's records, starting with the key that was added last.
    fn walk(&self, bucket: u64) -> impl Iterator<Item = LinkedRecord> {
        let follow = |link| {
            let address = Some(self.word(link)).filter(|address| *address != 0)?;
            Some(LinkedRecord {
                link,
                address,
                header: self.read(address),
            })
        };
        let first = follow(self.layout.table + 8 * bucket);
        std::iter::successors(first, move |record| {
            follow(record.address + offset_of!(Header, next) as u64)
        })
    }

    fn find(&self, key: &Key) -> Option<LinkedRecord> {
        (self.walk(self.layout.info.bucket(key)))
            .find(|record| record.header.head == key.head() && self.key(&record.header) == *key)
    }

    fn body_of(&self, record: &LinkedRecord) -> Vec<u8> {
        self.bytes(record.address + HEADER, record.header.size as usize)
    }

    /// Returns the body of `key`'s record, which is what a get over RDMA would receive.
    pub fn body(&self, key: &Key) -> Option<Vec<u8>> {
        Some(self.body_of(&self.find(key)?))
    }

    /// Returns the item for `key` and its metadata, unless it is absent or has expired at `now`.
    pub fn get(&self, key: &Key, now: u64) -> Option<(Item, Metadata)> {
        self.contents(key, &self.find(key)?, now)
    }

    fn contents(&self, key: &Key, record: &LinkedRecord, now: u64) -> Option<(Item, Metadata)> {
        let body = self.body_of(record);
        let item = self.layout.info.decode_item(key, &body, now)?;
        Some((item, Metadata::decode(record.header.metadata)))
    }

    /// Replaces the metadata of `key`'s item in place, without moving the item in the log.
    pub fn set_metadata(&mut self, key: &Key, metadata: Metadata) {
        if let Some(record) = self.find(key) {
            let address = record.address + offset_of!(Header, metadata) as u64;
            self.set_word(address, metadata.encode());
        }
    }

    /// Iterates over the items in `bucket` that have not expired at the time `now`.
    pub fn list(&self, bucket: u64, now: u64) -> impl Iterator<Item = ItemSummary> {
        self.walk(bucket).filter_map(move |record| {
            let body_header = self.read::<BodyHeader>(record.address + HEADER);
            (now < body_header.deadline).then(|| ItemSummary {
                key: self.key(&record.header),
                length: body_header.length,
                size: record.header.record_size(),
                unique: body_header.unique,
                expiry: body_header.expiry,
                metadata: Metadata::decode(record.header.metadata),
            })
        })
    }

    /// Returns the access time of the oldest record in the log, or `None` if the log is empty.
    pub fn oldest_access(&self) -> Option<u64> {
        let tail = self.state(State::Tail);
        (tail != self.state(State::Head)).then(|| {
            let (address, _) = self.locate(tail);
            // A zero word marks the end of the log, where the next record is at the start.
            let wraps = self.word(address) == 0;
            let header: Header = self.read(if wraps { self.layout.log } else { address });
            Metadata::decode(header.metadata).accessed
        })
    }

    /// Allocates a new CAS unique.
    pub fn unique(&mut self) -> u64 {
        let unique = self.state(State::Unique) + 1;
        self.set_state(State::Unique, unique);
        unique
    }

    fn subtract_usage(&mut self, record: &LinkedRecord) {
        self.usage.items -= 1;
        self.usage.bytes -= record.header.record_size() as u64;
    }

    fn unlink(&mut self, record: &LinkedRecord) {
        self.set_word(record.link, record.header.next);
        self.subtract_usage(record);
    }

    /// Removes the item for `key`, if there is one.
    pub fn remove(&mut self, key: &Key) {
        if let Some(record) = self.find(key) {
            self.unlink(&record);
        }
    }

    /// Returns the address of `position` in the log, and the number of bytes from there to the end
    /// of the log's buffer.
    fn locate(&self, position: u64) -> (u64, u64) {
        let within = position % self.layout.log_size;
        (self.layout.log + within, self.layout.log_size - within)
    }

    /// Returns the number of bytes that would be free after appending a record of `size` bytes, or
    /// `None` if it would not fit. A record never wraps around the end of the buffer.
    fn free_after(&self, size: u64) -> Option<u64> {
        let head = self.state(State::Head);
        let (_, room) = self.locate(head);
        let needed = if size <= room { size } else { room + size };
        (self.layout.log_size - (head - self.state(State::Tail))).checked_sub(needed)
    }

    /// Appends a record, which must fit, and links it in place of any earlier record for `key`.
    fn append(&mut self, key: &Key, item: &Item, metadata: Metadata, now: u64) {
        let deadline = match self.state(State::Flush) {
            flush if now < flush => item.expiry.min(flush),
            _ => item.expiry,
        };
        let (size, mut head) = (item.record_size(key) as u64, self.state(State::Head));
        let (address, room) = self.locate(head);
        if size > room {
            // A zero word marks the rest of the buffer as unused. No record starts with one,
            // because no key is empty.
            self.set_word(address, 0);
            head += room;
        }
        let (bucket, old) = (self.layout.info.bucket(key), self.find(key));
        if old.is_none() {
            let last = self.walk(bucket).nth(Layout::MAX_BUCKET_ITEMS - 1);
            if let Some(last) = last {
                self.unlink(&last);
                self.usage.evictions += 1;
            }
        }
        let first = self.layout.table + 8 * bucket;
        let (link, next) = old.map_or((first, self.word(first)), |old| (old.link, old.header.next));
        let (address, _) = self.locate(head);
        let seed = self.layout.info.seed;
        let record = item.record(key, seed, [address, next], deadline, metadata);
        self.memory.write(offset(address), &record).expect(IN_RANGE);
        self.set_state(State::Head, head + size);
        self.set_word(link, address);
        if let Some(old) = old {
            self.subtract_usage(&old);
        }
        self.usage.items += 1;
        self.usage.bytes += size;
    }

    /// Returns the size of the record or the unused space at `position` in the log. If that is a
    /// record that is still linked, it is returned too, with its key.
    fn read_log(&self, position: u64) -> (u64, Option<(Key, LinkedRecord)>) {
        let (address, room) = self.locate(position);
        if self.word(address) == 0 {
            return (room, None);
        }
        let header: Header = self.read(address);
        let key = self.key(&header);
        let record = self.find(&key).filter(|record| record.address == address);
        (header.record_size() as u64, Some(key).zip(record))
    }

    /// Reclaims records from the tail of the log until a record of `size` bytes fits.
    ///
    /// While live items fill at most half of the log, a live item is moved to the head instead of
    /// being evicted. Some space is always kept free, so that the move overwrites nothing.
    fn make_room(&mut self, size: u64, now: u64) {
        let (log_size, first_head) = (self.layout.log_size, self.state(State::Head));
        let longest = self.layout.info.max_value() as u64 + 512;
        while self.free_after(size).is_none_or(|free| free < 2 * longest) {
            let tail = self.state(State::Tail);
            let (length, current) = self.read_log(tail);
            if let Some((key, record)) = current {
                let may_move = self.usage.bytes + size <= log_size / 2
                    && tail < first_head
                    && self.free_after(length).is_some();
                match self.contents(&key, &record, now) {
                    Some((item, metadata)) if may_move => self.append(&key, &item, metadata, now),
                    item => {
                        self.unlink(&record);
                        self.usage.evictions += u64::from(item.is_some());
                    }
                }
            }
            self.set_state(State::Tail, tail + length);
        }
    }

    /// Stores `item` and `metadata` under `key`, evicting other items if necessary.
    pub fn put(
        &mut self,
        key: &Key,
        item: &Item,
        metadata: Metadata,
        now: u64,
    ) -> Result<(), TooLarge> {
        if item.value.len() > self.layout.info.max_value() {
            return Err(TooLarge);
        }
        self.make_room(item.record_size(key) as u64, now);
        self.append(key, item, metadata, now);
        Ok(())
    }

    /// Makes every item that is stored before the time `at` expire by then. This replaces any
    /// earlier flush whose time has not come.
    pub fn flush(&mut self, at: u64, now: u64) {
        self.set_state(State::Flush, at);
        self.set_state(State::Flushing, 1);
        let (mut position, end) = (self.state(State::Tail), self.state(State::Head));
        while position < end {
            let (length, current) = self.read_log(position);
            if let Some((key, record)) = current {
                // A get over RDMA sees only the item's body, so each item is rewritten with the new
                // deadline.
                let contents = (now < at).then(|| self.contents(&key, &record, now));
                let deadline = || self.read::<BodyHeader>(record.address + HEADER).deadline;
                match contents.flatten() {
                    Some((item, metadata)) if deadline() != item.expiry.min(at) => {
                        // The item has been stored before, so it cannot be too large.
                        let _ = self.put(&key, &item, metadata, now);
                    }
                    Some(_) => {}
                    None => self.unlink(&record),
                }
            }
            position = self.state(State::Tail).max(position + length);
        }
        self.set_state(State::Flushing, 0);
    }
}
