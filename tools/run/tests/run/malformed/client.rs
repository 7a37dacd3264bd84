// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A session whose address space is a memfd, so that the fabric can write anywhere in it.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

use fastrand::Rng;
use ferrule_hw::abi::ContextReply;
use ferrule_preload_abi::{self as abi, Mailbox, Node, Reply, Request};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::verbs::{self, Value, Verb};
use crate::harness::{Fabric, WATCHDOG};

/// The size of the address space.
const SIZE: u64 = 1 << 20;
/// The addresses of a call's argument, of the responses, and of the queues.
pub(super) const ARGUMENT: u64 = 0x1000;
const RESPONSES: u64 = 0x4000;
pub(super) const QUEUES: u64 = 0x1_0000;
/// The address of the response to `get_context`, which no other valid verb overwrites.
const CONTEXT_REPLY: u64 = 0x8000;

/// Returns a number that is likely to be a handle, an address, a length or a limit.
pub(super) fn interesting(random: &mut Rng) -> u64 {
    match random.u8(..7) {
        0 | 1 => random.u64(..10),
        2 => random.u64(..SIZE) & !0xfff,
        3 => SIZE - random.u64(..32),
        4 => (1u64 << random.u32(..64)).wrapping_sub(random.u64(..2)),
        5 => u64::MAX - random.u64(..4096),
        _ => random.u64(..),
    }
}

/// Overwrites up to two aligned fields.
pub(super) fn mutate(bytes: &mut [u8], random: &mut Rng) {
    for _ in 0..random.u8(..3) {
        let width = 1 << random.u8(..4);
        let at = random.usize(..bytes.len() / width) * width;
        bytes[at..][..width].copy_from_slice(&interesting(random).to_le_bytes()[..width]);
    }
}

pub(super) fn connect(fabric: &Fabric) -> OwnedFd {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
    let address = SocketAddrUnix::new(fabric.directory.join(abi::SOCKET)).unwrap();
    rustix::net::connect(&socket, &address).unwrap();
    set_socket_timeout(&socket, Timeout::Recv, Some(WATCHDOG)).unwrap();
    socket
}

pub(super) struct Client {
    pub(super) socket: OwnedFd,
    pub(super) memory: File,
    files: Vec<OwnedFd>,
}

impl Client {
    pub(super) fn new(fabric: &Fabric) -> Self {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let memory = File::from(rustix::fs::memfd_create("memory", flags).unwrap());
        memory.set_len(SIZE).unwrap();
        rustix::fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW).unwrap();
        let (socket, (_, page)) = (connect(fabric), Mailbox::create(0).unwrap());
        // Nothing is mapped at the mailbox's address, so the fabric never reaches this process
        // itself.
        let files = [page.as_fd(), memory.as_fd(), memory.as_fd()];
        abi::send(&socket, &Request::Hello { mailbox: SIZE }, &files).unwrap();
        assert_eq!(abi::receive::<Reply>(&socket).unwrap().0, Reply::Done);
        Self {
            socket,
            memory,
            files: Vec::new(),
        }
    }

    pub(super) fn store(&self, address: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, address).unwrap();
    }

    /// Makes a call, and supplies what the fabric asks for. Descriptor 0 is the memory, and the
    /// others are the files that the fabric has opened.
    pub(super) fn call(&mut self, request: Request) -> (Reply, Option<u64>) {
        loop {
            abi::send(&self.socket, &request, &[]).unwrap();
            let (reply, mut opened) = abi::receive(&self.socket).expect("the fabric answers");
            match reply {
                Reply::NeedsDescriptor { fd } => {
                    let files = self.files.iter().map(AsFd::as_fd);
                    let file = [self.memory.as_fd()]
                        .into_iter()
                        .chain(files)
                        .nth(fd.try_into().unwrap());
                    abi::send(&self.socket, &Request::Descriptor { fd }, file.as_slice()).unwrap();
                }
                Reply::NeedsMemory { .. } => {
                    abi::send(&self.socket, &Request::Prepared, &[]).unwrap()
                }
                _ => {
                    let inode = opened
                        .first()
                        .map(|it| rustix::fs::fstat(it).unwrap().st_ino);
                    self.files.append(&mut opened);
                    return (reply, inode);
                }
            }
        }
    }

    /// Opens a device, and returns its inode number.
    pub(super) fn open(&mut self, node: Node) -> u64 {
        let mode = node.mode().into();
        self.call(Request::Open { mode }).1.unwrap()
    }

    /// Lays a verb out, lets `change` alter the bytes, and returns whether it then succeeds.
    pub(super) fn invoke(
        &mut self,
        inode: u64,
        verb: &Verb,
        change: impl FnOnce(&mut [u8]),
    ) -> bool {
        let count = u16::try_from(verb.attributes.len()).unwrap();
        let length = 24 + 16 * count;
        let mut bytes = [length, verb.object, verb.method, count]
            .map(u16::to_ne_bytes)
            .concat();
        bytes.resize(24, 0);
        let mut inputs = Vec::new();
        for (id, value) in &verb.attributes {
            let (size, data) = match value {
                Value::Number(number) => (8, *number),
                Value::Output(size) if verb.name == "get_context" => (*size, CONTEXT_REPLY),
                Value::Output(size) => (*size, RESPONSES),
                Value::Input(words) => {
                    let address = ARGUMENT + u64::from(length) + inputs.len() as u64;
                    inputs.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
                    (u16::try_from(4 * words.len()).unwrap(), address)
                }
            };
            bytes.extend([*id, size, 0, 0].map(u16::to_ne_bytes).concat());
            bytes.extend(data.to_ne_bytes());
        }
        bytes.extend(inputs);
        change(&mut bytes);
        self.store(ARGUMENT, &bytes);
        let (request, argument) = (verbs::IOCTL.into(), ARGUMENT);
        let (reply, _) = self.call(Request::Ioctl {
            inode,
            request,
            argument,
        });
        matches!(reply, Reply::Done | Reply::Install { .. })
    }

    /// Writes something to the queues, and rings a doorbell that is likely to be the context's.
    pub(super) fn ring_doorbell(&self, inode: u64, random: &mut Rng) {
        self.store(
            QUEUES + 8 * random.u64(..64),
            &interesting(random).to_ne_bytes(),
        );
        let mut words = [[0; 8]; 7];
        self.memory
            .read_exact_at(words.as_flattened_mut(), CONTEXT_REPLY)
            .unwrap();
        let pages = ContextReply::decode(&words.map(u64::from_ne_bytes)).map_or([0; 3], |it| {
            [
                it.send_doorbells,
                it.receive_doorbells,
                it.completion_doorbells,
            ]
        });
        let offset = pages[random.usize(..3)].wrapping_add(random.u64(..4) * 8);
        let value = interesting(random);
        abi::send(
            &self.socket,
            &Request::Doorbell {
                inode,
                offset,
                value,
            },
            &[],
        )
        .unwrap();
    }
}
