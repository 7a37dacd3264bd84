// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A report of a device's state, for the person who runs the adapter.

use std::fmt::{self, Display, Formatter};

use ferrule_hw::cmd::{Stats, WireStats};

use super::Device;

/// Writes a line for the driver's state, and one for each broken rule, each counter that is not
/// zero, and each QP.
impl Display for Device {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.is_running() {
            true => writeln!(out, "  driver: running")?,
            false => writeln!(out, "  driver: none")?,
        }
        for violation in self.violations() {
            writeln!(out, "  violation: {violation}")?;
        }
        let resources = &self.resources;
        let names = Stats::NAMES.iter().chain(WireStats::NAMES);
        let values =
            (resources.port.stats.values().into_iter()).chain(resources.port.counters.values());
        for (name, value) in names.zip(values).filter(|(_, value)| *value != 0) {
            writeln!(out, "  {}: {value}", name.to_string_lossy())?;
        }
        for qp in self.qps.values() {
            let (qpn, service, state) = (qp.config().qpn, qp.config().service, qp.status().state);
            write!(out, "  qp {}: {service:?}, {state:?}", qpn.0)?;
            if let Some((path, peer, _)) = qp.peer() {
                let next_hop = resources.port.next_hop(path);
                write!(out, ", to qp {} at {next_hop}", peer.0)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
