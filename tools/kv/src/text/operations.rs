// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The operations on the store that the classic commands and the meta commands share.

use super::Cache;
use super::counters::{Counter, KeyEvent};
use crate::{Item, Key, Metadata, Store, TooLarge};

/// A command's data block, which is empty if it has none. It is an error if the block was too
/// large, and has been skipped.
pub(super) type DataBlock = Result<Vec<u8>, TooLarge>;

/// The mode of a storage command, which is named after the classic command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Set,
    Add,
    Replace,
    Append,
    Prepend,
}

/// The conditions and the attributes of a command that reads or changes an item.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    /// The client's flags for the new item.
    pub(super) flags: u32,
    /// The new expiry.
    pub(super) expiry: Option<u64>,
    /// The CAS unique that the existing item must have.
    pub(super) compare: Option<u64>,
    /// The new item's CAS unique, if the client chooses it.
    pub(super) unique: Option<u64>,
    /// If this is set, a missing item is created with this expiry.
    pub(super) create: Option<u64>,
    /// If true, a deletion, or a store whose CAS unique is out of date, leaves a stale item.
    pub(super) invalidate: bool,
    /// If true, a read updates neither the item's access time nor its `fetched` flag.
    pub(super) no_bump: bool,
    /// If this is set, a reader may win the right to recache an item that is new, is stale, or
    /// expires before this time.
    pub(super) recache_before: Option<u64>,
}

impl Options {
    fn new_item(&self, store: &mut Store, value: Vec<u8>, expiry: Option<u64>) -> Item {
        Item {
            value,
            flags: self.flags,
            unique: self.new_unique(store),
            expiry: expiry.unwrap_or(Item::NEVER_EXPIRES),
        }
    }

    fn new_unique(&self, store: &mut Store) -> u64 {
        self.unique.unwrap_or_else(|| store.unique())
    }

    fn check_unique(&self, old: &Item) -> Result<(), Refusal> {
        match self.compare {
            Some(unique) if unique != old.unique => Err(Refusal::Exists),
            _ => Ok(()),
        }
    }
}

/// The change that `incr`, `decr` or `ma` makes to a number.
#[derive(Clone, Copy, Debug)]
pub(super) enum Delta {
    Increment(u64),
    Decrement(u64),
}

/// The reason why a command has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NotStored,
    Exists,
    NotFound,
    TooLarge,
    NotNumeric,
}

impl From<TooLarge> for Refusal {
    fn from(TooLarge: TooLarge) -> Self {
        Self::TooLarge
    }
}

impl Refusal {
    /// Returns the reply of a classic command. Meta commands use the same replies for errors.
    pub(super) fn reply(self) -> &'static str {
        match self {
            Self::NotStored => "NOT_STORED",
            Self::Exists => "EXISTS",
            Self::NotFound => "NOT_FOUND",
            Self::TooLarge => "SERVER_ERROR object too large for cache",
            Self::NotNumeric => "CLIENT_ERROR cannot increment or decrement non-numeric value",
        }
    }
}

/// The result of a read that has found or created an item.
pub(super) struct Found {
    pub(super) item: Item,
    /// The item's expiry before this read.
    pub(super) old_expiry: u64,
    /// The item's metadata before this read.
    pub(super) metadata: Metadata,
    /// True if this client has won the right to recache the item.
    pub(super) won: bool,
}

impl Cache {
    /// Stores a value, and returns the key's new item.
    pub(super) fn write(
        &self,
        key: &Key,
        value: DataBlock,
        mode: Mode,
        options: Options,
        now: u64,
    ) -> Result<Item, Refusal> {
        self.statistics.count(Counter::CmdSet);
        self.statistics.count_prefix(key, KeyEvent::Set);
        let outcome = write(&mut self.store(), key, value, mode, options, now);
        match outcome {
            Ok(_) => self.statistics.count(Counter::TotalItems),
            Err(Refusal::Exists) => self.statistics.count(Counter::CasBadval),
            Err(Refusal::NotFound) => self.statistics.count(Counter::CasMisses),
            Err(Refusal::TooLarge) => self.statistics.count(Counter::StoreTooLarge),
            Err(_) => {}
        }
        if outcome.is_ok() && options.compare.is_some() {
            self.statistics.count(Counter::CasHits);
        }
        outcome
    }

    /// Returns the item for `key`, and records that it has been read.
    pub(super) fn read(&self, key: &Key, options: Options, now: u64) -> Option<Found> {
        let mut store = self.store();
        let old = store.get(key, now);
        let hit = old.is_some();
        self.statistics
            .count_prefix(key, if hit { KeyEvent::Hit } else { KeyEvent::Miss });
        self.statistics.count(match (options.expiry, hit) {
            (None, true) => Counter::GetHits,
            (None, false) => Counter::GetMisses,
            (Some(_), true) => Counter::TouchHits,
            (Some(_), false) => Counter::TouchMisses,
        });
        let (mut item, metadata) = old.or_else(|| {
            let item = options.new_item(&mut store, Vec::new(), Some(options.create?));
            Some((item, Metadata::new(now)))
        })?;
        let old_expiry = item.expiry;
        let due = |before| !hit || metadata.stale || old_expiry < before;
        let won = !metadata.recaching && options.recache_before.is_some_and(due);
        let mut new_metadata = metadata;
        new_metadata.recaching |= won;
        if !options.no_bump {
            (new_metadata.accessed, new_metadata.fetched) = (now, true);
        }
        if hit {
            item.expiry = options.expiry.unwrap_or(old_expiry);
        }
        match hit && options.expiry.is_none() {
            true => store.set_metadata(key, new_metadata),
            false => store.put(key, &item, new_metadata, now).ok()?,
        }
        Some(Found {
            item,
            old_expiry,
            metadata,
            won,
        })
    }

