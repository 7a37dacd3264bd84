// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a device says of itself.

use crate::prelude::*;

/// A device's identity and limits. A limit of zero means that it has no such objects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes {
    /// The vendor.
    pub vendor_id: u32,
    /// The vendor's number for the product.
    pub part_id: u32,
    /// The hardware's revision.
    pub hardware_version: u32,
    /// The firmware's version.
    pub firmware_version: u64,
    /// Protection domains.
    pub max_pd: u32,
    /// Address handles.
    pub max_ah: u32,
    /// Memory regions.
    pub max_mr: u32,
    /// Bytes in a memory region.
    pub max_mr_size: u64,
    /// The page sizes of memory regions, one bit each.
    pub page_sizes: u64,
    /// Pages in a fast registration. If not zero, the device also has invalidation.
    pub max_fast_reg_pages: u32,
    /// Memory windows, of type 1 and type 2B.
    pub max_mw: u32,
    /// Completion queues.
    pub max_cq: u32,
    /// Entries in a completion queue.
    pub max_cqe: u32,
    /// The greatest moderation of a completion queue's events.
    pub max_moderation: Moderation,
    /// The rate in kHz of the 64-bit clock behind completions' timestamps.
    pub clock_khz: u64,
    /// Queue pairs.
    pub max_qp: u32,
    /// Requests in a send or receive queue.
    pub max_qp_wr: u32,
    /// Elements in a send or a write.
    pub max_send_sge: u32,
    /// Elements in a receive.
    pub max_recv_sge: u32,
    /// Elements in a read.
    pub max_sge_rd: u32,
    /// Reads and atomics in flight on a queue pair, in each direction.
    pub max_qp_rd_atom: u8,
    /// Shared receive queues.
    pub max_srq: u32,
    /// Requests in a shared receive queue.
    pub max_srq_wr: u32,
    /// Elements in a request of a shared receive queue.
    pub max_srq_sge: u32,
    /// Multicast groups that have members.
    pub max_mcast_grp: u32,
    /// Queue pairs in a multicast group.
    pub max_mcast_qp_attach: u32,
    /// A process may resize a completion queue.
    pub cq_resize: bool,
    /// A process may resize a shared receive queue.
    pub srq_resize: bool,
    /// A process may re-register a region.
    pub reregistration: bool,
    /// A process may register a dma-buf.
    pub dma_buf: bool,
    /// It has ATOMIC WRITE.
    pub atomic_write: bool,
    /// It has FLUSH, to global visibility.
    pub flush: bool,
    /// It has atomics.
    pub atomics: bool,
    /// They are atomic with respect to each other, but not to the CPUs' atomic instructions.
    pub atomics_exclude_cpus: bool,
    /// A requester waits and retries when no receive is posted.
    pub rnr_naks: bool,
    /// It advertises the event for a port that becomes active, which the core raises anyway.
    pub port_active_event: bool,
    /// It advertises its system image GUID, which is its node GUID anyway.
    pub system_guid: bool,
    /// The key under which kernel queue pairs name any bus address.
    pub local_dma_lkey: Option<u32>,
}

/// A limit for a field that is signed in some kernels, and that libibverbs has as an `int`.
fn limit<T: TryFrom<u32> + Default>(value: u32) -> T {
    T::try_from(value.min(i32::MAX as u32)).unwrap_or_default()
}

impl Attributes {
    fn flags(&self) -> u64 {
        use bindings::{
            ib_device_cap_flags_IB_DEVICE_ATOMIC_WRITE as ATOMIC_WRITE,
            ib_device_cap_flags_IB_DEVICE_FLUSH_GLOBAL as FLUSH_GLOBAL,
            ib_device_cap_flags_IB_DEVICE_MEM_MGT_EXTENSIONS as FAST_REGISTRATION,
            ib_device_cap_flags_IB_DEVICE_MEM_WINDOW as WINDOWS,
            ib_device_cap_flags_IB_DEVICE_MEM_WINDOW_TYPE_2B as WINDOWS_2B,
            ib_device_cap_flags_IB_DEVICE_PORT_ACTIVE_EVENT as PORT_ACTIVE_EVENT,
            ib_device_cap_flags_IB_DEVICE_RC_RNR_NAK_GEN as RNR_NAKS,
            ib_device_cap_flags_IB_DEVICE_SRQ_RESIZE as SRQ_RESIZE,
            ib_device_cap_flags_IB_DEVICE_SYS_IMAGE_GUID as SYSTEM_GUID, //
        };

        [
            (self.max_fast_reg_pages != 0, FAST_REGISTRATION),
            (self.max_mw != 0, WINDOWS | WINDOWS_2B),
            (self.rnr_naks, RNR_NAKS),
            (self.port_active_event, PORT_ACTIVE_EVENT),
            (self.system_guid, SYSTEM_GUID),
            (self.srq_resize, SRQ_RESIZE),
            (self.atomic_write, ATOMIC_WRITE),
            (self.flush, FLUSH_GLOBAL),
        ]
        .into_iter()
        .filter(|(has, _)| *has)
        .fold(0, |all, (_, flag)| all | flag as u64)
    }

