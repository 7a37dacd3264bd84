// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP offload, which takes an established connection over from a guest's kernel and later closes
//! it in step with that kernel.
//!
//! An [`Offload`] sees every TCP frame between one kernel and the network. It watches TCP
//! handshakes and MPA exchanges. At the handover it creates a [`Stream`], which continues with the
//! kernel's sequence numbers and options. From then on the connection looks idle to the kernel,
//! until it is closed.
//!
//! smoltcp parses and builds the headers. Its TCP socket is not used, because in version 0.12 it
//! stops retransmitting when a FIN arrives, sends no window probes, ignores its congestion window,
//! and panics if the peer overruns its receive window.

mod buffer;
mod frame;
mod kernel;
mod offload;
mod receiver;
mod recovery;
mod sender;
mod sequence;
mod stream;
mod timestamps;
mod watch;

pub use frame::Tuple;
pub use offload::{Offload, StreamId};
pub use stream::{Status, Stream};

/// The maximum number of bytes that a stream buffers in each direction.
const BUFFER_SIZE: usize = 256 << 10;
/// The buffer limit while the memory budget is exhausted. It holds an FPDU that fills the largest
/// segment.
const MIN_BUFFER_SIZE: usize = 9 << 10;

/// The direction in which a frame travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toward {
    /// Towards the guest's network device.
    Kernel,
    /// Towards the peer.
    Network,
}

impl Toward {
    const BOTH: &[Self] = &[Self::Kernel, Self::Network];
}

/// What the caller must do with a frame that it has shown to an [`Offload`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// Forward the frame unchanged.
    Pass,
    /// Drop the frame, because the offload has consumed it.
    Taken,
}

/// The reason that a connection cannot be handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandoverError {
    /// No MPA request was seen on the connection, or the connection has since ended.
    Unknown,
    /// The sequence numbers are not those that follow the connection's MPA frames.
    Sequence,
    /// The port already has its maximum number of streams.
    Full,
}
