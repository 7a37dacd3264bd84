// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the reports of faults in the kernels' and the adapter's logs.

use crate::protocol::GUEST_ERROR;

/// What a kernel's report starts with.
const OPENINGS: &[&str] = &[
    "BUG",
    "WARNING",
    "Oops",
    "kernel BUG",
    "Kernel panic",
    "UBSAN:",
    "watchdog: BUG",
    "rust_kernel: panicked",
    "INFO: trying to register non-static key",
    "kmemleak: unreferenced object",
    "kmemleak: Kernel memory leak detector disabled",
    "DMA-API: debugging out of memory",
    "DMAR: [DMA",
];

/// The first line of a kernel's log that reports a fault, without its timestamp.
pub(super) fn kernel_fault(log: &str) -> Option<&str> {
    log.lines().map(message).find_map(|message| {
        let is_report = OPENINGS.iter().any(|opening| message.starts_with(opening));
        message
            .strip_prefix(GUEST_ERROR)
            .or(is_report.then_some(message))
    })
}

/// The first line of the adapter's log that reports an access to memory that was not mapped for it.
pub(super) fn adapter_fault(log: &str) -> Option<&str> {
    log.lines().find(|line| line.contains("DMA fault"))
}

/// Strips the bracketed time and caller.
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
[    2.000000] erdma: loading out-of-tree module taints kernel.\r
";

    #[test]
    fn an_ordinary_boot_is_clean() {
        assert_eq!(kernel_fault(HARMLESS), None);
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
            "watchdog: BUG: soft lockup - CPU#0 stuck for 26s!",
            "rust_kernel: panicked at drivers/ferrule/qp.rs:1:1:",
            "kmemleak: unreferenced object 0xffff888001234000 (size 64):",
        ] {
            for prefix in ["[    3.000000] ", "[    3.000000][   T12] ", ""] {
                let log = format!("{HARMLESS}{prefix}{report}\r\n[ 4.0] Kernel panic\r\n");
                assert_eq!(kernel_fault(&log), Some(report));
            }
        }
    }

    #[test]
    fn an_error_of_the_agent_comes_before_the_panic_that_follows() {
        let log = format!("[ 1.0] {GUEST_ERROR}no device\n[ 1.1] Kernel panic - not syncing\n");
        assert_eq!(kernel_fault(&log), Some("no device"));
    }

    #[test]
    fn a_dma_fault_is_found() {
        assert_eq!(adapter_fault("port 1 is up\n"), None);
        assert_eq!(
            adapter_fault("up\nport 1: DMA fault\n"),
            Some("port 1: DMA fault")
        );
    }
}
