// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An RDMA device that discards what kernel consumers send, and receives nothing.
//!
//! It binds to QEMU's `pci-testdev`, but uses none of that device's features.
//! `Documentation/driver.rst` explains the code.

#![forbid(unsafe_code)]

use kernel::{
    device::Bound,
    dma::DmaMask,
    new_spinlock_irq,
    pci,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        SpinLockIrq, //
    }, //
};
use kernel_ext::{
    sync::MaySleep,
    task::{
        Deadline,
        Waker, //
    }, //
};
use rdma::{
    ah,
    context,
    cq,
    gid,
    mmap::Mapper,
    mr,
    pd,
    pending,
    port::{
        self,
        Port, //
    },
    qp,
    user::{
        Udata,
        User, //
    },
    wc,
    wr,
    Device,
    Provider, //
};

rdma::module_pci_driver! {
    type: Driver,
    name: "rdma_null",
    authors: ["The Ferrule developers"],
    description: "An RDMA device that discards what it is given",
    license: "Dual MIT/GPL",
    params: {
        address: u64 {
            default: 0,
            description: "The Ethernet address of the network device to pair with, as a number",
        },
    },
}

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(pci::DeviceId::from_id(pci::Vendor::REDHAT, 0x5), ())]
);

struct Driver;

impl rdma::pci::Driver for Driver {
    type Provider<'bound> = Null;

    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;
    const DMA_MASK: DmaMask = DmaMask::new::<64>();
    const MAX_COMPLETION_VECTORS: u32 = 0;

    fn probe<'bound>(
        _: &'bound pci::Device<Bound>,
        _: u32,
        monitor: &Waker,
        _: &MaySleep,
    ) -> Result<impl PinInit<Null, Error>> {
        Ok(Ok(Null {
            monitor: monitor.clone(),
            // QP0 and QP1 are reserved for management.
            numbers: Atomic::new(2),
        }))
    }

    /// Raises the completion events for which a real device would interrupt.
    fn monitor(device: &Device<Null>, _: &MaySleep) -> Option<Deadline> {
        for qp in device.qps() {
            for which in [wc::QueueType::Send, wc::QueueType::Receive] {
                let number = qp.queues.lock().ready(which).map(|queue| queue.cq);
                if let Some(cq) = number.and_then(|number| device.cq(number)) {
                    cq.notify();
                }
            }
        }
        None
    }

    fn shut_down(_: &Null) {}
}

struct Null {
    /// Schedules `Driver::monitor`.
    monitor: Waker,
    /// The next number to give to a QP or a CQ.
    numbers: Atomic<u32>,
}

impl Provider for Null {
    type OwnerModule = LocalModule;
    type Context = Never;
    type Pd = Pd;
    type Mr = Never;
    type Cq = Cq;
    type Qp = Qp;
    // `()` means that the driver has no SRQs. Contexts and MRs are mandatory, so their type,
    // `Never`, has to implement their traits.
    type Srq = ();

    const NAME: &'static CStr = c"null";
    const DESCRIPTION: &'static str = "A device that discards what it is given";
    const DRIVER_ID: rdma::DriverId = rdma::DriverId::Unknown;
    const ABI_VERSION: u32 = 0;

    fn verbs(&self) -> rdma::Verbs<Self> {
        rdma::Verbs::roce()
    }

    fn attributes(&self, _: Option<&Never>) -> rdma::Attributes {
        const MANY: u32 = 4096;
        rdma::Attributes {
            max_pd: MANY,
            max_ah: MANY,
            max_cq: MANY,
            max_cqe: MANY,
            max_qp: MANY,
            max_qp_wr: MANY,
            max_send_sge: 2,
            max_recv_sge: 1,
            max_qp_rd_atom: 16,
            local_dma_lkey: Some(0),
            ..Default::default()
        }
    }

