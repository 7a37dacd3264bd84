// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A queue pair's state and attributes, in the adapter's terms.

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
    Qpn, //
};
use kernel::prelude::*;
use rdma::qp::{
    Attributes,
    State, //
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

/// The command that takes a queue pair, which has the `known` attributes, to `next` with `new` ones.
pub(super) fn command(
    qpn: Qpn,
    format: Format,
    known: &Attributes,
    new: &Attributes,
    next: State,
) -> Result<Command> {
    let peer = Qpn(new.peer.or(known.peer).unwrap_or(0));
    let base = ModifyQp {
        qpn,
        state: Some(to_adapter(next)),
        peer: new.peer.map(Qpn),
        qkey: new.qkey,
        receive_psn: new.receive_psn,
        send_psn: new.send_psn,
        path: new.path.map(|path| address_vector(&path, qpn.0, peer.0)),
    };
    let connection = ConnectionAttributes {
        path_mtu: new.path_mtu.map(|mtu| mtu as u8),
        timeout: new.timeout,
        retries: new.retries,
        rnr_retries: new.rnr_retries,
        rnr_timer: new.rnr_timer,
        access: new.access.map(rights),
        outgoing_reads: new.outgoing_reads,
        incoming_reads: new.incoming_reads,
        rate_limit: new.rate_limit,
    };
    match format {
        Format::Extended => Ok(Command::from(ModifyExtendedQp {
            base,
            connection,
            notify_drained: new.notify_drained == Some(true),
        })),
        // The base interface has no event to say that the queue has drained.
        Format::Base if next == State::SendDrained => Err(EOPNOTSUPP),
        Format::Base if new.rate_limit.is_some() => Err(EOPNOTSUPP),
        Format::Base if peer > ModifyQp::MAX_PEER => Err(EINVAL),
        // Every connection must name the other attributes, so they are accepted. The adapter has
        // fixed values for them.
        Format::Base => Ok(base.into()),
    }
}
