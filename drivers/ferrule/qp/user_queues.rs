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
        QpReply, //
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
        let request = user_ring::request(user, end)?;
        let pin = |offset: usize, depth| {
            let address = request.rings + offset as u64;
            UserRing::pin(device, user, address, depth, INLINE_PAGES)
        };
        let queues = Self {
            rings: Both {
                send: send.map(|depth| pin(0, depth)).transpose()?,
                receive: receive.map(|depth| pin(offset, depth)).transpose()?,
            },
            records: Record::pin(user, request.records, 2)?,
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
