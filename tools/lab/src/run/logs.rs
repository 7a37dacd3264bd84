// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Searches the kernel logs and the adapter's log for reports of faults.

use std::{fs, ops::Range, path::Path};

use super::paths;
use crate::protocol::GUEST_ERROR;

/// The prefixes of kernel log lines that report a fault.
const FAULT_PREFIXES: &[&str] = &[
    "BUG",
    "WARNING",
    "Oops",
    "kernel BUG",
    "Kernel panic",
    "UBSAN:",
    "rust_kernel: panicked",
    "INFO: trying to register non-static key",
    "kmemleak: unreferenced object",
    "kmemleak: Kernel memory leak detector disabled",
    "DMA-API: debugging out of memory",
    "DMAR: [DMA",
];

/// The prefix and a substring of each kernel log line that reports a stalled CPU or task.
const STALLS: &[(&str, &str)] = &[
    ("watchdog: ", "soft lockup"),
    ("watchdog: ", "hard LOCKUP"),
    ("BUG: workqueue lockup", ""),
    ("INFO: task ", " blocked"),
    ("rcu: INFO: ", " stall"),
    ("INFO: rcu_tasks", " stall"),
];

/// Reads one of the run's logs. A log that does not exist yet is empty.
pub(super) fn read(name: &str) -> String {
    let bytes = fs::read(Path::new(paths::LOGS).join(name)).unwrap_or_default();
    // Each invalid byte is replaced by one byte, so that offsets in the text match the file.
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

/// Returns the current length in bytes of one of the run's logs.
pub(super) fn length(name: &str) -> u64 {
    fs::metadata(Path::new(paths::LOGS).join(name)).map_or(0, |file| file.len())
}

/// Returns the first line of a kernel log that reports a fault, without its timestamp.
///
/// A stall is ignored if its line overlaps one of the byte ranges in `pauses`.
pub(super) fn kernel_fault<'a>(log: &'a str, pauses: &[Range<u64>]) -> Option<&'a str> {
    let mut end = 0;
    log.split_inclusive('\n').find_map(|line| {
        let start = end;
        end += line.len() as u64;
        let message = message(line);
        let is_stall = (STALLS.iter())
            .any(|(prefix, rest)| message.starts_with(prefix) && message.contains(rest));
        let is_fault = if is_stall {
            !(pauses.iter()).any(|pause| pause.start < end && start < pause.end)
        } else {
            FAULT_PREFIXES
                .iter()
                .any(|prefix| message.starts_with(prefix))
        };
        message
            .strip_prefix(GUEST_ERROR)
            .or(is_fault.then_some(message))
    })
}

/// Returns the first line of the adapter's log that reports a DMA fault, or a driver behaviour that
/// a physical card is not known to accept.
pub(super) fn adapter_fault(log: &str) -> Option<&str> {
    log.lines()
        .find(|line| line.contains("DMA fault") || line.contains(": violation: "))
}

/// Strips the bracketed timestamp and caller ID from a kernel log line.
fn message(mut line: &str) -> &str {
    while let Some((_, rest)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        line = rest;
    }
    line.trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HARMLESS: &str = "\
[    0.100000] Speculative Return Stack Overflow: WARNING: See the manual\r
[    0.200000] DMA-API: debugging enabled by kernel config\r
[    0.300000] kmemleak: Kernel memory leak detector initialized\r
[    0.400000] Kernel command line: oops=panic DEBUG\r
[    0.500000] rcu: Preemptible hierarchical RCU implementation.\r
[    0.600000] watchdog: Hard watchdog permanently disabled\r
[    2.000000] erdma: loading out-of-tree module taints kernel.\r
";

    #[test]
    fn an_ordinary_boot_is_clean() {
        assert_eq!(kernel_fault(HARMLESS, &[]), None);
    }

    #[test]
    fn the_first_report_is_found() {
        for report in [
            "BUG: KASAN: slab-use-after-free in f+0x10/0x20",
            "BUG: sleeping function called from invalid context at mm/slub.c:1",
            "BUG kmalloc-64 (Not tainted): Poison overwritten",
            "WARNING: possible circular locking dependency detected",
            "WARNING: kernel/dma/debug.c:1 at check_unmap+0x1/0x2, CPU#0: rmmod/9",
            "Oops: general protection fault, probably for non-canonical address",
            "kernel BUG at lib/list_debug.c:29!",
            "rust_kernel: panicked at drivers/ferrule/qp.rs:1:1:",
            "kmemleak: unreferenced object 0xffff888001234000 (size 64):",
        ] {
            for prefix in ["[    3.000000] ", "[    3.000000][   T12] ", ""] {
                let log = format!("{HARMLESS}{prefix}{report}\r\n[ 4.0] Kernel panic\r\n");
                assert_eq!(kernel_fault(&log, &[]), Some(report));
            }
        }
    }

    #[test]
    fn a_stall_is_a_fault_unless_it_comes_with_a_pause() {
        for stall in [
            "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!",
            "watchdog: CPU1: Watchdog detected hard LOCKUP on cpu 1",
            "BUG: workqueue lockup - pool cpus=0 node=0 flags=0x0 nice=0 stuck for 40s!",
            "INFO: task rmmod:9 blocked for more than 120 seconds.",
            "INFO: task dd:9 blocked in I/O wait for more than 120 seconds.",
            "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:",
            "rcu: INFO: rcu_preempt self-detected stall on CPU",
            "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 1-.... }",
            "INFO: rcu_tasks detected stalls on tasks:",
        ] {
            let log = format!("{HARMLESS}[ 30.0] {stall}\r\n");
            let (start, end) = (HARMLESS.len() as u64, log.len() as u64);
            assert_eq!(kernel_fault(&log, &[]), Some(stall));
            assert_eq!(kernel_fault(&log, &[0..start, end..end + 9]), Some(stall));
            let pauses = [0..1, start..end];
            assert_eq!(kernel_fault(&log, &pauses), None);
        }
    }

    #[test]
    fn a_pause_excuses_nothing_but_stalls() {
        let log = "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!\nBUG: Bad page state\n";
        let pauses = [0..9, 9..u64::MAX];
        assert_eq!(kernel_fault(log, &pauses), Some("BUG: Bad page state"));
    }

    #[test]
    fn an_error_of_the_agent_comes_before_the_panic_that_follows() {
        let log = format!("[ 1.0] {GUEST_ERROR}no device\n[ 1.1] Kernel panic - not syncing\n");
        assert_eq!(kernel_fault(&log, &[]), Some("no device"));
    }

    #[test]
    fn a_dma_fault_and_a_violation_are_found() {
        assert!(adapter_fault("port 1: violation: a QP was destroyed\n").is_some());
        assert_eq!(adapter_fault("port 1 is up\n"), None);
        assert_eq!(
            adapter_fault("up\nport 1: DMA fault\n"),
            Some("port 1: DMA fault")
        );
    }
}
