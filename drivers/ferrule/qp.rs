// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs: their making, their state and their attributes.

mod iwarp;
mod kernel_queues;
mod multicast;
mod request;
mod state;
mod teardown;
mod user_queues;

use crate::{
    device::{
        garbled,
        Ferrule, //
    },
    live::{
        Live,
        Resources, //
    },
    number::Number,
    pd::Pd,
    placement::Placement,
    srq::Srq, //
};
use ferrule_hw::{
    abi,
    cmd::{
        Command,
        CreateQp,
        DestroyQp,
        QpCookie,
        QpDoorbells,
        QpStatus,
        QueryQp,
        Service,
        WorkRing, //
    },
    extended::{
        CreateExtendedQp,
        Format,
        Managed,
        FEATURE_HINTS, //
    },
    queue::Geometry,
    Cqn,
    DmaAddress,
    Qpn, //
};
use iwarp::Iwarp;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Mutex, //
    }, //
};
use kernel_ext::sync::MaySleep;
use kernel_queues::KernelQueues;
use multicast::Groups;
use rdma::{
    details::DriverAttrs,
    port::Mtu,
    qp::{
        Attributes,
        Capacity,
        Change,
        Event,
        Init,
        Kind,
        QueuePair,
        State, //
    },
    user::User,
    wr::{
        ReceiveRequests,
        SendRequests, //
    }, //
};
use teardown::Teardown;
use user_queues::UserQueues;

/// A queue pair's two of something.
#[derive(Clone, Copy)]
struct Both<T> {
    send: T,
    receive: T,
}

/// A ring, and its doorbell record.
type Located = (Placement, DmaAddress);

/// The sizes of the queues that a queue pair has.
type Shape = Both<Option<Geometry>>;

impl Shape {
    fn new(format: Format, asked: &Capacity) -> Option<Self> {
        let (sends, receives) = (asked.max_send_wr, asked.max_recv_wr);
        let send = Geometry::for_sends(format, sends, asked.max_send_sge, asked.max_inline_data)?;
        let receive = Geometry::for_receives(format, receives, asked.max_recv_sge)?;
        // A base queue pair always has both.
        Some(Self {
            send: (format == Format::Base || sends != 0).then_some(send),
            receive: (format == Format::Base || receives != 0).then_some(receive),
        })
    }
}

enum Owner {
    Kernel(KernelQueues),
    User(UserQueues),
}

struct QpResources {
    owner: Owner,
    number: Number,
    _pd: Pd,
}

impl Resources for QpResources {
    fn orphan(&mut self) {
        if let Owner::User(queues) = &mut self.owner {
            queues.orphan();
        }
    }
}

#[pin_data]
pub(crate) struct Qp<'a> {
    /// First, so that it is dropped before the queue pair is destroyed.
    teardown: Option<Teardown<'a>>,
    live: Live<'a, DestroyQp, QpResources>,
    service: Service,
    format: Format,
    /// Whether the adapter is given its attributes. Otherwise they have fixed values.
    applies_attributes: bool,
    shape: Shape,
    /// If it has a shared receive queue: whether the consumer has had `QP_LAST_WQE_REACHED`.
    last_receive: Option<AtomicFlag>,
    /// What the consumer has set. The adapter may since have moved the state on, to an error.
    #[pin]
    attributes: Mutex<Attributes>,
    #[pin]
    groups: Mutex<Groups>,
    iwarp: Option<Pin<KBox<Iwarp>>>,
}

