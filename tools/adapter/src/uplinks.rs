// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The uplinks of a running adapter.

use std::io;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use ferrule_fabric::{stream, tap, vxlan};

use crate::broker::Broker;
use crate::running::{Guests, spawn};

/// An uplink, with what had to be opened for it before the adapter was confined.
pub(crate) enum OpenUplink {
    Listen(UnixListener, PathBuf),
    Connect(PathBuf),
    Tap(tap::Iface),
    Vxlan(vxlan::Endpoint),
}

impl OpenUplink {
    /// Returns the socket to which the broker connects for this uplink, if there is one.
    pub(crate) fn connect_path(&self) -> Option<PathBuf> {
        match self {
            Self::Connect(path) => Some(path.clone()),
            _ => None,
        }
    }
}

/// Gives each uplink a switch port, and a thread that serves it.
pub(crate) fn start(uplinks: Vec<OpenUplink>, guests: &Guests, broker: &Broker) -> io::Result<()> {
    let mut connectors = 0;
    for uplink in uplinks {
        let port = guests.with_engine(|engine, _| Ok(engine.add_uplink()));
        let (port, switch) = (port.map_err(io::Error::other)?, Arc::clone(&guests.switch));
        let connect = broker.connector(connectors);
        connectors += usize::from(uplink.connect_path().is_some());
        spawn(format!("net{port}"), move || match uplink {
            OpenUplink::Listen(listener, path) => stream::listen(&switch, port, &listener, &path),
            OpenUplink::Connect(path) => stream::connect(&switch, port, &path, connect),
            OpenUplink::Tap(device) => tap::serve(&switch, port, &device),
            OpenUplink::Vxlan(endpoint) => endpoint.serve(&switch, port),
        })?;
    }
    Ok(())
}
