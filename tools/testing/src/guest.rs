// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest: its memory, and the part of a driver that starts a function and gives it commands.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ferrule_engine::{Engine, Mapping, Ram, Request};
use ferrule_fabric::Switch;
use ferrule_hw::cmd::{
    self, AddressVector, Capabilities, Command, ConfigureDevice, CreateEq, EqKind, GetStats,
    Network, QueryDevice, Refusal, RegionKind, RegisterRegion, Reply, SetGid, Stats, WireStats,
};
use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::eqe::{AsyncEvent, CompletionEvent, EventKind};
use ferrule_hw::extended::{Enable, FEATURE_CHAINS, FEATURE_CORE, FEATURE_HINTS, GetWireStats};
use ferrule_hw::regs::Protocol;
use ferrule_hw::ring::Depth;
use ferrule_hw::{Access, Cqn, DmaAddress, Eqn, Key, Pdn, Qpn, Sge, regs};
use ferrule_transport::Mac;
use ferrule_transport::roce::Gid;
use rustix::event::{EventfdFlags, eventfd};
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

pub const PAGE: u64 = 4096;
/// The bus address of a guest's memory.
pub const RAM: u64 = 1 << 32;
pub const RAM_SIZE: u64 = 64 << 20;
pub const PD: Pdn = Pdn(5);
pub const EVERYTHING: Access = Access(0x1f);
/// The depth of the command ring and of every event queue.
pub const DEPTH: Depth = Depth::fixed::<4>();
pub const ENABLE: Enable = Enable {
    features: FEATURE_CORE | FEATURE_CHAINS | FEATURE_HINTS,
};
pub const CEQ: Eqn = Eqn(1);

pub fn pattern(length: u32) -> Vec<u8> {
    (0..length)
        .map(|offset| (offset % 251 + 1).to_le_bytes()[0])
        .collect()
}

pub fn refused(refusal: Refusal) -> Result<[u64; 2], u8> {
    Err(refusal as u8)
}

struct Adapter {
    engine: Engine,
    now: Duration,
}

pub struct Guest {
    adapter: Rc<RefCell<Adapter>>,
    pub switch: Arc<Switch>,
    pub port: u8,
    ram: Arc<Ram>,
    free: Cell<u64>,
    numbers: Cell<u32>,
    commands: Cell<u16>,
    /// The command, reply, reply event, asynchronous event and completion event rings, a page each.
    rings: Cell<DmaAddress>,
    vectors: [File; 2],
}

/// Returns the address that the device with the index `port` must have.
pub fn mac(port: u8) -> Mac {
    Mac([2, 0, 0, 0, 0, port])
}

impl Guest {
    /// Gives each of an engine's first `N` devices a guest, which maps its memory and starts the device.
    pub fn attach<const N: usize>(engine: Engine) -> [Self; N] {
        let (switch, now) = (Arc::clone(engine.switch()), Duration::ZERO);
        let adapter = Rc::new(RefCell::new(Adapter { engine, now }));
        std::array::from_fn(|port| {
            let guest = Self {
                adapter: Rc::clone(&adapter),
                switch: Arc::clone(&switch),
                port: port.try_into().unwrap(),
                ram: Arc::new(Ram::new(
                    MmapRegion::new(RAM_SIZE.try_into().unwrap()).unwrap(),
                )),
                free: Cell::new(RAM),
                numbers: Cell::new(2),
                commands: Cell::new(0),
                rings: Cell::default(),
                vectors: [(); 2].map(|()| eventfd(0, EventfdFlags::NONBLOCK).unwrap().into()),
            };
            for (vector, file) in guest.vectors.iter().enumerate() {
                guest.request(Request::SetEventfd(vector, Some(file.try_clone().unwrap())));
            }
            guest.map(DmaAddress(RAM), RAM_SIZE, true);
            guest.write_register(regs::CONTROL, regs::RESET);
            guest.start();
            guest
        })
    }

    pub fn request(&self, request: Request) -> u64 {
        let Adapter { engine, now } = &mut *self.adapter.borrow_mut();
        engine.handle(self.port.into(), request, *now)
    }

    pub fn read_register(&self, offset: usize) -> u32 {
        (self.request(Request::Read(offset)) & 0xffff_ffff) as u32
    }

