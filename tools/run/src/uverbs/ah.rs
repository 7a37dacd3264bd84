// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles (AHs), and the address vectors that they share with QPs.

use std::rc::Rc;

use ferrule_cm::Neighbour;
use ferrule_hw::abi::AhReply;
use ferrule_hw::{Ahn, cmd};
use ferrule_preload_abi::Reply;
use rustix::io::Errno;

use super::abi::{CreateAh, QpDest, object};
use super::method::Method;
use super::objects::{Object, Pd};
use super::query::check_port;
use super::{Result, Verb};
use crate::driver::{Adapter, Number, address_vector, from_gid};
use crate::network::HOP_LIMIT;
use crate::process::{Stop, refuse, require};

pub(super) struct Ah {
    adapter: Rc<Adapter>,
    pd: Rc<Pd>,
    number: Number,
}

impl Object for Ah {
    const ID: u16 = object::AH;
}

impl Drop for Ah {
    fn drop(&mut self) {
        let (pdn, ahn) = (self.pd.pdn(), Ahn(self.number.get()));
        self.adapter.destroy(cmd::DestroyAh { pdn, ahn });
    }
}

impl Verb<'_> {
    /// Finds the MAC address for a path. `flow` identifies it if it has no flow label.
    pub(super) fn resolve(&mut self, path: &QpDest, flow: [u32; 2]) -> Result<cmd::AddressVector> {
        let (device, destination) = (&self.context.device, from_gid(path.dgid));
        check_port(path.port_num)?;
        require(path.is_global != 0, "a RoCE path needs a GRH")?;
        require(!destination.is_unspecified(), "the destination GID is zero")?;
        let is_in_table = u16::from(path.sgid_index) < device.adapter.capabilities.gid_table_len();
        require(is_in_table, "the source GID index is beyond the table")?;
        let source = device
            .port
            .addresses()
            .get(usize::from(path.sgid_index))
            .map(|it| it.ip);
        let source = source.ok_or_else(|| refuse(Errno::NODATA, "the source GID is empty"))?;
        let mac = self
            .network
            .mac_of(device.adapter.index(), source, destination);
        let mac = mac.map_err(|neighbour| match neighbour {
            Neighbour::Pending => Stop(Reply::Later),
            _ => refuse(
                Errno::NETUNREACH,
                &format!("{source} cannot reach {destination}"),
            ),
        })?;
        Ok(cmd::AddressVector {
            traffic_class: path.traffic_class,
            // The kernel too takes the limit for a unicast packet from its route.
            hop_limit: if mac.is_group() {
                path.hop_limit
            } else {
                HOP_LIMIT
            },
            service_level: path.sl,
            ..address_vector(path.sgid_index, (path.dgid, mac), path.flow_label, flow)
        })
    }

    pub(super) fn create_ah(&mut self, method: &mut Method<'_>) -> Result {
        let (command, adapter) = (method.command::<CreateAh>()?, self.context.adapter()?);
        let pd = self.context.objects.get::<Pd>(command.pd_handle)?;
        let path = QpDest {
            dgid: command.dgid,
            flow_label: command.flow_label,
            sgid_index: command.sgid_index,
            hop_limit: command.hop_limit,
            traffic_class: command.traffic_class,
            sl: command.sl,
            is_global: command.is_global,
            port_num: command.port_num,
            ..QpDest::default()
        };
        let number = adapter.ahs.allocate()?;
        let (pdn, ahn) = (pd.pdn(), Ahn(number.get()));
        let path = self.resolve(&path, [ahn.0, pdn.0])?;
        method.driver_response(&AhReply { ahn }.encode())?;
        method.respond(&self.context.objects.next_handle)?;
        adapter.execute(cmd::CreateAh { pdn, ahn, path })?;
        self.context.objects.insert(Ah {
            adapter,
            pd,
            number,
        });
        Ok(())
    }
}
