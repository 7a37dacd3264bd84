// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that list items: `lru_crawler metadump` and `stats cachedump`.

use std::io::{self, Write};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::Cache;
use super::command::{CommandTime, MALFORMED, number};
use crate::{Item, ItemSummary, Key};

/// The slab class under which the log is reported, although it holds items of every size.
pub(super) const SLAB_CLASS: u8 = 1;
/// The number of buckets that are read each time that the store is locked.
const BUCKET_BATCH: u64 = 256;
/// The bytes that a URI escapes (RFC 3986, section 2.3).
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Iterates over all items. Other commands may run meanwhile, and each key that they do not change
/// appears exactly once.
pub(super) fn items(cache: &Cache) -> impl Iterator<Item = ItemSummary> {
    let buckets = cache.store().layout().info.buckets;
    (0..buckets.div_ceil(BUCKET_BATCH)).flat_map(move |batch| {
        let (store, now) = (cache.store(), cache.clock.now());
        let range = batch * BUCKET_BATCH..buckets.min((batch + 1) * BUCKET_BATCH);
        Vec::from_iter(range.flat_map(|bucket| store.list(bucket, now)))
    })
}

/// Formats the fields that `me` and `metadump` share. The caller supplies the expiry and the access
/// time, which are relative for `me` and absolute for `metadump`.
pub(super) fn fields(item: &ItemSummary, expiry: &str, accessed: u64) -> String {
    let fetched = if item.metadata.fetched { "yes" } else { "no" };
    let ItemSummary { unique, size, .. } = item;
    format!("exp={expiry} la={accessed} cas={unique} fetch={fetched} cls={SLAB_CLASS} size={size}")
}

pub(super) fn metadump(
    cache: &Cache,
    classes: &[u8],
    when: CommandTime,
    out: &mut impl Write,
) -> io::Result<()> {
    let numbers = classes.split(|byte| *byte == b',').map(number::<u8>);
    let wanted = match (classes, numbers.collect::<Result<Vec<_>, _>>()) {
        (b"all" | b"hash", _) => true,
        (_, Ok(numbers)) => numbers.contains(&SLAB_CLASS),
        (_, Err(_)) => return out.write_all(b"BADCLASS invalid class id\r\n"),
    };
    for item in items(cache).take_while(|_| wanted) {
        let expiry = match item.expiry {
            Item::NEVER_EXPIRES => "-1".into(),
            time => when.date_at(time).to_string(),
        };
        let fields = fields(&item, &expiry, when.date_at(item.metadata.accessed));
        let key = percent_encode(item.key.bytes(), ESCAPED);
        // Memcached ends these lines with no carriage return.
        writeln!(out, "key={key} {fields}")?;
    }
    out.write_all(b"END\r\n")
}

pub(super) fn cachedump(
    cache: &Cache,
    words: &[&[u8]],
    when: CommandTime,
    out: &mut impl Write,
) -> io::Result<()> {
    let numbers = Vec::from_iter(words.iter().take(3).map(|word| number(word)));
    let limit = match numbers[..] {
        [Ok(class), Ok(_)] if class != usize::from(SLAB_CLASS) => 0,
        [Ok(_), Ok(0)] => usize::MAX,
        [Ok(_), Ok(limit)] => limit,
        _ => return write!(out, "{MALFORMED}\r\n"),
    };
    // This format cannot escape a key, so a binary key could be mistaken for further lines.
    let printable = items(cache).filter(|item| Key::new(item.key.bytes()).is_ok());
    for item in printable.take(limit) {
        let expiry = match item.expiry {
            Item::NEVER_EXPIRES => 0,
            time => when.date_at(time),
        };
        out.write_all(&[b"ITEM ", item.key.bytes()].concat())?;
        write!(out, " [{} b; {expiry} s]\r\n", item.length)?;
    }
    out.write_all(b"END\r\n")
}
