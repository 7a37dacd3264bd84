// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The [`Server`], which executes one guest's vfio-user commands on a device.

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
use crate::outstanding::OutstandingCommand;

/// How long to wait after a connection fails, so that a persistent error does not cause a busy
/// loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// The bit that the `vfio_user` crate's client sets instead of [`VFIO_DMA_UNMAP_FLAG_ALL`].
const ALT_UNMAP_ALL: u32 = 1 << 2;

/// The vfio-user server for one device of an engine.
pub struct Server {
    /// The engine that owns the device.
    pub engine: Handle,
    /// The index of the device in its engine.
    pub device: usize,
    /// The device's MAC address, which identifies it in log messages.
    pub mac: Mac,
    /// The device's profile, which determines the capabilities in its PCI configuration space.
    pub profile: Profile,
    /// Where the server records the vfio-user command that it is executing.
    pub outstanding: OutstandingCommand,
}

impl Server {
    /// Accepts and serves one guest after another, until the listener is shut down. Calls `watch`
    /// with each connection before its first command is read, and with `None` when that connection
    /// has ended.
    pub fn listen(&self, listener: &UnixListener, watch: impl Fn(Option<&Arc<UnixStream>>)) {
        for stream in listener.incoming() {
            if (stream.as_ref()).is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
                return;
            }
            let result = stream.map(Arc::new).and_then(|stream| {
                watch(Some(&stream));
                self.serve(&stream)
            });
            watch(None);
            let disconnects = [
                ErrorKind::UnexpectedEof,
                ErrorKind::ConnectionReset,
                ErrorKind::BrokenPipe,
            ];
            match result {
                Err(error) if !disconnects.contains(&error.kind()) => {
                    warn!("{}: vfio-user socket: {error}", self.mac);
                    thread::sleep(ACCEPT_RETRY_DELAY);
                }
                _ => debug!("{}: the guest left", self.mac),
            }
        }
    }

    /// Serves one guest until its connection ends, and then resets the device.
    pub fn serve(&self, stream: &UnixStream) -> io::Result<()> {
        let mut connection = Connection {
            server: self,
            config: ConfigSpace::new(self.profile.announcement()),
            files: MemoryFiles::default(),
            warned: false,
        };
        let result = serve_commands(stream, &self.outstanding, |number, body, files, reply| {
            connection.execute(number, body, files, reply)
        });
        // Another process may hold the socket too, so closing it would not end the connection.
        let _ = stream.shutdown(Shutdown::Both);
        self.outstanding.end();
        self.call(Request::Disconnect);
        result
    }

    fn call(&self, request: Request) -> u64 {
        self.engine.call(self.device, request)
    }
}

fn push_words(reply: &mut Vec<u8>, words: &[u32]) {
    reply.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
}

/// Appends a `struct vfio_region_info`. No region can be mapped, because QEMU would then stop
/// posting writes to all of them.
fn region_info(index: u32, reply: &mut Vec<u8>) -> Result<(), Errno> {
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
    push_words(reply, &[32, flags, index, 0]);
    reply.extend([size as u64, 0].map(u64::to_ne_bytes).as_flattened());
    Ok(())
}

/// The state of one connection.
struct Connection<'a> {
    server: &'a Server,
    config: ConfigSpace,
    files: MemoryFiles,
    /// Whether a failure to map a file has been logged. Behind an IOMMU it would recur for each
    /// page.
    warned: bool,
}

