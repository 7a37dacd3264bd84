// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ARP (RFC 826), for an adapter that other hosts reach through an uplink.
//!
//! Passing a frame to the switch may wait for the engine, so that is done on other threads.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use ferrule_cm::Neighbour;
use ferrule_fabric::{FrameQueue, Switch};
use ferrule_transport::Mac;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The EtherType of ARP, and the fields that say that it is for Ethernet and IPv4.
const TYPES: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4];
const REQUEST: [u8; 2] = [0, 1];
const REPLY: [u8; 2] = [0, 2];
const REQUEST_INTERVAL: Duration = Duration::from_millis(250);
/// How long a neighbour has to answer, as in Linux, and how long its failure is then remembered.
const TIMEOUT: Duration = Duration::from_secs(3);
const FAILURE_LASTS: Duration = Duration::from_secs(1);
/// The age at which an answer is checked again. It is used in the meantime.
const STALE_AFTER: Duration = Duration::from_secs(30);
/// The most neighbours. When the table is full, it is emptied.
const MAX_NEIGHBOURS: usize = 4096;

#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Frame {
    destination: [u8; 6],
    source: [u8; 6],
    types: [u8; 8],
    operation: [u8; 2],
    sender_mac: [u8; 6],
    sender_ip: [u8; 4],
    target_mac: [u8; 6],
    target_ip: [u8; 4],
}

struct Entry {
    mac: Option<Mac>,
    /// When `mac` was learned, or when the search for it began.
    since: Instant,
    asked: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Arp {
    pub(super) address: Ipv4Addr,
    mac: Mac,
    table: Arc<Mutex<HashMap<Ipv4Addr, Entry>>>,
    outbox: SyncSender<Frame>,
}

impl Arp {
    /// Connects a switch port, and answers for `address` there. Other frames for the port are dropped.
    pub(super) fn start(
        switch: &Arc<Switch>,
        port: usize,
        mac: Mac,
        address: Option<Ipv4Addr>,
    ) -> io::Result<Option<Self>> {
        let (outbox, queued) = mpsc::sync_channel(256);
        let arp = address.map(|address| Self {
            address,
            mac,
            table: Arc::default(),
            outbox,
        });
        switch.connect(port);
        let (receiver, from, to) = (arp.clone(), Arc::clone(switch), Arc::clone(switch));
        thread::Builder::new().spawn(move || {
            let mut batch = FrameQueue::default();
            while from.next_batch(port, &mut batch) {
                let frames = batch
                    .frames()
                    .filter_map(|it| Some(Frame::read_from_prefix(it).ok()?.0));
                frames.for_each(|frame| receiver.iter().for_each(|arp| arp.receive(&frame)));
            }
        })?;
        let send = move |frame: Frame| to.receive(port, frame.as_bytes(), to.clock.now());
        thread::Builder::new().spawn(move || queued.into_iter().for_each(send))?;
        Ok(arp)
    }

    fn send(&self, operation: [u8; 2], target_mac: Option<[u8; 6]>, target_ip: [u8; 4]) {
        let _ = self.outbox.try_send(Frame {
            destination: target_mac.unwrap_or([0xff; 6]),
            source: self.mac.0,
            types: TYPES,
            operation,
            sender_mac: self.mac.0,
            sender_ip: self.address.octets(),
            target_mac: target_mac.unwrap_or_default(),
            target_ip,
        });
    }

    /// Calls `action` with the entry for `address`, which is created if necessary.
    fn with_entry<R>(&self, address: Ipv4Addr, action: impl FnOnce(&mut Entry) -> R) -> R {
        let mut table = self.table.lock().unwrap_or_else(PoisonError::into_inner);
        if table.len() >= MAX_NEIGHBOURS {
            table.clear();
        }
        action(table.entry(address).or_insert_with(|| Entry {
            mac: None,
            since: Instant::now(),
            asked: None,
        }))
    }

    fn receive(&self, frame: &Frame) {
        let mac = Mac(frame.sender_mac);
        if (frame.types, frame.target_ip) == (TYPES, self.address.octets()) && mac.is_unicast() {
            let learn = |entry: &mut Entry| (entry.mac, entry.since) = (Some(mac), Instant::now());
            self.with_entry(frame.sender_ip.into(), learn);
            if frame.operation == REQUEST {
                self.send(REPLY, Some(mac.0), frame.sender_ip);
            }
        }
    }

    /// Returns a neighbour's MAC address, or why it is not known. The caller repeats the question.
    pub(super) fn resolve(&self, neighbour: Ipv4Addr) -> Result<Mac, Neighbour> {
        self.with_entry(neighbour, |entry| {
            if entry.mac.is_none() && entry.since.elapsed() > TIMEOUT + FAILURE_LASTS {
                entry.since = Instant::now();
            }
            let is_wanted = entry.mac.is_none() || entry.since.elapsed() > STALE_AFTER;
            if is_wanted && entry.asked.is_none_or(|at| at.elapsed() > REQUEST_INTERVAL) {
                entry.asked = Some(Instant::now());
                self.send(REQUEST, None, neighbour.octets());
            }
            entry.mac.ok_or(match entry.since.elapsed() > TIMEOUT {
                true => Neighbour::Unreachable,
                false => Neighbour::Pending,
            })
        })
    }
}
