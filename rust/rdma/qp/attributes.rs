// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's state and attributes.

use super::Kind;
use crate::{
    access::Access,
    ah::Path,
    log::refuse,
    port::{
        Mtu,
        PORT, //
    },
    prelude::*, //
};

c_enum! {
    /// A queue pair's state (InfiniBand specification, 10.3.1).
    pub enum State else EINVAL {
        /// Reset.
        Reset = ib_qp_state_IB_QPS_RESET,
        /// Initialised: it takes receive requests.
        Init = ib_qp_state_IB_QPS_INIT,
        /// Ready to receive.
        ReadyToReceive = ib_qp_state_IB_QPS_RTR,
        /// Ready to send.
        ReadyToSend = ib_qp_state_IB_QPS_RTS,
        /// Send queue drained.
        SendDrained = ib_qp_state_IB_QPS_SQD,
        /// Send queue error.
        SendError = ib_qp_state_IB_QPS_SQE,
        /// Error: every request is flushed.
        Error = ib_qp_state_IB_QPS_ERR,
    }
}

/// Packet sequence numbers and queue pair numbers have 24 bits.
const MASK_24: u32 = 0xff_ffff;

/// The greatest retry count. Programs pass greater ones, which other devices accept.
const MAX_RETRIES: u8 = 7;

/// The timers are codes of five bits.
const TIMER_MASK: u8 = 0x1f;

fn check_timeout(timeout: u8) -> Result<u8> {
    (timeout <= TIMER_MASK)
        .then_some(timeout)
        .ok_or_else(|| refuse(EINVAL, fmt!("a QP's timeout of {timeout} is over 31")))
}

fn check_path_mtu(code: u32) -> Result<Mtu> {
    Mtu::try_from(code).map_err(|error| refuse(error, fmt!("{code} is not a path MTU")))
}

