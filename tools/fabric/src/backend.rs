// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a backend offers so that the engine's thread can move a port's frames itself.

use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::mpsc::SyncSender;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use vm_memory::VolatileSlice;

use crate::queue::{FrameQueue, Record};

/// Copies the part of a payload that starts at the given offset, until the slice is full.
pub(crate) type Fill<'a> = &'a dyn Fn(usize, VolatileSlice<'_>);

/// The transmitting half of a backend.
pub(crate) trait Transmitter: Send + Sync {
    /// Sends as much of `queue` as it can without blocking, and removes that. It ignores errors,
    /// which the backend's own threads get too.
    fn try_send(&self, queue: &mut FrameQueue);

    /// Sends `record`, but takes the bytes of its `payload` from `fill`. Returns false, and sends
    /// nothing, if that would block or would save no copy.
    fn try_send_filled(&self, _record: &[u8], _payload: Range<usize>, _fill: Fill<'_>) -> bool {
        false
    }

    /// Ends the connection.
    fn shut_down(&self);

    /// Returns whether the queue may have a [`Record::Coalesced`].
    fn takes_coalesced(&self) -> bool {
        false
    }
}

/// The receiving half of a backend.
pub(crate) trait Receiver: Send {
    /// Blocks until [`Self::poll`] is likely to have a frame or an error.
    fn wait(&mut self) -> io::Result<()>;

    /// Passes some of the frames that have arrived to `each`, without blocking. They stay valid
    /// until the next call.
    fn poll<'a>(&'a mut self, each: &mut dyn FnMut(Record<'a>)) -> io::Result<()>;
}

/// An uplink's receiver, on its way from the uplink's thread to the engine.
pub(crate) struct Loan {
    pub(crate) port: usize,
    pub(crate) receiver: Box<dyn Receiver>,
    /// Takes the receiver back to the uplink's thread, or else the error that has ended it.
    pub(crate) owner: SyncSender<io::Result<Box<dyn Receiver>>>,
}

/// Blocks until a socket is ready for `events`, or has an error.
pub(crate) fn wait_for(socket: impl AsFd, events: PollFlags) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(&socket, events)], None))?;
    Ok(())
}
