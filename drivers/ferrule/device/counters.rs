// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's counters.

use super::{
    garbled,
    Ferrule, //
};
use ferrule_hw::{
    cmd::{
        Command,
        GetStats,
        Stats,
        WireStats, //
    },
    extended::{
        Format,
        GetWireStats,
        FEATURE_MULTICAST_COUNTERS, //
    },
    DmaAddress, //
};
use kernel::prelude::*;
use kernel_ext::{
    dma::Words,
    sync::MaySleep, //
};
use rdma::{
    counters::Counters,
    pma::{
        PerformanceCounters,
        PortCounters,
        Traffic, //
    }, //
};

impl Ferrule<'_> {
    /// Runs a `command` that has the adapter write a set of counters, and returns their words.
    fn fetch_counters<C: Into<Command>>(
        &self,
        command: impl FnOnce(GetStats) -> C,
        sleep: &MaySleep,
    ) -> Result<[u64; Stats::WORDS]> {
        let buffer = Words::zeroed(self.adapter.pdev().as_ref(), Stats::WORDS)?;
        let place = GetStats {
            address: DmaAddress(buffer.address()),
            length: (Stats::WORDS * 8) as u32,
        };
        self.adapter.execute(command(place), sleep)?;
        Ok(core::array::from_fn(|at| buffer.load(at).unwrap_or(0)))
    }

    /// Reads both sets of counters. On a card the second is all zero.
    fn read_stats(&self, sleep: &MaySleep) -> Result<(Stats, WireStats)> {
        let stats = Stats::decode(&self.fetch_counters(|base| base, sleep)?).map_err(garbled)?;
        let more = match self.format() {
            Format::Base => WireStats::default(),
            Format::Extended => {
                let words = self.fetch_counters(|base| GetWireStats { base }, sleep)?;
                WireStats::decode(&words).map_err(garbled)?
            }
        };
        Ok((stats, more))
    }
}

impl Counters for Ferrule<'_> {
    fn counter_names(&self) -> impl Iterator<Item = &'static CStr> {
        let more = WireStats::NAMES
            .iter()
            .filter(|_| self.format() == Format::Extended);
        Iterator::chain(Stats::NAMES.iter(), more).copied()
    }

    fn read_counters(&self, values: &mut [u64], sleep: &MaySleep) -> Result {
        let (stats, more) = self.read_stats(sleep)?;
        for (place, value) in values
            .iter_mut()
            .zip(Iterator::chain(stats.values().into_iter(), more.values()))
        {
            *place = value;
        }
        Ok(())
    }
}

impl PerformanceCounters for Ferrule<'_> {
    fn counts_multicast(&self) -> bool {
        self.has(FEATURE_MULTICAST_COUNTERS)
    }

    fn port_counters(&self, sleep: &MaySleep) -> Result<PortCounters> {
        let (stats, more) = self.read_stats(sleep)?;
        Ok(PortCounters {
            transmitted: Traffic {
                bytes: stats.tx_bytes,
                packets: stats.tx_packets,
                multicast_packets: more.multicast_sent,
                errors: (stats.tx_drops)
                    .saturating_add(stats.tx_byte_limit_drops)
                    .saturating_add(stats.tx_packet_limit_drops),
            },
            received: Traffic {
                bytes: stats.rx_bytes,
                packets: stats.rx_packets,
                multicast_packets: more.multicast_received,
                errors: more.crc_errors.saturating_add(more.malformed_frames),
            },
        })
    }
}
