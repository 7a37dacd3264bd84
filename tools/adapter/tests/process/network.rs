// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Uplinks, faults and captures.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ferrule_control::descriptor;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::Adapter;
use crate::ethernet::{BROADCAST, IO_TIMEOUT, Station, mac, stations};

/// Returns an IPv4 packet to the RoCEv2 UDP port, whose payload repeats `number`.
fn roce(number: u16) -> Vec<u8> {
    let ip = [
        0x45, 0, 0, 52, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2,
    ];
    let udp = [0xc0, 0, 0x12, 0xb7, 0, 32, 0, 0];
    [&ip[..], &udp, &number.to_be_bytes().repeat(12)].concat()
}

/// Returns an IPv4 packet with a TCP segment that belongs to no connection.
fn tcp(number: u8) -> Vec<u8> {
    let ip = [
        0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0xf6, 0xcc, 192, 0, 2, 1, 192, 0, 2, 2,
    ];
    [&ip[..], &[number; 12], &[0x50, 0x10], &[0; 6]].concat()
}

/// Sends frames until one gets through, and then waits for one final frame to arrive.
pub(crate) fn wait_for_path(from: &Station, to: &Station) {
    to.0.set_read_timeout(Some(Duration::from_millis(10)))
        .unwrap();
    assert!((0..6000).any(|_| {
        from.send(BROADCAST, mac(8), b"early");
        (&to.0).read_exact(&mut [0; 23]).is_ok()
    }));
    to.0.set_read_timeout(IO_TIMEOUT).unwrap();
    from.send(BROADCAST, mac(8), b"through");
    while to.body() != b"through" {}
}

#[test]
fn adapters_find_each_other_in_either_order_and_again() {
    find_each_other(["listen", "connect"]);
}

#[test]
fn adapters_share_memory_in_either_order_and_again() {
    find_each_other(["listen-shm", "connect-shm"]);
}

#[test]
fn a_listener_says_when_only_one_side_wants_shared_memory() {
    for (roles, advice) in [
        (["listen", "connect-shm"], "needs listen-shm="),
        (["listen-shm", "connect"], "give it connect-shm="),
    ] {
        let folder = crate::folder();
        let socket = folder.as_path().join("uplink");
        let [listener, other] =
            roles.map(|role| Adapter::with(&["--uplink", &format!("{role}={}", socket.display())]));
        let station = Station::connect(&other, 1);
        assert!((0..6000).any(|_| {
            station.send(BROADCAST, mac(8), b"early");
            std::thread::sleep(Duration::from_millis(10));
            listener.log().contains(advice)
        }));
    }
}

#[test]
fn a_listener_refuses_memory_that_could_shrink() {
    let adapter = Adapter::with(&["--uplink", "listen-shm=uplink"]);
    let mut socket = UnixStream::connect(adapter.socket("uplink")).unwrap();
    let file = File::from(memfd_create("unsealed", MemfdFlags::empty()).unwrap());
    file.set_len(2 * (4096 + (256 << 10))).unwrap();
    descriptor::send(&socket, b"SHM1", Some(file.as_fd())).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    assert!((0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        adapter.log().contains("unsealed")
    }));
}

fn find_each_other(roles: [&str; 2]) {
    let folder = crate::folder();
    let socket = folder.as_path().join("uplink");
    let [listen, connect] = roles.map(|role| format!("{role}={}", socket.display()));
    let mut adapters = [&connect, &listen].map(|role| Adapter::with(&["--uplink", role]));
    for restart in [Some((1, &listen)), Some((0, &connect)), None] {
        let [a, b] = adapters
            .each_ref()
            .map(|adapter| Station::connect(adapter, 1));
        wait_for_path(&a, &b);
        wait_for_path(&b, &a);
        if let Some((index, role)) = restart {
            adapters[index].stop("TERM");
            adapters[index] = Adapter::with(&["--uplink", role]);
        }
    }
}

/// Sends 1000 numbered frames between two plain ports. Asserts that the capture has the frames that
/// arrived, and returns them.
fn through_faults(faults: &str) -> Vec<Vec<u8>> {
    let arguments: Vec<_> = faults.split(' ').chain(["--pcap", "capture"]).collect();
    let mut adapter = Adapter::with(&arguments);
    let [_, b, c] = stations(&adapter);
    for number in 0..1000 {
        b.send(mac(2), mac(1), &roce(number));
    }
    b.send(mac(2), mac(1), b"end");
    let arrived: Vec<_> = std::iter::repeat_with(|| c.body())
        .take_while(|body| body != b"end")
        .collect();
    adapter.stop("TERM");

    let file = std::fs::read(adapter.socket("capture")).unwrap();
    let (header, mut rest) = file.split_at(24);
    assert_eq!(header[..8], [0x4d, 0x3c, 0xb2, 0xa1, 2, 0, 4, 0]);
    assert_eq!(header[20..], [1, 0, 0, 0]);
    let mut captured = Vec::new();
    while let Some((record, tail)) = rest.split_first_chunk::<16>() {
        assert_eq!(record[8..12], record[12..]);
        let length = u32::from_le_bytes(record[12..].try_into().unwrap());
        let frame;
        (frame, rest) = tail.split_at(length as usize);
        captured.extend((frame[..6] == mac(2)).then(|| frame[14..].to_vec()));
    }
    assert!(captured.starts_with(&arrived) && captured[arrived.len()] == b"end");
    arrived
}

#[test]
fn each_fault_happens_at_its_rate_and_is_captured() {
    let all: Vec<_> = (0..1000).map(roce).collect();
    assert_eq!(through_faults("--link wire"), all);

    let lossy = through_faults("--seed 1 --loss 10.5");
    assert!(lossy.is_sorted() && (860..930).contains(&lossy.len()));

    let mut doubled = through_faults("--seed 1 --duplicate 10");
    assert!((1070..1130).contains(&doubled.len()));
    doubled.dedup();
    assert_eq!(doubled, all);

    let damaged = through_faults("--seed 1 --corrupt 10");
    let changed = damaged.iter().zip(&all).filter(|(got, sent)| got != sent);
    assert!(damaged.len() == 1000 && (70..130).contains(&changed.count()));

    // The last few frames may still be delayed.
    let shuffled = through_faults("--seed 1 --reorder 10");
    let distinct: BTreeSet<_> = shuffled.iter().collect();
    assert!(!shuffled.is_sorted() && distinct.len() == shuffled.len() && distinct.len() >= 997);
}

#[test]
fn in_iwarp_mode_a_guests_own_traffic_passes_its_device_and_is_captured_once() {
    let mut adapter = Adapter::with(&["--mode", "iwarp", "--reorder", "0", "--pcap", "capture"]);
    let [a, b, _] = stations(&adapter);
    let bodies = [tcp(1), tcp(2), roce(3), roce(4)];
    for (body, (from, to)) in bodies.iter().zip([(0, 1), (1, 0)].repeat(2)) {
        let both = [&a, &b];
        both[usize::from(from)].send(mac(to), mac(from), body);
        assert_eq!(both[usize::from(to)].body(), *body);
    }
    adapter.stop("TERM");
    let file = std::fs::read(adapter.socket("capture")).unwrap();
    for body in bodies {
        assert_eq!(file.windows(body.len()).filter(|it| *it == body).count(), 1);
    }
}

#[test]
fn the_seed_fixes_the_pattern() {
    let run = |seed| through_faults(&format!("--loss 5 --duplicate 5 --corrupt 5 --seed {seed}"));
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
}
