// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The backend for a switch port on a Unix stream socket, with the framing of QEMU's
//! `-netdev stream`.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ferrule_transport::Mac;
use tracing::{info, warn};

use crate::queue::{FrameQueue, MAX_FRAME, frames_in};
use crate::switch::{Station, Switch};

/// The size of the length field before each frame.
const LENGTH_SIZE: usize = 4;
/// The minimum free space in the buffer for one read.
const MIN_READ_SPACE: usize = 256 << 10;
/// How long to wait after a connection fails, so that a persistent error does not cause a busy
/// loop.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long to wait before connecting again.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

/// Accepts and serves one peer after another, until the listener is shut down. `path` names the
/// socket in log messages.
pub fn listen(switch: &Switch, port: usize, listener: &UnixListener, path: &Path) {
    for stream in listener.incoming() {
        if (stream.as_ref()).is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
            return;
        }
        if let Err(error) = stream.and_then(|stream| serve(switch, port, stream)) {
            warn!("{}: {error}", path.display());
            thread::sleep(ACCEPT_RETRY_DELAY);
        }
    }
}

/// Connects by calling `open`, and reconnects whenever that fails or the connection ends. Never
/// returns. `path` names the socket in log messages.
pub(crate) fn connect(
    switch: &Switch,
    port: usize,
    path: &Path,
    open: impl Fn() -> io::Result<UnixStream>,
) {
    let (name, mut last_failure) = (path.display(), None);
    loop {
        match open() {
            Ok(stream) => {
                last_failure = None;
                info!("{name}: the uplink is connected");
                match serve(switch, port, stream) {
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

/// Moves frames in both directions until the connection ends.
fn serve(switch: &Switch, port: usize, stream: UnixStream) -> io::Result<()> {
    let stream = &Arc::new(stream);
    switch.connect(port);
    switch.set_socket(port, Arc::clone(stream));
    let result = thread::scope(|scope| {
        let result = thread::Builder::new()
            .spawn_scoped(scope, || write_frames(switch, port, stream))
            .and_then(|_| read_frames(switch, port, stream));
        switch.disconnect(port);
        let _ = stream.shutdown(Shutdown::Both);
        result
    });
    result.or_else(|error| match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Ok(()),
        _ => Err(error),
    })
}

fn read_frames(switch: &Switch, port: usize, mut stream: &UnixStream) -> io::Result<()> {
    let (mut buffer, mut filled) = (vec![0; LENGTH_SIZE + MAX_FRAME + MIN_READ_SPACE], 0);
    let mut unchecked = Some(switch.station(port));
    loop {
        match stream.read(&mut buffer[filled..]) {
            Ok(0) => return Ok(()),
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        let mut taken = 0;
        let frames = frames_in(&mut buffer[..filled]).take_while(|frame| frame.len() <= MAX_FRAME);
        let frames = frames.inspect(|frame| {
            taken += LENGTH_SIZE + frame.len();
            if let Some(station) = unchecked.take() {
                check_source(station, frame);
            }
        });
        switch.receive_all(port, frames.map(|frame| &*frame), switch.clock.now());
        buffer.copy_within(taken..filled, 0);
        filled -= taken;
        let next = buffer[..filled]
            .first_chunk()
            .map(|prefix| u32::from_be_bytes(*prefix));
        if let Some(length) = next.filter(|length| *length as usize > MAX_FRAME) {
            let message = format!("a frame of {length} bytes; is the peer a -netdev stream?");
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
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

/// Writes a port's frames to its socket. A write fails only if the peer has gone, which the reader
/// thread detects too.
fn write_frames(switch: &Switch, port: usize, mut stream: &UnixStream) {
    let mut batch = FrameQueue::default();
    while switch.next_batch(port, &mut batch) && stream.write_all(batch.as_stream()).is_ok() {}
}
