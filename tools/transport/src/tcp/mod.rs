// SPDX-License-Identifier: GPL-2.0 OR MIT

//! TCP offload: takes a connection over from a guest's kernel, and closes it with that kernel.
//!
//! An [`Offload`] sees every TCP frame between one kernel and the network. It watches handshakes
//! and MPA exchanges, and at a handover makes a [`Stream`] that goes on with the kernel's sequence
//! numbers and options. To the kernel the connection looks idle from then on, until it ends.
//!
//! smoltcp reads and writes the headers. Its socket is not used: in 0.12 it stops retransmitting
//! when a FIN arrives, sends no window probes, ignores its congestion window, and panics if the
//! peer overruns its receive window.

mod buffer;
mod frame;
mod frozen;
mod offload;
mod receiver;
mod recovery;
mod sender;
mod sequence;
mod stream;
mod timestamps;
mod watch;

pub use frame::Tuple;
pub use offload::{MAX_MEMORY, MAX_STREAMS, MAX_WATCHES, Offload, StreamId};
pub use stream::{Status, Stream};

/// The most bytes that a stream keeps for each direction.
pub const BUFFER: usize = 256 << 10;
/// The same while the budget is spent. It holds an FPDU that fills the longest segment.
const SMALL_BUFFER: usize = 9 << 10;
/// The most memory that a stream then takes, with all its records.
pub const FRUGAL_STREAM: usize = 24 << 10;

/// Where a frame is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Toward {
    /// To the guest's network device.
    Kernel,
    /// To the peer.
    Network,
}

impl Toward {
    const BOTH: &[Self] = &[Self::Kernel, Self::Network];
}

/// What becomes of a frame that an [`Offload`] has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    /// It goes on its way unchanged.
    Pass,
    /// It goes no further.
    Taken,
}

/// Why a connection cannot be taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Its MPA request was not seen, or it has ended since.
    Unknown,
    /// The sequence numbers are not those that follow its MPA frames.
    Sequence,
    /// There are [`MAX_STREAMS`] already.
    Full,
}
