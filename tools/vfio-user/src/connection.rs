// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One guest's connection: carrying out its vfio-user commands on a device.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ferrule_device::{HUNG_UP, Profile, REGISTER_BAR_SIZE, SABOTAGE_REGISTER};
use ferrule_engine::{Handle, Mapping, Ram, Request};
use ferrule_hw::regs::{MSIX_BAR, MSIX_VECTORS, REGISTER_BAR};
use ferrule_transport::Mac;
use rustix::io::Errno;
use tracing::{debug, warn};
use vfio_bindings::bindings::vfio::{
    VFIO_DEVICE_FLAGS_PCI, VFIO_DEVICE_FLAGS_RESET, VFIO_DMA_MAP_FLAG_READ,
    VFIO_DMA_MAP_FLAG_WRITE, VFIO_DMA_UNMAP_FLAG_ALL, VFIO_IRQ_INFO_EVENTFD,
    VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_IRQ_SET_DATA_EVENTFD, VFIO_PCI_CONFIG_REGION_INDEX,
    VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS, VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ,
    VFIO_REGION_INFO_FLAG_WRITE,
};

use crate::channel::{HANG_UP, serve_commands};
use crate::config::{CONFIG_SIZE, ConfigSpace, MSIX_BAR_SIZE};
use crate::files::MemoryFiles;
use crate::message::{Command, MAX_TRANSFER, RegionOffset};
use crate::outstanding::Outstanding;

/// How long to wait after a connection fails, so that a lasting failure does not spin.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);
/// The `vfio_user` crate has this bit for [`VFIO_DMA_UNMAP_FLAG_ALL`].
const OTHER_UNMAP_ALL: u32 = 1 << 2;

/// A device of an engine, as a vfio-user server offers it.
pub struct Server {
    /// The engine that has the device.
    pub engine: Handle,
    /// The index of the device in its engine.
    pub device: usize,
    /// The device's address, by which log messages name it.
    pub mac: Mac,
    /// The device's profile, which its PCI configuration space shows.
    pub profile: Profile,
    /// Where the server records the command that it is working on.
    pub outstanding: Outstanding,
}

impl Server {
    /// Serves one guest after another, for ever. `watch` is given each connection before its first
    /// command is read, and `None` when that connection has ended.
    pub fn listen(&self, listener: &UnixListener, watch: impl Fn(Option<&UnixStream>)) {
        for stream in listener.incoming() {
            let result = stream.and_then(|stream| {
                watch(Some(&stream));
                self.serve(stream)
            });
            watch(None);
            let departures = [
                ErrorKind::UnexpectedEof,
                ErrorKind::ConnectionReset,
                ErrorKind::BrokenPipe,
            ];
            match result {
                Err(error) if !departures.contains(&error.kind()) => {
                    warn!("{}: vfio-user socket: {error}", self.mac);
                    thread::sleep(ACCEPT_PAUSE);
                }
                _ => debug!("{}: the guest left", self.mac),
            }
        }
    }

    /// Serves one guest until its connection ends, and then resets the device.
    pub fn serve(&self, stream: UnixStream) -> io::Result<()> {
        let mut connection = Connection {
            server: self,
            config: ConfigSpace::new(self.profile.announcement()),
            files: MemoryFiles::default(),
            warned: false,
        };
        let result = serve_commands(&stream, &self.outstanding, |number, body, files, reply| {
            connection.execute(number, body, files, reply)
        });
        // Another process may have the socket too, so closing it would not end the connection.
        let _ = stream.shutdown(Shutdown::Both);
        drop(stream);
        self.outstanding.end();
        self.call(Request::Disconnect);
        result
    }

    fn call(&self, request: Request) -> u64 {
        self.engine.call(self.device, request)
    }
}

fn put(reply: &mut Vec<u8>, words: &[u32]) {
    reply.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
}

/// Describes a region. None can be mapped: QEMU would stop posting writes to all of them.
fn describe_region(index: u32, reply: &mut Vec<u8>) -> Result<(), Errno> {
    let size = match index {
        REGISTER_BAR => REGISTER_BAR_SIZE,
        MSIX_BAR => MSIX_BAR_SIZE,
        VFIO_PCI_CONFIG_REGION_INDEX => CONFIG_SIZE,
        VFIO_PCI_NUM_REGIONS.. => return Err(Errno::INVAL),
        _ => 0,
    };
    let flags = match size {
        0 => 0,
        _ => VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE,
    };
    put(reply, &[32, flags, index, 0]);
    reply.extend([size as u64, 0].map(u64::to_ne_bytes).as_flattened());
    Ok(())
}

/// The state of one connection.
struct Connection<'a> {
    server: &'a Server,
    config: ConfigSpace,
    files: MemoryFiles,
    /// Whether a file has been refused. Behind an IOMMU it would be logged for each page.
    warned: bool,
}

