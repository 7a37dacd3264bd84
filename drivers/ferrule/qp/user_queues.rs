// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The send and receive queues of a process.

use super::{
    Both,
    Located,
    Shape, //
};
use crate::{
    device::Ferrule,
    records::Record,
    user_ring::{
        self,
        UserRing, //
    }, //
};
use ferrule_hw::{
    abi::{
        self,
        QpReply,
        QpRequest, //
    },
    extended::{
        Managed,
        HINT_OFFSET, //
    },
    limits::INLINE_PAGES,
    queue::Geometry,
    ring::Depth,
    Qpn, //
};
use kernel::prelude::*;
use rdma::user::User;

/// The pinned memory of a process's queue pair.
pub(super) struct UserQueues {
    rings: Both<Option<UserRing>>,
    records: Record,
    pub(super) managed: Managed,
}

/// Reads a process's request, which may have no flag that it has not negotiated.
fn request(user: &User<'_, Ferrule<'_>>) -> Result<QpRequest> {
    let words = user.data.request::<[u64; 4]>(size_of::<[u64; 3]>())?;
    let request = QpRequest::decode(&words).map_err(|_| EINVAL)?;
    let allowed =
        request.managed == Managed::default() || user.context.granted().has(abi::FEATURE_CHAINS);
    (allowed && request.encode() == words)
        .then_some(request)
        .ok_or(EOPNOTSUPP)
}

impl UserQueues {
    pub(super) fn pin(
        device: &Ferrule<'_>,
        user: &User<'_, Ferrule<'_>>,
        qpn: Qpn,
        shape: Shape,
    ) -> Result<Self> {
        let send = shape.send.map(Geometry::depth);
        let receive = shape.receive.map(Geometry::depth);
        let offset = send.map_or(0, abi::receive_offset);
        let end = match receive {
            Some(receive) => offset + receive.block_bytes(),
            None => send.map_or(0, Depth::block_bytes),
        };
        let QpRequest { queues, managed } = request(user)?;
        let request = user_ring::check(queues, end)?;
        let pin = |offset: usize, depth| {
            let address = request.rings + offset as u64;
            UserRing::pin(device, user, address, depth, INLINE_PAGES)
        };
        let hints = user.context.granted().has(abi::FEATURE_HINTS);
        let bytes = abi::QP_RECORDS_SIZE + if hints { HINT_OFFSET } else { 0 };
        let queues = Self {
            rings: Both {
                send: send.map(|depth| pin(0, depth)).transpose()?,
                receive: receive.map(|depth| pin(offset, depth)).transpose()?,
            },
            records: Record::pin(user, request.records, bytes as u64 / 8)?,
            managed,
        };
        let reply = QpReply {
            qpn,
            send_blocks: send.map_or(0, Depth::entries),
            receive_entries: shape.receive.map_or(0, Geometry::requests),
            receive_offset: offset.try_into()?,
        }
        .encode();
        user.data.reply(&reply, size_of_val(&reply))?;
        Ok(queues)
    }

    /// Keeps the memory only for the adapter.
    pub(super) fn orphan(&mut self) {
        self.records.orphan();
    }

    pub(super) fn locate(&self) -> Both<Option<Located>> {
        let locate = |ring: &Option<UserRing>, record| {
            (ring.as_ref()).map(|ring| (ring.placement, self.records.address.offset(record)))
        };
        Both {
            send: locate(&self.rings.send, 0),
            receive: locate(&self.rings.receive, 8),
        }
    }
}
