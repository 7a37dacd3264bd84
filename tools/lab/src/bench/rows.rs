// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows of the benchmark, and the choice among them.

use anyhow::{Result, ensure};

use super::row::{Row, Unit};
use super::source::Source::{
    self, Bench, Commands, Guests, Idle, Memcpy, Native, Provider, Sizes, Socket, Tcp, Valgrind,
};
use crate::cli::BenchPart;

const MB_S: Unit = Unit::Speed("MB/s");
const MIB_S: Unit = Unit::Speed("MiB/s");
const MILLIONS: Unit = Unit::Speed("M/s");
const IOPS: Unit = Unit::Speed("IOPS");
const SECONDS: Unit = Unit::Cost("s");
const MICROSECONDS: Unit = Unit::Cost("µs");
const INSTRUCTIONS: Unit = Unit::Cost("instructions");
const BYTES: Unit = Unit::Cost("B");

const ROCE: Source = Guests("pair", "");
const IWARP: Source = Guests("pair", "--mode=iwarp");
const UPSTREAM: &str = "upstream";

/// The message sizes of the `sizes` part, in bytes.
pub(super) const SIZES: [u32; 6] = [64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20];
/// What the `sizes` part measures at each size, and of which operations.
pub(super) const SIZE_MEASURES: [(&str, Unit); 2] =
    [("Bandwidth", MIB_S), ("Latency", MICROSECONDS)];
pub(super) const SIZE_OPERATIONS: [&str; 2] = ["write", "read"];

/// Returns the name of a figure of the `sizes` part.
pub(super) fn size_figure(operation: &str, measure: &str, size: u32) -> String {
    format!("{operation}-{}-{size}", measure.to_lowercase())
}

/// Returns the rows that are in one of `parts` and whose titles contain one of `texts`. An empty
/// list allows any.
pub(super) fn select(parts: &[BenchPart], texts: &[String]) -> Result<Vec<Row>> {
    let matches =
        |row: &Row, text: &String| row.title().to_lowercase().contains(&text.to_lowercase());
    let mut rows = all();
    rows.retain(|row| parts.is_empty() || parts.contains(&row.part));
    for text in texts {
        ensure!(
            rows.iter().any(|row| matches(row, text)),
            "no row's title contains \"{text}\"; --list shows the titles"
        );
    }
    rows.retain(|row| texts.is_empty() || texts.iter().any(|text| matches(row, text)));
    Ok(rows)
}

fn all() -> Vec<Row> {
    let parts = [
        engine, uplinks, transports, provider, bulk, software, wire, scale, erdma, drivers, paging,
        nvme, qos, lab, run, kv, allreduce, sizes,
    ];
    parts.into_iter().flat_map(|part| part()).collect()
}