    pub fn map(&self, address: DmaAddress, length: u64, writable: bool) {
        let (file, offset) = (Some(Arc::clone(&self.ram)), address.0 - RAM);
        let mapping = Mapping {
            file,
            offset,
            length,
            readable: true,
            writable,
        };
        self.request(Request::Map(address.0, mapping));
    }

    pub fn write_register(&self, offset: usize, value: u32) {
        self.request(Request::Write32(offset, value));
    }

    pub fn ring(&self, offset: usize, [value]: [u64; 1]) {
        self.request(Request::Write64(offset, value));
    }

    /// Starts the function on new rings, and gives it no command.
    pub fn init(&self) {
        self.request(Request::BusMaster(true));
        self.rings.set(self.allocate(6 * PAGE));
        self.commands.set(0);
        let rings = [
            regs::COMMAND_RING,
            regs::REPLY_RING,
            regs::REPLY_EQ_RING,
            regs::AEQ_RING,
        ];
        for (index, register) in (0..).zip(rings) {
            self.ring(register, [self.ring_address(index).0]);
        }
        for register in (regs::COMMAND_RECORD..=regs::AEQ_RECORD).step_by(8) {
            self.ring(register, [self.event_record().0 + register as u64]);
        }
        for register in [regs::COMMAND_DEPTH, regs::REPLY_EQ_DEPTH, regs::AEQ_DEPTH] {
            self.write_register(register, DEPTH.entries());
        }
        self.write_register(regs::CONTROL, regs::INIT);
        assert_eq!(self.read_register(regs::STATUS), regs::INIT);
    }

    /// Does what a driver's probe does.
    pub fn start(&self) {
        self.init();
        let run = |command: Command| {
            let reply = self.reply_to(command);
            assert_eq!(reply.error, 0);
            reply.data
        };
        let eq = CreateEq {
            ring: self.ring_address(4),
            vector: 1,
            eqn: CEQ,
            depth: DEPTH,
            kind: EqKind::Completion,
            record: self.event_record(),
        };
        run(eq.into());
        if Capabilities::decode(&run(QueryDevice.into()))
            .unwrap()
            .context_doorbells
        {
            let page_shift = Some(12);
            run(ConfigureDevice { page_shift }.into());
        }
        if self.read_register(regs::PROTOCOL) == Protocol::Iwarp as u32 {
            return;
        }
        for (index, network) in [(0, Network::Ipv4), (1, Network::Ipv6)] {
            let (gid, delete) = (self.gid(network), false);
            run(SetGid {
                index,
                network,
                delete,
                gid,
            }
            .into());
        }
    }

    pub fn event_record(&self) -> DmaAddress {
        self.ring_address(5)
    }

    fn ring_address(&self, index: u64) -> DmaAddress {
        self.rings.get().offset(index * PAGE)
    }

