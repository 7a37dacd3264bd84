// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's state and attributes, in the adapter's terms.

use super::Qp;
use crate::{
    ah::address_vector,
    mr::rights, //
};
use ferrule_hw::{
    cmd::{
        Command,
        ModifyQp,
        QpState, //
    },
    extended::{
        ConnectionAttributes,
        Format,
        ModifyExtendedQp, //
    },
    limits::MAX_READS,
    Qpn, //
};
use kernel::prelude::*;
use rdma::{
    log::refuse,
    mr::Access,
    port::Mtu,
    qp::{
        Attributes,
        State, //
    }, //
};

macro_rules! conversions {
    ($($state:ident),*) => {
        fn to_adapter(state: State) -> QpState {
            match state {
                $(State::$state => QpState::$state,)*
            }
        }

        pub(super) fn from_adapter(state: QpState) -> State {
            match state {
                $(QpState::$state => State::$state,)*
            }
        }
    };
}

conversions!(
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    SendDrained,
    SendError,
    Error
);

/// Every right that a peer can have on a base or an iWARP queue pair.
pub(super) const ALL_RIGHTS: Access = Access::REMOTE_READ
    .with(Access::REMOTE_WRITE)
    .with(Access::REMOTE_ATOMIC);

/// What a queue pair really has once the base command has been sent for the `asked` attributes.
///
/// That command has no room for most of them, and the adapter does not say what its timers are.
pub(super) fn fixed_attributes(asked: &Attributes, port_mtu: Mtu) -> Attributes {
    Attributes {
        access: asked.access.and(Some(ALL_RIGHTS)),
        path_mtu: asked.path_mtu.and(Some(port_mtu)),
        max_rd_atomic: asked.max_rd_atomic.and(Some(MAX_READS)),
        max_dest_rd_atomic: asked.max_dest_rd_atomic.and(Some(MAX_READS)),
        timeout: None,
        retry_cnt: None,
        rnr_retry: None,
        min_rnr_timer: None,
        ..*asked
    }
}

/// The command that takes `qp`, which has the `known` attributes, to `next` with `new` ones.
pub(super) fn command(
    qp: &Qp<'_>,
    known: &Attributes,
    new: &Attributes,
    next: State,
) -> Result<Command> {
    // A base context has no event to say that a queue has drained, and is offered no rate limit.
    if qp.format == Format::Base && (next == State::SendDrained || new.rate_limit.is_some()) {
        return Err(refuse(
            EOPNOTSUPP,
            fmt!("a base QP has neither SQD nor a rate limit"),
        ));
    }
    let qpn = qp.qpn();
    let peer = Qpn(new.dest_qpn.or(known.dest_qpn).unwrap_or(0));
    let base = ModifyQp {
        qpn,
        state: Some(to_adapter(next)),
        peer: new.dest_qpn.map(Qpn),
        qkey: new.qkey,
        receive_psn: new.rq_psn,
        send_psn: new.sq_psn,
        path: new.path.map(|path| address_vector(&path, qpn.0, peer.0)),
    };
    if !qp.applies_attributes {
        // Every connection must name the other attributes, so they cannot be refused.
        return (peer <= ModifyQp::MAX_PEER)
            .then(|| base.into())
            .ok_or_else(|| refuse(EINVAL, fmt!("this adapter's QP numbers have 20 bits")));
    }
    let connection = ConnectionAttributes {
        path_mtu: new.path_mtu.map(|mtu| mtu as u8),
        timeout: new.timeout,
        retries: new.retry_cnt,
        rnr_retries: new.rnr_retry,
        rnr_timer: new.min_rnr_timer,
        access: new.access.map(rights),
        outgoing_reads: new.max_rd_atomic,
        incoming_reads: new.max_dest_rd_atomic,
        rate_limit: new.rate_limit,
    };
    Ok(Command::from(ModifyExtendedQp {
        base,
        connection,
        notify_drained: new.notify_drained == Some(true),
    }))
}
