// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI device, as a vfio-user client sees it.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use ferrule_hw::cmd::{Capabilities, Command, QueryDevice, Reply};
use ferrule_hw::doorbell::{CompletionDoorbell, WorkDoorbell};
use ferrule_hw::{Cqn, Qpn, regs};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
    VFIO_PCI_MSIX_IRQ_INDEX,
};
use vfio_user::Client;
use vmm_sys_util::eventfd::EventFd;
use vmm_sys_util::tempfile::TempFile;

use crate::Adapter;

const BAR: u32 = regs::REGISTER_BAR;
const COMMAND: usize = 4;
const BUS_MASTER: u32 = 4;
const DEVICE_CONTROL: usize = 0x58;
const FUNCTION_RESET: u32 = 1 << 15;
pub(crate) const RAM: u32 = 0x10_0000;

pub(crate) fn read(client: &mut Client, region: u32, offset: usize) -> u32 {
    let mut bytes = [0; 4];
    client
        .region_read(region, offset as u64, &mut bytes)
        .unwrap();
    u32::from_le_bytes(bytes)
}

fn write(client: &mut Client, region: u32, offset: usize, value: u32) {
    client
        .region_write(region, offset as u64, &value.to_le_bytes())
        .unwrap();
}

fn start(client: &mut Client) {
    write(client, CONFIG, COMMAND, BUS_MASTER);
    let rings = [
        regs::COMMAND_RING,
        regs::REPLY_RING,
        regs::REPLY_EQ_RING,
        regs::AEQ_RING,
    ];
    for (page, register) in (0..).zip(rings) {
        write(client, BAR, register, RAM + page * 4096);
    }
    for register in [regs::COMMAND_DEPTH, regs::REPLY_EQ_DEPTH, regs::AEQ_DEPTH] {
        write(client, BAR, register, 16);
    }
    write(client, BAR, regs::CONTROL, regs::INIT);
    assert_eq!(read(client, BAR, regs::STATUS), regs::INIT);
}

#[test]
fn the_device_has_the_erdma_ids_and_bars_that_can_be_sized() {
    let adapter = Adapter::start();
    let client = &mut Client::new(&adapter.socket("pci0")).unwrap();
    write(client, CONFIG, 0, 0);
    assert_eq!(read(client, CONFIG, 0), 0x107f_1ded);
    let masks = [0, 1, 2, 3, 4, 5].map(|bar| {
        write(client, CONFIG, 0x10 + 4 * bar, u32::MAX);
        read(client, CONFIG, 0x10 + 4 * bar)
    });
    assert_eq!(masks, [0xff00_0004, u32::MAX, 0xffff_f004, u32::MAX, 0, 0]);
    assert_eq!(
        [regs::MAC_LOW, regs::MAC_HIGH].map(|offset| read(client, BAR, offset)),
        [0, 0x200]
    );
    assert_eq!(
        [CONFIG, BAR].map(|region| read(client, region, usize::MAX)),
        [0; 2]
    );
}

/// A client with four pages of memory, and an eventfd for its first MSI-X vector.
pub(crate) struct Guest {
    pub(crate) client: Client,
    pub(crate) ram: TempFile,
    pub(crate) interrupt: EventFd,
}

impl Guest {
    /// Connects to the socket, maps the memory and starts the device.
    pub(crate) fn boot(adapter: &Adapter, socket: &str) -> Self {
        let mut client = Client::new(&adapter.socket(socket)).unwrap();
        let ram = TempFile::new_in(adapter.folder.as_path()).unwrap();
        ram.as_file().set_len(4 * 4096).unwrap();
        for offset in (0..4).map(|page| page * 4096) {
            let (address, file) = (u64::from(RAM) + offset, ram.as_file().as_raw_fd());
            client.dma_map(offset, address, 4096, file).unwrap();
        }
        let interrupt = EventFd::new(0).unwrap();
        let flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER;
        let eventfds = &[interrupt.as_raw_fd()];
        (client.set_irqs(VFIO_PCI_MSIX_IRQ_INDEX, flags, 0, 1, eventfds)).unwrap();
        start(&mut client);
        Self {
            client,
            ram,
            interrupt,
        }
    }

