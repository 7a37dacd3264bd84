// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fuzzes a vfio-user connection: its framing, its descriptors, and the running engine behind it.
//!
//! Whatever the client sends, each well-framed message gets a well-formed reply, and the client's
//! file descriptors are closed when it disconnects. The next client of the same device works, and
//! so does another device.

mod client;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::thread;

use ferrule_device::Profile;
use ferrule_engine::{Config, Engine, Nic};
use ferrule_fuzz::{Input, check};
use ferrule_hw::cmd::{Command, CreateEq, EqKind, GetStats, QueryDevice};
use ferrule_hw::regs::{self, Protocol};
use ferrule_hw::{DmaAddress, Eqn};
use ferrule_testing::guest::{ENABLE_EXTENSIONS, EQ_DEPTH};
use ferrule_transport::Mac;
use ferrule_vfio_user::{OutstandingCommand, Server};

use client::{
    BAR, CONFIG, Client, DMA_MAP, DMA_UNMAP, MAX_DESCRIPTORS, NO_REPLY, PAGE, RAM, RAM_SIZE,
    REGION_READ, REGION_WRITE, SET_IRQS, TIMEOUT, access, fields, memory, message, vectors,
};

const MACS: [Mac; 2] = [Mac([2, 0, 0, 0, 0, 0]), Mac([2, 0, 0, 0, 0, 1])];
/// The maximum number of actions for one input, which bounds its run time.
const MAX_ACTIONS: usize = 64;

#[test]
fn fuzz_vfio_user_commands() {
    check(128, |input| {
        let mut config = Config::default();
        config.device.protocol = *input.pick(&[Protocol::RoceV2, Protocol::Iwarp]);
        config.device.profile = *input.pick(&[Profile::Extended, Profile::Erdma]);
        let profile = config.device.profile;
        let mut engine = Engine::new(config, || {});
        for (name, mac) in ["a", "b"].into_iter().zip(MACS) {
            engine.add_guest(name, &[Nic::Rdma(vec![mac])]).unwrap();
        }
        // The engine's thread ends when the last handle is dropped, and each server's with its
        // client.
        thread::scope(|scope| {
            let (handle, inbox) = ferrule_engine::channel();
            scope.spawn(move || while engine.step(&inbox) {});
            let connect = |device: usize| {
                let (ours, theirs) = UnixStream::pair().unwrap();
                let server = Server {
                    engine: handle.clone(),
                    device,
                    mac: MACS[device],
                    profile,
                    outstanding: OutstandingCommand::new().unwrap(),
                };
                (
                    Client::new(ours),
                    scope.spawn(move || server.serve(&theirs)),
                )
            };
            let (mut bystander, _) = connect(1);
            bystander.boot();

            // `witness` reads end-of-file once the server has closed every copy of `lent`.
            let (mut witness, lent) = UnixStream::pair().unwrap();
            let (client, server) = connect(0);
            misbehave(input, client, lent.into());
            let _ = server.join().unwrap();
            witness.set_read_timeout(Some(TIMEOUT)).unwrap();
            io::copy(&mut witness, &mut io::sink()).unwrap();

            let mut contents = Vec::new();
            bystander.ram.read_to_end(&mut contents).unwrap();
            assert!(contents == [0; 8 * 4096]);
            bystander.assert_works();
            let (mut successor, _) = connect(0);
            assert_eq!(successor.read(BAR, regs::STATUS), regs::RESET);
            successor.boot();
            successor.assert_works();
        });
    });
}

/// Drives a client as `input` says, and then disconnects it.
fn misbehave(input: &mut Input<'_>, mut client: Client, socket: OwnedFd) {
    let spare = memory(RAM_SIZE);
    let unwritable = File::open("/dev/null").unwrap();
    if !input.chance(20) {
        client.boot();
    }
    for _ in 0..MAX_ACTIONS {
        if input.is_empty() {
            break;
        }
        match input.below(16) {
            0 => client.boot(),
            1 | 2 => {
                client.enqueue(command(input));
                if input.chance(20) {
                    client.ram.set_len(size(input)).unwrap();
                }
                client.ring_doorbells();
                client.read(BAR, regs::STATUS);
            }
            3 => (input.pick(&[&client.ram, &spare]).set_len(size(input))).unwrap(),
            4 => {
                let offset = input.below(4 * 4096) as u64;
                client.ram.write_all_at(input.bytes(16), offset).unwrap();
            }
            // This fills the eventfd, or fails because it is not empty.
            5 => drop((&client.interrupt).write(&(u64::MAX - 1).to_ne_bytes())),
            _ => {
                // Each new file counts against the guest's limits for as long as it is mapped.
                let fresh = memory(size(input));
                let files = [&client.ram, &client.interrupt, &spare, &fresh, &unwritable];
                let choices = [&files.map(File::as_fd)[..], &[socket.as_fd()]].concat();
                let count = *input.pick(&[1, 1, 1, 0, 0, 2, MAX_DESCRIPTORS]);
                let descriptors: Vec<_> = (0..count).map(|_| *input.pick(&choices)).collect();
                if !exchange(input, &client, &descriptors) {
                    return;
                }
            }
        }
    }
    assert_eq!(client.read(CONFIG, 0), 0x107f_1ded);
}

