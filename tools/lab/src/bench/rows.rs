// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows of the benchmark table: each measurement, its baselines and its target.

use crate::cli::BenchPart::{self, Bulk, Drivers, Lab, Nvme, Run, Scale, Software, Wire};
use Source::{Commands, Many, Memcpy, Native, Socket, Tcp};

/// A program that produces metrics. Each source that a selected row needs runs once in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// A script in workloads/bench (the second field), run with the given lab options (the first).
    Guests(&'static str, &'static str),
    /// workloads/bench/many, together with the host's measurements of the adapter.
    Many,
    Memcpy,
    Socket,
    Tcp,
    /// workloads/bench/native, which uses ferrule-run.
    Native,
    /// The times of the lab's own commands.
    Commands,
}

/// A metric, identified by its source and its name.
pub(super) type Metric = (Source, &'static str);

/// A bound on the ratio of Ferrule's value to the baseline's, or on the value if there is no
/// baseline.
#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// Within [`TOLERANCE`] of this, either way.
    Near(f64),
}

pub(super) const TOLERANCE: f64 = 0.1;

pub(super) struct Row {
    pub(super) part: BenchPart,
    pub(super) title: &'static str,
    pub(super) ours: Metric,
    /// The baselines, of which the best is used.
    pub(super) baselines: &'static [Metric],
    pub(super) target: Target,
}

const BULK: Source = Source::Guests("", "bulk");
const WIRE: Source = Source::Guests("--uplink=socket", "bulk");
const ROCE: Source = Source::Guests("", "pair");
const IWARP: Source = Source::Guests("--mode=iwarp", "pair");
const RXE: Source = Source::Guests("--driver=rxe", "pair");
const SIW: Source = Source::Guests("--driver=siw", "pair");
const EXTENDED: Source = Source::Guests("--guests=1", "alone");
const UPSTREAM: Source = Source::Guests("--guests=1 --driver=erdma --provider=stock", "alone");
const BASE: Source = Source::Guests("--guests=1 --profile=erdma", "alone");
const UPSTREAM_BASE: Source = Source::Guests(
    "--guests=1 --profile=erdma --driver=erdma --provider=stock",
    "alone",
);
const NVME: Source = Source::Guests("--with=fio --with=nvme-cli", "nvme");
const UPSTREAM_NVME: Source = Source::Guests("--with=fio --with=nvme-cli --driver=erdma", "nvme");
const SHAPED: Source = Source::Guests("--guest-control", "shaped");

/// Declares rows in the form `PART "title": SOURCE "metric", [BASELINES] BOUND target;`.
macro_rules! rows {
    ($($part:ident $title:literal: $ours:ident $name:literal, [$($baseline:ident $metric:literal),*] $bound:ident $target:expr;)*) => {
        &[$(Row {
            part: $part,
            title: $title,
            ours: ($ours, $name),
            baselines: &[$(($baseline, $metric)),*],
            target: Target::$bound($target),
        }),*]
    };
}

pub(super) const ROWS: &[Row] = rows! {
    Bulk "Write, 1 MiB (MiB/s) vs memcpy": BULK "write-1m", [Memcpy "memcpy"] AtLeast 0.5;
    Bulk "Read, 1 MiB (MiB/s) vs memcpy": BULK "read-1m", [Memcpy "memcpy"] AtLeast 0.5;
    Software "Write, 64 KiB (MiB/s) vs rxe or siw": ROCE "write-64k", [RXE "write-64k", SIW "write-64k"] AtLeast 200.0;
    Software "Write latency (µs) vs rxe or siw": ROCE "write-latency", [RXE "write-latency", SIW "write-latency"] AtMost 0.25;
    Software "Send latency (µs) vs rxe or siw": ROCE "send-latency", [RXE "send-latency", SIW "send-latency"] AtMost 0.25;
    Software "iWARP write, 64 KiB (MiB/s) vs siw": IWARP "write-64k", [SIW "write-64k"] AtLeast 50.0;
    Drivers "Post to completion (µs) vs upstream": EXTENDED "completion", [UPSTREAM "completion"] AtMost 1.0 / 3.0;
    Drivers "Messages of 64 B (M/s) vs upstream": EXTENDED "rate", [UPSTREAM "rate"] AtLeast 3.0;
    Drivers "erdma profile: post to completion (µs)": BASE "completion", [UPSTREAM_BASE "completion"] AtMost 1.0;
    Drivers "erdma profile: messages of 64 B (M/s)": BASE "rate", [UPSTREAM_BASE "rate"] AtLeast 1.0;
    Drivers "Reg and dereg MR, 4 KiB (µs) vs upstream": EXTENDED "region-4k", [UPSTREAM "region-4k"] AtMost 1.0;
    Drivers "Reg and dereg MR, 64 MiB (µs) vs upstream": EXTENDED "region-64m", [UPSTREAM "region-64m"] AtMost 1.0;
    Drivers "Create and destroy QP (µs) vs upstream": EXTENDED "queue-pair", [UPSTREAM "queue-pair"] AtMost 1.0;
    Drivers "Completion event (µs) vs upstream": EXTENDED "event", [UPSTREAM "event"] AtMost 1.0;
    Nvme "NVMe reads (1/s) vs upstream": NVME "rdma", [UPSTREAM_NVME "rdma"] AtLeast 1.0;
    Nvme "NVMe reads (1/s) vs TCP": NVME "rdma", [NVME "tcp"] AtLeast 2.0;
    Wire "Two adapters (MiB/s) vs the bare socket": WIRE "write-1m", [Socket "socket"] AtLeast 0.5;
    Scale "1,000 QPs (MiB/s) vs one": Many "many", [Many "one"] AtLeast 0.8;
    Scale "Idle adapter (% of a core)": Many "idle-cpu", [] AtMost 1.0;
    Scale "Adapter's memory per QP (KiB)": Many "qp-memory", [] AtMost 4.0;
    Lab "Round trip with --delay 5ms each way (ms)": SHAPED "round-trip", [] Near 10.0;
    Lab "Write with --rate 1gbit (Gbit/s)": SHAPED "bandwidth", [] Near 1.0;
    Lab "on guest2 -- true (s)": Commands "on", [] AtMost 0.3;
    Lab "run --guests 2 -- true (s)": Commands "run", [] AtMost 5.0;
    Run "ferrule-run: write, 1 MiB (MiB/s) vs memcpy": Native "write-1m", [Memcpy "memcpy"] AtLeast 0.35;
    Run "ferrule-run: write, 1 MiB (MiB/s) vs TCP": Native "write-1m", [Tcp "bandwidth"] AtLeast 1.0;
    Run "ferrule-run: read, 8 B (µs) vs TCP": Native "read", [Tcp "round-trip"] AtMost 1.0;
    Run "ferrule-run: send and reply, 8 B (µs) vs TCP": Native "round-trip", [Tcp "round-trip"] AtMost 1.0;
    Run "ferrule-run -- ibv_devinfo (s)": Native "start", [] AtMost 0.2;
};
