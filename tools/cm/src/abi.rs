// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The layouts and numbers of `rdma_user_cm.h`, ABI version 4.
//!
//! Each structure has the name of its C counterpart without the prefix `rdma_ucm_`, `ib_user_` or
//! `ib_uverbs_`.

use zerocopy::big_endian::{U16, U32, U64};

use crate::address::Sockaddr;
use crate::layout::layouts;

/// The `RDMA_USER_CM_CMD_*` numbers.
pub(crate) mod command {
    pub(crate) const CREATE_ID: u32 = 0;
    pub(crate) const DESTROY_ID: u32 = 1;
    pub(crate) const BIND_IP: u32 = 2;
    pub(crate) const RESOLVE_IP: u32 = 3;
    pub(crate) const RESOLVE_ROUTE: u32 = 4;
    pub(crate) const QUERY_ROUTE: u32 = 5;
    pub(crate) const CONNECT: u32 = 6;
    pub(crate) const LISTEN: u32 = 7;
    pub(crate) const ACCEPT: u32 = 8;
    pub(crate) const REJECT: u32 = 9;
    pub(crate) const DISCONNECT: u32 = 10;
    pub(crate) const INIT_QP_ATTR: u32 = 11;
    pub(crate) const GET_EVENT: u32 = 12;
    pub(crate) const GET_OPTION: u32 = 13;
    pub(crate) const SET_OPTION: u32 = 14;
    pub(crate) const NOTIFY: u32 = 15;
    pub(crate) const JOIN_IP_MCAST: u32 = 16;
    pub(crate) const LEAVE_MCAST: u32 = 17;
    pub(crate) const MIGRATE_ID: u32 = 18;
    pub(crate) const QUERY: u32 = 19;
    pub(crate) const BIND: u32 = 20;
    pub(crate) const RESOLVE_ADDR: u32 = 21;
    pub(crate) const JOIN_MCAST: u32 = 22;
    pub(crate) const RESOLVE_IB_SERVICE: u32 = 23;
    pub(crate) const WRITE_CM_EVENT: u32 = 24;
}

/// Corresponds to the C `enum rdma_cm_event_type`.
#[derive(Clone, Copy)]
pub(crate) enum EventType {
    AddrResolved = 0,
    AddrError = 1,
    RouteResolved = 2,
    ConnectRequest = 4,
    ConnectResponse = 5,
    Unreachable = 7,
    Rejected = 8,
    Established = 9,
    Disconnected = 10,
    DeviceRemoval = 11,
    MulticastJoin = 12,
    TimewaitExit = 15,
    User = 18,
    Internal = 19,
}

/// The Q_Key of every UD QP that the RDMA CM sets up.
pub(crate) const RDMA_UDP_QKEY: u32 = 0x0123_4567;

layouts! {
    CmdHdr[8] { cmd: u32, in_size: u16, out_size: u16 }
    CreateId[24] { uid: u64, response: u64, ps: u16, qp_type: u8, reserved: [u8; 5] }
    /// The command of `DESTROY_ID`, `QUERY_ROUTE` and `LEAVE_MCAST`.
    Query[16] { response: u64, id: u32, reserved: u32 }
    BindIp[40] { response: u64, addr: Sockaddr, id: u32 }
    ResolveIp[64] { src_addr: Sockaddr, dst_addr: Sockaddr, id: u32, timeout_ms: u32 }
    ResolveRoute[8] { id: u32, timeout_ms: u32 }
    /// An [`Ece`] follows, unless librdmacm predates it.
    Connect[280] { conn_param: ConnParam, id: u32, reserved: u32 }
    Listen[8] { id: u32, backlog: u32 }
    /// An [`Ece`] follows, unless librdmacm predates it.
    Accept[288] { uid: u64, conn_param: ConnParam, id: u32, reserved: u32 }
    Reject[264] {
        id: u32,
        private_data_len: u8,
        reason: u8,
        reserved: [u8; 2],
        private_data: [u8; 256],
    }
    InitQpAttr[16] { response: u64, id: u32, qp_state: u32 }
    SetOption[24] { optval: u64, id: u32, level: u32, optname: u32, optlen: u32 }
    Notify[8] { id: u32, event: u32 }
    JoinIpMcast[48] { response: u64, uid: u64, addr: Sockaddr, id: u32 }
    MigrateId[16] { response: u64, id: u32, fd: i32 }
    WriteCmEvent[24] { id: u32, reserved: u32, event: u32, status: i32, arg: u64 }

    /// The options of enhanced connection establishment.
    #[derive(Default)]
    Ece[8] { vendor_id: u32, attr_mod: u32 }
    ConnParam[272] {
        qp_num: u32,
        qkey: u32,
        private_data: [u8; 256],
        private_data_len: u8,
        srq: u8,
        responder_resources: u8,
        initiator_depth: u8,
        flow_control: u8,
        retry_count: u8,
        rnr_retry_count: u8,
        valid: u8,
    }
    UdParam[304] {
        qp_num: u32,
        qkey: u32,
        ah_attr: AhAttr,
        private_data: [u8; 256],
        private_data_len: u8,
        reserved: [u8; 7],
    }
    EventResp[336] {
        uid: u64,
        id: u32,
        event: u32,
        status: i32,
        param: [u8; 304],
        reserved: u32,
        ece: Ece,
    }
    PathRec[64] {
        dgid: [u8; 16],
        sgid: [u8; 16],
        dlid: U16,
        slid: U16,
        raw_traffic: u32,
        flow_label: U32,
        reversible: u32,
        mtu: u32,
        pkey: U16,
        hop_limit: u8,
        traffic_class: u8,
        numb_path: u8,
        sl: u8,
        mtu_selector: u8,
        rate_selector: u8,
        rate: u8,
        packet_life_time_selector: u8,
        packet_life_time: u8,
        preference: u8,
    }
    QueryRouteResp[208] {
        node_guid: U64,
        ib_route: [PathRec; 2],
        src_addr: Sockaddr,
        dst_addr: Sockaddr,
        num_paths: u32,
        port_num: u8,
        reserved: [u8; 3],
        ibdev_index: u32,
        reserved1: u32,
    }
    AhAttr[32] {
        dgid: [u8; 16],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
        grh_reserved: u8,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
        reserved: u8,
    }
    QpAttr[144] {
        qp_attr_mask: u32,
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        cap: [u32; 5],
        pkey_index: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout: u8,
        reserved: [u8; 5],
    }
}

/// The size of an [`EventResp`] in the oldest librdmacm.
pub(crate) const MIN_EVENT_RESP: usize = std::mem::offset_of!(EventResp, reserved);

/// The size of a [`QueryRouteResp`] in the oldest librdmacm.
pub(crate) const MIN_QUERY_ROUTE_RESP: usize = std::mem::offset_of!(QueryRouteResp, ibdev_index);

/// Returns `bytes` followed by zeros, or `None` if there are more than `N` of them.
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let mut array = [0; N];
    array.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(array)
}