fn engine() -> Vec<Row> {
    let row = |title, unit, source, name| Row::new(BenchPart::Engine, title, unit, source, name);
    let (engine, threads, scale) = (Bench("engine"), Bench("threads"), Bench("scale"));
    let ratio = |title, name, baseline_title, baseline| {
        row(title, MB_S, engine, name).versus(baseline_title, engine, baseline)
    };
    let count =
        |title, name| row(title, INSTRUCTIONS, Valgrind("instructions"), name).deterministic();
    let growth = |title, unit, name, baseline| {
        row(title, unit, scale, name).versus("the usual number", scale, baseline)
    };
    vec![
        ratio("Engine: write, 1 MiB", "write-1m", "memcpy", "memcpy")
            .floor(0.65)
            .goal(0.85),
        ratio("Engine: read, 1 MiB", "read-1m", "memcpy", "memcpy")
            .floor(0.65)
            .goal(0.85),
        ratio(
            "Engine: write, scattered pages",
            "write-1m-scattered",
            "memcpy",
            "memcpy-scattered",
        )
        .floor(0.5),
        ratio("Engine: write, 64 KiB", "write-64k", "memcpy", "memcpy"),
        ratio(
            "Engine: iWARP write, 64 KiB",
            "iwarp-write-64k",
            "RoCEv2",
            "write-64k",
        )
        .floor(0.5)
        .goal(0.7),
        ratio(
            "Engine: InfiniBand write, 64 KiB",
            "ib-write-64k",
            "RoCEv2",
            "write-64k",
        )
        .floor(0.75)
        .goal(0.9),
        ratio("Engine: 1,000 QPs", "many-qps", "one", "one-qp")
            .floor(0.65)
            .goal(0.85),
        ratio(
            "Engine: 1,000 QPs, one WQE each",
            "many-qps-one-wqe",
            "one",
            "one-qp",
        ),
        row("Engine: write, 64 B", MILLIONS, engine, "write-64"),
        count("Engine: write, 64 B", "write-64-instructions").floor(300.0),
        count(
            "Engine: signaled write, 64 B",
            "write-64-signaled-instructions",
        ),
        row("Engine: two threads", MB_S, threads, "two-threads")
            .versus("one", threads, "one-thread")
            .floor(1.3)
            .goal(1.7),
        row("Engine: memory per QP", BYTES, scale, "qp-bytes").floor(4096.0),
        growth(
            "Engine: 10 times the QPs and MRs",
            SECONDS,
            "time-10x",
            "time-1x",
        )
        .floor(20.0)
        .goal(12.0),
        growth(
            "Engine: 10 times the QPs and MRs",
            BYTES,
            "memory-10x",
            "memory-1x",
        )
        .floor(12.0),
    ]
}

fn uplinks() -> Vec<Row> {
    let source = Bench("uplinks");
    let row = |title, name, baseline_title, baseline| {
        Row::new(BenchPart::Uplinks, title, MB_S, source, name).versus(
            baseline_title,
            source,
            baseline,
        )
    };
    vec![
        row("Uplink: stream", "stream", "the bare socket", "bare-stream")
            .floor(0.3)
            .goal(0.5),
        row("Uplink: shared memory", "shm", "memcpy", "memcpy")
            .floor(0.1)
            .goal(0.3),
        row("Bare ring", "bare-ring", "memcpy", "memcpy"),
        row("Uplink: UDP", "udp", "bare UDP", "bare-udp")
            .floor(0.3)
            .goal(0.5),
    ]
}

fn transports() -> Vec<Row> {
    let source = Bench("transports");
    let row = |title, name| {
        Row::new(BenchPart::Transports, title, MB_S, source, name)
            .versus("memcpy", source, "memcpy")
    };
    vec![
        row("Encode RoCEv2", "roce-encode"),
        row("Decode RoCEv2", "roce-decode"),
        row("Encode iWARP", "iwarp-encode"),
        row("Decode iWARP", "iwarp-decode"),
    ]
}

fn provider() -> Vec<Row> {
    let row = |title, name| {
        Row::new(BenchPart::Provider, title, INSTRUCTIONS, Provider, name).deterministic()
    };
    vec![
        row("Provider: send", "send"),
        row("Provider: write", "write"),
    ]
}

fn bulk() -> Vec<Row> {
    let row = |title, name| {
        let row = Row::new(BenchPart::Bulk, title, MIB_S, ROCE, name);
        row.versus("memcpy", Memcpy, "memcpy").floor(0.4).goal(0.85)
    };
    vec![
        row("Write, 1 MiB", "write-1m"),
        row("Read, 1 MiB", "read-1m"),
    ]
}

fn software() -> Vec<Row> {
    let row = |title, source| Row::new(BenchPart::Software, title, MIB_S, source, "write-64k");
    let rxe = Guests("pair", "--driver=rxe");
    vec![
        row("iWARP write, 64 KiB", IWARP)
            .versus("RoCEv2", ROCE, "write-64k-cm")
            .floor(0.5)
            .goal(0.7),
        row("InfiniBand write, 64 KiB", Guests("pair", "--mode=ib"))
            .versus("RoCEv2", ROCE, "write-64k")
            .floor(0.7)
            .goal(0.9),
        row("Write, 64 KiB", ROCE)
            .versus("rxe", rxe, "write-64k")
            .slow(),
    ]
}

