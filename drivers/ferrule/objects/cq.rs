// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues (CQs).

pub(crate) mod kernel_cq;
pub(crate) mod links;
mod user_cq;

use crate::{
    io::eq::eqn_of,
    objects::process::{
        user_ring::UserRing,
        Process, //
    },
    prelude::*,
    resources::{
        adapter::destroy::Allocations,
        hw_object::HwObject,
        number::Number,
        Resources, //
    }, //
};
use ferrule_hw::{
    abi,
    cmd::{
        self,
        Command, //
    },
    extended::{
        self,
        Format, //
    },
    ring::Depth,
    Cqn, //
};
use kernel_cq::KernelCq;
use rdma::cq;
use user_cq::UserCq;

enum CqOwner {
    Kernel(Arc<KernelCq>),
    User(UserCq),
}

struct CqAllocations {
    owner: CqOwner,
    number: Number,
}

impl Allocations for CqAllocations {
    fn orphan(&mut self) {
        if let CqOwner::User(cq) = &mut self.owner {
            cq.orphan();
        }
    }
}

/// The driver's part of an `ib_cq`.
pub(crate) struct Cq<'a> {
    hw: HwObject<'a, cmd::DestroyCq, CqAllocations>,
    pub(crate) format: Format,
    /// The completion vector that signals the CQ's events.
    pub(crate) vector: u32,
    /// The number of CQEs in the ring, which a resize changes.
    pub(crate) cqe_count: Atomic<u32>,
}

/// Tells the provider the number and the actual depth of its CQ.
fn respond(process: Process<'_>, cqn: Cqn, depth: Depth) -> Result {
    let entries = depth.entries();
    process.respond(abi::CqReply { cqn, entries }.encode())
}

impl<'a> Cq<'a> {
    /// Creates a CQ for `process`, or for a kernel consumer if that is `None`.
    pub(crate) fn create(
        resources: &Resources<'a>,
        init: cq::Init,
        process: Option<Process<'_>>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let format = resources.format_for(process.map(|process| process.features));
        // A kernel consumer cannot read a timestamp, and must not lose a completion.
        let allows_flags = process.is_some() && format == Format::Extended;
        if (init.timestamps || init.ignore_overrun) && !allows_flags {
            return Err(refuse(EOPNOTSUPP, fmt!("a base or kernel CQ has no flags")));
        }
        let depth = Depth::at_least(init.entries).ok_or(EINVAL)?;
        let number = Number::allocate(&resources.pools.cqs)?;
        let cqn = Cqn(number.get());

        let ((pages, record), owner) = if let Some(process) = process {
            let cq = UserCq::pin(resources, process, depth)?;
            respond(process, cqn, depth)?;
            (cq.locate(), CqOwner::User(cq))
        } else {
            let cq = KernelCq::new(resources, cqn, depth)?;
            (cq.ring.locate_for_cq_or_srq()?, CqOwner::Kernel(cq))
        };

        let base = cmd::CreateCq {
            cqn,
            depth,
            page_order: pages.page_order,
            ring: pages.addresses[0],
            table: pages.has_mtt,
            pages: pages.count,
            offset: pages.offset,
            record,
            eqn: eqn_of(init.vector)?,
            doorbell: process.and_then(|process| Some(process.doorbell_pages?.completion)),
        };
        let create: Command = match format {
            Format::Base => base.into(),
            Format::Extended => Command::from(extended::CreateExtendedCq {
                base,
                timestamps: init.timestamps,
                ignore_overrun: init.ignore_overrun,
                // A process chooses between polling and events for itself.
                adaptive: process.is_none(),
            }),
        };
        let (destroy, allocations) = (cmd::DestroyCq { cqn }, CqAllocations { owner, number });
        Ok(Self {
            hw: HwObject::create(&resources.adapter, create, destroy, allocations, sleep)?,
            format,
            vector: init.vector,
            cqe_count: Atomic::new(depth.entries()),
        })
    }

    pub(crate) fn cqn(&self) -> Cqn {
        Cqn(self.hw.allocations.number.get())
    }

    /// Returns the state of a kernel CQ. Fails with `EINVAL` if the CQ belongs to a process.
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        match &self.hw.allocations.owner {
            CqOwner::Kernel(cq) => Ok(cq),
            CqOwner::User(_) => Err(EINVAL),
        }
    }

    /// Requests the next event of a kernel CQ, and returns whether completions are already waiting.
    pub(crate) fn request_notify(&self, notify: cq::Notify) -> Result<bool> {
        Ok(self.kernel()?.arm(&self.hw.adapter.registers, notify))
    }

    /// Tells the provider of a user CQ to generate flush completions itself. Returns false if it
    /// has been told before, or if this is a kernel CQ.
    pub(crate) fn start_user_flush(&self) -> bool {
        matches!(&self.hw.allocations.owner, CqOwner::User(cq) if cq.start_software_flush())
    }

    /// Delays the CQ's events until there are `count` CQEs, or for at most `period` microseconds.
    pub(crate) fn set_moderation(&self, count: u16, period: u16, sleep: &MaySleep) -> Result {
        if self.format == Format::Base {
            return Err(refuse(EOPNOTSUPP, fmt!("a base CQ has no moderation")));
        }
        let cqn = self.cqn();
        (self.hw.adapter).execute(extended::ModerateCq { cqn, count, period }, sleep)
    }

    /// Moves a user CQ to a new ring of at least `entries` CQEs, which `process` supplies.
    pub(crate) fn replace_ring(
        &self,
        resources: &Resources<'_>,
        entries: u32,
        process: Process<'_>,
        sleep: &MaySleep,
    ) -> Result {
        let CqOwner::User(cq) = &self.hw.allocations.owner else {
            return Err(EINVAL);
        };
        let (cqn, depth) = (self.cqn(), Depth::at_least(entries).ok_or(EINVAL)?);
        let new = UserRing::pin_for_resize(resources, process, depth)?;
        respond(process, cqn, depth)?;

        let (mut current, ring) = (cq.ring.lock(), new.pages.to_paged_ring());
        (resources.adapter).execute(extended::ResizeCq { cqn, ring }, sleep)?;
        // The adapter has now finished with the old ring, so that ring can be unpinned.
        *current = new;
        self.cqe_count.store(depth.entries(), Relaxed);
        Ok(())
    }
}
