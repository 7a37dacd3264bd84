// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs that query the device, its port and its GID table.

use ferrule_hw::{extended, limits, regs};
use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::abi::{DeviceAttributes, GidEntry, PortAttributes};
use super::method::Method;
use super::{Result, Verb};
use crate::driver::to_gid;
use crate::process::require;

/// The bits of `enum ib_device_cap_flags`: PORT_ACTIVE_EVENT, SYS_IMAGE_GUID, RC_RNR_NAK_GEN,
/// SRQ_RESIZE, MEM_WINDOW, MEM_MGT_EXTENSIONS and MEM_WINDOW_TYPE_2B.
const CAPABILITIES: u32 = (0xf << 10) | (1 << 17) | (1 << 21) | (1 << 24);
/// FLUSH_GLOBAL and ATOMIC_WRITE.
const HIGH_CAPABILITIES: u64 = (1 << 38) | (1 << 40);
/// The size of the response to the command that is not extended.
const BASE_RESPONSE: usize = 176;

/// Fails unless `port` is the number of the device's one port.
pub(super) fn check_port(port: impl Into<u64>) -> Result {
    require(port.into() == 1, "there is no such port")
}

impl Verb<'_> {
    pub(super) fn query_device(&mut self, method: &mut Method<'_>) -> Result {
        const ATOMIC_GLOB: u32 = 2;
        // libibverbs sends this command with no arguments, to see whether the method exists.
        method.command::<u64>()?;
        let adapter = self.context.adapter()?;
        let (capabilities, reads) = (&adapter.capabilities, u32::from(limits::MAX_READS));
        let [groups, members] =
            [adapter.limits.groups, adapter.limits.group_members].map(u32::from);
        let length = (method.response_room()).clamp(BASE_RESPONSE, size_of::<DeviceAttributes>());
        let attributes = DeviceAttributes {
            fw_ver: adapter.firmware.version.into(),
            node_guid: self.context.device.guid(),
            sys_image_guid: self.context.device.guid(),
            max_mr_size: capabilities.max_mr_size(),
            page_size_cap: limits::MR_PAGE_SIZES,
            vendor_id: regs::VENDOR_ID.into(),
            vendor_part_id: regs::DEVICE_ID.into(),
            max_qp: adapter.qps.size,
            max_qp_wr: capabilities.max_qp_wr(),
            device_cap_flags: CAPABILITIES,
            max_sge: limits::MAX_EXTENDED_SGE,
            max_sge_rd: limits::MAX_EXTENDED_SGE,
            max_cq: adapter.cqs.size,
            max_cqe: capabilities.max_cqe(),
            max_mr: adapter.keys.size,
            max_pd: adapter.pds.size,
            max_qp_rd_atom: reads,
            max_res_rd_atom: adapter.qps.size.saturating_mul(reads),
            max_qp_init_rd_atom: reads,
            atomic_cap: ATOMIC_GLOB,
            max_mw: adapter.keys.size,
            max_mcast_grp: groups,
            max_mcast_qp_attach: members,
            max_total_mcast_qp_attach: groups * members,
            max_ah: adapter.ahs.size,
            max_srq: adapter.srqs.size,
            max_srq_wr: adapter.limits.max_srq_wr(),
            max_srq_sge: limits::MAX_EXTENDED_SGE,
            max_pkeys: 1,
            phys_port_cnt: 1,
            response_length: length.try_into().unwrap_or(0),
            timestamp_mask: u64::MAX,
            hca_core_clock: extended::CLOCK_KHZ,
            device_cap_flags_ex: u64::from(CAPABILITIES) | HIGH_CAPABILITIES,
            max_cq_moderation_count: u16::MAX,
            max_cq_moderation_period: u16::MAX,
            ..DeviceAttributes::default()
        };
        method.driver_response(&self.context.allocated()?.1.encode())?;
        method.respond(&attributes.as_bytes()[..length])
    }

    pub(super) fn query_port(&mut self, method: &mut Method<'_>) -> Result {
        const PORT_NUM: u16 = 0;
        const RESPONSE: u16 = 1;
        const CM_SUPPORTED: u32 = 1 << 16;
        const IP_BASED_GIDS: u32 = 1 << 26;
        const MTU_4096: u8 = 5;
        const WIDTH_4X: u8 = 2;
        const SPEED_EDR: u8 = 32;
        const ETHERNET: u8 = 2;
        const GRH_REQUIRED: u8 = 1;
        check_port(method.number::<u64>(PORT_NUM)?)?;
        let port = &self.context.device.port;
        let [(state, _), (phys_state, _)] = crate::sysfs::port_states(port.is_up());
        let attributes = PortAttributes {
            port_cap_flags: CM_SUPPORTED | IP_BASED_GIDS,
            max_msg_sz: limits::MAX_MESSAGE,
            gid_tbl_len: self.context.adapter()?.capabilities.gid_table_len().into(),
            pkey_tbl_len: 1,
            state,
            max_mtu: MTU_4096,
            active_mtu: port.mtu,
            max_vl_num: 1,
            active_width: WIDTH_4X,
            active_speed: SPEED_EDR,
            phys_state,
            link_layer: ETHERNET,
            flags: GRH_REQUIRED,
            active_speed_ex: SPEED_EDR.into(),
            ..PortAttributes::default()
        };
        method.output(RESPONSE, &attributes)
    }

    fn gid_entries(&self) -> Vec<GidEntry> {
        const ROCE_V2: u32 = 2;
        let addresses = self.context.device.port.addresses();
        Vec::from_iter((0..).zip(&*addresses).map(|(gid_index, address)| GidEntry {
            gid: to_gid(address.ip),
            gid_index,
            port_num: 1,
            gid_type: ROCE_V2,
            netdev_ifindex: address.interface.1,
        }))
    }

    pub(super) fn query_gid_table(&mut self, method: &mut Method<'_>) -> Result {
        const ENTRY_SIZE: u16 = 0;
        const FLAGS: u16 = 1;
        const ENTRIES: u16 = 2;
        const NUM_ENTRIES: u16 = 3;
        let (size, entries) = (method.number::<u16>(ENTRY_SIZE)?.into(), self.gid_entries());
        require(
            method.optional(FLAGS)?.unwrap_or(0u32) == 0,
            "a flag is unknown",
        )?;
        let fits = size != 0 && method.room(ENTRIES) >= size * entries.len();
        require(fits, "the GID table does not fit")?;
        let padded = entries.iter().flat_map(|entry| {
            (entry.as_bytes().iter().copied().chain(std::iter::repeat(0))).take(size)
        });
        method.output(ENTRIES, &Vec::from_iter(padded)[..])?;
        method.output(NUM_ENTRIES, &(entries.len() as u64))
    }

    pub(super) fn query_gid_entry(&mut self, method: &mut Method<'_>) -> Result {
        const PORT: u16 = 0;
        const GID_INDEX: u16 = 1;
        const FLAGS: u16 = 2;
        const ENTRY: u16 = 3;
        check_port(method.number::<u64>(PORT)?)?;
        require(
            method.optional(FLAGS)?.unwrap_or(0u32) == 0,
            "a flag is unknown",
        )?;
        let index: u16 = method.number(GID_INDEX)?;
        let length = self.context.adapter()?.capabilities.gid_table_len();
        require(index < length, "the GID index is beyond the table")?;
        let entries = self.gid_entries();
        method.output(ENTRY, entries.get(usize::from(index)).ok_or(Errno::NODATA)?)
    }
}