fn wire() -> Vec<Row> {
    let row = |title, options| {
        Row::new(
            BenchPart::Wire,
            title,
            MIB_S,
            Guests("pair", options),
            "write-1m",
        )
    };
    vec![
        row("Two adapters, socket", "--uplink=socket")
            .versus("the bare socket", Socket, "socket")
            .floor(0.1)
            .goal(0.5),
        row("Two adapters, shared memory", "--uplink=shm")
            .versus("memcpy", Memcpy, "memcpy")
            .slow(),
    ]
}

fn scale() -> Vec<Row> {
    let row = |title, unit, source, name| Row::new(BenchPart::Scale, title, unit, source, name);
    vec![
        row("1,000 QPs", MIB_S, ROCE, "many-qps")
            .versus("one", ROCE, "one-qp")
            .slow(),
        row("Idle adapter", Unit::Cost("% of a core"), Idle, "idle-cpu")
            .possibly_zero()
            .floor(1.0),
        row(
            "Adapter's memory per QP",
            Unit::Cost("KiB"),
            Idle,
            "qp-memory",
        )
        .floor(4.0),
    ]
}

fn erdma() -> Vec<Row> {
    let row = |title, unit, script, [ours, upstream]: [&'static str; 2], name| {
        let row = Row::new(BenchPart::Erdma, title, unit, Guests(script, ours), name);
        row.versus(UPSTREAM, Guests(script, upstream), name)
    };
    let user = [
        "--guests=1 --profile=erdma",
        "--guests=1 --profile=erdma --driver=erdma --provider=stock",
    ];
    let counted = [
        "--guests=1 --profile=erdma --count-instructions",
        "--guests=1 --profile=erdma --count-instructions --driver=erdma",
    ];
    let storage = [
        "--guests=1 --cpus=2 --profile=erdma --with=fio --with=nvme-cli",
        "--guests=1 --cpus=2 --profile=erdma --with=fio --with=nvme-cli --driver=erdma",
    ];
    let kernel = |title, name| {
        row(title, INSTRUCTIONS, "kernel-instructions", counted, name).deterministic()
    };
    let provider =
        |title, name| row(title, INSTRUCTIONS, "provider-instructions", user, name).deterministic();
    vec![
        row("erdma: messages of 64 B", MILLIONS, "alone", user, "rate")
            .floor(0.7)
            .goal(1.15),
        row(
            "erdma: post to completion",
            MICROSECONDS,
            "alone",
            user,
            "completion",
        )
        .floor(1.5),
        row(
            "erdma: NVMe reads, two queues",
            IOPS,
            "nvme-queues",
            storage,
            "rdma",
        )
        .floor(0.7)
        .goal(1.1),
        kernel("erdma: kernel's post and poll", "message")
            .floor(1.05)
            .goal(0.9),
        kernel("erdma: kernel's NVMe read", "storage-read")
            .floor(1.1)
            .goal(0.9),
        provider("erdma: provider's send", "send").floor(1.6),
        provider("erdma: provider's write", "write").floor(1.45),
    ]
}

fn drivers() -> Vec<Row> {
    let ours = Guests("alone", "--guests=1");
    let upstream = Guests("alone", "--guests=1 --driver=erdma --provider=stock");
    let row = |title, unit, name| {
        Row::new(BenchPart::Drivers, title, unit, ours, name).versus(UPSTREAM, upstream, name)
    };
    vec![
        row("Messages of 64 B", MILLIONS, "rate").floor(3.0),
        row("Post to completion", MICROSECONDS, "completion").floor(0.33),
        row("Reg and dereg MR, 4 KiB", MICROSECONDS, "region-4k").floor(1.0),
        row("Reg and dereg MR, 64 MiB", MICROSECONDS, "region-64m").floor(1.5),
        row("Create and destroy QP", MICROSECONDS, "queue-pair").floor(1.5),
        row("Completion event", MICROSECONDS, "event").floor(1.5),
    ]
}

