// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The limits of the base interface, what the extensions add, and what iWARP lacks.

use super::{
    power,
    Extensions,
    Ferrule, //
};
use crate::mr::PIECES_PER_PAGE;
use ferrule_hw::{
    extended::{
        CLOCK_KHZ,
        FEATURE_REGIONS, //
    },
    limits,
    regs, //
};
use rdma::{
    cq::Moderation,
    Attributes, //
};

/// What is left of `all` in iWARP mode.
pub(super) fn for_iwarp(all: Attributes) -> Attributes {
    Attributes {
        max_ah: 0,
        max_mcast_grp: 0,
        max_mcast_qp_attach: 0,
        atomic_write: false,
        flush: false,
        rnr_naks: false,
        ..all
    }
}

impl Ferrule<'_> {
    fn max_region_size(&self) -> u64 {
        let most = match self.capabilities.table_levels {
            // Three levels of 512 entries, over the smallest pages, however the region is aligned.
            true => 38,
            // The command's 20-bit page count, likewise.
            false => 31,
        };
        1 << self.capabilities.log2_region_size.min(most)
    }

    pub(super) fn base_attributes(&self) -> Attributes {
        let (pdev, capabilities) = (self.adapter.pdev(), &self.capabilities);
        Attributes {
            vendor_id: regs::VENDOR_ID.into(),
            part_id: pdev.device_id().into(),
            hardware_version: pdev.revision_id().into(),
            firmware_version: self.firmware.version.into(),
            max_pd: self.numbers.pds.size(),
            max_ah: self.numbers.ahs.size(),
            max_mr: self.numbers.regions.size(),
            max_mr_size: self.max_region_size(),
            page_sizes: limits::REGION_PAGE_SIZES,
            // No other driver asks a card for a longer table.
            max_fast_reg_pages: match self.has(FEATURE_REGIONS) {
                true => limits::MAX_FAST_PAGES,
                false => limits::MAX_FAST_PAGES / PIECES_PER_PAGE,
            },
            max_cq: self.numbers.cqs.size(),
            // A deeper ring has more pages than the command can count.
            max_cqe: power(capabilities.log2_completion_depth, 22),
            max_qp: self.numbers.qps.size(),
            max_qp_wr: power(capabilities.log2_receive_depth, 15).min(limits::MAX_SEND_REQUESTS),
            max_send_sge: limits::MAX_SEND_SGE,
            max_recv_sge: 1,
            max_sge_rd: 1,
            max_qp_rd_atom: limits::MAX_READS,
            atomics: capabilities.atomics,
            // QEMU's TCG ignores the LOCK prefix in a guest that has only one possible CPU.
            atomics_exclude_cpus: kernel::cpu::nr_cpu_ids() == 1,
            rnr_naks: true,
            local_dma_lkey: Some(capabilities.dma_key.0),
            ..Attributes::default()
        }
    }

    pub(super) fn extended_attributes(&self, extensions: &Extensions) -> Attributes {
        Attributes {
            max_send_sge: limits::MAX_EXTENDED_SGE,
            max_recv_sge: limits::MAX_EXTENDED_SGE,
            max_sge_rd: limits::MAX_EXTENDED_SGE,
            max_mw: self.numbers.regions.size(),
            max_moderation: Moderation {
                count: u16::MAX,
                period: u16::MAX,
            },
            clock_khz: CLOCK_KHZ,
            max_srq: extensions.srqs.size(),
            max_srq_wr: power(extensions.limits.log2_shared_depth, 15),
            max_srq_sge: limits::MAX_EXTENDED_SGE,
            max_mcast_grp: extensions.limits.groups.into(),
            max_mcast_qp_attach: extensions.limits.group_members.into(),
            cq_resize: true,
            srq_resize: true,
            reregistration: true,
            dma_buf: true,
            atomic_write: true,
            flush: true,
            port_active_event: true,
            system_guid: true,
            ..self.base_attributes()
        }
    }
}
