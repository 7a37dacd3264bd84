// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the hash table and the log.

use std::collections::HashMap;

use fastrand::Rng;
use ferrule_kv::{Item, Key, Layout, Metadata, Store, TooLarge, Usage};
use ferrule_verbs::Memory;

/// Returns an empty cache of 1 MiB.
fn new_store() -> (Store, Memory) {
    let (layout, memory) = (Layout::new(1, 1).unwrap(), Memory::new(1 << 20).unwrap());
    (Store::open(memory.clone(), layout), memory)
}

/// Shorthands for the tests that have no interest in an item's metadata.
trait StoreExt {
    fn set(&mut self, key: &Key, item: Item, now: u64) -> Result<(), TooLarge>;
    fn item(&self, key: &Key, now: u64) -> Option<Item>;
}

impl StoreExt for Store {
    fn set(&mut self, key: &Key, item: Item, now: u64) -> Result<(), TooLarge> {
        self.put(key, &item, Metadata::new(now), now)
    }

    fn item(&self, key: &Key, now: u64) -> Option<Item> {
        self.get(key, now).map(|(item, _)| item)
    }
}

fn key(number: usize) -> Key {
    Key::new(format!("{number:0width$}", width = number % 7 * 40).as_bytes()).unwrap()
}

fn item(length: usize, unique: u64) -> Item {
    Item {
        value: vec![unique.to_le_bytes()[0]; length],
        flags: 7,
        unique,
        expiry: Item::NEVER_EXPIRES,
    }
}

/// Applies random changes to a store and to a `HashMap`, and compares them. Unless `may_evict` is
/// true, nothing may be evicted, however often the log wraps around.
fn agrees_with_a_map(seed: u64, keys: usize, may_evict: bool) {
    let ((mut store, memory), mut map) = (new_store(), HashMap::new());
    let (mut rng, mut evictions) = (Rng::with_seed(seed), 0);
    for step in 0..4000 {
        // Low numbers change often, and high ones hardly ever.
        let number = rng
            .usize(..keys)
            .min(rng.usize(..keys))
            .min(rng.usize(..keys));
        match rng.u8(..100) {
            0 => {
                let usage = store.usage();
                evictions += usage.evictions;
                store = Store::open(memory.clone(), store.layout().clone());
                assert_eq!(
                    store.usage(),
                    Usage {
                        evictions: 0,
                        ..usage
                    }
                );
            }
            1..10 => {
                store.remove(&key(number));
                map.remove(&number);
            }
            _ => {
                let longest = if number == 0 { 65_536 } else { 3000 };
                let item = item(rng.usize(..=longest), step);
                store.set(&key(number), item.clone(), 0).unwrap();
                assert_eq!(store.item(&key(number), 0).as_ref(), Some(&item));
                map.insert(number, item);
            }
        }
    }
    let found = (0..keys).filter_map(|number| Some((number, store.item(&key(number), 0)?)));
    let found = HashMap::<_, _>::from_iter(found);
    assert!(
        found
            .iter()
            .all(|(number, item)| map.get(number) == Some(item))
    );
    assert_eq!(store.usage().items, found.len() as u64);
    evictions += store.usage().evictions;
    assert_eq!(
        (found.len() < map.len(), evictions > 0),
        (may_evict, may_evict)
    );
}

#[test]
fn random_changes_agree_with_a_map() {
    for seed in 0..2 {
        agrees_with_a_map(seed, 150, false);
        agrees_with_a_map(seed, 3000, true);
    }
}

#[test]
fn the_oldest_items_are_evicted_and_most_of_the_memory_is_used() {
    let (mut store, _) = new_store();
    (0..3000).for_each(|number| store.set(&key(number), item(1000, 0), 0).unwrap());
    let kept = Vec::from_iter((0..3000).map(|number| store.item(&key(number), 0).is_some()));
    assert!(kept.is_sorted() && !kept[0]);
    assert!((700_000..1 << 20).contains(&store.usage().bytes));
    assert_eq!(store.set(&key(1), item(65_537, 0), 0), Err(TooLarge));
}

#[test]
fn items_expire_by_themselves_and_by_a_flush() {
    let (mut store, _) = new_store();
    let put = |store: &mut Store, number, expiry, now| {
        store
            .set(
                &key(number),
                Item {
                    expiry,
                    ..item(1, 0)
                },
                now,
            )
            .unwrap();
    };
    put(&mut store, 0, 10, 0);
    put(&mut store, 1, 99, 0);
    store.flush(20, 5);
    put(&mut store, 2, 99, 19);
    put(&mut store, 3, 99, 20);
    let alive = |store: &Store, now| [0, 1, 2, 3].map(|n| store.item(&key(n), now).is_some());
    assert_eq!(alive(&store, 9), [true; 4]);
    assert_eq!(alive(&store, 19), [false, true, true, true]);
    assert_eq!(alive(&store, 20), [false, false, false, true]);
    store.flush(30, 30);
    assert_eq!((alive(&store, 0), store.usage().items), ([false; 4], 0));
}

#[test]
fn a_delayed_flush_reaches_the_items_that_it_has_to_move() {
    for changes in (400..700).step_by(30) {
        let (mut store, _) = new_store();
        for number in (1..=100).chain([0].repeat(changes)) {
            store.set(&key(number), item(1000, 0), 0).unwrap();
        }
        store.flush(20, 5);
        let alive = |now| {
            (0..=100)
                .filter_map(|number| store.item(&key(number), now))
                .count()
        };
        assert_eq!((alive(19), alive(20)), (101, 0));
    }
}

#[test]
fn a_later_flush_cancels_one_whose_time_has_not_come() {
    let (mut store, _) = new_store();
    let short = Item {
        expiry: 40,
        ..item(1, 0)
    };
    store.set(&key(0), short.clone(), 0).unwrap();
    store.set(&key(1), item(1, 0), 0).unwrap();
    store.flush(20, 5);
    store.flush(50, 6);
    assert_eq!(store.item(&key(0), 39), Some(short));
    let alive = |now| [0, 1].map(|number| store.item(&key(number), now).is_some());
    assert_eq!([alive(49), alive(50)], [[false, true], [false, false]]);
}

#[test]
fn a_body_that_is_torn_or_another_keys_is_a_miss() {
    let (mut store, _) = new_store();
    store.set(&key(1), item(20, 1), 0).unwrap();
    let (info, body) = (store.layout().info, store.body(&key(1)).unwrap());
    assert_eq!(
        Layout::new(1, 2)
            .unwrap()
            .info
            .decode_item(&key(1), &body, 0),
        None
    );
    assert_eq!(info.decode_item(&key(1), &body, 0), Some(item(20, 1)));
    assert_eq!(info.decode_item(&key(8), &body, 0), None);
    for byte in 0..body.len() {
        let mut torn = body.clone();
        torn[byte] ^= 1;
        assert_eq!(info.decode_item(&key(1), &torn, 0), None);
        assert_eq!(info.decode_item(&key(1), &body[..byte], 0), None);
    }
}

#[test]
fn every_size_of_cache_has_a_layout() {
    let (least, most) = (1, 256 << 10);
    let sizes = [least - 1, least, 3, 64, most, most + 1];
    let has_one = sizes.map(|megabytes| Layout::new(megabytes, 0).is_ok());
    assert_eq!(has_one, [false, true, true, true, true, false]);
}
