// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving an adapter access to memory: the driver's own, a shared file, or a process's.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrule_device::ForeignMemory;
use ferrule_engine::{Ram, Request};
use ferrule_hw::extended::PagedRing;
use ferrule_hw::ring::{self, Depth};
use ferrule_hw::{Cqn, DmaAddress, cmd};
use rustix::io::Errno;
use vm_memory::{Bytes, MmapRegion, VolatileMemory};

use super::bus::{Bus, CEQ, LARGE_SLOT_SHIFT, SMALL_SLOT_SHIFT};
use super::number::Number;

/// The largest order of a ring's pages. One such page holds any ring.
const RING_PAGE_ORDER: u8 = 15;

enum Backing {
    Local(Arc<Ram>),
    Foreign(Arc<dyn ForeignMemory>),
}

/// Memory that one device can reach, at contiguous DMA addresses, until this is dropped.
pub(crate) struct Mapping {
    bus: Rc<Bus>,
    device: usize,
    backing: Backing,
    address: DmaAddress,
    pub(crate) length: u64,
    _slot: Number,
}

impl Mapping {
    fn new(bus: &Rc<Bus>, device: usize, backing: Backing, length: u64) -> Result<Self, Errno> {
        let (pool, shift) = match length <= 1 << SMALL_SLOT_SHIFT {
            true => (&bus.small_slots, SMALL_SLOT_SHIFT),
            false => (&bus.large_slots, LARGE_SLOT_SHIFT),
        };
        let slot = pool.allocate()?;
        let address = u64::from(slot.get()) << shift;
        let request = match &backing {
            Backing::Foreign(memory) => Request::MapForeign(address, length, Arc::clone(memory)),
            Backing::Local(ram) => {
                let mapping = ferrule_engine::Mapping {
                    file: Some(Arc::clone(ram)),
                    offset: 0,
                    length,
                    readable: true,
                    writable: true,
                };
                Request::Map(address, mapping)
            }
        };
        bus.request(device, request);
        Ok(Self {
            bus: Rc::clone(bus),
            device,
            backing,
            address: DmaAddress(address),
            length,
            _slot: slot,
        })
    }

    /// Maps the first `length` bytes of a file.
    pub(crate) fn of_file(
        bus: &Rc<Bus>,
        device: usize,
        file: impl AsFd,
        length: u64,
    ) -> Result<Self, Errno> {
        let ram = Ram::map_file(file, length.try_into().map_err(|_| Errno::INVAL)?);
        let ram = ram.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))?;
        Self::new(bus, device, Backing::Local(Arc::new(ram)), length)
    }

    /// Maps the address space of a process.
    pub(crate) fn of_process(
        bus: &Rc<Bus>,
        device: usize,
        memory: Arc<dyn ForeignMemory>,
    ) -> Result<Self, Errno> {
        Self::new(bus, device, Backing::Foreign(memory), 1 << LARGE_SLOT_SHIFT)
    }

    /// Returns the `length` bytes at `offset`. Fails with `EFAULT` if they are not all inside.
    pub(crate) fn locate(self: &Rc<Self>, offset: u64, length: u64) -> Result<Located, Errno> {
        let end = offset.checked_add(length).filter(|end| *end <= self.length);
        let mapping = Rc::clone(self);
        end.map(|_| Located { mapping, offset }).ok_or(Errno::FAULT)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        (self.bus).request(self.device, Request::Unmap(self.address.0, self.length));
    }
}

/// A place in a [`Mapping`], which this keeps alive.
#[derive(Clone)]
pub(crate) struct Located {
    mapping: Rc<Mapping>,
    offset: u64,
}

impl Located {
    pub(crate) fn address(&self) -> DmaAddress {
        self.mapping.address.offset(self.offset)
    }

    /// Returns the place that is `bytes` further on.
    pub(crate) fn after(&self, bytes: usize) -> Self {
        Self {
            mapping: Rc::clone(&self.mapping),
            offset: self.offset.saturating_add(bytes as u64),
        }
    }

    /// Describes the ring of `depth` blocks that is here. A page need not be aligned to its size.
    pub(crate) fn ring(&self, depth: Depth) -> PagedRing {
        PagedRing {
            address: self.address(),
            offset: 0,
            pages: 1,
            page_order: RING_PAGE_ORDER,
            table: false,
            depth,
        }
    }

    /// Describes the SQ or the RQ that is here.
    pub(crate) fn work_ring(&self, cqn: Cqn, depth: Depth, record: DmaAddress) -> cmd::WorkRing {
        let mut ring = cmd::WorkRing {
            depth,
            cqn,
            page_order: RING_PAGE_ORDER,
            pages: 1,
            record,
            ..cmd::WorkRing::default()
        };
        ring.addresses[0] = self.address();
        ring
    }

    /// Returns the command that creates a CQ whose ring is here, with the driver's own doorbell page.
    pub(crate) fn create_cq(&self, cqn: Cqn, depth: Depth, record: DmaAddress) -> cmd::CreateCq {
        cmd::CreateCq {
            cqn,
            page_order: RING_PAGE_ORDER,
            depth,
            ring: self.address(),
            eqn: CEQ,
            table: false,
            pages: 1,
            record,
            offset: 0,
            doorbell: None,
        }
    }

    /// Writes `bytes` at `offset` from here, unless the memory has gone.
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        let offset = self.offset.saturating_add(offset as u64);
        match &self.mapping.backing {
            Backing::Foreign(memory) => _ = memory.write(offset, [bytes, &[]]),
            Backing::Local(ram) => {
                let offset = offset.try_into().unwrap_or(usize::MAX);
                let _ = ram.as_volatile_slice().write_slice(bytes, offset);
            }
        }
    }
}

/// Zeroed memory of the driver's own. An access outside it has no effect.
pub(crate) struct Buffer {
    ram: Arc<Ram>,
    pub(crate) start: Located,
}

impl Buffer {
    pub(crate) fn new(bus: &Rc<Bus>, device: usize, bytes: usize) -> Result<Self, Errno> {
        let ram = Arc::new(Ram::new(MmapRegion::new(bytes).map_err(|_| Errno::NOMEM)?));
        let mapping = Mapping::new(bus, device, Backing::Local(Arc::clone(&ram)), bytes as u64)?;
        let start = Rc::new(mapping).locate(0, 0)?;
        Ok(Self { ram, start })
    }

    pub(crate) fn address(&self) -> DmaAddress {
        self.start.address()
    }

    pub(crate) fn read(&self, offset: usize, bytes: &mut [u8]) {
        let _ = self.ram.as_volatile_slice().read_slice(bytes, offset);
    }
}

/// The adapter runs on the driver's thread, so no access needs ordering.
impl ring::Memory for Buffer {
    fn load(&self, index: usize) -> u64 {
        let slice = self.ram.as_volatile_slice();
        u64::from_le(slice.load(index * 8, Ordering::Relaxed).unwrap_or(0))
    }

    fn store(&self, index: usize, value: u64) {
        let _ = (self.ram.as_volatile_slice()).store(value.to_le(), index * 8, Ordering::Relaxed);
    }

    fn read_barrier(&self) {}
}