fn paging() -> Vec<Row> {
    let source = Guests("paging", "--guests=1 --memory=2G");
    let row = |title, unit, name, baseline| {
        Row::new(BenchPart::Paging, title, unit, source, name).versus("pinned", source, baseline)
    };
    vec![
        row("Paging: write, 1 MiB", MIB_S, "write-paged", "write-pinned")
            .floor(0.7)
            .goal(0.9),
        row(
            "Paging: register 1 GiB",
            MICROSECONDS,
            "register-paged",
            "register-pinned",
        )
        .floor(0.01),
    ]
}

fn nvme() -> Vec<Row> {
    let ours = Guests("nvme", "--with=fio --with=nvme-cli");
    let upstream = Guests("nvme", "--with=fio --with=nvme-cli --driver=erdma");
    let reads = || Row::new(BenchPart::Nvme, "NVMe reads", IOPS, ours, "rdma").slow();
    vec![
        reads().versus(UPSTREAM, upstream, "rdma").floor(1.0),
        reads().versus("TCP", ours, "tcp").floor(1.5),
    ]
}

fn qos() -> Vec<Row> {
    let source = Guests(
        "/usr/local/libexec/ferrule-selftests/ferrule/qos",
        "--link=wire",
    );
    let row = |title, unit, name| Row::new(BenchPart::Qos, title, unit, source, name);
    let limit = |title, name| row(title, Unit::Speed("Mbit/s"), name);
    let urgent = || row("Write with priority, 8 B", MICROSECONDS, "higher");
    vec![
        limit("Rate limit of 10", "rate-10").near(10.0),
        limit("Rate limit of 100", "rate-100").near(100.0),
        limit("Rate limit of 1000", "rate-1000").near(1000.0),
        urgent().versus("no bulk flows", source, "alone").goal(2.0),
        urgent().versus("no priority", source, "equal").floor(1.0),
    ]
}

fn lab() -> Vec<Row> {
    let shaped = Guests("shaped", "--guest-control");
    let row =
        |title, unit, source, name| Row::new(BenchPart::Lab, title, unit, source, name).slow();
    vec![
        row(
            "Round trip with --delay 5ms",
            Unit::Cost("ms"),
            shaped,
            "round-trip",
        )
        .near(10.0),
        row(
            "Write with --rate 1gbit",
            Unit::Speed("Gbit/s"),
            shaped,
            "bandwidth",
        )
        .near(1.0),
        row("on guest2 -- true", SECONDS, Commands, "on").floor(0.3),
        row("run --guests 2 -- true", SECONDS, Commands, "run")
            .floor(10.0)
            .goal(5.0),
    ]
}

fn run() -> Vec<Row> {
    let row = |title, unit, name| Row::new(BenchPart::Run, title, unit, Native, name);
    let write = || row("ferrule-run: write, 1 MiB", MIB_S, "write-1m");
    let latency = |title, name| row(title, MICROSECONDS, name).versus("TCP", Tcp, "round-trip");
    vec![
        write()
            .versus("memcpy", Memcpy, "memcpy")
            .floor(0.2)
            .goal(0.35),
        write().versus("TCP", Tcp, "bandwidth").floor(1.0),
        latency("ferrule-run: read, 8 B", "read").floor(1.0),
        latency("ferrule-run: send and reply, 8 B", "round-trip")
            .floor(1.5)
            .goal(1.0),
        row("ferrule-run -- ibv_devinfo", SECONDS, "start").floor(0.2),
    ]
}