    pub fn gid(&self, network: Network) -> Gid {
        let address = match network {
            Network::Ipv4 => Ipv4Addr::new(192, 0, 2, self.port + 1).to_ipv6_mapped(),
            Network::Ipv6 => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, (self.port + 1).into()),
        };
        address.octets()
    }

    /// Returns the path that leads to this guest.
    pub fn path(&self, network: Network) -> AddressVector {
        let (mac, gid) = (mac(self.port).0, self.gid(network));
        AddressVector {
            network,
            gid_index: network as u16,
            mac,
            gid,
            hop_limit: 64,
            ..Default::default()
        }
    }

    /// Returns a number that no object of this guest has.
    pub fn number(&self) -> u32 {
        self.numbers.replace(self.numbers.get() + 1)
    }

    /// Returns zeroed pages.
    pub fn allocate(&self, length: u64) -> DmaAddress {
        DmaAddress(
            self.free
                .replace(self.free.get() + length.next_multiple_of(PAGE)),
        )
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        let offset = (address - RAM).try_into().unwrap();
        self.ram
            .as_volatile_slice()
            .write_slice(bytes, offset)
            .unwrap();
    }

    pub fn read(&self, address: u64, length: u32) -> Vec<u8> {
        let (mut bytes, offset) = (
            vec![0; length as usize],
            (address - RAM).try_into().unwrap(),
        );
        self.ram
            .as_volatile_slice()
            .read_slice(&mut bytes, offset)
            .unwrap();
        bytes
    }

    pub fn store(&self, address: DmaAddress, words: &[u64]) {
        self.write(
            address.0,
            &words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect::<Vec<_>>(),
        );
    }

    pub fn load<const N: usize>(&self, address: DmaAddress) -> [u64; N] {
        let word = |index| {
            self.read(address.0 + 8 * index as u64, 8)
                .try_into()
                .unwrap()
        };
        std::array::from_fn(|index| u64::from_le_bytes(word(index)))
    }

    /// Gives the adapter one turn.
    pub fn turn(&self) {
        let Adapter { engine, now } = &mut *self.adapter.borrow_mut();
        engine.run_round(*now);
    }

    /// Runs the engine's own loop once, on the real clock and without letting it sleep.
    pub fn step(&self) {
        let Adapter { engine, now } = &mut *self.adapter.borrow_mut();
        let (handle, inbox) = ferrule_engine::channel();
        handle.wake();
        assert!(engine.step(&inbox));
        *now = self.switch.clock.advance();
    }

    /// Runs the adapter for `span` of simulated time.
    pub fn run_for(&self, span: Duration) {
        let Adapter { engine, now } = &mut *self.adapter.borrow_mut();
        let end = *now + span;
        for _ in 0..100_000 {
            let Some(next) = engine.deadline().filter(|next| *next <= end) else {
                *now = end;
                return;
            };
            *now = next.max(*now);
            engine.run_round(*now);
        }
        panic!("the adapter never comes to rest");
    }

    /// Runs the adapter until it would sleep.
    pub fn run(&self) {
        self.run_for(Duration::ZERO);
        self.turn();
    }

    /// Does what the engine does before it sleeps.
    pub fn stop_watching(&self) {
        self.adapter.borrow_mut().engine.stop_polling();
    }

    pub fn now(&self) -> Duration {
        self.adapter.borrow().now
    }

    pub fn adapter_has_no_timer(&self) -> bool {
        self.adapter.borrow().engine.deadline().is_none()
    }

    pub fn report(&self) -> String {
        self.adapter.borrow().engine.report()
    }

    pub fn faults(&self) -> u64 {
        let report = self.report();
        let (_, section) = report
            .split_once(&format!("port {}:", mac(self.port)))
            .unwrap();
        let mut lines = section
            .lines()
            .skip(1)
            .map_while(|line| line.strip_prefix("  "));
        let count = lines.find_map(|line| line.strip_prefix("dma_faults: "));
        count.map_or(0, |count| count.parse().unwrap())
    }

    /// Submits commands that the adapter finds all at once, and runs it.
    pub fn submit_together(&self, commands: &[Command]) {
        for command in commands {
            self.enqueue(&command.encode(self.commands.get()));
        }
        self.run();
    }

    /// Submits a command's words for a single turn, and returns their index.
    pub fn submit_unchecked(&self, words: &[u64; cmd::WORDS]) -> u16 {
        let index = self.enqueue(words);
        self.turn();
        index
    }

    fn enqueue(&self, words: &[u64; cmd::WORDS]) -> u16 {
        let index = self
            .commands
            .replace(self.commands.get().wrapping_add(cmd::BLOCKS));
        self.store(
            self.ring_address(0)
                .offset(32 * DEPTH.slot(index.into()) as u64),
            words,
        );
        let doorbell = WorkDoorbell {
            producer: self.commands.get(),
            qpn: Qpn(0),
        };
        self.ring(regs::COMMAND_DOORBELL, doorbell.encode());
        index
    }

    pub fn submit(&self, words: &[u64; cmd::WORDS]) -> Result<[u64; 2], u8> {
        let index = self.submit_unchecked(words);
        let count = u32::from(index / cmd::BLOCKS);
        let place = self.ring_address(1).offset(32 * DEPTH.slot(count) as u64);
        // Resizing a completion queue may take several turns.
        for _ in 0..100 {
            if Reply::decode(&self.load::<4>(place)).unwrap().index == index {
                break;
            }
            self.turn();
        }
        let entry = self.load(place);
        let reply = Reply::decode(&entry).unwrap();
        assert_eq!(
            (reply.index, entry),
            (index, reply.encode(DEPTH.owner(count)))
        );
        if reply.error == 0 {
            Ok(reply.data)
        } else {
            Err(reply.error)
        }
    }

    /// Runs a command that takes one turn, and returns its reply as it is.
    pub fn reply_to(&self, command: impl Into<Command>) -> Reply {
        let index = self.submit_unchecked(&command.into().encode(self.commands.get()));
        let slot = DEPTH.slot((index / cmd::BLOCKS).into()) as u64;
        Reply::decode(&self.load::<4>(self.ring_address(1).offset(32 * slot))).unwrap()
    }

    pub fn command(&self, command: impl Into<Command>) -> Result<[u64; 2], u8> {
        self.submit(&command.into().encode(self.commands.get()))
    }

    #[track_caller]
    pub fn must(&self, command: impl Into<Command>) -> [u64; 2] {
        self.command(command).unwrap()
    }

    /// Returns the command for a new region whose addresses equal its bus addresses.
    pub fn region(&self, length: u32, access: Access) -> RegisterRegion {
        let (start, pages) = (
            self.allocate(length.into()),
            u64::from(length).div_ceil(PAGE),
        );
        let table = self.allocate(8 * pages);
        self.store(
            table,
            &(0..pages)
                .map(|page| start.0 + page * PAGE)
                .collect::<Vec<_>>(),
        );
        RegisterRegion {
            key: Key::new(self.number(), 0x42),
            pdn: PD,
            kind: RegionKind::Normal,
            access,
            start: start.0,
            length: length.into(),
            page_shift: 12,
            pages,
            levels: 1,
            table_order: 0,
            addresses: [table; 4],
        }
    }

    pub fn register(&self, region: RegisterRegion) -> Sge {
        self.must(region);
        Sge {
            address: region.start,
            length: region.length.try_into().unwrap(),
            key: region.key,
        }
    }

    /// Returns a new region of zeros that grants everything.
    pub fn buffer(&self, length: u32) -> Sge {
        self.register(self.region(length, EVERYTHING))
    }

    /// Returns a new region that holds the [`pattern`].
    pub fn message(&self, length: u32) -> Sge {
        let buffer = self.buffer(length);
        self.write(buffer.address, &pattern(length));
        buffer
    }

    pub fn contents(&self, buffer: Sge) -> Vec<u8> {
        self.read(buffer.address, buffer.length)
    }

    pub fn is_zero(&self, buffer: Sge) -> bool {
        self.contents(buffer) == vec![0; buffer.length as usize]
    }

    pub fn stats(&self) -> Stats {
        let address = self.allocate(256);
        self.must(GetStats {
            address,
            length: 256,
        });
        Stats::decode(&self.load::<{ Stats::WORDS }>(address)).unwrap()
    }

    pub fn counters(&self) -> WireStats {
        let address = self.allocate(256);
        let base = GetStats {
            address,
            length: 256,
        };
        self.must(ENABLE);
        self.must(GetWireStats { base });
        WireStats::decode(&self.load::<{ WireStats::WORDS }>(address)).unwrap()
    }

    /// Counts the interrupts on a vector since the last call.
    pub fn interrupts(&self, vector: usize) -> usize {
        self.run();
        let mut count = [0; 8];
        let read = (&self.vectors[vector]).read_exact(&mut count);
        read.map_or(0, |()| usize::from_ne_bytes(count))
    }

    fn events(&self, ring: u64, from: u32) -> impl Iterator<Item = [u64; 2]> {
        self.run();
        (from..from + DEPTH.entries()).map_while(move |index| {
            let entry = self.load(
                self.ring_address(ring)
                    .offset(16 * DEPTH.slot(index) as u64),
            );
            (CompletionEvent::decode(&entry).unwrap().owner == DEPTH.owner(index)).then_some(entry)
        })
    }

    /// Returns the completion events from the index `from` on.
    pub fn completion_events(&self, from: u32) -> Vec<Cqn> {
        self.events(4, from)
            .map(|entry| CompletionEvent::decode(&entry).unwrap().cqn)
            .collect()
    }

    pub fn async_events(&self) -> Vec<(EventKind, u32)> {
        self.async_events_from(0)
    }

    pub fn async_events_from(&self, index: u32) -> Vec<(EventKind, u32)> {
        let events = self
            .events(3, index)
            .map(|entry| AsyncEvent::decode(&entry).unwrap());
        events.map(|event| (event.kind, event.object)).collect()
    }
}