/// Sends one message in two pieces. Returns false if the message broke the framing, which ends the
/// connection.
fn exchange(input: &mut Input<'_>, client: &Client, descriptors: &[BorrowedFd<'_>]) -> bool {
    let (number, mut body) = request(input);
    if input.chance(25) {
        input.damage(&mut body);
    }
    if input.chance(5) {
        body.resize(input.below(body.len() + 8), 0);
    }
    let flags = u32::from(input.any::<u8>());
    let mut bytes = message(input.any(), number, flags, &body);
    let is_framed = !input.chance(2);
    if !is_framed {
        input.damage(&mut bytes[4..8]);
        bytes.truncate(bytes.len() - input.below(bytes.len()));
    }
    let (first, second) = bytes.split_at(input.below(bytes.len()));
    let late = first.is_empty() || input.chance(10);
    for (piece, has_descriptors) in [(first, !late), (second, late)] {
        let sent = client.send(piece, if has_descriptors { descriptors } else { &[] });
        assert!(sent.is_ok() || !is_framed);
    }
    if !is_framed {
        client.stream.shutdown(Shutdown::Write).unwrap();
        if let Err(error) = io::copy(&mut &client.stream, &mut io::sink()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    } else if flags & NO_REPLY == 0 {
        client.reply_to(&bytes);
    }
    is_framed
}

/// Returns the number and the body of a vfio-user command that is valid, or nearly so.
fn request(input: &mut Input<'_>) -> (u16, Vec<u8>) {
    let small = |input: &mut Input<'_>| u32::from(input.any::<u8>() % 40);
    match input.below(8) {
        0 | 1 => {
            let range = [length(input), address(input), length(input)];
            (DMA_MAP, fields(&[32, 3 ^ (small(input) % 4)], &range))
        }
        2 => {
            let range = [address(input), length(input)];
            (DMA_UNMAP, fields(&[24, small(input) % 8], &range))
        }
        3 => (SET_IRQS, vectors(small(input), small(input))),
        4 => {
            let ((region, offset), count) =
                (region_offset(input), *input.pick(&[4, 8, 1, 0, 4096, 4097]));
            (REGION_READ, access(region, offset, count, &[]))
        }
        5 | 6 => {
            let (region, offset) = region_offset(input);
            let values = [address(input), length(input)];
            let value = input.pick(&values).to_le_bytes();
            let count = *input.pick(&[4, 8, 2, 1, 0, 4096]);
            let data: Vec<_> = value.into_iter().cycle().take(count).collect();
            (REGION_WRITE, access(region, offset, count, &data))
        }
        _ => {
            let words = [small(input), small(input), small(input) % 12];
            (input.any::<u16>() % 16, fields(&words, &[input.word()]))
        }
    }
}

/// Returns a command for the device. Most of the choices cause a DMA write.
fn command(input: &mut Input<'_>) -> Command {
    let [first, second] = [address(input), address(input)].map(DmaAddress);
    let stats = GetStats {
        address: first,
        length: 256,
    };
    let queue = CreateEq {
        ring: first,
        vector: input.any(),
        eqn: Eqn(1),
        depth: EQ_DEPTH,
        kind: EqKind::Completion,
        record: second,
    };
    *input.pick(&[
        stats.into(),
        queue.into(),
        QueryDevice.into(),
        ENABLE_EXTENSIONS.into(),
    ])
}

fn region_offset(input: &mut Input<'_>) -> (u32, u64) {
    let region = *input.pick(&[BAR, BAR, CONFIG, CONFIG, regs::MSIX_BAR, u32::MAX]);
    match input.below(4) {
        0 | 1 => (region, 4 * input.below(64) as u64),
        2 => (region, 8 * input.below(1 << 21) as u64),
        _ => (region, input.word()),
    }
}

fn address(input: &mut Input<'_>) -> u64 {
    match input.below(4) {
        0 | 1 => RAM + PAGE * input.below(10) as u64,
        2 => RAM + input.below(10 * 4096) as u64,
        _ => input.word(),
    }
}

fn length(input: &mut Input<'_>) -> u64 {
    match input.below(3) {
        0 | 1 => size(input),
        _ => input.word(),
    }
}

/// Returns a size for a file. The large ones take no memory, because they are never filled.
fn size(input: &mut Input<'_>) -> u64 {
    *input.pick(&[
        0,
        RAM_SIZE,
        PAGE,
        PAGE + 1,
        3 * PAGE,
        32 << 20,
        1 << 39,
        1 << 62,
    ])
}
