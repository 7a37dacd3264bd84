// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading the adapter's hardware counters.

use crate::{
    prelude::*,
    resources::Resources, //
};
use ferrule_hw::{
    cmd::{
        self,
        Command, //
    },
    extended::{
        self,
        Format, //
    },
    DmaAddress,
    Malformed, //
};
use kernel_ext::dma::Words;
use rdma::port;

impl Resources<'_> {
    /// Has the adapter write a set of counters to a DMA buffer, and decodes them. `command` makes
    /// the command from the description of that buffer.
    fn fetch_counters<R>(
        &self,
        command: impl FnOnce(cmd::GetStats) -> Command,
        decode: impl FnOnce(&[u64]) -> Result<R, Malformed>,
        sleep: &MaySleep,
    ) -> Result<R> {
        const WORDS: usize = cmd::Stats::WORDS;
        let buffer = Words::zeroed(self.pdev().as_ref(), WORDS)?;
        let (address, length) = (DmaAddress(buffer.address()), (WORDS * 8) as u32);
        (self.adapter).execute(command(cmd::GetStats { address, length }), sleep)?;
        let words: [u64; WORDS] = core::array::from_fn(|index| buffer.load(index).unwrap_or(0));
        decode(&words).map_err(|error| self.adapter.malformed(error))
    }

    /// Reads a port's base counters and its extended ones. On a card, the latter are all zero.
    pub(crate) fn read_stats(
        &self,
        port: port::Number,
        sleep: &MaySleep,
    ) -> Result<(cmd::Stats, cmd::WireStats)> {
        let command = |wire| {
            move |base| match (port.index(), wire) {
                (0, false) => Command::from(base),
                (0, true) => extended::GetWireStats { base }.into(),
                (port, wire) => extended::GetPortStats { base, port, wire }.into(),
            }
        };
        let stats = self.fetch_counters(command(false), cmd::Stats::decode, sleep)?;
        let wire = match self.format() {
            Format::Base => cmd::WireStats::default(),
            Format::Extended => {
                self.fetch_counters(command(true), cmd::WireStats::decode, sleep)?
            }
        };
        Ok((stats, wire))
    }
}
