// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ethernet forwarding by the switch.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::Adapter;

pub(crate) const BROADCAST: [u8; 6] = [0xff; 6];
/// The timeout for socket I/O. Only a failing test waits this long.
pub(crate) const IO_TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

pub(crate) fn mac(last: u8) -> [u8; 6] {
    [2, 0, 0, 0, 0, last]
}

pub(crate) struct Station(pub(crate) UnixStream);

impl Station {
    pub(crate) fn connect(adapter: &Adapter, port: u8) -> Self {
        let stream = UnixStream::connect(adapter.socket(&format!("net{port}"))).unwrap();
        stream.set_read_timeout(IO_TIMEOUT).unwrap();
        stream.set_write_timeout(IO_TIMEOUT).unwrap();
        Self(stream)
    }

    pub(crate) fn send(&self, to: [u8; 6], from: [u8; 6], body: &[u8]) {
        let length = u32::try_from(14 + body.len()).unwrap().to_be_bytes();
        (&self.0)
            .write_all(&[&length[..], &to, &from, &[8, 0], body].concat())
            .unwrap();
    }

    pub(crate) fn body(&self) -> Vec<u8> {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        (&self.0).read_exact(&mut frame).unwrap();
        frame.split_off(14)
    }
}

/// Connects a station to each port, and waits until the switch has accepted all the connections.
pub(crate) fn stations(adapter: &Adapter) -> [Station; 3] {
    let all = [0, 1, 2].map(|port| Station::connect(adapter, port));
    // Frames for port 0 are dropped until the switch has accepted its connection.
    all[0]
        .0
        .set_read_timeout(Some(Duration::from_millis(10)))
        .unwrap();
    let mut arrived = false;
    for _ in 0..6000 {
        all[1].send(mac(0), mac(1), b"early");
        arrived = (&all[0].0).read_exact(&mut [0; 23]).is_ok();
        if arrived {
            break;
        }
    }
    assert!(arrived);
    all[0].0.set_read_timeout(IO_TIMEOUT).unwrap();
    for port in [1, 2] {
        all[usize::from(port)].send(mac(0), mac(port), b"here");
        while all[0].body() != b"here" {}
    }
    all
}

#[test]
fn frames_are_flooded_until_their_destination_is_learned() {
    let adapter = Adapter::start();
    let [a, b, c] = stations(&adapter);
    a.send(mac(9), mac(0), b"unknown");
    assert_eq!([b.body(), c.body()], [b"unknown"; 2]);
    b.send(mac(0), mac(9), b"answer");
    assert_eq!(a.body(), b"answer");
    a.send(mac(9), mac(0), b"learned");
    a.send(BROADCAST, mac(0), b"all");
    assert_eq!(
        [b.body(), b.body(), c.body()],
        [&b"learned"[..], b"all", b"all"]
    );
}

#[test]
fn a_port_cannot_take_over_anothers_address() {
    let adapter = Adapter::start();
    let [a, b, c] = stations(&adapter);
    c.send(mac(0), mac(1), b"claim");
    assert_eq!(a.body(), b"claim");
    a.send(mac(1), mac(0), b"private");
    a.send(BROADCAST, mac(0), b"all");
    assert_eq!([b.body(), c.body()], [&b"private"[..], b"all"]);
}

#[test]
fn a_stalled_or_broken_port_holds_up_no_other() {
    let adapter = Adapter::start();
    let [a, b, _stalled] = stations(&adapter);
    for round in 0..3000u32 {
        let body = round.to_be_bytes().repeat(1000);
        a.send(BROADCAST, mac(0), &body);
        assert_eq!(b.body(), body);
    }
    (&b.0).write_all(&u32::MAX.to_be_bytes()).unwrap();
    assert_eq!(
        (&b.0).read(&mut [0]).unwrap(),
        0,
        "an absurd length ends the connection"
    );
    a.send(mac(1), mac(0), b"absent");
    Station::connect(&adapter, 1).send(mac(0), mac(1), b"back");
    assert_eq!(a.body(), b"back");
}
