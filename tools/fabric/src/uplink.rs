// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Uplinks, which are the switch's ports to other networks.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::str::FromStr;

use ferrule_control::Vxlan;
use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::shm::{self, SharedPipe};
use crate::socket::Sockets;
use crate::switch::Switch;
use crate::{stream, tap, vxlan};

/// What carries the frames of an uplink that is set up through a Unix socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// The socket itself.
    Socket,
    /// Memory that the two adapters share.
    SharedMemory,
}

/// The value of an `--uplink` option.
#[derive(Clone, Debug)]
pub enum Uplink {
    /// A Unix socket to create.
    Listen(PathBuf, Medium),
    /// A Unix socket to connect to.
    Connect(Connector),
    /// The name of a TAP device.
    Tap(String),
    /// A VXLAN tunnel.
    Vxlan(Vxlan),
}

/// The Unix socket to which an uplink connects.
#[derive(Clone, Debug)]
pub struct Connector(PathBuf, Medium);

/// The descriptors of a new connection to another adapter.
pub struct Connection {
    /// The connected socket.
    pub socket: UnixStream,
    /// The shared memory, if that is the medium.
    pub memory: Option<OwnedFd>,
}

impl Connector {
    /// Connects without blocking, so that a listener with a full backlog cannot stall the caller.
    pub fn connect(&self) -> io::Result<Connection> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        connect(&socket, &SocketAddrUnix::new(&self.0)?)?;
        ioctl_fionbio(&socket, false)?;
        let socket = socket.into();
        let memory = (self.1 == Medium::SharedMemory).then(|| shm::offer(&socket));
        let memory = memory.transpose()?;
        Ok(Connection { socket, memory })
    }
}

impl FromStr for Uplink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_NAME_LENGTH: usize = 15;
        const EXPECTED: &str = "expected listen=SOCKET, connect=SOCKET, listen-shm=SOCKET, \
                                connect-shm=SOCKET, tap=NAME or vxlan=TUNNEL";
        let (kind, value) = text.split_once('=').ok_or(EXPECTED)?;
        let medium = match kind.ends_with("-shm") {
            true => Medium::SharedMemory,
            false => Medium::Socket,
        };
        let uplink = match kind {
            "listen" | "listen-shm" => Ok(Self::Listen(value.into(), medium)),
            "connect" | "connect-shm" => SocketAddr::from_pathname(value)
                .map(|_| Self::Connect(Connector(value.into(), medium)))
                .map_err(|error| error.to_string()),
            "tap" if value.len() <= MAX_NAME_LENGTH => Ok(Self::Tap(value.into())),
            "tap" => Err(format!(
                "an interface's name has at most {MAX_NAME_LENGTH} bytes"
            )),
            "vxlan" => value.parse().map(Self::Vxlan),
            _ => return Err(EXPECTED.into()),
        };
        match value {
            "" => Err(format!("{kind}= needs a value")),
            _ => uplink,
        }
    }
}

impl Uplink {
    /// Returns the uplink's Unix socket, if it has one.
    pub fn socket(&self) -> Option<&PathBuf> {
        match self {
            Self::Listen(path, _) | Self::Connect(Connector(path, _)) => Some(path),
            Self::Tap(_) | Self::Vxlan(_) => None,
        }
    }

    /// Opens whatever the uplink needs, other than a connection.
    pub fn open(&self, sockets: &mut Sockets) -> io::Result<OpenUplink> {
        Ok(OpenUplink(match self {
            Self::Listen(path, medium) => {
                Backend::Listen(sockets.listen(path)?, path.clone(), *medium)
            }
            Self::Connect(connector) => Backend::Connect(connector.clone()),
            Self::Tap(name) => Backend::Tap(tap::open(name)?),
            Self::Vxlan(tunnel) => Backend::Vxlan(vxlan::Endpoint::open(tunnel)?),
        }))
    }
}

enum Backend {
    Listen(UnixListener, PathBuf, Medium),
    Connect(Connector),
    Tap(tap::Iface),
    Vxlan(vxlan::Endpoint),
}

/// An uplink that is ready to be served.
pub struct OpenUplink(Backend);

impl OpenUplink {
    /// Returns the socket to which the uplink connects, if there is one.
    pub fn connector(&self) -> Option<Connector> {
        match &self.0 {
            Backend::Connect(connector) => Some(connector.clone()),
            _ => None,
        }
    }

    /// Moves the frames of a switch port for as long as the uplink lasts. `connect` is
    /// [`Connector::connect`], or has another process call that.
    pub fn serve(
        self,
        switch: &Switch,
        port: usize,
        connect: impl Fn(&Connector) -> io::Result<Connection>,
    ) {
        let share = |pipe| stream::serve_uplink(switch, port, pipe);
        match self.0 {
            Backend::Listen(listener, path, medium) => {
                stream::accept(&listener, &path, |socket| match medium {
                    Medium::Socket => stream::serve_uplink(switch, port, socket),
                    Medium::SharedMemory => SharedPipe::accepted(socket).and_then(share),
                });
            }
            Backend::Connect(connector) => {
                let serve = |Connection { socket, memory }| match (connector.1, memory) {
                    (Medium::Socket, _) => stream::serve_uplink(switch, port, socket),
                    (_, Some(file)) => SharedPipe::connected(socket, file).and_then(share),
                    // The kernel drops a descriptor for which its receiver has no room.
                    (_, None) => Err(Errno::MFILE.into()),
                };
                stream::connect(&connector.0, || connect(&connector), serve);
            }
            Backend::Tap(device) => tap::serve(switch, port, &device),
            Backend::Vxlan(endpoint) => endpoint.serve(switch, port),
        }
    }
}
