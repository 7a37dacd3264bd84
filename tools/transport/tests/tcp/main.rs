// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The TCP offload, tested between model kernels and against a scripted peer, on a simulated clock.

mod closing;
mod handover;
mod hostile;
mod kernel;
mod memory;
mod network;
mod script;
mod transfer;
mod wire;

/// The most bytes that a stream buffers in each direction.
const BUFFER_SIZE: usize = 256 << 10;
