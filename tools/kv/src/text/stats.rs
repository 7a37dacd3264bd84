// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command `stats` and its subcommands, whose statistics have Memcached's names.
//!
//! A report is built in memory and then sent, so that no lock is held while a slow client reads.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use super::command::CommandTime;
use super::counters::{COUNTERS, Counter};
use super::dump::SLAB_CLASS;
use super::{Cache, VERSION, dump, lock};

/// The size in bytes of a slab page in Memcached.
const PAGE: u64 = 1 << 20;
/// The width in bytes of a bin in the histogram of `stats sizes`.
const SIZE_STEP: usize = 32;

#[derive(Default)]
struct Report(Vec<u8>);

impl Report {
    fn add(&mut self, name: impl Display, value: impl Display) {
        self.0.extend(format!("STAT {name} {value}\r\n").bytes());
    }
}

/// Returns the seconds that this process has run in user mode and in the kernel.
fn cpu_times() -> Option<[f64; 2]> {
    let text = std::fs::read_to_string("/proc/self/stat").ok()?;
    // `utime` and `stime` are the fields 14 and 15 of proc_pid_stat(5). Field 2 is the command's
    // name in parentheses, and may contain spaces.
    let mut fields = text.rsplit_once(')')?.1.split_whitespace().skip(11);
    let rate = rustix::param::clock_ticks_per_second() as f64;
    let mut next = || Some(fields.next()?.parse::<f64>().ok()? / rate);
    Some([next()?, next()?])
}

fn general(cache: &Cache, when: CommandTime, report: &mut Report) {
    report.add("pid", std::process::id());
    report.add("uptime", when.now.saturating_sub(cache.started) / 1000);
    report.add("time", when.date / 1000);
    report.add("version", VERSION);
    report.add("pointer_size", usize::BITS);
    if let Some([user, system]) = cpu_times() {
        report.add("rusage_user", format_args!("{user:.6}"));
        report.add("rusage_system", format_args!("{system:.6}"));
    }
    {
        let connections = lock(&cache.connections);
        report.add("max_connections", connections.limit);
        for name in ["curr_connections", "connection_structures", "threads"] {
            report.add(name, connections.open.len());
        }
    }
    // The listener never pauses: a connection beyond the limit is accepted and refused.
    report.add("accepting_conns", 1);
    report.add("listen_disabled_num", 0);
    let count = |counter| cache.statistics.get(counter);
    let gets = count(Counter::GetHits) + count(Counter::GetMisses);
    let touches = count(Counter::TouchHits) + count(Counter::TouchMisses);
    report.add("cmd_get", gets);
    report.add("cmd_touch", touches);
    (COUNTERS.iter()).for_each(|(counter, name)| report.add(name, count(*counter)));
    let store = cache.store();
    report.add("limit_maxbytes", store.layout().size);
    report.add("hash_bytes", 8 * store.layout().info.buckets);
    report.add("bytes", store.usage().bytes);
    report.add("curr_items", store.usage().items);
    report.add("evictions", store.usage().evictions);
}

fn settings(cache: &Cache, report: &mut Report) {
    {
        let connections = lock(&cache.connections);
        report.add("maxconns", connections.limit);
        if let Some((_, address)) = connections.listener {
            report.add("tcpport", address.port());
            report.add("inter", address.ip());
        }
    }
    let store = cache.store();
    report.add("maxbytes", store.layout().size);
    report.add("item_size_max", store.layout().info.max_value());
    let detailed = cache.statistics.detailed.load(Relaxed);
    for (name, value) in [
        ("detail_enabled", if detailed { "yes" } else { "no" }),
        ("stat_key_prefix", ":"),
        ("udpport", "0"),
        ("evictions", "on"),
        ("cas_enabled", "yes"),
        ("flush_enabled", "yes"),
        ("dump_enabled", "yes"),
        ("maxconns_fast", "yes"),
        ("binding_protocol", "ascii"),
        ("auth_enabled_sasl", "no"),
        ("lru_crawler", "no"),
        ("lru_maintainer_thread", "no"),
    ] {
        report.add(name, value);
    }
}

fn items(cache: &Cache, now: u64, report: &mut Report) {
    let store = cache.store();
    let usage = store.usage();
    let Some(oldest) = store.oldest_access().filter(|_| usage.items > 0) else {
        return;
    };
    for (name, value) in [
        ("number", usage.items),
        ("age", now.saturating_sub(oldest) / 1000),
        ("mem_requested", usage.bytes),
        ("evicted", usage.evictions),
        // Storing never fails for lack of memory, because older items are evicted.
        ("outofmemory", 0),
    ] {
        report.add(format_args!("items:{SLAB_CLASS}:{name}"), value);
    }
}

