// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The vfio-user side of a function: decodes QEMU's messages and passes them to the engine.
//!
//! No method returns an error for something that a guest can cause. The server would answer it even
//! where QEMU expects no reply, which breaks the connection.

mod config;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Weak};
use std::thread;

use ferrule_hw::extended::Announcement;
use ferrule_hw::regs::{MSIX_BAR, MSIX_VECTORS, REGISTER_BAR};
use tracing::{debug, warn};
use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD,
    VFIO_PCI_CONFIG_REGION_INDEX, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS,
    VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};
use vm_memory::{FileOffset, MmapRegion};

use crate::dma::Mapping;
use crate::engine::{Handle, Request};
use crate::function::{REGISTER_BAR_SIZE, SABOTAGE_REGISTER};
use crate::mac::Mac;
use crate::socket::ACCEPT_PAUSE;
use config::ConfigSpace;

/// Serves one guest after another, for ever.
pub(crate) fn serve(
    mac: Mac,
    announcement: Option<Announcement>,
    listener: UnixListener,
    engine: &Handle,
) {
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(irq).collect();
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    let server = Server::from_owned_fd(listener.into(), true, irqs, regions);
    loop {
        let mut backend = Backend {
            mac,
            engine,
            announcement,
            config: ConfigSpace::new(announcement),
            files: HashMap::new(),
        };
        let result = server.run(&mut backend);
        engine.post(Request::Disconnect);
        match result {
            Err(vfio_user::Error::SocketAccept(error)) => {
                warn!("{mac}: vfio-user socket: {error}");
                thread::sleep(ACCEPT_PAUSE);
            }
            Err(error) => debug!("{mac}: the guest left: {error}"),
            Ok(()) => debug!("{mac}: the guest left"),
        }
    }
}

fn irq(index: u32) -> IrqInfo {
    match index {
        VFIO_PCI_MSIX_IRQ_INDEX => IrqInfo {
            index,
            flags: VFIO_IRQ_INFO_EVENTFD,
            count: MSIX_VECTORS,
        },
        _ => IrqInfo {
            index,
            flags: 0,
            count: 0,
        },
    }
}

/// Describes a region. None can be mapped: QEMU would stop posting writes to all of them.
fn region(index: u32) -> ServerRegion {
    let size = match index {
        REGISTER_BAR => REGISTER_BAR_SIZE,
        MSIX_BAR => config::MSIX_BAR_SIZE,
        VFIO_PCI_CONFIG_REGION_INDEX => config::SIZE,
        _ => 0,
    };
    let region_info = vfio_region_info {
        argsz: size_of::<vfio_region_info>().try_into().unwrap_or_default(),
        flags: if size == 0 {
            0
        } else {
            VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE
        },
        index,
        size: size as u64,
        ..Default::default()
    };
    ServerRegion {
        region_info,
        sparse_areas: Vec::new(),
        mmap_fd: None,
    }
}

/// The state of one connection.
struct Backend<'a> {
    mac: Mac,
    engine: &'a Handle,
    announcement: Option<Announcement>,
    config: ConfigSpace,
    /// The guest's memory files, by device and inode. Behind an IOMMU each page brings a descriptor
    /// of its own, and mapping them all would exhaust `vm.max_map_count`.
    files: HashMap<(u64, u64), Weak<MmapRegion>>,
}

impl Backend<'_> {
    fn share(&mut self, file: File) -> io::Result<Arc<MmapRegion>> {
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let size = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        let known = self.files.get(&identity).and_then(Weak::upgrade);
        if let Some(region) = known.filter(|region| region.size() == size) {
            return Ok(region);
        }
        let region = MmapRegion::from_file(FileOffset::new(file, 0), size);
        let region = Arc::new(region.map_err(io::Error::other)?);
        self.files.retain(|_, region| region.strong_count() > 0);
        self.files.insert(identity, Arc::downgrade(&region));
        Ok(region)
    }

    fn write_config(&mut self, offset: usize, data: &[u8]) {
        if let (SABOTAGE_REGISTER, Ok(order)) = (offset, data.try_into()) {
            (self.engine).call(Request::Sabotage(Some(u32::from_le_bytes(order))));
        }
        let was_master = self.config.is_bus_master();
        self.config.write(offset, data);
        if self.config.wants_reset() {
            self.reset_function();
        } else if self.config.is_bus_master() != was_master {
            self.engine.call(Request::BusMaster(!was_master));
        }
    }

    fn reset_function(&mut self) {
        self.config = ConfigSpace::new(self.announcement);
        self.engine.call(Request::BusMaster(false));
    }

    fn write_register(&self, offset: usize, data: &[u8]) {
        if let Ok(bytes) = data.try_into() {
            self.engine.post(Request::Write64 {
                offset,
                value: u64::from_le_bytes(bytes),
            });
        } else if let Ok(bytes) = data.try_into() {
            self.engine.post(Request::Write32 {
                offset,
                value: u32::from_le_bytes(bytes),
            });
        }
    }
}

impl ServerBackend for Backend<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        data.fill(0);
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX if (offset, data.len()) == (SABOTAGE_REGISTER, 4) => {
                data.copy_from_slice(&self.engine.call(Request::Sabotage(None)).to_le_bytes()[..4]);
            }
            VFIO_PCI_CONFIG_REGION_INDEX => self.config.read(offset, data),
            REGISTER_BAR => {
                let bytes = self.engine.call(Request::Read { offset }).to_le_bytes();
                // Only whole registers are read.
                let length = data.len().min(bytes.len()) / 4 * 4;
                data[..length].copy_from_slice(&bytes[..length]);
            }
            _ => {}
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let offset = usize::try_from(offset).unwrap_or(usize::MAX);
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => self.write_config(offset, data),
            REGISTER_BAR => self.write_register(offset, data),
            _ => {}
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        length: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        let file = file
            .map(|file| self.share(file))
            .transpose()
            .unwrap_or_else(|error| {
                warn!(
                    "{}: cannot map the guest's memory at {address:#x}: {error}",
                    self.mac
                );
                None
            });
        let readable = flags.contains(DmaMapFlags::READ);
        let writable = flags.contains(DmaMapFlags::WRITE);
        let mapping = Mapping {
            file,
            offset,
            length,
            readable,
            writable,
        };
        // Posting is not enough: a doorbell record lets the engine see work ahead of its queue.
        self.engine.call(Request::Map { address, mapping });
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, length: u64) -> io::Result<()> {
        self.engine
            .call(match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
                true => Request::Unmap {
                    address: 0,
                    length: u64::MAX,
                },
                false => Request::Unmap { address, length },
            });
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.reset_function();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        let vectors = match count {
            0 => 0..MSIX_VECTORS,
            _ if flags & VFIO_IRQ_SET_DATA_EVENTFD == 0 => return Ok(()),
            _ => start..start.saturating_add(count).min(MSIX_VECTORS),
        };
        // A vector that comes with no descriptor is being released.
        let mut files = files.into_iter();
        for vector in vectors {
            self.engine.post(Request::Route {
                vector: vector as usize,
                eventfd: files.next(),
            });
        }
        Ok(())
    }
}
