// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

mod kernel_cq;
mod user_cq;

pub(crate) use kernel_cq::Link;

use crate::{
    device::Ferrule,
    event,
    live::{
        Live,
        Resources, //
    },
    number::Number,
    placement::Placement,
    user_ring::UserRing, //
};
use ferrule_hw::{
    abi::CqReply,
    cmd::{
        Command,
        CreateCq,
        DestroyCq, //
    },
    extended::{
        CreateExtendedCq,
        Format,
        ModerateCq,
        ResizeCq, //
    },
    ring::Depth,
    Cqn, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};
use kernel_cq::KernelCq;
use kernel_ext::sync::MaySleep;
use rdma::{
    cq::{
        CompletionQueue,
        Init,
        Moderate,
        Moderation,
        Notify,
        Resize, //
    },
    details::DriverAttrs,
    user::User,
    wc::Completions, //
};
use user_cq::UserCq;

enum Owner {
    Kernel(Arc<KernelCq>),
    User(UserCq),
}

struct CqResources {
    owner: Owner,
    number: Number,
}

impl Resources for CqResources {
    fn orphan(&mut self) {
        if let Owner::User(queue) = &mut self.owner {
            queue.orphan();
        }
    }
}

pub(crate) struct Cq<'a> {
    live: Live<'a, DestroyCq, CqResources>,
    format: Format,
    vector: u32,
    entries: Atomic<u32>,
}

impl Cq<'_> {
    fn owner(&self) -> &Owner {
        &self.live.resources.owner
    }

    pub(crate) fn cqn(&self) -> Cqn {
        Cqn(self.live.resources.number.get())
    }

    /// The ring, or `EINVAL` if it is a process's.
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        match self.owner() {
            Owner::Kernel(kernel) => Ok(kernel),
            Owner::User(_) => Err(EINVAL),
        }
    }

    /// Tells the process that has this queue, if one does, to flush its requests itself. Returns
    /// whether that is new to it.
    pub(crate) fn start_user_flush(&self) -> bool {
        matches!(self.owner(), Owner::User(queue) if queue.start_software_flush())
    }

    /// Notes an event, which the next doorbell acknowledges. A provider counts its own.
    pub(crate) fn count_event(&self) {
        if let Ok(kernel) = self.kernel() {
            kernel.count_event();
        }
    }
}

fn reply(user: &User<'_, Ferrule<'_>>, cqn: Cqn, depth: Depth) -> Result {
    let entries = depth.entries();
    let reply = CqReply { cqn, entries }.encode();
    user.data.reply(&reply, size_of_val(&reply))
}

impl<'a> CompletionQueue<Ferrule<'a>> for Cq<'a> {
    fn new(
        device: &Ferrule<'a>,
        init: Init,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let format = device.format_for(user.map(|user| user.context));
        // A kernel consumer can read no timestamp, and must not lose a completion.
        if (init.timestamps || init.ignore_overrun) && (user.is_none() || format == Format::Base) {
            return Err(EOPNOTSUPP);
        }
        let depth = Depth::at_least(init.entries).ok_or(EINVAL)?;
        let number = Number::take(&device.numbers.cqs)?;
        let cqn = Cqn(number.get());

        let (placement, record, owner) = if let Some(user) = user {
            let queue = UserCq::pin(device, user, depth)?;
            reply(user, cqn, depth)?;
            let (placement, address) = queue.locate();
            (placement, address, Owner::User(queue))
        } else {
            let kernel = KernelCq::new(device, cqn, depth)?;
            let (placement, address) = (
                Placement::of_queue(&kernel.ring)?,
                kernel.ring.record_address(),
            );
            (placement, address, Owner::Kernel(kernel))
        };

        let base = CreateCq {
            cqn,
            depth,
            page_order: placement.page_order,
            ring: placement.addresses[0],
            table: placement.table,
            pages: placement.pages,
            offset: placement.offset,
            record,
            eqn: event::eqn_of(init.vector)?,
            doorbell: user.and_then(|user| Some(user.context.doorbells.own?.completion)),
        };
        let command: Command = match format {
            Format::Base => base.into(),
            Format::Extended => Command::from(CreateExtendedCq {
                base,
                timestamps: init.timestamps,
                ignore_overrun: init.ignore_overrun,
                // A process chooses between polling and events itself.
                adaptive: user.is_none(),
            }),
        };
        let resources = CqResources { owner, number };
        Ok(Self {
            live: Live::create(
                &device.adapter,
                command,
                DestroyCq { cqn },
                resources,
                sleep,
            )?,
            format,
            vector: init.vector,
            entries: Atomic::new(depth.entries()),
        })
    }

    fn number(&self) -> u32 {
        self.cqn().0
    }

    fn entries(&self) -> u32 {
        self.entries.load(Relaxed)
    }

    fn poll(&self, device: &rdma::Device<Ferrule<'a>>, out: &mut Completions<'_>) -> Result {
        self.kernel().map(|kernel| kernel.poll(device, out))
    }

    fn arm(&self, notify: Notify) -> Result<bool> {
        Ok(self.kernel()?.arm(&self.live.adapter.registers, notify))
    }

    fn describe(&self, details: &DriverAttrs, _: &MaySleep) -> Result {
        details.put_u32(c"number", self.cqn().0)?;
        details.put_string(c"format", self.format.name())?;
        details.put_u32(c"vector", self.vector)?;
        (self.kernel().ok()).map_or(Ok(()), |kernel| kernel.describe(details))
    }
}

impl<'a> Moderate<Ferrule<'a>> for Cq<'a> {
    fn moderate(&self, Moderation { count, period }: Moderation, sleep: &MaySleep) -> Result {
        if self.format == Format::Base {
            return Err(EOPNOTSUPP);
        }
        let cqn = self.cqn();
        let command = ModerateCq { cqn, count, period };
        self.live.adapter.execute(command, sleep).map(drop)
    }
}

impl<'a> Resize<Ferrule<'a>> for Cq<'a> {
    fn resize(
        &self,
        device: &Ferrule<'a>,
        entries: u32,
        user: &User<'_, Ferrule<'a>>,
        sleep: &MaySleep,
    ) -> Result {
        let Owner::User(UserCq { ring: current, .. }) = self.owner() else {
            return Err(EINVAL);
        };
        let (cqn, depth) = (self.cqn(), Depth::at_least(entries).ok_or(EINVAL)?);
        let new = UserRing::replacement(device, user, depth)?;
        reply(user, cqn, depth)?;

        let (mut current, ring) = (current.lock(), new.placement.paged());
        device.adapter.execute(ResizeCq { cqn, ring }, sleep)?;
        // Only now has the adapter finished with the old ring, which this releases.
        *current = new;
        self.entries.store(depth.entries(), Relaxed);
        Ok(())
    }
}
