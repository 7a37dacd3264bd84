// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs on completion queues (CQs).

mod completion;
mod poll;

use crate::{
    objects::cq::Cq,
    prelude::*,
    verbs::{
        context::process_of,
        device::Ferrule, //
    }, //
};
use poll::poll_cq;
use rdma::{
    cq,
    details::DriverAttrs,
    user::User,
    wc,
    Device, //
};

impl<'a> cq::CompletionQueue<Ferrule<'a>> for Cq<'a> {
    fn new(
        device: &Ferrule<'a>,
        init: cq::Init,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        Self::create(&device.resources, init, user.map(process_of), sleep)
    }

    fn number(&self) -> u32 {
        self.cqn().0
    }

    fn entries(&self) -> u32 {
        self.cqe_count.load(Relaxed)
    }

    #[inline(always)]
    fn poll(&self, device: &Device<Ferrule<'a>>, out: &mut wc::Completions<'_>) -> Result {
        self.kernel().map(|cq| poll_cq(device, cq, out))
    }

    fn arm(&self, notify: cq::Notify) -> Result<bool> {
        self.request_notify(notify)
    }

    fn describe(&self, attrs: &DriverAttrs, _: &MaySleep) -> Result {
        attrs.put_u32(c"number", self.cqn().0)?;
        attrs.put_string(c"format", self.format.name())?;
        attrs.put_u32(c"vector", self.vector)?;
        if let Ok(cq) = self.kernel() {
            let consumed = cq.with_consumer(|consumer| consumer.queue.consumed());
            attrs.put_u32(c"consumed", consumed as u32)?;
            attrs.put_u32(c"events", cq.event_count.load(Relaxed))?;
        }
        Ok(())
    }
}

impl<'a> cq::Moderate<Ferrule<'a>> for Cq<'a> {
    fn moderate(&self, moderation: cq::Moderation, sleep: &MaySleep) -> Result {
        self.set_moderation(moderation.count, moderation.period, sleep)
    }
}

impl<'a> cq::Resize<Ferrule<'a>> for Cq<'a> {
    fn resize(
        &self,
        device: &Ferrule<'a>,
        entries: u32,
        user: &User<'_, Ferrule<'a>>,
        sleep: &MaySleep,
    ) -> Result {
        self.replace_ring(&device.resources, entries, process_of(user), sleep)
    }
}
