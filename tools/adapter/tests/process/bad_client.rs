// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A misbehaving vfio-user client harms no other guest.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::Adapter;
use crate::ethernet::IO_TIMEOUT;
use crate::pci::Guest;

const VERSION: u16 = 1;
pub(crate) const READ: u16 = 9;
pub(crate) const WRITE: u16 = 10;

/// Runs `attack` against the first of two devices, and asserts that both work afterwards.
fn assert_isolated(attack: impl FnOnce(&Adapter, &mut Guest)) {
    let adapter = Adapter::with_two_devices();
    let mut bystander = Guest::boot(&adapter, "pci3");
    attack(&adapter, &mut bystander);
    bystander.assert_works();
    Guest::boot(&adapter, "pci0").assert_works();
}

pub(crate) fn connect(adapter: &Adapter) -> UnixStream {
    let stream = UnixStream::connect(adapter.socket("pci0")).unwrap();
    stream.set_read_timeout(IO_TIMEOUT).unwrap();
    stream
}

pub(crate) fn message(number: u16, size: u32, body: &[u8]) -> Vec<u8> {
    let start = [[7, 0], number.to_ne_bytes()];
    [start.as_flattened(), &size.to_ne_bytes(), &[0; 8], body].concat()
}

/// Sends a command one byte at a time, and returns the error number of its reply.
pub(crate) fn call(mut stream: &UnixStream, number: u16, body: &[u8]) -> i32 {
    for byte in message(number, u32::try_from(16 + body.len()).unwrap(), body) {
        stream.write_all(&[byte]).unwrap();
    }
    let mut header = [[0; 4]; 4];
    stream.read_exact(header.as_flattened_mut()).unwrap();
    let length = u32::from_ne_bytes(header[1]) as usize - 16;
    stream.read_exact(&mut vec![0; length]).unwrap();
    i32::from_ne_bytes(header[3])
}

#[test]
fn a_malformed_command_is_refused_and_the_next_is_understood() {
    assert_isolated(|adapter, _| {
        let stream = connect(adapter);
        let access = |count: u32| [&[0; 12][..], &count.to_ne_bytes()].concat();
        for (number, body, error) in [
            (VERSION, vec![], libc::EINVAL),
            (VERSION, vec![9, 0, 0, 0], libc::ENOTSUP),
            (VERSION, b"\0\0\0\0{ no NUL".into(), 0),
            (READ, access(u32::MAX), libc::EINVAL),
            (WRITE, access(u32::MAX), libc::EINVAL),
            (WRITE, access(8), libc::EINVAL),
            (99, vec![1; 100], libc::ENOTSUP),
        ] {
            assert_eq!(call(&stream, number, &body), error, "{number} {body:?}");
            assert_eq!(call(&stream, READ, &access(4)), 0);
        }
    });
}

#[test]
fn an_absurd_length_ends_the_connection() {
    assert_isolated(|adapter, _| {
        for size in [15, u32::MAX] {
            let mut stream = connect(adapter);
            stream.write_all(&message(VERSION, size, &[])).unwrap();
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        }
    });
}

#[test]
fn a_memory_file_that_is_truncated_is_unmapped() {
    assert_isolated(|adapter, _| {
        let mut guest = Guest::boot(adapter, "pci0");
        let name = guest.ram.as_path().to_str().unwrap().to_owned();
        guest.ram.as_file().set_len(0).unwrap();
        assert!(adapter.proc("maps").contains(&name));
        guest.ring_doorbells();
        guest.wait_for_round();
        assert!(!adapter.proc("maps").contains(&name));
    });
}

#[test]
fn an_eventfd_that_is_full_does_not_stop_the_engine() {
    assert_isolated(|adapter, bystander| {
        let mut guest = Guest::boot(adapter, "pci0");
        guest.interrupt.write(u64::MAX - 1).unwrap();
        guest.ring_doorbells();
        guest.wait_for_round();
        bystander.assert_works();
        assert_eq!(guest.interrupt.read().unwrap(), u64::MAX - 1);
    });
}

#[test]
fn a_guest_gets_32_files_and_a_tebibyte_of_addresses() {
    for (size, fitting) in [(4096, 31), (300 << 30, 3)] {
        assert_isolated(|adapter, _| {
            let mut guest = Guest::boot(adapter, "pci0");
            let before = adapter.descriptors();
            for page in 0..100 {
                let file = File::from(memfd_create("more", MemfdFlags::CLOEXEC).unwrap());
                file.set_len(size).unwrap();
                (guest.client.dma_map(0, page << 12, 4096, file.as_raw_fd())).unwrap();
            }
            assert_eq!(adapter.descriptors() - before, fitting);
            assert_eq!(adapter.proc("maps").matches("memfd:more").count(), fitting);
            guest.assert_works();
        });
    }
}