    /// Removes an item. With `emptied` or `options.invalidate`, it is replaced by an empty or a
    /// stale item instead.
    pub(super) fn delete(
        &self,
        key: &Key,
        options: Options,
        emptied: bool,
        now: u64,
    ) -> Result<(), Refusal> {
        let mut store = self.store();
        self.statistics.count_prefix(key, KeyEvent::Delete);
        let Some((old, mut metadata)) = store.get(key, now) else {
            // The key may still have an expired record, which is unlinked here.
            store.remove(key);
            self.statistics.count(Counter::DeleteMisses);
            return Err(Refusal::NotFound);
        };
        (options.check_unique(&old))
            .inspect_err(|_| self.statistics.count(Counter::DeleteMisses))?;
        self.statistics.count(Counter::DeleteHits);
        let item = if emptied {
            metadata = Metadata::new(now);
            options.new_item(&mut store, Vec::new(), options.expiry)
        } else if options.invalidate {
            Item {
                unique: options.new_unique(&mut store),
                expiry: options.expiry.unwrap_or(old.expiry),
                ..old
            }
        } else {
            store.remove(key);
            return Ok(());
        };
        (metadata.stale, metadata.recaching) = (options.invalidate, false);
        Ok(store.put(key, &item, metadata, now)?)
    }

    /// Increments or decrements a decimal value, and returns the new item. An item that
    /// `options.create` creates has the value `initial`.
    pub(super) fn apply_delta(
        &self,
        key: &Key,
        change: Delta,
        initial: u64,
        options: Options,
        now: u64,
    ) -> Result<Item, Refusal> {
        let mut store = self.store();
        let [hits, misses] = match change {
            Delta::Increment(_) => [Counter::IncrHits, Counter::IncrMisses],
            Delta::Decrement(_) => [Counter::DecrHits, Counter::DecrMisses],
        };
        let (old, metadata) = store.get(key, now).unzip();
        let item = match (old, options.create) {
            (None, None) => {
                self.statistics.count(misses);
                return Err(Refusal::NotFound);
            }
            (None, expiry) => options.new_item(&mut store, initial.to_string().into(), expiry),
            (Some(old), _) => {
                options.check_unique(&old)?;
                let text = String::from_utf8_lossy(&old.value);
                let number: u64 = text.trim_end().parse().map_err(|_| Refusal::NotNumeric)?;
                let number = match change {
                    Delta::Increment(by) => number.wrapping_add(by),
                    Delta::Decrement(by) => number.saturating_sub(by),
                };
                self.statistics.count(hits);
                Item {
                    value: number.to_string().into(),
                    unique: options.new_unique(&mut store),
                    expiry: options.expiry.unwrap_or(old.expiry),
                    flags: old.flags,
                }
            }
        };
        // A stale item stays stale when its number changes.
        let metadata = Metadata {
            accessed: now,
            ..metadata.unwrap_or_default()
        };
        store.put(key, &item, metadata, now)?;
        Ok(item)
    }
}

fn write(
    store: &mut Store,
    key: &Key,
    value: DataBlock,
    mode: Mode,
    options: Options,
    now: u64,
) -> Result<Item, Refusal> {
    let unconditional = mode == Mode::Set && options.compare.is_none();
    if value.is_err() && unconditional {
        // The client meant to replace the old value, so the cache must not go on serving it.
        store.remove(key);
    }
    let (value, mut metadata) = (value?, Metadata::new(now));
    let old = (!unconditional).then(|| store.get(key, now));
    let item = match (mode, old.flatten()) {
        (Mode::Set | Mode::Replace, None) if options.compare.is_some() => {
            return Err(Refusal::NotFound);
        }
        (Mode::Set | Mode::Add, None) => options.new_item(store, value, options.expiry),
        (Mode::Append | Mode::Prepend, None) if options.create.is_some() => {
            options.new_item(store, value, options.create)
        }
        (_, None) | (Mode::Add, Some(_)) => return Err(Refusal::NotStored),
        (Mode::Set | Mode::Replace, Some((old, old_metadata))) => {
            if options.invalidate && options.compare.is_some_and(|unique| unique < old.unique) {
                (metadata.stale, metadata.recaching) = (true, old_metadata.recaching);
                options.new_item(store, value, Some(old.expiry))
            } else {
                options.check_unique(&old)?;
                options.new_item(store, value, options.expiry)
            }
        }
        (Mode::Append | Mode::Prepend, Some((old, _))) => {
            options.check_unique(&old)?;
            let mut parts = [&old.value[..], &value];
            parts.rotate_left((mode == Mode::Prepend).into());
            Item {
                value: parts.concat(),
                unique: options.new_unique(store),
                ..old
            }
        }
    };
    store.put(key, &item, metadata, now)?;
    Ok(item)
}
