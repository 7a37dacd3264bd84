// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The numbers and layouts of the kernel's `rdma_user_ioctl_cmds.h` and `ib_user_verbs.h`.
//!
//! A command leaves out its `write` header here, and so does an extended one.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `RDMA_VERBS_IOCTL`.
pub(super) const VERBS_IOCTL: u32 = 0xc018_1b01;

/// The values of `enum uverbs_default_objects`.
pub(super) mod object {
    pub(crate) const DEVICE: u16 = 0;
    pub(crate) const PD: u16 = 1;
    pub(crate) const CQ: u16 = 3;
    pub(crate) const QP: u16 = 4;
    pub(crate) const SRQ: u16 = 5;
    pub(crate) const AH: u16 = 6;
    pub(crate) const MR: u16 = 7;
    pub(crate) const MW: u16 = 8;
    pub(crate) const ASYNC_EVENT: u16 = 16;
}

/// The values of `enum ib_uverbs_write_cmds`.
pub(super) mod command {
    const EXTENDED: u32 = 1 << 31;
    pub(crate) const QUERY_DEVICE: u32 = 1;
    pub(crate) const ALLOC_PD: u32 = 3;
    pub(crate) const CREATE_AH: u32 = 5;
    pub(crate) const REG_MR: u32 = 9;
    pub(crate) const REREG_MR: u32 = 11;
    pub(crate) const ALLOC_MW: u32 = 14;
    pub(crate) const CREATE_COMP_CHANNEL: u32 = 17;
    pub(crate) const RESIZE_CQ: u32 = 19;
    pub(crate) const QUERY_QP: u32 = 25;
    pub(crate) const MODIFY_QP: u32 = 26;
    pub(crate) const ATTACH_MCAST: u32 = 30;
    pub(crate) const DETACH_MCAST: u32 = 31;
    pub(crate) const MODIFY_SRQ: u32 = 33;
    pub(crate) const QUERY_SRQ: u32 = 34;
    pub(crate) const EX_QUERY_DEVICE: u32 = EXTENDED | QUERY_DEVICE;
    pub(crate) const EX_MODIFY_QP: u32 = EXTENDED | MODIFY_QP;
    pub(crate) const EX_MODIFY_CQ: u32 = EXTENDED | 57;
}

/// Declares structures, each with its size in C. A name that starts with an underscore may stand for
/// several fields that Ferrule has no use for.
macro_rules! structures {
    ($($name:ident[$size:literal] { $($($field:ident),+: $type:ty;)* })*) => {$(
        #[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
        #[repr(C)]
        pub(super) struct $name { $($(pub(super) $field: $type,)+)* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

structures! {
    IoctlHeader[24] {
        length, object_id, method_id, num_attrs: u16;
        reserved1: u64;
        _driver_id, reserved2: u32;
    }
    Attribute[16] {
        id, len, flags, _element: u16;
        data: u64;
    }

    DeviceAttributes[304] {
        fw_ver: u64;
        node_guid, sys_image_guid: [u8; 8];
        max_mr_size, page_size_cap: u64;
        vendor_id, vendor_part_id, _hw_ver, max_qp, max_qp_wr, device_cap_flags, max_sge: u32;
        max_sge_rd, max_cq, max_cqe, max_mr, max_pd, max_qp_rd_atom, _max_ee_rd_atom: u32;
        max_res_rd_atom, max_qp_init_rd_atom, _max_ee_init_rd_atom, atomic_cap, _max_ee: u32;
        _max_rdd, max_mw, _max_raw_ipv6_qp, _max_raw_ethy_qp, max_mcast_grp: u32;
        max_mcast_qp_attach, max_total_mcast_qp_attach, max_ah, _max_fmr, _max_map_per_fmr: u32;
        max_srq, max_srq_wr, max_srq_sge: u32;
        max_pkeys: u16;
        _local_ca_ack_delay, phys_port_cnt: u8;
        _reserved, _comp_mask, response_length: u32;
        _odp_caps: [u64; 3];
        timestamp_mask, hca_core_clock, device_cap_flags_ex: u64;
        _rss_to_tm_caps: [u64; 6];
        max_cq_moderation_count, max_cq_moderation_period: u16;
        _rest: [u32; 5];
    }
    PortAttributes[48] {
        port_cap_flags, max_msg_sz, _bad_pkey_cntr, _qkey_viol_cntr, gid_tbl_len: u32;
        pkey_tbl_len, _lid, _sm_lid: u16;
        state, max_mtu, active_mtu, _lmc, max_vl_num, _sm_sl, _subnet_timeout: u8;
        _init_type_reply, active_width, active_speed, phys_state, link_layer, flags, _reserved: u8;
        _port_cap_flags2, active_speed_ex: u32;
    }
    GidEntry[32] {
        gid: [u8; 16];
        gid_index, port_num, gid_type, netdev_ifindex: u32;
    }

    RegMr[40] {
        _response, start, length, hca_va: u64;
        pd_handle, access_flags: u32;
    }
    ReregMr[48] {
        _response: u64;
        mr_handle, flags: u32;
        start, length, hca_va: u64;
        pd_handle, access_flags: u32;
    }
    AllocMw[16] {
        _response: u64;
        pd_handle: u32;
        mw_type: u8;
        _reserved: [u8; 3];
    }
    // The commands that resize a CQ, and that query a QP or an SRQ.
    HandleAndValue[16] {
        _response: u64;
        handle, value: u32;
    }
    ModifyCq[16] {
        cq_handle, attr_mask: u32;
        cq_count, cq_period: u16;
        reserved: u32;
    }
    ModifySrq[16] {
        srq_handle, attr_mask, max_wr, srq_limit: u32;
    }
    CreateAh[56] {
        _response, _user_handle: u64;
        pd_handle, _reserved: u32;
        dgid: [u8; 16];
        flow_label: u32;
        sgid_index, hop_limit, traffic_class, _grh_reserved: u8;
        _dlid: u16;
        sl, _src_path_bits, _static_rate, is_global, port_num, _attr_reserved: u8;
    }
    Mcast[24] {
        gid: [u8; 16];
        qp_handle, _mlid: u32;
    }

    QpCap[20] {
        max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data: u32;
    }
    QpDest[32] {
        dgid: [u8; 16];
        flow_label, _dlid: u32;
        sgid_index, hop_limit, traffic_class, sl, _src_path_bits, _static_rate: u8;
        is_global, port_num: u8;
    }
    // The fields that a modification and the response to a query have in common.
    QpAttributes[28] {
        qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags: u32;
        pkey_index, _alt_pkey_index: u16;
        qp_state, cur_qp_state, path_mtu, _path_mig_state: u8;
    }
    QpTimers[10] {
        // This is `en_sqd_async_notify` in a modification, and `sq_draining` in a response.
        drain, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout: u8;
        retry_cnt, rnr_retry, _alt_port_num, _alt_timeout: u8;
    }
    ModifyQp[112] {
        dest, _alt_dest: QpDest;
        qp_handle, attr_mask: u32;
        attributes: QpAttributes;
        timers: QpTimers;
        _reserved: u16;
    }
    ExModifyQp[120] {
        base: ModifyQp;
        rate_limit, _reserved: u32;
    }
    QueryQpResponse[128] {
        dest, _alt_dest: QpDest;
        cap: QpCap;
        attributes: QpAttributes;
        timers: QpTimers;
        sq_sig_all: u8;
        _reserved: [u8; 5];
    }
}
