// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs: their making, their state and their attributes.

mod kernel_queues;
mod request;
mod state;

use crate::{
    adapter::Live,
    device::{
        garbled,
        Ferrule, //
    },
    number::Number,
    records::Record,
    user_ring::{
        self,
        Placement,
        UserRing, //
    }, //
};
use ferrule_hw::{
    abi::{
        self,
        QpReply, //
    },
    cmd::{
        Command,
        CreateQp,
        DestroyQp,
        QpDoorbells,
        QpStatus,
        QueryQp,
        Service,
        WorkRing, //
    },
    cqe::Completion,
    extended::{
        CreateExtendedQp,
        Format, //
    },
    limits::{
        INLINE_PAGES,
        MAX_INLINE,
        MAX_SEND_SGE, //
    },
    ring::Depth,
    Cqn,
    DmaAddress,
    Qpn, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::Mutex, //
};
use kernel_queues::{
    KernelQueues,
    ReceiveQueue,
    SendQueue, //
};
use rdma::{
    qp::{
        Attributes,
        Capacity,
        Change,
        Init,
        Kind,
        QueuePair,
        State, //
    },
    sync::MaySleep,
    user::User,
    wr::{
        ReceiveRequests,
        SendRequests, //
    }, //
};

/// A queue pair's two of something.
#[derive(Clone, Copy)]
struct Both<T> {
    send: T,
    receive: T,
}

/// A ring, and its doorbell record.
type Located = (Placement, DmaAddress);

/// The pinned memory of a process's queue pair.
struct UserQueues {
    rings: Both<UserRing>,
    records: Record,
}

impl UserQueues {
    fn pin(
        device: &Ferrule<'_>,
        user: &User<'_, Ferrule<'_>>,
        qpn: Qpn,
        depths: Both<Depth>,
    ) -> Result<Self> {
        let offset = abi::receive_offset(depths.send);
        let request = user_ring::request(user, offset + depths.receive.block_bytes())?;
        let pin = |offset: usize, depth| {
            UserRing::pin(
                device,
                user,
                request.rings + offset as u64,
                depth,
                INLINE_PAGES,
            )
        };
        let queues = Self {
            rings: Both {
                send: pin(0, depths.send)?,
                receive: pin(offset, depths.receive)?,
            },
            records: Record::pin(user, request.records, 2)?,
        };
        let reply = QpReply {
            qpn,
            send_blocks: depths.send.entries(),
            receive_entries: depths.receive.entries(),
            receive_offset: offset.try_into()?,
        }
        .encode();
        user.data.reply(&reply, size_of_val(&reply))?;
        Ok(queues)
    }

    fn locate(&self) -> Both<Located> {
        Both {
            send: (self.rings.send.placement, self.records.address),
            receive: (self.rings.receive.placement, self.records.address.offset(8)),
        }
    }
}

enum Owner {
    Kernel(Pin<KBox<KernelQueues>>),
    User(UserQueues),
}

#[pin_data]
pub(crate) struct Qp<'a> {
    live: Live<'a, DestroyQp>,
    owner: Owner,
    number: Number,
    service: Service,
    format: Format,
    depths: Both<Depth>,
    signal_all: bool,
    /// What the consumer has set. The adapter may since have moved the state on, to an error.
    #[pin]
    attributes: Mutex<Attributes>,
}

fn work_ring(depth: Depth, cqn: Cqn, (placement, record): Located) -> WorkRing {
    WorkRing {
        depth,
        cqn,
        page_order: placement.page_order,
        offset: placement.offset,
        pages: placement.pages,
        table: placement.table,
        addresses: placement.addresses,
        record,
    }
}

impl Qp<'_> {
    fn qpn(&self) -> Qpn {
        Qpn(self.number.get())
    }

    pub(crate) fn is_datagram(&self) -> bool {
        self.service == Service::Datagram
    }

    fn kernel(&self) -> Result<&KernelQueues> {
        match &self.owner {
            Owner::Kernel(queues) => Ok(queues),
            Owner::User(_) => Err(EINVAL),
        }
    }

    /// Ends the request that `entry`, from `cqn`, names, and returns its identifier.
    pub(crate) fn retire(&self, cqn: Cqn, entry: &Completion) -> Option<u64> {
        self.kernel().ok()?.retire(cqn, entry)
    }

    /// Brings `known` up to date with what the adapter changes by itself.
    fn refresh(&self, known: &mut Attributes, sleep: &MaySleep) -> Result {
        let reply = self
            .live
            .adapter
            .execute(QueryQp { qpn: self.qpn() }, sleep)?;
        let status = QpStatus::decode(&reply).map_err(garbled)?;
        known.state = Some(state::from_adapter(status.state));
        known.send_psn = Some(status.send_psn);
        known.receive_psn = Some(status.receive_psn);
        Ok(())
    }
}