    fn port(&self, _: port::Number) -> Port {
        let [_, _, mac @ ..] = module_parameters::address.value().to_be_bytes();
        Port {
            mac,
            gid_table_len: 8,
            max_msg_size: 1 << 31,
        }
    }
}

impl gid::GidTable for Null {
    fn add_gid(&self, _: &gid::Entry, _: &MaySleep) -> Result {
        Ok(())
    }

    fn remove_gid(&self, _: port::Number, _: u16, _: &MaySleep) {}
}

impl ah::AddressHandles for Null {
    type Ah = ();

    fn create_ah(
        &self,
        _: &Pd,
        _: &ah::Path,
        _: Option<&User<'_, Self>>,
        _: Option<&MaySleep>,
    ) -> Result {
        Ok(())
    }

    fn destroy_ah(&self, (): &(), _: Option<&MaySleep>) {}
}

/// The type of contexts and MRs, which never exist: with no provider library, no process can use
/// the device.
enum Never {}

impl context::Context<Null> for Never {
    fn new(_: &Null, _: &Udata<'_>, _: Mapper<'_>, _: &MaySleep) -> Result<Self> {
        Err(EOPNOTSUPP)
    }
}

impl mr::MemoryRegion<Null> for Never {
    fn new_user(
        _: &Null,
        context: &Never,
        _: &Pd,
        _: mr::UserRegion,
        _: mr::Access,
        _: &MaySleep,
    ) -> Result<Self> {
        match *context {}
    }

    fn new_dma(_: &Null, _: &Pd, _: mr::Access, _: &MaySleep) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn keys(&self) -> mr::Keys {
        match *self {}
    }
}

struct Pd;

impl pd::ProtectionDomain<Null> for Pd {
    fn new(_: &Null, _: &MaySleep) -> Result<Self> {
        Ok(Self)
    }
}

/// A CQ that stores no CQEs. Polling generates the completions from the work queues.
struct Cq {
    number: u32,
    entries: u32,
    /// Schedules `Driver::monitor`.
    monitor: Waker,
}