impl Connection<'_> {
    /// Executes a command, and appends the body of its reply. Each `vfio_*_info` structure starts
    /// with its size, `argsz`.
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
                push_words(reply, &[0]);
                reply.extend(format!("{{\"capabilities\":{limits}}}\0").bytes());
            }
            Command::DmaMap { .. } if files.len() > 1 => return Err(Errno::INVAL),
            Command::DmaMap {
                flags,
                offset,
                address,
                length,
            } => {
                let mapping = Mapping {
                    file: files.pop().and_then(|file| self.map_file(file, address)),
                    offset,
                    length,
                    readable: flags & VFIO_DMA_MAP_FLAG_READ != 0,
                    writable: flags & VFIO_DMA_MAP_FLAG_WRITE != 0,
                };
                // Wait for the mapping to take effect. Through a doorbell record, the engine could
                // find a WQE that needs the mapping while this request is still queued.
                self.server.call(Request::Map(address, mapping));
            }
            Command::DmaUnmap {
                flags,
                address,
                length,
            } => {
                let (address, length) = match flags & (VFIO_DMA_UNMAP_FLAG_ALL | ALT_UNMAP_ALL) {
                    0 => (address, length),
                    _ => (0, u64::MAX),
                };
                self.server.call(Request::Unmap(address, length));
                reply.extend(body.iter().take(24));
            }
            Command::GetDeviceInfo => {
                let flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
                push_words(reply, &[16, flags, VFIO_PCI_NUM_REGIONS, VFIO_PCI_NUM_IRQS]);
            }
            Command::GetRegionInfo(index) => region_info(index, reply)?,
            Command::GetIrqInfo(index @ VFIO_PCI_MSIX_IRQ_INDEX) => {
                push_words(reply, &[16, VFIO_IRQ_INFO_EVENTFD, index, MSIX_VECTORS]);
            }
            Command::GetIrqInfo(VFIO_PCI_NUM_IRQS..) => return Err(Errno::INVAL),
            Command::GetIrqInfo(index) => push_words(reply, &[16, 0, index, 0]),
            Command::SetIrqs {
                flags,
                index,
                start,
                count,
            } => self.set_irqs(index, flags, start, count, files),
            Command::RegionRead(at, count) => {
                reply.extend(body.iter().take(16));
                let start = reply.len();
                reply.resize(start + count, 0);
                self.read(at, &mut reply[start..]);
            }
            Command::RegionWrite(RegionOffset { region, offset }, data) => {
                match region {
                    VFIO_PCI_CONFIG_REGION_INDEX => self.write_config(offset, data)?,
                    REGISTER_BAR => self.write_register(offset, data),
                    _ => {}
                }
                reply.extend(body.iter().take(16));
            }
            Command::Reset => self.reset_device(),
        }
        Ok(())
    }

    /// Maps a file of guest memory. Only the first failure is logged.
    fn map_file(&mut self, file: File, address: u64) -> Option<Arc<Ram>> {
        let warn = |error: &_| {
            if !std::mem::replace(&mut self.warned, true) {
                let mac = self.server.mac;
                warn!("{mac}: cannot map the guest's memory at {address:#x}: {error}");
            }
        };
        self.files.map_file(file).inspect_err(warn).ok()
    }

    fn read(&self, RegionOffset { region, offset }: RegionOffset, data: &mut [u8]) {
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX if (offset, data.len()) == (SABOTAGE_REGISTER, 4) => {
                data.copy_from_slice(&self.server.call(Request::Sabotage(None)).to_le_bytes()[..4]);
            }
            VFIO_PCI_CONFIG_REGION_INDEX => self.config.read(offset, data),
            REGISTER_BAR => {
                let bytes = self.server.call(Request::Read(offset)).to_le_bytes();
                // Only whole 32-bit registers can be read.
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
            self.reset_device();
        } else if self.config.is_bus_master() != was_master {
            self.server.call(Request::BusMaster(!was_master));
        }
        Ok(())
    }

    fn reset_device(&mut self) {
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

    fn set_irqs(&self, index: u32, flags: u32, start: u32, count: u32, files: Vec<File>) {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return;
        }
        let vectors = match count {
            0 => 0..MSIX_VECTORS,
            _ if flags & VFIO_IRQ_SET_DATA_EVENTFD == 0 => return,
            _ => start..start.saturating_add(count).min(MSIX_VECTORS),
        };
        // A vector without a file descriptor is being released.
        let mut files = files.into_iter();
        for vector in vectors {
            // Wait for each request, so that file descriptors cannot pile up in the engine's
            // channel.
            self.server
                .call(Request::SetEventfd(vector as usize, files.next()));
        }
    }
}
