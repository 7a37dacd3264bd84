// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A vfio-user client that can send any bytes with any file descriptors, and can also start a
//! device.

use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ferrule_hw::cmd::{self, Capabilities, Command, QueryDevice, Reply};
use ferrule_hw::doorbell::{CompletionDoorbell, WorkDoorbell};
use ferrule_hw::{Cqn, Qpn, regs};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX,
};

pub(super) const DMA_MAP: u16 = 2;
pub(super) const DMA_UNMAP: u16 = 3;
pub(super) const SET_IRQS: u16 = 8;
pub(super) const REGION_READ: u16 = 9;
pub(super) const REGION_WRITE: u16 = 10;
pub(super) const NO_REPLY: u32 = 1 << 4;
const REPLY: u32 = 1;
const ERROR: u32 = 1 << 5;

pub(super) const CONFIG: u32 = VFIO_PCI_CONFIG_REGION_INDEX;
pub(super) const BAR: u32 = regs::REGISTER_BAR;
pub(super) const PAGE: u64 = 4096;
/// The DMA address of the guest's memory. Its first four pages hold the command queue and the EQs.
pub(super) const RAM: u64 = 1 << 32;
pub(super) const RAM_SIZE: u64 = 8 * PAGE;
const RING_DEPTH: u16 = 16;
/// More file descriptors than the server accepts with one message.
pub(super) const MAX_DESCRIPTORS: usize = 20;
/// The timeout for socket I/O and interrupts. Only a failing test waits this long.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn memory(size: u64) -> File {
    let file = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(size).unwrap();
    file
}

/// Returns a command's header and body.
pub(super) fn message(id: u16, number: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    let size = u32::try_from(16 + body.len()).unwrap();
    let start = [id, number].map(u16::to_ne_bytes);
    let words = [size, flags, 0].map(u32::to_ne_bytes);
    [start.as_flattened(), words.as_flattened(), body].concat()
}

/// Returns a body of 32-bit fields followed by 64-bit ones.
pub(super) fn fields(words: &[u32], longs: &[u64]) -> Vec<u8> {
    let words = words.iter().flat_map(|word| word.to_ne_bytes());
    (words.chain(longs.iter().flat_map(|long| long.to_ne_bytes()))).collect()
}

/// Returns the body of a read or a write of `count` bytes.
pub(super) fn access(region: u32, offset: u64, count: usize, data: &[u8]) -> Vec<u8> {
    let words = fields(&[region, count.try_into().unwrap()], &[]);
    [&offset.to_ne_bytes()[..], &words, data].concat()
}

/// Returns the body of a command that gives eventfds to `count` MSI-X vectors.
pub(super) fn vectors(start: u32, count: u32) -> Vec<u8> {
    let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
    fields(&[20, flags, VFIO_PCI_MSIX_IRQ_INDEX, start, count], &[])
}

pub(super) struct Client {
    pub(super) stream: UnixStream,
    pub(super) ram: File,
    pub(super) interrupt: File,
    /// The command queue's producer index.
    producer: u16,
}