fn work_ring(cqn: Cqn, ring: Option<Located>) -> WorkRing {
    let Some((placement, record)) = ring else {
        return WorkRing {
            cqn,
            ..WorkRing::default()
        };
    };
    WorkRing {
        depth: placement.depth,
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
        Qpn(self.live.resources.number.get())
    }

    pub(crate) fn is_datagram(&self) -> bool {
        self.service == Service::Datagram
    }

    /// Its queues, or `EINVAL` if they are a process's.
    pub(crate) fn kernel(&self) -> Result<&KernelQueues> {
        match &self.live.resources.owner {
            Owner::Kernel(queues) => Ok(queues),
            Owner::User(_) => Err(EINVAL),
        }
    }

    /// Notes an event from the adapter, and returns whether the consumer is to hear of it.
    pub(crate) fn note(&self, event: Event) -> bool {
        match event {
            Event::Fatal | Event::InvalidRequest | Event::AccessViolation => self.failed(),
            // The monitor may have raised it for a kernel consumer while the adapter still worked.
            Event::LastWqeReached => return self.reach_last_receive() || self.kernel().is_err(),
            _ => {}
        }
        true
    }

    /// Notes that it takes no more from its shared receive queue. Returns whether that is new.
    pub(crate) fn reach_last_receive(&self) -> bool {
        (self.last_receive.as_ref()).is_some_and(|reached| !reached.xchg(true, Relaxed))
    }

    /// Follows a change that the adapter has made.
    fn modified(&self, state: State, qkey: Option<u32>) {
        if let (State::Reset, Some(reached)) = (state, &self.last_receive) {
            reached.store(false, Relaxed);
        }
        if let Ok(queues) = self.kernel() {
            queues.modified(&self.live.adapter, state, qkey);
        }
    }

    /// Runs a `command` that moves it to `next`.
    ///
    /// A kernel consumer frees its buffers after a drain whether or not that worked. So its move to
    /// the error state always succeeds, if need be by stopping the whole adapter.
    fn change(&self, command: impl Into<Command>, next: State, sleep: &MaySleep) -> Result {
        let adapter = &self.live.adapter;
        let result = adapter.execute(command, sleep).map(drop);
        if result.is_err() && next == State::Error && self.kernel().is_ok() {
            adapter.abandon("would not stop a queue pair");
        }
        match next {
            State::Reset | State::Error if adapter.is_abandoned() => Ok(()),
            _ => result,
        }
    }

    /// Brings `known` up to date with what the adapter changes by itself.
    fn refresh(&self, known: &mut Attributes, sleep: &MaySleep) -> Result {
        let reply = self
            .live
            .adapter
            .execute(QueryQp { qpn: self.qpn() }, sleep)?;
        let status = QpStatus::decode(&reply).map_err(garbled)?;
        known.state = Some(state::from_adapter(status.state));
        known.sq_draining = status.draining;
        known.sq_psn = Some(status.send_psn);
        known.rq_psn = Some(status.receive_psn);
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
        let format = device.format_for(user.map(|user| user.context));
        let (service, pool) = match init.kind {
            kind if device.is_iwarp() && kind != Kind::Rc => return Err(EOPNOTSUPP),
            Kind::Uc if format == Format::Base => return Err(EOPNOTSUPP),
            Kind::Uc => (Service::Unreliable, &device.numbers.qps),
            Kind::Rc => (Service::Reliable, &device.numbers.qps),
            Kind::Ud => (Service::Datagram, &device.numbers.qps),
            Kind::Gsi => (Service::Datagram, &device.numbers.gsi),
        };
        let shape = Shape::new(format, &init.capacity).ok_or(EINVAL)?;
        let number = Number::take(pool)?;
        let qpn = Qpn(number.get());

        let owner = match user {
            Some(user) => Owner::User(UserQueues::pin(device, user, qpn, shape)?),
            None => Owner::Kernel(KernelQueues::new(device, init, qpn, shape)?),
        };
        let (rings, managed) = match &owner {
            Owner::User(queues) => (queues.locate(), queues.managed),
            Owner::Kernel(queues) => (queues.locate()?, Managed::default()),
        };
        let manageable = |queue: Option<_>| queue.is_some() && service == Service::Reliable;
        if (managed.send && !manageable(shape.send))
            || (managed.receive && !manageable(shape.receive))
        {
            return Err(EINVAL);
        }
        let pages = user.and_then(|user| user.context.doorbells.own);
        let base = CreateQp {
            qpn,
            pdn: init.pd.pdn(),
            service,
            send: work_ring(init.send_cq.cqn(), rings.send),
            receive: work_ring(init.receive_cq.cqn(), rings.receive),
            doorbells: pages.map(|pages| QpDoorbells {
                send: pages.send,
                receive: pages.receive,
            }),
        };
        let command: Command = match format {
            Format::Base => base.into(),
            Format::Extended => Command::from(CreateExtendedQp {
                base,
                send_order: shape.send.map(Geometry::order),
                receive_order: shape.receive.map(Geometry::order),
                shared: init.srq.map(Srq::srqn),
                hints: match user {
                    Some(user) => user.context.granted().has(abi::FEATURE_HINTS),
                    None => device.has(FEATURE_HINTS),
                },
                managed,
            }),
        };
        let iwarp = init
            .waker
            .map(|waker| Iwarp::new(device, waker))
            .transpose()?;
        let last_receive = init.srq.map(|_| AtomicFlag::new(false));
        let applies_attributes = device.applies_attributes(format);
        let resources = QpResources {
            owner,
            number,
            _pd: init.pd.clone(),
        };
        let is_kernel = user.is_none();
        Ok(try_pin_init!(Self {
            service,
            format,
            applies_attributes,
            shape,
            last_receive,
            attributes <- new_mutex!(Attributes::default()),
            groups <- new_mutex!(Groups::new()),
            iwarp,
            live: {
                let reply = device.adapter.execute(command, sleep)?;
                let live = Live::adopt(&device.adapter, DestroyQp { qpn }, resources);
                if let Some(iwarp) = iwarp {
                    iwarp.set_cookie(QpCookie::decode(&reply).map_err(garbled)?);
                }
                live
            },
            teardown: (*format == Format::Base).then(|| Teardown::new(device, qpn, is_kernel)),
        }))
    }

    fn number(&self) -> u32 {
        self.qpn().0
    }

    fn capacity(&self) -> Capacity {
        let Both { send, receive } = self.shape;
        Capacity {
            max_send_wr: send.map_or(0, Geometry::requests),
            max_recv_wr: receive.map_or(0, Geometry::requests),
            max_send_sge: send.map_or(0, Geometry::elements),
            max_recv_sge: receive.map_or(0, Geometry::elements),
            max_inline_data: send.map_or(0, Geometry::inline),
        }
    }

    fn modify(&self, change: &Change, sleep: &MaySleep) -> Result {
        if let Some(mut session) = self.session(sleep) {
            return session.modify(change);
        }
        let mut known = self.attributes.lock();
        // A queue pair that carries traffic can fail by itself. Only a move to reset or to error
        // is allowed whether or not it has. From RTR the one other move is to RTS, which the
        // adapter refuses after a failure.
        let active = matches!(
            known.state,
            Some(State::ReadyToSend | State::SendDrained | State::SendError)
        );
        if active && !matches!(change.target(), Some(State::Reset | State::Error)) {
            self.refresh(&mut known, sleep)?;
        }
        let current = known.state.unwrap_or(State::Reset);
        let mut new = *change.starting_from(current)?;
        // Programs read with a depth of zero, which mlx5 takes for one.
        new.max_rd_atomic = new.max_rd_atomic.map(|depth| depth.max(1));
        let new = &new;
        let next = new.state.unwrap_or(current);
        let command = state::command(self, &known, new, next)?;
        self.change(command, next, sleep)?;

        if next == State::Reset {
            *known = Attributes::default();
        }
        if self.applies_attributes {
            known.update(new);
        } else {
            let port_mtu = Mtu::within(self.live.adapter.mtu.load(Relaxed));
            known.update(&state::fixed_attributes(new, port_mtu));
        }
        self.modified(next, new.qkey);
        Ok(())
    }

    fn query(&self, sleep: &MaySleep) -> Result<Attributes> {
        if let Some(mut session) = self.session(sleep) {
            return session.query();
        }
        let mut known = self.attributes.lock();
        self.refresh(&mut known, sleep)?;
        Ok(*known)
    }

    fn post_send(&self, requests: &mut SendRequests<'_, Ferrule<'a>>) -> Result {
        let queues = self.kernel()?;
        queues.post_send(&self.live.adapter, requests, |request| {
            request::entry(self, queues, request)
        })
    }

    fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        self.kernel()?.post_receive(&self.live.adapter, requests)
    }

    fn describe(&self, details: &DriverAttrs, _: &MaySleep) -> Result {
        let capacity = self.capacity();
        details.put_string(c"format", self.format.name())?;
        details.put_u32(c"sends", capacity.max_send_wr)?;
        details.put_u32(c"send_sge", capacity.max_send_sge)?;
        details.put_u32(c"inline", capacity.max_inline_data)?;
        details.put_u32(c"receives", capacity.max_recv_wr)?;
        details.put_u32(c"receive_sge", capacity.max_recv_sge)?;
        if let Ok(Both { send, receive }) = self.kernel().map(KernelQueues::producers) {
            details.put_u32(c"send_producer", send.into())?;
            details.put_u32(c"receive_producer", receive.into())?;
        }
        Ok(())
    }
}
