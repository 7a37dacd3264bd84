// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A function's state, for the person who runs the adapter.

use std::fmt::{self, Display, Formatter};

use ferrule_hw::cmd::{Stats, WireStats};

use super::Function;

/// A line for the driver, and for each violation, each counter that is not zero, and each queue pair.
impl Display for Function {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self.is_running() {
            true => writeln!(out, "  driver: running")?,
            false => writeln!(out, "  driver: none")?,
        }
        for violation in self.violations() {
            writeln!(out, "  violation: {violation}")?;
        }
        let shared = &self.shared;
        let names = Stats::NAMES.iter().chain(WireStats::NAMES);
        let values = (shared.stats.values().into_iter()).chain(shared.counters.values());
        for (name, value) in names.zip(values).filter(|(_, value)| *value != 0) {
            writeln!(out, "  {}: {value}", name.to_string_lossy())?;
        }
        for qp in self.qps.values() {
            let (identity, state) = (qp.identity(), qp.status().state);
            write!(
                out,
                "  qp {}: {:?}, {state:?}",
                identity.qpn.0, identity.service
            )?;
            if let Some((path, peer)) = qp.peer() {
                write!(out, ", to qp {} at {}", peer.0, shared.next_hop(path))?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
