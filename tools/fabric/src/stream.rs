// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The backend for a switch port on a byte stream, with the framing of QEMU's `-netdev stream`. The
//! stream is a Unix socket or, for an uplink, shared memory.

mod deframer;
mod pipe;

use std::io::{self, ErrorKind};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ferrule_transport::Mac;
use rustix::net::RecvFlags;
use tracing::{info, warn};

use crate::polling;
use crate::queue::FrameQueue;
use crate::switch::{Station, Switch};
use deframer::Deframer;

pub(crate) use deframer::{SHM_GREETING, too_long};
pub(crate) use pipe::{Pipe, read};

/// How long to wait after a connection fails, so that a persistent error does not cause a busy
/// loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long to wait before connecting again.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

/// Accepts and serves one connection of a guest after another, until the listener is shut down.
/// `path` names the socket in log messages.
pub fn listen(switch: &Switch, port: usize, listener: &UnixListener, path: &Path) {
    accept(listener, path, |socket| {
        serve(switch, port, socket, |it| read_guest(switch, port, &it))
    });
}

/// Passes one connection after another to `serve`, until the listener is shut down.
pub(crate) fn accept(
    listener: &UnixListener,
    path: &Path,
    serve: impl Fn(UnixStream) -> io::Result<()>,
) {
    for socket in listener.incoming() {
        if (socket.as_ref()).is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
            return;
        }
        if let Err(error) = socket.and_then(&serve) {
            warn!("{}: {error}", path.display());
            thread::sleep(ACCEPT_RETRY_DELAY);
        }
    }
}

/// Passes a connection from `open` to `serve`, and reconnects whenever that fails or the connection
/// ends. Never returns. `path` names the socket in log messages.
pub(crate) fn connect<C>(
    path: &Path,
    open: impl Fn() -> io::Result<C>,
    serve: impl Fn(C) -> io::Result<()>,
) {
    let (name, mut last_failure) = (path.display(), None);
    loop {
        match open() {
            Ok(connection) => {
                last_failure = None;
                info!("{name}: the uplink is connected");
                match serve(connection) {
                    Ok(()) => info!("{name}: the uplink has closed"),
                    Err(error) => warn!("{name}: {error}"),
                }
            }
            Err(error) if last_failure.replace(error.kind()) != Some(error.kind()) => {
                info!("{name}: waiting for the uplink: {error}");
            }
            Err(_) => {}
        }
        thread::sleep(RECONNECT_INTERVAL);
    }
}

/// Moves an uplink's frames in both directions until the connection ends.
pub(crate) fn serve_uplink(switch: &Switch, port: usize, pipe: impl Pipe) -> io::Result<()> {
    serve(switch, port, pipe, |pipe| {
        Err(polling::receive(switch, port, pipe.receiver()))
    })
}

/// Connects a port to a pipe, and transmits the port's frames for as long as `receive` runs.
fn serve<P: Pipe>(
    switch: &Switch,
    port: usize,
    pipe: P,
    receive: impl FnOnce(Arc<P>) -> io::Result<()>,
) -> io::Result<()> {
    let pipe = Arc::new(pipe);
    switch.connect(port);
    switch.set_transmitter(port, Arc::<P>::clone(&pipe));
    let result = thread::scope(|scope| {
        let result = thread::Builder::new()
            .spawn_scoped(scope, || write_frames(switch, port, &*pipe))
            .and_then(|_| receive(Arc::clone(&pipe)));
        switch.disconnect(port);
        pipe.shut_down();
        result
    });
    result.or_else(|error| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

/// Passes a guest's frames to the switch until the connection ends.
fn read_guest(switch: &Switch, port: usize, socket: &UnixStream) -> io::Result<()> {
    let (mut deframer, mut unchecked) = (Deframer::new(), Some(switch.station(port)));
    loop {
        let mut frames = Vec::new();
        let read = |buffer: &mut [u8]| read(socket, buffer, RecvFlags::empty());
        let result = deframer.read(read, |frame| frames.push(&*frame));
        if let Some(first) = frames.first() {
            (unchecked.take()).inspect(|station| check_source(*station, first));
            switch.receive_all(port, frames, switch.clock.now());
        }
        result?;
    }
}

/// Warns if a guest's first frame has the wrong source address. The guest's driver finds its
/// network interface by the device's MAC address, and would never find this one.
fn check_source(station: Station, frame: &[u8]) {
    match (station, Mac::of_frame(frame)) {
        (Station::Device(mac), Some([_, source])) if source != mac => {
            warn!("{mac}: the guest sends from {source}; give its virtio-net-pci device mac={mac}")
        }
        _ => {}
    }
}

/// Writes a port's frames to its pipe. A write fails only if the connection has ended, which the
/// reader detects too.
fn write_frames(switch: &Switch, port: usize, pipe: &impl Pipe) {
    let mut batch = FrameQueue::default();
    while switch.next_batch(port, &mut batch) && pipe.write_all(batch.as_stream()).is_ok() {}
}