impl<'a> QueuePair<Ferrule<'a>> for Qp<'a> {
    fn new(
        device: &Ferrule<'a>,
        init: &Init<'_, Ferrule<'a>>,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Self, Error>> {
        if init.capacity.inline_data > MAX_INLINE {
            return Err(EINVAL);
        }
        let depths = Both {
            send: SendQueue::depth_for(init.capacity.send_requests).ok_or(EINVAL)?,
            receive: ReceiveQueue::depth_for(init.capacity.receive_requests).ok_or(EINVAL)?,
        };
        let (service, pool) = match init.kind {
            Kind::Reliable => (Service::Reliable, &device.numbers.qps),
            Kind::Datagram => (Service::Datagram, &device.numbers.qps),
            Kind::GeneralServices => (Service::Datagram, &device.numbers.gsi),
        };
        let number = Number::take(pool)?;
        let qpn = Qpn(number.get());

        let owner = match user {
            Some(user) => Owner::User(UserQueues::pin(device, user, qpn, depths)?),
            None => Owner::Kernel(KernelQueues::new(device, init, qpn, depths)?),
        };
        let rings = match &owner {
            Owner::User(queues) => queues.locate(),
            Owner::Kernel(queues) => queues.locate(),
        };
        let base = CreateQp {
            qpn,
            pdn: init.pd.pdn(),
            service,
            send: work_ring(depths.send, init.send_cq.cqn(), rings.send),
            receive: work_ring(depths.receive, init.receive_cq.cqn(), rings.receive),
            doorbells: user.map(|user| QpDoorbells {
                send: user.context.doorbells.send,
                receive: user.context.doorbells.receive,
            }),
        };
        let (format, signal_all) = (device.format_for(user), init.signal_all);
        let command: Command = match format {
            Format::Base => base.into(),
            Format::Extended => CreateExtendedQp::new(base).into(),
        };
        // `live` is made last, so that there is no moment at which it could be dropped after the
        // memory that it guards.
        Ok(try_pin_init!(Self {
            owner,
            number,
            service,
            format,
            depths,
            signal_all,
            attributes <- new_mutex!(Attributes::default()),
            live: Live::create(&device.adapter, command, DestroyQp { qpn }, sleep)?,
        }))
    }

    fn number(&self) -> u32 {
        self.number.get()
    }

    fn capacity(&self) -> Capacity {
        Capacity {
            send_requests: SendQueue::capacity(self.depths.send),
            receive_requests: ReceiveQueue::capacity(self.depths.receive),
            send_sge: MAX_SEND_SGE,
            receive_sge: 1,
            inline_data: MAX_INLINE,
        }
    }

    fn signals_all(&self) -> bool {
        self.signal_all
    }

    fn modify(&self, change: &Change, sleep: &MaySleep) -> Result {
        let mut known = self.attributes.lock();
        // A queue pair that carries traffic can fail by itself. Only a move to reset or to error
        // is allowed whether or not it has.
        let active = matches!(known.state, Some(State::ReadyToSend | State::SendError));
        if active && !matches!(change.target(), Some(State::Reset | State::Error)) {
            self.refresh(&mut known, sleep)?;
        }
        let current = known.state.unwrap_or(State::Reset);
        let new = change.starting_from(current)?;
        let next = new.state.unwrap_or(current);
        if next == State::SendDrained {
            // The adapter has no event to say that the queue has drained.
            return Err(EOPNOTSUPP);
        }

        let command = state::command(self.qpn(), self.format, &known, new, next)?;
        self.live.adapter.execute(command, sleep)?;

        if next == State::Reset {
            *known = Attributes::default();
        }
        known.update(new);
        if let Ok(queues) = self.kernel() {
            queues.modified(&self.live.adapter, next, new.qkey);
        }
        Ok(())
    }

    fn query(&self, sleep: &MaySleep) -> Result<Attributes> {
        let mut known = self.attributes.lock();
        self.refresh(&mut known, sleep)?;
        Ok(*known)
    }

    fn post_send(&self, requests: &mut SendRequests<'_, Ferrule<'a>>) -> Result {
        let queues = self.kernel()?;
        let entries =
            requests.map(|request| Ok((request.id(), request::entry(self, queues, &request)?)));
        queues.post_send(&self.live.adapter, entries)
    }

    fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let buffers = requests.map(|request| Ok((request.id, request::only(request.elements)?)));
        self.kernel()?.post_receive(&self.live.adapter, buffers)
    }
}