impl cq::CompletionQueue<Null> for Cq {
    fn new(
        device: &Null,
        init: cq::Init,
        _: Option<&User<'_, Null>>,
        _: &MaySleep,
    ) -> Result<Self> {
        Ok(Self {
            number: device.numbers.fetch_add(1, Relaxed),
            entries: init.entries,
            monitor: device.monitor.clone(),
        })
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn entries(&self) -> u32 {
        self.entries
    }

    fn poll(&self, device: &Device<Null>, out: &mut wc::Completions<'_>) -> Result {
        for qp in device.qps() {
            let mut queues = qp.queues.lock();
            let status = match queues.state {
                qp::State::Error => wc::Status::Flushed,
                _ => wc::Status::Success,
            };
            for which in [wc::QueueType::Send, wc::QueueType::Receive] {
                let Some(queue) = queues.ready(which).filter(|queue| queue.cq == self.number)
                else {
                    continue;
                };
                while let Some(index) = queue.head.oldest().filter(|_| !out.is_full()) {
                    out.push(&mut queue.head, wc::Completion::new(index, status));
                }
            }
        }
        Ok(())
    }

    fn arm(&self, _: cq::Notify) -> Result<bool> {
        // The monitor also raises an event for completions that are already waiting, so none is
        // missed.
        self.monitor.wake();
        Ok(false)
    }
}

/// An SQ or an RQ. It has no WQEs, so it only tracks its outstanding WRs.
struct Queue {
    cq: u32,
    tail: pending::Tail,
    head: pending::Head,
    /// The index of the next WR.
    next: u16,
}

impl Queue {
    fn new(init: &qp::Init<'_, Null>, qpn: u32, which: wc::QueueType) -> Result<Self> {
        let (cq, capacity) = match which {
            wc::QueueType::Send => (init.send_cq, init.capacity.max_send_wr),
            wc::QueueType::Receive => (init.receive_cq, init.capacity.max_recv_wr),
        };
        let (tail, head) = init.track_wrs(qpn, which, capacity)?;
        Ok(Self {
            cq: cq.number,
            tail,
            head,
            next: 0,
        })
    }
}

/// Returns the index `next`, and advances it.
fn take_index(next: &mut u16) -> Result<u16> {
    Ok(core::mem::replace(next, next.wrapping_add(1)))
}

struct Queues {
    state: qp::State,
    send: Queue,
    receive: Queue,
}

impl Queues {
    /// Returns the SQ or the RQ, as `which` selects, if its oldest WR is ready to complete. Nothing
    /// is ever received, so a receive WR is ready only in the error state, which flushes it.
    fn ready(&mut self, which: wc::QueueType) -> Option<&mut Queue> {
        let queue = match (which, self.state) {
            (wc::QueueType::Send, qp::State::ReadyToSend | qp::State::Error) => &mut self.send,
            (wc::QueueType::Receive, qp::State::Error) => &mut self.receive,
            _ => return None,
        };
        (!queue.tail.is_empty()).then_some(queue)
    }
}

#[pin_data]
struct Qp {
    number: u32,
    capacity: qp::Capacity,
    /// Schedules `Driver::monitor`.
    monitor: Waker,
    #[pin]
    queues: SpinLockIrq<Queues>,
}

impl Qp {
    /// Runs `change` under the lock, then wakes the monitor to look for WRs that can complete.
    fn update(&self, change: impl FnOnce(&mut Queues) -> Result) -> Result {
        let result = change(&mut self.queues.lock());
        self.monitor.wake();
        result
    }
}

impl qp::QueuePair<Null> for Qp {
    fn new(
        device: &Null,
        init: &qp::Init<'_, Null>,
        _: Option<&User<'_, Null>>,
        _: &MaySleep,
    ) -> Result<impl PinInit<Self, Error>> {
        let number = match init.kind {
            qp::Kind::Gsi => 1,
            _ => device.numbers.fetch_add(1, Relaxed),
        };
        let queues = Queues {
            state: qp::State::Reset,
            send: Queue::new(init, number, wc::QueueType::Send)?,
            receive: Queue::new(init, number, wc::QueueType::Receive)?,
        };
        Ok(try_pin_init!(Self {
            number,
            capacity: init.capacity,
            monitor: device.monitor.clone(),
            queues <- new_spinlock_irq!(queues),
        }))
    }

    fn number(&self) -> u32 {
        self.number
    }

    fn capacity(&self) -> qp::Capacity {
        self.capacity
    }

    fn modify(&self, change: &qp::Change, _: &MaySleep) -> Result {
        self.update(|queues| {
            let next = change.starting_from(queues.state)?.state;
            queues.state = next.unwrap_or(queues.state);
            if queues.state == qp::State::Reset {
                queues.send.head.clear();
                queues.receive.head.clear();
            }
            Ok(())
        })
    }

    fn query(&self, _: &MaySleep) -> Result<qp::Attributes> {
        Ok(qp::Attributes {
            state: Some(self.queues.lock().state),
            ..Default::default()
        })
    }

    fn post_send(&self, requests: &mut wr::SendRequests<'_, Null>) -> Result {
        self.update(|queues| {
            let Queue { tail, next, .. } = &mut queues.send;
            requests.post_each(tail, |request| match (request.operation()?, queues.state) {
                // `ib_drain_sq` posts an RDMA write to a QP in error, and waits for it to be
                // flushed.
                (wr::Operation::Send(_), _) | (_, qp::State::Error) => take_index(next),
                _ => Err(EOPNOTSUPP),
            })
        })
    }

    fn post_receive(&self, requests: &mut wr::ReceiveRequests<'_>) -> Result {
        self.update(|queues| {
            let Queue { tail, next, .. } = &mut queues.receive;
            requests.post_each(tail, |_| take_index(next))
        })
    }
}
