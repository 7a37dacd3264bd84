// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A peer at the other end of an uplink through shared memory, which writes the file by hand.

use std::cell::Cell;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;

use ferrule_control::descriptor;
use ferrule_fabric::{Sockets, Uplink};
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::guests;

use super::roce_peer::UPLINK;
use super::uplinks::{folder, wait_until};

const RING_SIZE: u64 = 256 << 10;
/// The offsets of the two indices and of the data of the listener's outgoing ring.
const WRITTEN: u64 = 4096 + RING_SIZE;
const READ: u64 = WRITTEN + 128;
const DATA: u64 = WRITTEN + 4096;
/// The bit of a length field that marks a coalesced frame.
pub(super) const COALESCED: u32 = 1 << 31;

pub(super) struct ShmPeer<'g> {
    guest: &'g Guest,
    socket: UnixStream,
    file: File,
    written: Cell<u64>,
}

impl<'g> ShmPeer<'g> {
    /// Has the uplink of a guest's engine connect, once, to a new peer.
    pub(super) fn connect(guest: &'g Guest) -> Self {
        let folder = folder();
        let path = folder.as_path().join("uplink");
        let listener = UnixListener::bind(&path).unwrap();
        let uplink: Uplink = format!("connect-shm={}", path.display()).parse().unwrap();
        let uplink = uplink.open(&mut Sockets::private()).unwrap();
        let (switch, is_first) = (Arc::clone(&guest.switch), Cell::new(true));
        thread::spawn(move || {
            uplink.serve(&switch, UPLINK, |connector| match is_first.replace(false) {
                true => connector.connect(),
                // An uplink never gives up, so its thread can end only by unwinding.
                false => std::panic::resume_unwind(Box::new(())),
            })
        });
        let socket = listener.accept().unwrap().0;
        let file = descriptor::receive(&socket, &mut [0; 4]).unwrap().unwrap();
        wait_until(|| guest.switch.link_state(UPLINK).connected);
        Self {
            guest,
            socket,
            file: file.into(),
            written: Cell::new(0),
        }
    }

    /// Copies a frame to the ring, with `flags` in its length field. The engine does not see it yet.
    pub(super) fn queue(&self, frame: &[u8], flags: u32) {
        let field = u32::try_from(frame.len()).unwrap() | flags;
        let (record, offset) = (
            [&field.to_be_bytes(), frame].concat(),
            self.written.get() % RING_SIZE,
        );
        let (first, rest) =
            record.split_at(record.len().min((RING_SIZE - offset).try_into().unwrap()));
        self.file.write_all_at(first, DATA + offset).unwrap();
        self.file.write_all_at(rest, DATA).unwrap();
        self.written.set(self.written.get() + record.len() as u64);
    }

    fn announce(&self, written: u64) {
        (self.file.write_all_at(&written.to_ne_bytes(), WRITTEN)).unwrap();
        let _ = (&self.socket).write(&[0]);
    }

    /// Returns the number of bytes that the engine has read.
    fn read(&self) -> u64 {
        let mut read = [0; 8];
        self.file.read_exact_at(&mut read, READ).unwrap();
        u64::from_ne_bytes(read)
    }

    /// Runs the engine until it has read every frame that is queued.
    pub(super) fn flush(&self) {
        self.announce(self.written.get());
        wait_until(|| {
            self.guest.run_until_idle();
            self.read() == self.written.get()
        });
        self.guest.run_until_idle();
    }

    fn assert_disconnected(&self) {
        wait_until(|| {
            self.guest.run_until_idle();
            !self.guest.switch.link_state(UPLINK).connected
        });
        let end = (&self.socket).read_to_end(&mut Vec::new());
        assert!(end.is_ok() || end.is_err_and(|it| it.kind() == ErrorKind::ConnectionReset));
    }
}

#[test]
fn an_impossible_index_ends_the_connection() {
    for written in [RING_SIZE + 1, u64::MAX] {
        let [a, _] = guests();
        let peer = ShmPeer::connect(&a);
        peer.announce(written);
        peer.assert_disconnected();
    }
}

#[test]
fn an_impossible_length_ends_the_connection() {
    for flags in [1 << 20, COALESCED | (1 << 20), u32::MAX] {
        let [a, _] = guests();
        let peer = ShmPeer::connect(&a);
        peer.queue(&[], flags);
        peer.announce(peer.written.get());
        peer.assert_disconnected();
    }
}

#[test]
fn a_record_stays_in_the_ring_until_all_of_it_has_arrived() {
    let [a, _] = guests();
    let peer = ShmPeer::connect(&a);
    peer.queue(&[2; 100], 0);
    let first = peer.written.get();
    peer.queue(&[2; 100], 0);
    peer.announce(peer.written.get() - 1);
    wait_until(|| {
        a.run_until_idle();
        peer.read() >= first
    });
    assert_eq!(peer.read(), first);
    peer.flush();
}

#[test]
fn the_peer_cannot_shrink_the_file() {
    let [a, _] = guests();
    let error = ShmPeer::connect(&a).file.set_len(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);
}

#[test]
fn an_engine_that_has_read_everything_has_no_work() {
    let [a, _] = guests();
    let peer = ShmPeer::connect(&a);
    peer.queue(&[0xff; 60], 0);
    peer.flush();
    a.stop_polling();
    assert!(a.engine_is_idle());
}
