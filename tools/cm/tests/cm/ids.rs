// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ports, address resolution, migration and the framing of commands.

use ferrule_cm::Neighbour;
use rustix::io::Errno;

use crate::commands::*;
use crate::network::*;

#[test]
fn two_ids_share_a_port_by_linuxs_rules() {
    for (first, second, option, error) in [
        ("10.0.0.1:1", "10.0.0.1:1", None, Some(Errno::ADDRINUSE)),
        ("10.0.0.1:1", "10.0.0.2:1", None, None),
        ("0.0.0.0:1", "10.0.0.1:1", None, Some(Errno::ADDRNOTAVAIL)),
        ("10.0.0.1:1", "0.0.0.0:1", None, Some(Errno::ADDRNOTAVAIL)),
        ("0.0.0.0:1", "[::]:1", None, Some(Errno::ADDRNOTAVAIL)),
        ("0.0.0.0:1", "[::]:1", Some(AFONLY), None),
        ("10.0.0.1:1", "10.0.0.1:1", Some(REUSEADDR), None),
        ("10.0.0.1:1", "10.0.0.9:2", None, Some(Errno::ADDRNOTAVAIL)),
    ] {
        let mut net = Network::new();
        let ids = [CLIENT, SERVER].map(|file| net.create(file, TCP));
        for (id, option) in ids.into_iter().filter_map(|id| Some((id, option?))) {
            net.set_option(id, option, 1).unwrap();
        }
        net.bind(ids[0], first).unwrap();
        assert_eq!(
            net.bind(ids[1], second).err(),
            error,
            "{first} and {second}"
        );
    }
}

#[test]
fn a_listener_does_not_share_its_address() {
    let mut net = Network::new();
    let [first, second, third] = [(); 3].map(|()| net.create(SERVER, TCP));
    for id in [first, second, third] {
        net.set_option(id, REUSEADDR, 1).unwrap();
    }
    net.bind(first, SERVICE).unwrap();
    net.bind(second, SERVICE).unwrap();
    assert_eq!(net.listen(first, 1), Err(Errno::ADDRINUSE));
    net.destroy(second).unwrap();
    net.listen(first, 1).unwrap();
    assert_eq!(net.bind(third, SERVICE), Err(Errno::ADDRINUSE));
    net.destroy(first).unwrap();
    net.bind(third, SERVICE).unwrap();
}

#[test]
fn ephemeral_ports_are_shared_between_destinations() {
    let mut net = Network::new();
    let mut ports = std::collections::BTreeSet::new();
    let spare = loop {
        let id = net.create(CLIENT, TCP);
        if let Err(errno) = net.resolve(id, SERVICE) {
            assert_eq!(errno, Errno::ADDRNOTAVAIL);
            break id;
        }
        assert!(ports.insert(net.query(id).unwrap()[138..140].to_vec()));
    };
    assert_eq!(ports.len(), 28224);
    net.resolve(spare, "10.0.0.2:1").unwrap();
    net.finish();
}

#[test]
fn resolution_waits_for_the_neighbour() {
    let mut net = Network::new();
    net.host.neighbour = Neighbour::Pending;
    let id = net.create(CLIENT, TCP);
    net.resolve(id, SERVICE).unwrap();
    net.wait(2);
    net.expect(CLIENT, ADDR_ERROR, TIMED_OUT);
    net.resolve(id, SERVICE).unwrap();
    net.wait(1);
    net.expect_silence();
    net.host.neighbour = Neighbour::Reachable;
    net.wait(1);
    net.expect(CLIENT, ADDR_RESOLVED, 0);
    assert_eq!(net.query(id).unwrap()[164..192], sockaddr(SERVICE));
    assert_eq!(net.manager.deadline(), None);
}

#[test]
fn a_listener_migrates_with_its_unread_requests() {
    let mut net = Network::new();
    let listener = net.create(CLIENT, TCP);
    net.bind(listener, SERVICE).unwrap();
    net.listen(listener, 1).unwrap();
    let client = net.client(TCP, SERVICE, 0x11);
    net.deliver();
    assert!(net.is_readable(CLIENT));
    assert_eq!(net.migrate(listener, SERVER), Ok(0));
    assert!(!net.is_readable(CLIENT));
    assert_eq!(net.destroy(listener), Err(Errno::INVAL));
    net.complete(client, 0x22);
    assert_eq!(net.destroy(Id(SERVER, listener.1)), Ok(1));
    net.finish();
}

#[test]
fn older_structures_are_accepted() {
    let mut net = Network::new();
    net.listener(TCP, SERVICE);
    let id = net.create(CLIENT, TCP);
    net.route(id, SERVICE);
    let query = words(&[0, 0, id.1, 0]);
    assert_eq!(net.run(CLIENT, 5, &[&query], 199), Err(Errno::NOSPC));
    assert_eq!(net.run(CLIENT, 5, &[&query], 200).unwrap().len(), 200);
    net.run(CLIENT, 6, &[&conn_param(1, &[]), &words(&[id.1, 0])], 0)
        .unwrap();
    net.deliver();
    assert_eq!(net.run(SERVER, 12, &[&[0; 8]], 323), Err(Errno::NOSPC));
    assert_eq!(net.run(SERVER, 12, &[&[1; 8]], 324), Err(Errno::FAULT));
    assert_eq!(net.run(SERVER, 12, &[&[0; 8]], 324).unwrap().len(), 324);
}

#[test]
fn the_probe_for_af_ib_fails() {
    let mut net = Network::new();
    let id = net.create(CLIENT, 0x13f);
    assert_eq!(
        net.run(CLIENT, 20, &[&words(&[id.1]), &[0; 132]], 0),
        Err(Errno::NOSYS)
    );
    assert_eq!(net.destroy(id), Ok(0));
    assert_eq!(net.destroy(id), Err(Errno::NOENT));
}