/// The one list of attributes: each with its bit in the mask, and its conversions from and to C.
macro_rules! attributes {
    (|$raw:ident, $value:ident| $(
        $(#[$meta:meta])*
        $field:ident: $ty:ty = $bit:ident, $get:expr, $set:expr;
    )*) => {
        /// Some of a queue pair's attributes: those to change, or those that are known.
        #[derive(Clone, Copy, Debug, Default)]
        pub struct Attributes {$(
            $(#[$meta])*
            pub $field: Option<$ty>,
        )*
            /// It is in [`State::SendDrained`], with requests in flight. Only a query says so.
            pub sq_draining: bool,
        }

        impl Attributes {
            const MASK: u32 = 0 $(| bindings::$bit)*;

            /// Replaces each attribute that `other` has.
            pub fn update(&mut self, other: &Self) {
                $(self.$field = other.$field.or(self.$field);)*
            }

            fn from_raw($raw: &bindings::ib_qp_attr, mask: u32) -> Result<Self> {
                Ok(Self {$(
                    $field: match mask & bindings::$bit {
                        0 => None,
                        _ => Some($get),
                    },
                )* sq_draining: false })
            }

            pub(super) fn write_to(&self, $raw: &mut bindings::ib_qp_attr) {
                $(if let Some($value) = self.$field {
                    $set;
                })*
                $raw.sq_draining = self.sq_draining.into();
            }
        }
    };
}

attributes! { |raw, value|
    /// Its state.
    state: State = ib_qp_attr_mask_IB_QP_STATE,
        State::try_from(raw.qp_state).map_err(|error| refuse(error, fmt!("no such QP state")))?,
        (raw.qp_state, raw.cur_qp_state) = (value as u32, value as u32);
    /// Whether a move to [`State::SendDrained`] ends with an event.
    notify_drained: bool = ib_qp_attr_mask_IB_QP_EN_SQD_ASYNC_NOTIFY,
        raw.en_sqd_async_notify != 0,
        raw.en_sqd_async_notify = value.into();
    /// What its peer may do.
    access: Access = ib_qp_attr_mask_IB_QP_ACCESS_FLAGS,
        Access::for_queue_pair(raw.qp_access_flags),
        raw.qp_access_flags = value.to_raw();
    /// The key that incoming datagrams must carry.
    qkey: u32 = ib_qp_attr_mask_IB_QP_QKEY,
        raw.qkey,
        raw.qkey = value;
    /// The path to its peer.
    path: Path = ib_qp_attr_mask_IB_QP_AV,
        Path::from_raw(&raw.ah_attr).map_err(|error| refuse(error, fmt!("a path needs a GRH")))?,
        value.write_to(&mut raw.ah_attr);
    /// The most payload in a packet on that path.
    path_mtu: Mtu = ib_qp_attr_mask_IB_QP_PATH_MTU,
        check_path_mtu(raw.path_mtu)?,
        raw.path_mtu = value as u32;
    /// Its peer.
    dest_qpn: u32 = ib_qp_attr_mask_IB_QP_DEST_QPN,
        raw.dest_qp_num & MASK_24,
        raw.dest_qp_num = value;
    /// The next packet sequence number that it sends.
    sq_psn: u32 = ib_qp_attr_mask_IB_QP_SQ_PSN,
        raw.sq_psn & MASK_24,
        raw.sq_psn = value;
    /// The next packet sequence number that it expects.
    rq_psn: u32 = ib_qp_attr_mask_IB_QP_RQ_PSN,
        raw.rq_psn & MASK_24,
        raw.rq_psn = value;
    /// How long it waits for an acknowledgement: `4.096 µs << timeout`, or for ever if zero.
    timeout: u8 = ib_qp_attr_mask_IB_QP_TIMEOUT,
        check_timeout(raw.timeout)?,
        raw.timeout = value;
    /// How often it sends a request again when there is no answer.
    retry_cnt: u8 = ib_qp_attr_mask_IB_QP_RETRY_CNT,
        raw.retry_cnt.min(MAX_RETRIES),
        raw.retry_cnt = value;
    /// How often it sends a request again when the peer has no receive; 7 is for ever.
    rnr_retry: u8 = ib_qp_attr_mask_IB_QP_RNR_RETRY,
        raw.rnr_retry.min(MAX_RETRIES),
        raw.rnr_retry = value;
    /// The code for how long it has its peer wait when it has no receive.
    min_rnr_timer: u8 = ib_qp_attr_mask_IB_QP_MIN_RNR_TIMER,
        raw.min_rnr_timer & TIMER_MASK,
        raw.min_rnr_timer = value;
    /// The reads and atomics that it may have in flight.
    max_rd_atomic: u8 = ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC,
        raw.max_rd_atomic,
        raw.max_rd_atomic = value;
    /// The reads and atomics that its peer may have in flight.
    max_dest_rd_atomic: u8 = ib_qp_attr_mask_IB_QP_MAX_DEST_RD_ATOMIC,
        raw.max_dest_rd_atomic,
        raw.max_dest_rd_atomic = value;
    /// The most that it sends, in kbit/s, or zero for no limit.
    rate_limit: u32 = ib_qp_attr_mask_IB_QP_RATE_LIMIT,
        raw.rate_limit,
        raw.rate_limit = value;
}

/// A consumer's request to change a queue pair, not yet checked against its state.
pub struct Change {
    attributes: Attributes,
    kind: Kind,
    mask: u32,
}

impl Change {
    /// Checks all that does not depend on the queue pair's state.
    pub(super) fn from_raw(
        raw: &bindings::ib_qp_attr,
        mask: c_int,
        kind: Kind,
        max_qp_rd_atom: u8,
    ) -> Result<Self> {
        const PORT_NUMBER: u32 = bindings::ib_qp_attr_mask_IB_QP_PORT;
        const PKEY_INDEX: u32 = bindings::ib_qp_attr_mask_IB_QP_PKEY_INDEX;
        // A driver knows the current state better than its consumer does, and none here has a path to
        // migrate to. Programs may give these even so, as they may with rxe.
        const IGNORED: u32 = bindings::ib_qp_attr_mask_IB_QP_CUR_STATE
            | bindings::ib_qp_attr_mask_IB_QP_PATH_MIG_STATE;

        let mask = mask as u32;
        let unknown = mask & !(Attributes::MASK | PORT_NUMBER | PKEY_INDEX | IGNORED);
        if unknown != 0 {
            return Err(refuse(
                EOPNOTSUPP,
                fmt!("a QP has no attributes {unknown:#x}"),
            ));
        }
        let attributes = Attributes::from_raw(raw, mask)?;
        if (mask & PORT_NUMBER != 0 && raw.port_num != PORT)
            || (mask & PKEY_INDEX != 0 && raw.pkey_index != 0)
        {
            return Err(refuse(
                EINVAL,
                fmt!("a QP must have port 1 and P_Key index 0"),
            ));
        }
        if attributes.max_rd_atomic.max(attributes.max_dest_rd_atomic) > Some(max_qp_rd_atom) {
            return Err(refuse(
                EINVAL,
                fmt!("a QP's RDMA read depth is over {max_qp_rd_atom}"),
            ));
        }
        Ok(Self {
            attributes,
            kind,
            mask,
        })
    }

    /// The state that it asks for, if any.
    pub fn target(&self) -> Option<State> {
        self.attributes.state
    }

    /// The attributes to set on an iWARP queue pair, whose moves need no particular ones.
    pub fn on_iwarp(&self) -> &Attributes {
        &self.attributes
    }

    /// The attributes to set, if the specification allows the change in `current`.
    pub fn starting_from(&self, current: State) -> Result<&Attributes> {
        let next = self.attributes.state.unwrap_or(current);
        // SAFETY: The states and the type, which it uses as indices, are valid.
        let allowed = unsafe {
            bindings::ib_modify_qp_is_ok(current as u32, next as u32, self.kind as u32, self.mask)
        };
        if !allowed {
            let (kind, mask) = (self.kind, self.mask);
            return Err(refuse(
                EINVAL,
                fmt!(
                    "a {kind:?} QP cannot go from {current:?} to {next:?} with the mask {mask:#x}"
                ),
            ));
        }
        Ok(&self.attributes)
    }
}

#[cfg(CONFIG_FERRULE_KUNIT_TEST)]
#[kernel::macros::kunit_tests(rdma_qp_attributes)]
mod tests {
    use super::*;
    use bindings::{
        ib_qp_attr_mask_IB_QP_CAP as CAPACITY,
        ib_qp_attr_mask_IB_QP_MAX_QP_RD_ATOMIC as READS,
        ib_qp_attr_mask_IB_QP_PKEY_INDEX as PKEY,
        ib_qp_attr_mask_IB_QP_PORT as PORT_NUMBER,
        ib_qp_attr_mask_IB_QP_QKEY as QKEY,
        ib_qp_attr_mask_IB_QP_SQ_PSN as PSN,
        ib_qp_attr_mask_IB_QP_STATE as STATE, //
        ib_qp_attr_mask_IB_QP_TIMEOUT as TIMEOUT,
    };

    fn change(mask: u32, set: impl FnOnce(&mut bindings::ib_qp_attr)) -> Result<Change> {
        // SAFETY: It is integers and pointers, so zero is valid.
        let mut raw: bindings::ib_qp_attr = unsafe { core::mem::zeroed() };
        (raw.qp_state, raw.port_num) = (State::Init as u32, PORT);
        set(&mut raw);
        Change::from_raw(&raw, mask as c_int, Kind::Ud, 4)
    }

    #[test]
    fn a_value_out_of_range_is_refused_only_if_the_mask_names_it() {
        assert_eq!(change(STATE, |raw| raw.qp_state = 7).err(), Some(EINVAL));
        assert_eq!(change(TIMEOUT, |raw| raw.timeout = 32).err(), Some(EINVAL));
        assert_eq!(
            change(READS, |raw| raw.max_rd_atomic = 5).err(),
            Some(EINVAL)
        );
        assert_eq!(
            change(PORT_NUMBER, |raw| raw.port_num = 2).err(),
            Some(EINVAL)
        );
        assert_eq!(change(PKEY, |raw| raw.pkey_index = 1).err(), Some(EINVAL));
        assert_eq!(change(CAPACITY, |_| ()).err(), Some(EOPNOTSUPP));
        assert!(change(READS, |raw| (raw.max_rd_atomic, raw.timeout) = (4, 32)).is_ok());
    }

    #[test]
    fn a_move_needs_its_state_and_its_attributes() -> Result {
        let whole = change(STATE | PKEY | PORT_NUMBER | QKEY, |_| ())?;
        assert!(whole.starting_from(State::Reset).is_ok());
        assert!(whole.starting_from(State::ReadyToSend).is_err());
        assert!(change(STATE, |_| ())?.starting_from(State::Reset).is_err());
        Ok(())
    }

    #[test]
    fn an_update_keeps_what_it_does_not_name() -> Result {
        let mut known = change(QKEY | PSN, |raw| (raw.qkey, raw.sq_psn) = (1, 2))?.attributes;
        known.update(&change(PSN, |raw| raw.sq_psn = 0xff00_0003)?.attributes);
        assert_eq!(
            (known.qkey, known.sq_psn, known.state),
            (Some(1), Some(3), None)
        );
        Ok(())
    }
}
