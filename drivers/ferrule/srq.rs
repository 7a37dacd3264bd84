// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues.

use crate::{
    device::{
        garbled,
        Ferrule, //
    },
    live::Live,
    number::Number,
    pd::Pd,
    placement::Placement,
    records::Record,
    ring::Ring,
    user_ring::{
        self,
        UserRing, //
    },
    work, //
};
use ferrule_hw::{
    extended::{
        CreateSrq,
        DestroySrq,
        Format,
        ModifySrq,
        QuerySrq,
        SrqStatus, //
    },
    queue::{
        self,
        Geometry,
        Slot, //
    },
    ring::BLOCK_WORDS,
    Srqn, //
};
use kernel::{
    new_mutex,
    new_spinlock_irq,
    prelude::*,
    sync::{
        Arc,
        Mutex,
        SpinLockIrq, //
    }, //
};
use kernel_ext::sync::MaySleep;
use rdma::{
    details::DriverAttrs,
    srq::{
        Capacity,
        Change,
        SharedQueue, //
    },
    user::User,
    wr::ReceiveRequests, //
};

/// A ring that the kernel fills. Its queue pairs' completion queues share it, to end its requests.
#[pin_data]
pub(crate) struct KernelSrq {
    ring: Ring,
    #[pin]
    producer: SpinLockIrq<queue::SharedQueue<KVVec<Slot>>>,
}

impl KernelSrq {
    fn new(device: &Ferrule<'_>, geometry: Geometry) -> Result<Arc<Self>> {
        let producer = queue::SharedQueue::new(geometry, work::slots(geometry)?).ok_or(EINVAL)?;
        let kernel = try_pin_init!(Self {
            ring: Ring::new(device.adapter.pdev(), geometry.depth(), BLOCK_WORDS)?,
            producer <- new_spinlock_irq!(producer),
        });
        Arc::pin_init(kernel, GFP_KERNEL)
    }

    /// Gives `end` the place of the request with `tag`. Returns whether there was one.
    pub(crate) fn retire(&self, tag: u16, end: impl FnOnce(u32)) -> bool {
        let mut producer = self.producer.lock();
        work::ended(producer.retire(tag), end)
    }
}

enum Owner {
    Kernel(Arc<KernelSrq>),
    User { _record: Record },
}

/// What a resize changes.
struct Extent {
    geometry: Geometry,
    /// The ring, if it is a process's.
    _ring: Option<UserRing>,
}

pub(crate) struct Srq<'a> {
    /// First, so that the adapter has destroyed the queue, or been stopped, before the rest goes.
    live: Live<'a, DestroySrq, ()>,
    owner: Owner,
    extent: Pin<KBox<Mutex<Extent>>>,
    number: Number,
}

impl Srq<'_> {
    pub(crate) fn srqn(&self) -> Srqn {
        Srqn(self.number.get())
    }

    /// The ring, or `EINVAL` if it is a process's.
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelSrq>> {
        match &self.owner {
            Owner::Kernel(kernel) => Ok(kernel),
            Owner::User { .. } => Err(EINVAL),
        }
    }
}

impl<'a> SharedQueue<Ferrule<'a>> for Srq<'a> {
    fn new(
        device: &Ferrule<'a>,
        pd: &Pd,
        capacity: Capacity,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let geometry = Geometry::for_receives(Format::Extended, capacity.max_wr, capacity.max_sge)
            .ok_or(EINVAL)?;
        let number = Number::take(&device.extensions.as_ref().ok_or(EOPNOTSUPP)?.srqs)?;
        let srqn = Srqn(number.get());

        let (placement, record, ring, owner) = if let Some(user) = user {
            let request = user_ring::request(user, geometry.depth().block_bytes())?;
            let ring = UserRing::pin(device, user, request.rings, geometry.depth(), 1)?;
            let record = Record::pin(user, request.records, 1)?;
            user.data.reply(&(), 0)?;
            let (placement, address) = (ring.placement, record.address);
            (
                placement,
                address,
                Some(ring),
                Owner::User { _record: record },
            )
        } else {
            let kernel = KernelSrq::new(device, geometry)?;
            let (placement, address) = (
                Placement::of_queue(&kernel.ring)?,
                kernel.ring.record_address(),
            );
            (placement, address, None, Owner::Kernel(kernel))
        };
        let extent = Extent {
            geometry,
            _ring: ring,
        };
        let extent = KBox::pin_init(new_mutex!(extent), GFP_KERNEL)?;

        let command = CreateSrq {
            srqn,
            order: geometry.order(),
            pdn: pd.pdn(),
            privileged: user.is_none(),
            ring: placement.paged(),
            record,
        };
        Ok(Self {
            live: Live::create(&device.adapter, command, DestroySrq { srqn }, (), sleep)?,
            owner,
            extent,
            number,
        })
    }

    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capacity(&self, _: &MaySleep) -> Capacity {
        let geometry = self.extent.lock().geometry;
        Capacity {
            max_wr: geometry.requests(),
            max_sge: geometry.elements(),
        }
    }

    fn modify(
        &self,
        device: &Ferrule<'a>,
        change: Change,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result {
        let mut extent = self.extent.lock();
        let mut geometry = extent.geometry;
        let ring = match (change.max_wr, user) {
            (Some(requests), Some(user)) => {
                geometry = geometry.resized(requests).ok_or(EINVAL)?;
                user.data.reply(&(), 0)?;
                Some(UserRing::replacement(device, user, geometry.depth())?)
            }
            (Some(_), None) => return Err(EOPNOTSUPP),
            (None, Some(user)) => user.data.expect_empty().map(|()| None)?,
            (None, None) => None,
        };
        if change.limit > Some(geometry.requests()) {
            return Err(EINVAL);
        }
        let command = ModifySrq {
            srqn: self.srqn(),
            limit: change.limit.map(u16::try_from).transpose()?,
            ring: ring.as_ref().map(|ring| ring.placement.paged()),
        };
        device.adapter.execute(command, sleep)?;
        if ring.is_some() {
            // Only now has the adapter finished with the old ring, which this releases.
            *extent = Extent {
                geometry,
                _ring: ring,
            };
        }
        Ok(())
    }

    fn limit(&self, sleep: &MaySleep) -> Result<u32> {
        let command = QuerySrq { srqn: self.srqn() };
        let reply = self.live.adapter.execute(command, sleep)?;
        let status = SrqStatus::decode(&reply).map_err(garbled)?;
        (!status.failed).then_some(status.limit.into()).ok_or(EIO)
    }

    fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let kernel = self.kernel()?;
        self.live.adapter.check()?;
        let mut producer = kernel.producer.lock();
        let result = requests.post_each(|buffers| {
            let buffers = work::elements(buffers);
            work::placed(producer.vacancy(), |id| {
                producer.post(&kernel.ring, id, buffers)
            })
        });
        kernel.ring.set_record(producer.record());
        result
    }

    fn describe(&self, details: &DriverAttrs, sleep: &MaySleep) -> Result {
        let Capacity {
            max_wr: requests,
            max_sge: sge,
        } = self.capacity(sleep);
        details.put_u32(c"number", self.number.get())?;
        details.put_u32(c"receives", requests)?;
        details.put_u32(c"receive_sge", sge)
    }
}