    /// Rings the doorbell for the first command, and asks for an interrupt on its reply.
    pub(crate) fn ring_doorbells(&mut self) {
        let client = &mut self.client;
        let arm = CompletionDoorbell {
            consumer: 0,
            events: 0,
            solicited: false,
            arm: true,
            cqn: Cqn(0),
            sequence: 0,
        };
        let post = WorkDoorbell {
            producer: 4,
            qpn: Qpn(0),
        };
        for (offset, [word]) in [
            (regs::REPLY_DOORBELL, arm.encode()),
            (regs::COMMAND_DOORBELL, post.encode()),
        ] {
            client
                .region_write(BAR, offset as u64, &word.to_le_bytes())
                .unwrap();
        }
    }

    /// Restarts the device, and asserts that it replies correctly to a command.
    pub(crate) fn assert_works(&mut self) {
        let command = Command::from(QueryDevice).encode(0).map(u64::to_le_bytes);
        let mut contents = command.as_flattened().to_vec();
        contents.resize(4 * 4096, 0);
        self.ram.as_file().write_all_at(&contents, 0).unwrap();
        start(&mut self.client);
        self.ring_doorbells();
        assert_eq!(self.interrupt.read().unwrap(), 1);
        let mut entry = [[0; 8]; 4];
        (self
            .ram
            .as_file()
            .read_exact_at(entry.as_flattened_mut(), 4096))
        .unwrap();
        let reply = Reply::decode(&entry.map(u64::from_le_bytes)).unwrap();
        assert!(Capabilities::decode(&reply.data).unwrap().context_doorbells);
    }

    /// Waits until the engine has run a round since the last doorbell.
    pub(crate) fn wait_for_round(&mut self) {
        // The engine runs a round after at most 257 requests.
        for _ in 0..300 {
            read(&mut self.client, BAR, regs::STATUS);
        }
    }
}

#[test]
fn a_command_is_answered_through_shared_memory_and_an_interrupt() {
    let adapter = Adapter::start();
    let mut guest = Guest::boot(&adapter, "pci0");
    guest.assert_works();
    let maps = adapter.proc("maps");
    assert_eq!(
        maps.matches(guest.ram.as_path().to_str().unwrap()).count(),
        1
    );
}

#[test]
fn a_guest_reboots_or_leaves_and_returns_while_another_goes_on() {
    let adapter = Adapter::with_two_devices();
    let mut bystander = Guest::boot(&adapter, "pci3");
    let mut descriptors = Vec::new();
    for _ in 0..5 {
        let mut guest = Guest::boot(&adapter, "pci0");
        guest.assert_works();
        guest.client.reset().unwrap();
        assert_eq!(read(&mut bystander.client, BAR, regs::STATUS), regs::INIT);
        guest.assert_works();
        descriptors.push(adapter.descriptors());
        drop(guest);
        bystander.assert_works();
    }
    assert_eq!(descriptors, [descriptors[0]; 5]);
}

#[test]
fn each_kind_of_pci_reset_stops_the_device() {
    let adapter = Adapter::start();
    let mut client = Client::new(&adapter.socket("pci0")).unwrap();
    for kind in ["bus master", "function", "reboot", "new guest"] {
        start(&mut client);
        match kind {
            "bus master" => write(&mut client, CONFIG, COMMAND, 0),
            "function" => write(&mut client, CONFIG, DEVICE_CONTROL, FUNCTION_RESET),
            "reboot" => client.reset().unwrap(),
            _ => {
                drop(client);
                client = Client::new(&adapter.socket("pci0")).unwrap();
            }
        }
        assert_eq!(read(&mut client, BAR, regs::STATUS), regs::RESET, "{kind}");
        assert_eq!(read(&mut client, CONFIG, COMMAND) & BUS_MASTER, 0, "{kind}");
    }
}
