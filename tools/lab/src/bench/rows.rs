// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is compared with what, and the targets.

use crate::options::BenchPart::{self, Bulk, Drivers, Nvme, Scale, Software, Wire};
use Source::{Many, Memcpy, Socket};

/// Where figures come from. Each that a chosen row needs runs once in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// The lab's options, and a script in workloads/bench.
    Guests(&'static str, &'static str),
    /// The script `many`, and the adapter meanwhile.
    Many,
    Memcpy,
    Socket,
}

/// A figure, by its source and its name.
pub(super) type Figure = (Source, &'static str);

/// A bound on Ferrule's figure over its rival's, or on that figure itself if there is no rival.
#[derive(Clone, Copy)]
pub(super) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub(super) struct Row {
    pub(super) part: BenchPart,
    pub(super) title: &'static str,
    pub(super) ours: Figure,
    /// The best of these counts.
    pub(super) rivals: &'static [Figure],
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

/// Makes rows from: part, title, our figure, the rivals' figures, target.
macro_rules! rows {
    ($($part:ident $title:literal: $ours:ident $name:literal, [$($rival:ident $theirs:literal),*] $bound:ident $target:expr;)*) => {
        &[$(Row {
            part: $part,
            title: $title,
            ours: ($ours, $name),
            rivals: &[$(($rival, $theirs)),*],
            target: Target::$bound($target),
        }),*]
    };
}

pub(super) const ROWS: &[Row] = rows! {
    Bulk "Write, 1 MiB (MiB/s), to memcpy": BULK "write-1m", [Memcpy "memcpy"] AtLeast 0.5;
    Bulk "Read, 1 MiB (MiB/s), to memcpy": BULK "read-1m", [Memcpy "memcpy"] AtLeast 0.5;
    Software "Write, 64 KiB (MiB/s), to rxe or siw": ROCE "write-64k", [RXE "write-64k", SIW "write-64k"] AtLeast 200.0;
    Software "Write latency (µs), to rxe or siw": ROCE "write-latency", [RXE "write-latency", SIW "write-latency"] AtMost 0.25;
    Software "Send latency (µs), to rxe or siw": ROCE "send-latency", [RXE "send-latency", SIW "send-latency"] AtMost 0.25;
    Software "iWARP write, 64 KiB (MiB/s), to siw": IWARP "write-64k", [SIW "write-64k"] AtLeast 50.0;
    Drivers "Post to completion (µs), to upstream": EXTENDED "completion", [UPSTREAM "completion"] AtMost 1.0 / 3.0;
    Drivers "Messages of 64 B (M/s), to upstream": EXTENDED "rate", [UPSTREAM "rate"] AtLeast 3.0;
    Drivers "erdma profile: post to completion (µs)": BASE "completion", [UPSTREAM_BASE "completion"] AtMost 1.0;
    Drivers "erdma profile: messages of 64 B (M/s)": BASE "rate", [UPSTREAM_BASE "rate"] AtLeast 1.0;
    Drivers "Region of 4 KiB (µs), to upstream": EXTENDED "region-4k", [UPSTREAM "region-4k"] AtMost 1.0;
    Drivers "Region of 64 MiB (µs), to upstream": EXTENDED "region-64m", [UPSTREAM "region-64m"] AtMost 1.0;
    Drivers "Queue pair (µs), to upstream": EXTENDED "queue-pair", [UPSTREAM "queue-pair"] AtMost 1.0;
    Drivers "Completion event (µs), to upstream": EXTENDED "event", [UPSTREAM "event"] AtMost 1.0;
    Nvme "NVMe reads (1/s), to upstream": NVME "rdma", [UPSTREAM_NVME "rdma"] AtLeast 1.0;
    Nvme "NVMe reads (1/s), to TCP": NVME "rdma", [NVME "tcp"] AtLeast 2.0;
    Wire "Two adapters (MiB/s), to the bare socket": WIRE "write-1m", [Socket "socket"] AtLeast 0.5;
    Scale "1,000 queue pairs (MiB/s), to one": Many "many", [Many "one"] AtLeast 0.8;
    Scale "Idle adapter (% of a core)": Many "idle-cpu", [] AtMost 1.0;
    Scale "Adapter's memory for a queue pair (KiB)": Many "qp-memory", [] AtMost 4.0;
};