impl Connection<'_> {
    /// Carries out a command, and appends the body of its reply. A description starts with its size.
    fn execute(
        &mut self,
        number: u16,
        body: &[u8],
        mut files: Vec<File>,
        reply: &mut Vec<u8>,
    ) -> Result<(), Errno> {
        match Command::decode(number, body)? {
            Command::Version => {
                let limits = format!(r#"{{"max_msg_fds":1,"max_data_xfer_size":{MAX_TRANSFER}}}"#);
                put(reply, &[0]);
                reply.extend(format!("{{\"capabilities\":{limits}}}\0").bytes());
            }
            Command::Map { .. } if files.len() > 1 => return Err(Errno::INVAL),
            Command::Map {
                flags,
                offset,
                address,
                length,
            } => {
                let mapping = Mapping {
                    file: files.pop().and_then(|file| self.share(file, address)),
                    offset,
                    length,
                    readable: flags & VFIO_DMA_MAP_FLAG_READ != 0,
                    writable: flags & VFIO_DMA_MAP_FLAG_WRITE != 0,
                };
                // Posting is not enough: a doorbell record lets the engine see work ahead of its queue.
                self.server.call(Request::Map(address, mapping));
            }
            Command::Unmap {
                flags,
                address,
                length,
            } => {
                let (address, length) = match flags & (VFIO_DMA_UNMAP_FLAG_ALL | OTHER_UNMAP_ALL) {
                    0 => (address, length),
                    _ => (0, u64::MAX),
                };
                self.server.call(Request::Unmap(address, length));
                reply.extend(body.iter().take(24));
            }
            Command::DescribeDevice => {
                let flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
                put(reply, &[16, flags, VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS]);
            }
            Command::DescribeRegion(index) => describe_region(index, reply)?,
            Command::DescribeInterrupts(index @ VFIO_PCI_MSIX_IRQ_INDEX) => {
                put(reply, &[16, VFIO_IRQ_INFO_EVENTFD, index, MSIX_VECTORS]);
            }
            Command::DescribeInterrupts(VFIO_PCI_NUM_IRQS..) => return Err(Errno::INVAL),
            Command::DescribeInterrupts(index) => put(reply, &[16, 0, index, 0]),
            Command::SetInterrupts {
                flags,
                index,
                start,
                count,
            } => self.set_interrupts(index, flags, start, count, files),
            Command::Read(place, count) => {
                reply.extend(body.iter().take(16));
                let start = reply.len();
                reply.resize(start + count, 0);
                self.read(place, &mut reply[start..]);
            }
            Command::Write(RegionOffset { region, offset }, data) => {
                match region {
                    VFIO_PCI_CONFIG_REGION_INDEX => self.write_config(offset, data)?,
                    REGISTER_BAR => self.write_register(offset, data),
                    _ => {}
                }
                reply.extend(body.iter().take(16));
            }
            Command::Reset => self.reset_function(),
        }
        Ok(())
    }

    fn share(&mut self, file: File, address: u64) -> Option<Arc<Ram>> {
        let warn = |error: &_| {
            if !std::mem::replace(&mut self.warned, true) {
                let mac = self.server.mac;
                warn!("{mac}: cannot map the guest's memory at {address:#x}: {error}");
            }
        };
        self.files.share(file).inspect_err(warn).ok()
    }

    fn read(&self, RegionOffset { region, offset }: RegionOffset, data: &mut [u8]) {
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX if (offset, data.len()) == (SABOTAGE_REGISTER, 4) => {
                data.copy_from_slice(&self.server.call(Request::Sabotage(None)).to_le_bytes()[..4]);
            }
            VFIO_PCI_CONFIG_REGION_INDEX => self.config.read(offset, data),
            REGISTER_BAR => {
                let bytes = self.server.call(Request::Read(offset)).to_le_bytes();
                // Only whole registers are read.
                let length = data.len().min(bytes.len()) / 4 * 4;
                data[..length].copy_from_slice(&bytes[..length]);
            }
            _ => {}
        }
    }

    fn write_config(&mut self, offset: usize, data: &[u8]) -> Result<(), Errno> {
        if let (SABOTAGE_REGISTER, Ok(order)) = (offset, data.try_into()) {
            let order = Request::Sabotage(Some(u32::from_le_bytes(order)));
            if self.server.call(order) == u64::from(HUNG_UP) {
                return Err(HANG_UP);
            }
        }
        let was_master = self.config.is_bus_master();
        self.config.write(offset, data);
        if self.config.wants_reset() {
            self.reset_function();
        } else if self.config.is_bus_master() != was_master {
            self.server.call(Request::BusMaster(!was_master));
        }
        Ok(())
    }

    fn reset_function(&mut self) {
        self.config = ConfigSpace::new(self.server.profile.announcement());
        self.server.call(Request::BusMaster(false));
    }

    fn write_register(&self, offset: usize, data: &[u8]) {
        let request = match (data.try_into(), data.try_into()) {
            (Ok(bytes), _) => Request::Write64(offset, u64::from_le_bytes(bytes)),
            (_, Ok(bytes)) => Request::Write32(offset, u32::from_le_bytes(bytes)),
            _ => return,
        };
        self.server.engine.post(self.server.device, request);
    }

    fn set_interrupts(&self, index: u32, flags: u32, start: u32, count: u32, files: Vec<File>) {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return;
        }
        let vectors = match count {
            0 => 0..MSIX_VECTORS,
            _ if flags & VFIO_IRQ_SET_DATA_EVENTFD == 0 => return,
            _ => start..start.saturating_add(count).min(MSIX_VECTORS),
        };
        // A vector that comes with no descriptor is being released.
        let mut files = files.into_iter();
        for vector in vectors {
            // Posting would let descriptors pile up in the engine's channel.
            self.server
                .call(Request::SetEventfd(vector as usize, files.next()));
        }
    }
}
