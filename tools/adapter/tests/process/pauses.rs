// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sockets keep working while the adapter or QEMU is stopped.

use crate::Adapter;
use crate::ethernet::{mac, stations};
use crate::pci::Guest;

#[test]
fn what_is_sent_to_a_stopped_adapter_is_handled_when_it_continues() {
    let adapter = Adapter::start();
    let ([a, b, _], mut guest) = (stations(&adapter), Guest::boot(&adapter, "pci0"));
    adapter.signal("STOP");
    while !adapter.proc("status").contains("T (stopped)") {
        std::thread::yield_now();
    }
    a.send(mac(1), mac(0), b"meanwhile");
    adapter.signal("CONT");
    assert_eq!(b.body(), b"meanwhile");
    guest.assert_works();
}

#[test]
fn a_qemu_that_reads_nothing_keeps_its_connections_and_its_interrupt() {
    let adapter = Adapter::start();
    let ([paused, b, c], mut guest) = (stations(&adapter), Guest::boot(&adapter, "pci0"));
    guest.ring_doorbells();
    // These frames are twice as much as the port's queue holds.
    (0..2048).for_each(|_| b.send(mac(0), mac(1), &[7; 4096]));
    b.send(mac(2), mac(1), b"done");
    assert_eq!(c.body(), b"done");

    assert_eq!(guest.interrupt.read().unwrap(), 1);
    guest.assert_works();
    (0..1000).for_each(|_| assert_eq!(paused.body(), [7; 4096]));
    // New frames are dropped for as long as the queue is still full.
    while paused.body() != b"resumed" {
        b.send(mac(0), mac(1), b"resumed");
    }
}
