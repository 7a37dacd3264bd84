// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Uplinks, which are the switch's ports to other networks.

use std::io;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::PathBuf;
use std::str::FromStr;

use ferrule_control::Vxlan;

use crate::socket::Sockets;
use crate::switch::Switch;
use crate::{stream, tap, vxlan};

/// The value of an `--uplink` option.
#[derive(Clone, Debug)]
pub enum Uplink {
    /// A Unix socket to create.
    Listen(PathBuf),
    /// A Unix socket to connect to.
    Connect(PathBuf),
    /// The name of a TAP device.
    Tap(String),
    /// A VXLAN tunnel.
    Vxlan(Vxlan),
}

impl FromStr for Uplink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const MAX_NAME_LENGTH: usize = 15;
        match text.split_once('=') {
            Some((kind @ ("listen" | "connect" | "tap" | "vxlan"), "")) => {
                Err(format!("{kind}= needs a value"))
            }
            Some(("listen", path)) => Ok(Self::Listen(path.into())),
            Some(("connect", path)) => SocketAddr::from_pathname(path)
                .map(|_| Self::Connect(path.into()))
                .map_err(|error| error.to_string()),
            Some(("tap", name)) if name.len() <= MAX_NAME_LENGTH => Ok(Self::Tap(name.into())),
            Some(("vxlan", tunnel)) => tunnel.parse().map(Self::Vxlan),
            Some(("tap", _)) => Err(format!(
                "an interface's name has at most {MAX_NAME_LENGTH} bytes"
            )),
            _ => Err("expected listen=SOCKET, connect=SOCKET, tap=NAME or vxlan=TUNNEL".into()),
        }
    }
}

impl Uplink {
    /// Returns the uplink's Unix socket, if it has one.
    pub fn socket(&self) -> Option<&PathBuf> {
        match self {
            Self::Listen(path) | Self::Connect(path) => Some(path),
            Self::Tap(_) | Self::Vxlan(_) => None,
        }
    }

    /// Opens whatever the uplink needs, other than a connection.
    pub fn open(&self, sockets: &mut Sockets) -> io::Result<OpenUplink> {
        Ok(OpenUplink(match self {
            Self::Listen(path) => Backend::Listen(sockets.listen(path)?, path.clone()),
            Self::Connect(path) => Backend::Connect(path.clone()),
            Self::Tap(name) => Backend::Tap(tap::open(name)?),
            Self::Vxlan(tunnel) => Backend::Vxlan(vxlan::Endpoint::open(tunnel)?),
        }))
    }
}

enum Backend {
    Listen(UnixListener, PathBuf),
    Connect(PathBuf),
    Tap(tap::Iface),
    Vxlan(vxlan::Endpoint),
}

/// An uplink that is ready to be served.
pub struct OpenUplink(Backend);

impl OpenUplink {
    /// Returns the socket to which the uplink connects, if there is one.
    pub fn connect_path(&self) -> Option<PathBuf> {
        match &self.0 {
            Backend::Connect(path) => Some(path.clone()),
            _ => None,
        }
    }

    /// Moves the frames of a switch port for as long as the uplink lasts. `connect` opens a
    /// connection to [`Self::connect_path`].
    pub fn serve(self, switch: &Switch, port: usize, connect: impl Fn() -> io::Result<UnixStream>) {
        match self.0 {
            Backend::Listen(listener, path) => stream::listen(switch, port, &listener, &path),
            Backend::Connect(path) => stream::connect(switch, port, &path, connect),
            Backend::Tap(device) => tap::serve(switch, port, &device),
            Backend::Vxlan(endpoint) => endpoint.serve(switch, port),
        }
    }
}