impl Client {
    pub(super) fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Self {
            stream,
            ram: memory(RAM_SIZE),
            interrupt: eventfd(0, flags).unwrap().into(),
            producer: 0,
        }
    }

    pub(super) fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
        let parts = [IoSlice::new(bytes)];
        let flags = SendFlags::NOSIGNAL;
        let sent = retry_on_intr(|| sendmsg(&self.stream, &parts, &mut control, flags))?;
        assert_eq!(sent, bytes.len());
        Ok(())
    }

    /// Receives the reply to a message and checks its header. Returns its body, or `None` for an
    /// error.
    pub(super) fn reply_to(&self, message: &[u8]) -> Option<Vec<u8>> {
        let mut header = [[0; 4]; 4];
        (&self.stream)
            .read_exact(header.as_flattened_mut())
            .unwrap();
        let [_, size, flags, error] = header.map(u32::from_ne_bytes);
        assert_eq!(header[0], message[..4]);
        match error {
            0 => assert!(flags == REPLY && (16..=32 + 4096).contains(&size)),
            _ => assert_eq!((flags, size), (REPLY | ERROR, 16)),
        }
        let mut body = vec![0; size as usize - 16];
        (&self.stream).read_exact(&mut body).unwrap();
        (error == 0).then_some(body)
    }

    /// Sends a command that asks for no reply, as QEMU does for a posted write.
    fn post(&self, number: u16, body: &[u8], descriptors: &[BorrowedFd<'_>]) {
        let message = message(0, number, NO_REPLY, body);
        self.send(&message, descriptors).unwrap();
    }

    fn write(&self, region: u32, offset: usize, data: &[u8]) {
        let body = access(region, offset as u64, data.len(), data);
        self.post(REGION_WRITE, &body, &[]);
    }

    /// Reads 32 bits, which also waits until every earlier message has taken effect.
    pub(super) fn read(&self, region: u32, offset: usize) -> u32 {
        let message = message(1, REGION_READ, 0, &access(region, offset as u64, 4, &[]));
        self.send(&message, &[]).unwrap();
        u32::from_le_bytes(self.reply_to(&message).unwrap()[16..].try_into().unwrap())
    }

    /// Maps the memory, sets the eventfd of the first vector, and starts the device.
    pub(super) fn boot(&mut self) {
        let whole = fields(&[32, 3], &[0, RAM, RAM_SIZE]);
        self.post(DMA_MAP, &whole, &[self.ram.as_fd()]);
        self.post(SET_IRQS, &vectors(0, 1), &[self.interrupt.as_fd()]);
        let (command_register, bus_master) = (4, 4);
        self.write(CONFIG, command_register, &[bus_master]);
        let rings = [
            regs::COMMAND_RING,
            regs::REPLY_RING,
            regs::REPLY_EQ_RING,
            regs::AEQ_RING,
        ];
        for (page, register) in (0..).zip(rings) {
            self.write(BAR, register, &(RAM + page * PAGE).to_le_bytes());
        }
        for register in [regs::COMMAND_DEPTH, regs::REPLY_EQ_DEPTH, regs::AEQ_DEPTH] {
            self.write(BAR, register, &u32::from(RING_DEPTH).to_le_bytes());
        }
        self.write(BAR, regs::CONTROL, &regs::INIT.to_le_bytes());
        assert_eq!(self.read(BAR, regs::STATUS), regs::INIT);
        self.producer = 0;
    }

    /// Writes a command to the command queue, without ringing the doorbell.
    pub(super) fn enqueue(&mut self, command: Command) {
        let words = command.encode(self.producer).map(u64::to_le_bytes);
        let offset = 32 * u64::from(self.producer % RING_DEPTH);
        self.ram.write_all_at(words.as_flattened(), offset).unwrap();
        self.producer = self.producer.wrapping_add(cmd::BLOCKS);
    }

    /// Asks for an interrupt on the next reply, and rings the command doorbell.
    pub(super) fn ring_doorbells(&self) {
        let arm = CompletionDoorbell {
            consumer: 0,
            events: 0,
            solicited: false,
            arm: true,
            cqn: Cqn(0),
            sequence: 0,
        };
        let post = WorkDoorbell {
            producer: self.producer,
            qpn: Qpn(0),
        };
        self.write(BAR, regs::REPLY_DOORBELL, &arm.encode()[0].to_le_bytes());
        self.write(BAR, regs::COMMAND_DOORBELL, &post.encode()[0].to_le_bytes());
    }

    /// Asserts that a newly started device replies to a command and raises an interrupt.
    pub(super) fn assert_works(&mut self) {
        self.enqueue(QueryDevice.into());
        self.ring_doorbells();
        let timeout = Timespec::try_from(TIMEOUT).unwrap();
        let fds = &mut [PollFd::new(&self.interrupt, PollFlags::IN)];
        assert_eq!(retry_on_intr(|| poll(fds, Some(&timeout))), Ok(1));
        let mut entry = [[0; 8]; 4];
        (self.ram.read_exact_at(entry.as_flattened_mut(), PAGE)).unwrap();
        let reply = Reply::decode(&entry.map(u64::from_le_bytes)).unwrap();
        assert!(Capabilities::decode(&reply.data).unwrap().context_doorbells);
    }
}
