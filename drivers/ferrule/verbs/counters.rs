// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The hardware counters, as `rdma statistic` and the performance management agent (PMA) see them.

use crate::{
    prelude::*,
    verbs::device::Ferrule, //
};
use ferrule_hw::{
    cmd,
    extended::{
        self,
        Format, //
    }, //
};
use rdma::{
    pma,
    port, //
};

impl rdma::counters::Counters for Ferrule<'_> {
    fn counter_names(&self) -> impl Iterator<Item = &'static CStr> {
        let is_extended = self.resources.format() == Format::Extended;
        let wire = cmd::WireStats::NAMES.iter().filter(move |_| is_extended);
        Iterator::chain(cmd::Stats::NAMES.iter(), wire).copied()
    }

    fn read_counters(&self, port: port::Number, values: &mut [u64], sleep: &MaySleep) -> Result {
        let (stats, wire) = self.resources.read_stats(port, sleep)?;
        let counters = Iterator::chain(stats.values().into_iter(), wire.values());
        for (value, counter) in values.iter_mut().zip(counters) {
            *value = counter;
        }
        Ok(())
    }
}

impl pma::PerformanceCounters for Ferrule<'_> {
    fn counts_multicast(&self) -> bool {
        self.resources.has(extended::FEATURE_MULTICAST_COUNTERS)
    }

    fn port_counters(&self, port: port::Number, sleep: &MaySleep) -> Result<pma::PortCounters> {
        let (stats, wire) = self.resources.read_stats(port, sleep)?;
        Ok(pma::PortCounters {
            transmitted: pma::Traffic {
                bytes: stats.tx_bytes,
                packets: stats.tx_packets,
                multicast_packets: wire.multicast_sent,
                errors: (stats.tx_drops)
                    .saturating_add(stats.tx_byte_limit_drops)
                    .saturating_add(stats.tx_packet_limit_drops),
            },
            received: pma::Traffic {
                bytes: stats.rx_bytes,
                packets: stats.rx_packets,
                multicast_packets: wire.multicast_received,
                errors: wire.crc_errors.saturating_add(wire.malformed_frames),
            },
        })
    }
}
