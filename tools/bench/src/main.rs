// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Benchmarks of the emulated adapter that need no VM.
//!
//! A call measures one round, and prints a line `NAME VALUE` for each figure. `make bench` repeats
//! the calls and computes the ratios. Every benchmark checks that its data has arrived.

mod engine;
mod flow;
mod instructions;
mod measure;
mod ring;
mod scale;
mod sockets;
mod transports;
mod uplinks;

use anyhow::Result;
use clap::Parser;

/// Measures one round of a benchmark of the emulated adapter. Bandwidths are in MB/s.
#[derive(Parser)]
enum Command {
    /// Transfers between two devices on the local link, beside memcpy
    Engine,
    /// The instructions for each small RDMA write, as counted by valgrind's callgrind
    Instructions,
    /// Two independent pairs of devices, on one thread and on two
    Threads,
    /// Transfers between two engines, beside what their uplink carries by itself
    Uplinks {
        /// This process has a network namespace of its own already.
        #[arg(long, hide = true)]
        isolated: bool,
    },
    /// The time and the memory for 1,000 and for 10,000 QPs and MRs
    Scale,
    /// The encoding and decoding of RoCEv2 frames and iWARP FPDUs, beside memcpy
    Transports,
    /// Executes small writes, for callgrind to count.
    #[command(hide = true)]
    SmallWrites { laps: u32, signal_every: u32 },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Engine => engine::run(),
        Command::Instructions => instructions::run()?,
        Command::Threads => engine::threads(),
        Command::Uplinks { isolated: false } => uplinks::isolate()?,
        Command::Uplinks { isolated: true } => uplinks::run()?,
        Command::Scale => scale::run(),
        Command::Transports => transports::run(),
        Command::SmallWrites { laps, signal_every } => instructions::execute(laps, signal_every),
    }
    Ok(())
}
