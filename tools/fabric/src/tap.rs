// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The backend for a switch port on a TAP device.

use std::io::{self, ErrorKind};
use std::thread;

use tracing::error;
pub(crate) use tun_tap::Iface;
use tun_tap::Mode;

use crate::queue::{FrameQueue, MAX_FRAME};
use crate::switch::Switch;

/// Attaches to the TAP device `name`. If there is none, creates one that lasts as long as this
/// process.
pub(crate) fn open(name: &str) -> io::Result<Iface> {
    Iface::without_packet_info(name, Mode::Tap).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::PermissionDenied => {
                format!("; make it yours with 'ip tuntap add {name} mode tap user $USER'")
            }
            ErrorKind::NotFound => "; there is no /dev/net/tun".into(),
            ErrorKind::InvalidInput => "; is it another kind of interface?".into(),
            ErrorKind::ResourceBusy => "; another program has it open".into(),
            _ => String::new(),
        };
        let message = format!("cannot open the TAP device {name}: {error}{advice}");
        io::Error::new(error.kind(), message)
    })
}

/// Moves frames in both directions until the TAP device is deleted.
pub(crate) fn serve(switch: &Switch, port: usize, device: &Iface) {
    switch.connect(port);
    thread::scope(|scope| {
        let result = thread::Builder::new()
            .spawn_scoped(scope, || write_frames(switch, port, device))
            .and_then(|_| read_frames(switch, port, device));
        switch.disconnect(port);
        if let Err(error) = result {
            error!("{}: the uplink is lost: {error}", device.name());
        }
    });
}

fn read_frames(switch: &Switch, port: usize, device: &Iface) -> io::Result<()> {
    let mut buffer = vec![0; MAX_FRAME];
    loop {
        match device.recv(&mut buffer) {
            Ok(length) => {
                switch.receive(port, &buffer[..length.min(MAX_FRAME)], switch.clock.now())
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

fn write_frames(switch: &Switch, port: usize, device: &Iface) {
    let mut batch = FrameQueue::default();
    while switch.next_batch(port, &mut batch) {
        for frame in batch.frames() {
            // An interface that is down rejects frames. They are lost, as on an unplugged cable.
            let _ = device.send(frame);
        }
    }
}
