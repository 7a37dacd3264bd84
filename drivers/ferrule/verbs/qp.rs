// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on queue pairs (QPs).

mod send_wqe;
mod sg_list;

use crate::{
    objects::qp::Qp,
    prelude::*,
    verbs::{
        context::process_of,
        device::Ferrule, //
    }, //
};
use ferrule_hw::queue::Geometry;
use rdma::{
    details::DriverAttrs,
    gid,
    qp,
    user::User,
    wr, //
};

impl<'a> qp::QueuePair<Ferrule<'a>> for Qp<'a> {
    fn new(
        device: &Ferrule<'a>,
        init: &qp::Init<'_, Ferrule<'a>>,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Self, Error>> {
        Self::create(&device.resources, init, user.map(process_of), sleep)
    }

    fn number(&self) -> u32 {
        self.qpn().0
    }

    fn capacity(&self) -> qp::Capacity {
        let (sq, rq) = (self.geometry.sq, self.geometry.rq);
        qp::Capacity {
            max_send_wr: sq.map_or(0, Geometry::requests),
            max_recv_wr: rq.map_or(0, Geometry::requests),
            max_send_sge: sq.map_or(0, Geometry::sges),
            max_recv_sge: rq.map_or(0, Geometry::sges),
            max_inline_data: sq.map_or(0, Geometry::inline),
        }
    }

    fn modify(&self, change: &qp::Change, sleep: &MaySleep) -> Result {
        match self.lock_iwarp(sleep) {
            Some(mut qp) => qp.modify(change),
            None => self.modify_roce(change, sleep),
        }
    }

    fn query(&self, sleep: &MaySleep) -> Result<qp::Attributes> {
        match self.lock_iwarp(sleep) {
            Some(mut qp) => qp.query(),
            None => self.query_roce(sleep),
        }
    }

    #[inline(always)]
    fn post_send(&self, wrs: &mut wr::SendRequests<'_, Ferrule<'a>>) -> Result {
        self.kernel()?.post_send(self.adapter(), wrs, self)
    }

    #[inline(always)]
    fn post_receive(&self, wrs: &mut wr::ReceiveRequests<'_>) -> Result {
        self.kernel()?.post_recv(self.adapter(), wrs)
    }

    fn describe(&self, attrs: &DriverAttrs, _: &MaySleep) -> Result {
        let capacity = self.capacity();
        attrs.put_string(c"format", self.format.name())?;
        attrs.put_u32(c"sends", capacity.max_send_wr)?;
        attrs.put_u32(c"send_sge", capacity.max_send_sge)?;
        attrs.put_u32(c"inline", capacity.max_inline_data)?;
        attrs.put_u32(c"receives", capacity.max_recv_wr)?;
        attrs.put_u32(c"receive_sge", capacity.max_recv_sge)?;
        if let Ok(indices) = self.kernel().map(|queues| queues.producer_indices()) {
            attrs.put_u32(c"send_producer", indices.sq.into())?;
            attrs.put_u32(c"receive_producer", indices.rq.into())?;
        }
        Ok(())
    }
}

impl<'a> rdma::multicast::Member<Ferrule<'a>> for Qp<'a> {
    fn attach(&self, mgid: gid::Gid, sleep: &MaySleep) -> Result {
        self.attach_group(mgid.0, sleep)
    }

    fn detach(&self, mgid: gid::Gid, sleep: &MaySleep) -> bool {
        self.detach_group(mgid.0, sleep)
    }
}