    pub(crate) fn write_to(&self, out: &mut bindings::ib_device_attr) {
        out.vendor_id = self.vendor_id;
        out.vendor_part_id = self.part_id;
        out.hw_ver = self.hardware_version;
        out.fw_ver = self.firmware_version;
        out.max_pd = limit(self.max_pd);
        out.max_ah = limit(self.max_ah);
        out.max_mr = limit(self.max_mr);
        out.max_mr_size = self.max_mr_size;
        out.page_size_cap = self.page_sizes;
        // The core's `rdma_rw` divides by this and by `max_sge_rd`, whatever the flags say.
        out.max_fast_reg_page_list_len = self.max_fast_reg_pages.max(1);
        out.max_mw = limit(self.max_mw);
        out.max_cq = limit(self.max_cq);
        out.max_cqe = limit(self.max_cqe);
        out.cq_caps.max_cq_moderation_count = self.max_moderation.count;
        out.cq_caps.max_cq_moderation_period = self.max_moderation.period;
        out.hca_core_clock = self.clock_khz;
        out.timestamp_mask = if self.clock_khz == 0 { 0 } else { u64::MAX };
        out.max_qp = limit(self.max_qp);
        out.max_qp_wr = limit(self.max_qp_wr);
        out.max_send_sge = limit(self.max_send_sge);
        out.max_recv_sge = limit(self.max_recv_sge);
        out.max_sge_rd = limit(self.max_sge_rd.max(1));
        out.max_qp_rd_atom = self.max_qp_rd_atom.into();
        out.max_qp_init_rd_atom = self.max_qp_rd_atom.into();
        out.max_res_rd_atom = limit(self.max_qp.saturating_mul(self.max_qp_rd_atom.into()));
        out.max_srq = limit(self.max_srq);
        out.max_srq_wr = limit(self.max_srq_wr);
        out.max_srq_sge = limit(self.max_srq_sge);
        out.max_mcast_grp = limit(self.max_mcast_grp);
        out.max_mcast_qp_attach = limit(self.max_mcast_qp_attach);
        out.max_total_mcast_qp_attach =
            limit(self.max_mcast_grp.saturating_mul(self.max_mcast_qp_attach));
        out.atomic_cap = match self.atomics {
            true if self.atomics_exclude_cpus => bindings::ib_atomic_cap_IB_ATOMIC_HCA,
            true => bindings::ib_atomic_cap_IB_ATOMIC_GLOB,
            false => bindings::ib_atomic_cap_IB_ATOMIC_NONE,
        };
        out.device_cap_flags = self.flags();
        if self.local_dma_lkey.is_some() {
            out.kernel_cap_flags = bindings::ib_kernel_cap_flags_IBK_LOCAL_DMA_LKEY.into();
        }
    }
}

/// How long an event may wait for more completions. If either limit is zero, it does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moderation {
    /// Until there are this many.
    pub count: u16,
    /// For this many microseconds at most.
    pub period: u16,
}

/// The sizes of a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// Requests in its send queue.
    pub max_send_wr: u32,
    /// Requests in its receive queue.
    pub max_recv_wr: u32,
    /// Elements in a send request.
    pub max_send_sge: u32,
    /// Elements in a receive request.
    pub max_recv_sge: u32,
    /// Bytes of inline data in a send request.
    pub max_inline_data: u32,
}

impl Capacity {
    /// Whether these sizes are at least the `asked` ones, in each queue that was asked for.
    pub(crate) fn covers(&self, asked: &Self) -> bool {
        let sends = self.max_send_wr >= asked.max_send_wr
            && self.max_send_sge >= asked.max_send_sge
            && self.max_inline_data >= asked.max_inline_data;
        let receives =
            self.max_recv_wr >= asked.max_recv_wr && self.max_recv_sge >= asked.max_recv_sge;
        (sends || asked.max_send_wr == 0) && (receives || asked.max_recv_wr == 0)
    }

    pub(crate) fn write_to(&self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}