fn kv() -> Vec<Row> {
    let near = Guests("kv", "--cpus=2 --with=libmemcached-tools --with=memcached");
    let far = Guests(
        "kv",
        "--cpus=2 --with=libmemcached-tools --with=memcached --delay=15us",
    );
    let row =
        |source, title, unit, name: &str| Row::new(BenchPart::Kv, title, unit, source, name).slow();
    let versus = |source, title, unit, figure, method| {
        row(source, title, unit, &format!("chain-{figure}")).versus(
            method,
            source,
            &format!("{method}-{figure}"),
        )
    };
    let median = |method| versus(near, "Get, median", MICROSECONDS, "idle-median", method);
    let delayed = |method| {
        versus(
            far,
            "Get with delay, median",
            MICROSECONDS,
            "idle-median",
            method,
        )
    };
    let tail = |source, title, method| versus(source, title, MICROSECONDS, "loaded-p99", method);
    let trips = |method| versus(far, "Get", Unit::Cost("round trips"), "round-trips", method);
    vec![
        row(
            near,
            "Get, both adapters",
            Unit::Cost("send WRs"),
            "chain-requests",
        )
        .deterministic()
        .floor(12.0),
        median("two-sided").floor(1.0),
        row(near, "Get, median", MICROSECONDS, "chain-idle-median").versus(
            "two-sided in one thread",
            near,
            "inline-idle-median",
        ),
        median("one-sided"),
        median("memcached").floor(0.2),
        tail(near, "Get with writers, p99", "two-sided"),
        tail(near, "Get with writers, p99", "one-sided"),
        row(
            far,
            "Round trip with delay",
            MICROSECONDS,
            "read-idle-median",
        ),
        row(
            far,
            "Round trip with delay",
            Unit::Speed("WRs"),
            "read-in-requests",
        )
        .possibly_zero(),
        delayed("two-sided").goal(0.385),
        delayed("one-sided").goal(0.588),
        tail(far, "Get with delay and writers, p99", "two-sided").goal(0.0286),
        trips("two-sided"),
        trips("one-sided"),
        row(near, "Get, server's CPU", MICROSECONDS, "chain-cpu")
            .possibly_zero()
            .floor(4.0),
        row(
            near,
            "Two-sided get, server's CPU",
            MICROSECONDS,
            "two-sided-cpu",
        ),
    ]
}

fn allreduce() -> Vec<Row> {
    let source = Source::Workload("allreduce");
    let row = |title, figure| {
        let row = Row::new(
            BenchPart::Allreduce,
            title,
            MICROSECONDS,
            source,
            &format!("chain-{figure}"),
        );
        row.versus("gloo", source, &format!("gloo-{figure}")).slow()
    };
    vec![
        row("Allreduce, 4 MiB of f32: time", "large-time"),
        row("Allreduce, 4 MiB of f32: CPU", "large-cpu"),
        row("Allreduce, 4 KiB of i32: time", "small-time"),
        row("Allreduce, 4 KiB of i32: CPU", "small-cpu"),
    ]
}

fn sizes() -> Vec<Row> {
    let mut rows = Vec::new();
    for (measure, unit) in SIZE_MEASURES {
        for operation in SIZE_OPERATIONS {
            rows.extend(SIZES.map(|size| {
                let title = format!("{measure} of a {operation}, {size} B");
                let name = size_figure(operation, measure, size);
                Row::new(BenchPart::Sizes, &title, unit, Sizes, &name)
            }));
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::ValueEnum;

    use super::*;

    fn titles(parts: &[BenchPart], texts: &[&str]) -> Result<Vec<String>> {
        let rows = select(
            parts,
            &Vec::from_iter(texts.iter().map(|text| text.to_string())),
        )?;
        Ok(rows.iter().map(Row::title).collect())
    }

    #[test]
    fn every_part_has_rows_and_every_row_its_own_title() {
        for part in BenchPart::value_variants() {
            assert!(!titles(&[*part], &[]).unwrap().is_empty(), "{part}");
        }
        let titles = titles(&[], &[]).unwrap();
        assert_eq!(BTreeSet::from_iter(&titles).len(), titles.len());
    }

    #[test]
    fn a_text_chooses_rows_within_the_parts() {
        assert_eq!(
            titles(&[BenchPart::Bulk, BenchPart::Uplinks], &["READ", "udp"]).unwrap(),
            [
                "Uplink: UDP (MB/s) vs bare UDP",
                "Read, 1 MiB (MiB/s) vs memcpy"
            ]
        );
        assert!(titles(&[BenchPart::Bulk], &["read", "udp"]).is_err());
    }
}