/// Describes the log as a slab class whose chunks have the items' mean size.
fn slabs(cache: &Cache, report: &mut Report) {
    let store = cache.store();
    let (usage, log_size) = (store.usage(), store.layout().log_size);
    if let Some(mean) = usage.bytes.checked_div(usage.items) {
        let count = |counter| cache.statistics.get(counter);
        for (name, value) in [
            ("chunk_size", mean),
            ("chunks_per_page", (PAGE / mean).max(1)),
            ("total_pages", log_size.div_ceil(PAGE)),
            ("total_chunks", log_size / mean),
            ("used_chunks", usage.items),
            ("free_chunks", (log_size / mean).saturating_sub(usage.items)),
            ("get_hits", count(Counter::GetHits)),
            ("cmd_set", count(Counter::CmdSet)),
            ("delete_hits", count(Counter::DeleteHits)),
            ("incr_hits", count(Counter::IncrHits)),
            ("decr_hits", count(Counter::DecrHits)),
            ("cas_hits", count(Counter::CasHits)),
            ("cas_badval", count(Counter::CasBadval)),
            ("touch_hits", count(Counter::TouchHits)),
        ] {
            report.add(format_args!("{SLAB_CLASS}:{name}"), value);
        }
    }
    report.add("active_slabs", u8::from(usage.items > 0));
    report.add("total_malloced", log_size);
}

fn sizes(cache: &Cache, report: &mut Report) {
    let mut histogram = BTreeMap::<usize, u64>::new();
    for item in dump::items(cache) {
        let size = item.size.next_multiple_of(SIZE_STEP);
        *histogram.entry(size).or_default() += 1;
    }
    histogram
        .iter()
        .for_each(|(size, count)| report.add(size, count));
}

fn connections(cache: &Cache, now: u64, report: &mut Report) {
    let connections = lock(&cache.connections);
    let Some((descriptor, address)) = connections.listener else {
        return;
    };
    let listen_addr = format!("tcp:{address}");
    report.add(format_args!("{descriptor}:addr"), &listen_addr);
    report.add(format_args!("{descriptor}:state"), "conn_listening");
    for (descriptor, connection) in &connections.open {
        let idle = now.saturating_sub(connection.activity.last_command.load(Relaxed)) / 1000;
        let state = match connection.activity.busy.load(Relaxed) {
            true => "conn_parse_cmd",
            false => "conn_waiting",
        };
        for (name, value) in [
            ("addr", format!("tcp:{}", connection.peer)),
            ("listen_addr", listen_addr.clone()),
            ("state", state.into()),
            ("secs_since_last_cmd", idle.to_string()),
        ] {
            report.add(format_args!("{descriptor}:{name}"), value);
        }
    }
}

fn prefixes(cache: &Cache, report: &mut Report) {
    for (prefix, [hits, misses, sets, deletes]) in lock(&cache.statistics.prefixes).iter() {
        let gets = hits + misses;
        let counts = format!(" get {gets} hit {hits} set {sets} del {deletes}\r\n");
        let line = [b"PREFIX ", &prefix[..], counts.as_bytes()];
        report.0.extend(line.concat());
    }
}

/// Answers the command `stats`, whose arguments are `words`.
pub(super) fn answer(cache: &Cache, words: &[&[u8]], when: CommandTime) -> Vec<u8> {
    let mut report = Report::default();
    match *words {
        [] => general(cache, when, &mut report),
        [b"settings"] => settings(cache, &mut report),
        [b"items"] => items(cache, when.now, &mut report),
        [b"slabs"] => slabs(cache, &mut report),
        [b"sizes"] => sizes(cache, &mut report),
        [b"conns"] => connections(cache, when.now, &mut report),
        [b"detail", b"dump"] => prefixes(cache, &mut report),
        [b"detail", state @ (b"on" | b"off")] => {
            cache.statistics.detailed.store(state == b"on", Relaxed);
            return b"OK\r\n".into();
        }
        [b"reset"] => {
            cache.statistics.reset();
            cache.store().reset_evictions();
            return b"RESET\r\n".into();
        }
        _ => return b"ERROR\r\n".into(),
    }
    report.0.extend(b"END\r\n");
    report.0
}
