// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of `stats`, and of the commands that list items.

use super::*;

#[track_caller]
fn has(cache: &Cache, command: &str, lines: &str) {
    let reply = exchange(cache, command);
    assert!(reply.ends_with("END"), "{reply}");
    for line in lines.split(", ") {
        assert!(reply.contains(&format!("STAT {line}|")), "{line}: {reply}");
    }
}

#[test]
fn the_counts_follow_the_commands_until_a_reset() {
    let cache = new_cache();
    let commands = "stats detail on|set u:a 0 0 1|1|ms b 1|2|get u:a u:c|mg b|incr b 1|decr c 1|\
        cas b 0 0 1 99|x|touch b 0|delete u:c";
    let written = exchange(&cache, commands).replace('|', "\r\n").len() + 2;
    let counts = format!(
        "cmd_get 3, get_hits 2, get_misses 1, cmd_set 3, total_items 2, curr_items 2, bytes 208, \
         incr_hits 1, decr_misses 1, cas_badval 1, cmd_touch 1, delete_misses 1, \
         bytes_written {written}"
    );
    has(&cache, "stats", &counts);
    has(
        &cache,
        "stats settings",
        "maxbytes 1048576, item_size_max 65536",
    );
    has(&cache, "stats items", "items:1:number 2, items:1:evicted 0");
    has(
        &cache,
        "stats slabs",
        "1:chunk_size 104, 1:used_chunks 2, active_slabs 1",
    );
    has(&cache, "stats sizes", "128 2");
    let detail = exchange(&cache, "stats detail dump");
    assert_eq!(detail, "PREFIX u get 2 hit 1 set 1 del 1|END");
    assert_eq!(exchange(&cache, "stats reset|stats bogus"), "RESET|ERROR");
    has(&cache, "stats", "cmd_get 0, total_items 0, curr_items 2");
}

#[test]
fn dumps_list_the_live_keys_and_escape_them() {
    let cache = new_cache();
    assert_eq!(
        exchange(&cache, "stats items|stats cachedump 1 0"),
        "END|END"
    );
    exchange(
        &cache,
        "ms a/b 2|xy|ms gone 1 T-1|x|ms CkVORA== 1 b T4000000000|x",
    );
    let listed = exchange(&cache, "stats cachedump 1 0|stats cachedump 2 0");
    assert_eq!(listed, "ITEM a/b [2 b; 0 s]|END|END");
    let dump = exchange(&cache, "lru_crawler metadump all");
    let mut lines = Vec::from_iter(dump.lines());
    lines.sort();
    assert!(lines.len() == 3 && lines[0] == "END", "{dump}");
    assert!(lines[2].starts_with("key=a%2Fb exp=-1 la="), "{dump}");
    let expiry = lines[1].strip_prefix("key=%0AEND exp=").unwrap();
    assert!(expiry[..10].parse::<u64>().unwrap().abs_diff(4_000_000_000) < 600);
}
