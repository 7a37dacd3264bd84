// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's ports: how many there are, their MAC addresses and their MTUs.

use crate::{
    prelude::*,
    resources::{
        adapter::Adapter,
        Resources, //
    }, //
};
use ferrule_hw::{
    cmd,
    extended,
    Malformed, //
};
use rdma::port;

/// Asks an adapter that has [`extended::FEATURE_PORTS`] for the MAC address of each port.
pub(super) fn query_macs(adapter: &Adapter<'_>, sleep: &MaySleep) -> Result<KVec<[u8; 6]>> {
    let query = |port| {
        adapter.query(
            extended::QueryPort { port },
            extended::PortInfo::decode,
            sleep,
        )
    };
    let first = query(0)?;
    if !(1..=extended::MAX_PORTS).contains(&first.ports.into()) {
        return Err(adapter.malformed(Malformed("number of ports")));
    }
    let mut macs = kernel::kvec![first.mac]?;
    for port in 1..first.ports {
        macs.push(query(port)?.mac, GFP_KERNEL)?;
    }
    Ok(macs)
}

impl Resources<'_> {
    pub(crate) fn port_count(&self) -> u32 {
        self.macs.len() as u32
    }

    /// Returns the MAC address of a port, or zeros if the adapter has no such port.
    pub(super) fn mac(&self, port: port::Number) -> [u8; 6] {
        (self.macs.get(usize::from(port.index())).copied()).unwrap_or_default()
    }

    /// Tells the adapter the MTU of a port's netdev.
    pub(crate) fn set_mtu(&self, port: port::Number, mtu: u32, sleep: &MaySleep) -> Result {
        match port.index() {
            0 => self
                .adapter
                .execute(cmd::ConfigureMtu { mtu }, sleep)
                .inspect(|()| self.adapter.mtu.store(mtu, Relaxed)),
            port => self
                .adapter
                .execute(extended::ConfigurePort { port, mtu }, sleep),
        }
    }
}
