// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues.

use crate::{
    adapter::Live,
    device::Ferrule,
    event,
    number::Number,
    records::Record,
    ring::Ring,
    user_ring::{
        self,
        Placement,
        UserRing, //
    }, //
};
use ferrule_hw::{
    abi::CqReply,
    cmd::{
        Command,
        CreateCq,
        DestroyCq,
        Network, //
    },
    cqe::{
        self,
        Completion,
        Source, //
    },
    doorbell,
    extended::{
        CreateExtendedCq,
        Format, //
    },
    queue,
    regs,
    ring::{
        Depth,
        BLOCK_WORDS, //
    },
    Cqn,
    Qpn, //
};
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        SpinLockIrq, //
    }, //
};
use rdma::{
    cq::{
        CompletionQueue,
        Init,
        Notify, //
    },
    sync::MaySleep,
    user::User,
    wc::{
        self,
        Completions, //
    },
    wr::Extra, //
};

/// A ring that the kernel consumes. Its queue pairs share it, to remove their entries.
#[pin_data]
pub(crate) struct KernelCq {
    pub(crate) cqn: Cqn,
    ring: Ring,
    #[pin]
    consumer: SpinLockIrq<queue::CompletionQueue>,
    events: Atomic<u32>,
}

impl KernelCq {
    /// Removes the entries of `qpn`, which the adapter has reset or destroyed.
    pub(crate) fn purge(&self, qpn: Qpn) {
        self.consumer.lock().purge(&self.ring, qpn);
    }
}

enum Owner {
    Kernel(Arc<KernelCq>),
    User { _ring: UserRing, _record: Record },
}

pub(crate) struct Cq<'a> {
    live: Live<'a, DestroyCq>,
    owner: Owner,
    number: Number,
    depth: Depth,
}

impl Cq<'_> {
    pub(crate) fn cqn(&self) -> Cqn {
        Cqn(self.number.get())
    }

    /// The ring, or `EINVAL` if it is a process's.
    pub(crate) fn kernel(&self) -> Result<&Arc<KernelCq>> {
        match &self.owner {
            Owner::Kernel(kernel) => Ok(kernel),
            Owner::User { .. } => Err(EINVAL),
        }
    }

    /// Notes an event, which the next doorbell acknowledges. A provider counts its own.
    pub(crate) fn count_event(&self) {
        if let Ok(kernel) = self.kernel() {
            kernel.events.add(1, Relaxed);
        }
    }
}

impl<'a> CompletionQueue<Ferrule<'a>> for Cq<'a> {
    fn new(
        device: &Ferrule<'a>,
        init: Init,
        user: Option<&User<'_, Ferrule<'a>>>,
        sleep: &MaySleep,
    ) -> Result<Self> {
        let depth = Depth::at_least(init.entries).ok_or(EINVAL)?;
        let number = Number::take(&device.numbers.cqs)?;
        let (cqn, format) = (Cqn(number.get()), device.format_for(user));

        let (placement, record, owner) = if let Some(user) = user {
            let request = user_ring::request(user, depth.block_bytes())?;
            let ring = UserRing::pin(device, user, request.rings, depth, 1)?;
            let record = Record::pin(user, request.records, 1)?;
            let entries = depth.entries();
            let reply = CqReply { cqn, entries }.encode();
            user.data.reply(&reply, size_of_val(&reply))?;
            let (placement, address) = (ring.placement, record.address);
            let owner = Owner::User {
                _ring: ring,
                _record: record,
            };
            (placement, address, owner)
        } else {
            let kernel = try_pin_init!(KernelCq {
                cqn,
                ring: Ring::new(device.adapter.pdev(), depth, BLOCK_WORDS)?,
                consumer <- new_spinlock_irq!(queue::CompletionQueue::new(*cqn, depth).in_format(format)),
                events: Atomic::new(0),
            });
            let kernel = Arc::pin_init(kernel, GFP_KERNEL)?;
            let (placement, address) = (Placement::of(&kernel.ring), kernel.ring.record_address());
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
            doorbell: user.map(|user| user.context.doorbells.completion),
        };
        let command: Command = match format {
            Format::Base => base.into(),
            Format::Extended => CreateExtendedCq { base }.into(),
        };
        Ok(Self {
            live: Live::create(&device.adapter, command, DestroyCq { cqn }, sleep)?,
            owner,
            number,
            depth,
        })
    }

    fn number(&self) -> u32 {
        self.number.get()
    }

    fn entries(&self) -> u32 {
        self.depth.entries()
    }

    fn poll(&self, device: &rdma::Device<Ferrule<'a>>, out: &mut Completions<'_>) -> Result {
        let kernel = self.kernel()?;
        let mut consumer = kernel.consumer.lock();
        // One lap at most, however fast the adapter writes entries that end no request.
        for _ in 0..self.depth.entries() {
            if out.is_full() {
                break;
            }
            let Some(words) = consumer.pop(&kernel.ring) else {
                break;
            };
            let Ok(entry) = consumer.format().decode_completion(&words) else {
                continue;
            };
            let Some(qp) = device.qp(entry.qpn.0) else {
                continue;
            };
            if let Some(id) = qp.retire(kernel.cqn, &entry) {
                out.push(&qp, &completion(id, &entry, qp.is_datagram()));
            }
        }
        Ok(())
    }

    fn arm(&self, notify: Notify) -> Result<bool> {
        let kernel = self.kernel()?;
        let offset =
            regs::KERNEL_COMPLETION_PAGE.offset() + doorbell::completion_offset(kernel.cqn);
        let mut consumer = kernel.consumer.lock();
        let doorbell = consumer.arm(
            notify == Notify::Solicited,
            kernel.events.load(Relaxed) as u8,
        );
        self.live
            .adapter
            .registers
            .ring(&kernel.ring, offset, doorbell);
        Ok(!consumer.is_empty(&kernel.ring))
    }
}

/// The consumer's form of `entry`, which ends the request `id`.
fn completion(id: u64, entry: &Completion, datagram: bool) -> wc::Completion {
    use cqe::Opcode as Op;

    let sender = wc::Sender {
        qpn: entry.sender.qpn.0,
        service_level: entry.sender.service_level,
        vlan: entry.sender.vlan,
        network: match entry.sender.network {
            Network::Ipv4 => wc::Network::Ipv4,
            Network::Ipv6 => wc::Network::Ipv6,
        },
    };
    wc::Completion {
        id,
        status: (entry.status.verbs_status().try_into()).unwrap_or(wc::Status::General),
        vendor_error: entry.status.vendor_error(),
        opcode: match entry.opcode {
            Op::Send | Op::SendWithImmediate | Op::SendWithInvalidate => wc::Opcode::Send,
            Op::Write | Op::WriteWithImmediate => wc::Opcode::Write,
            Op::Read | Op::ReadWithInvalidate => wc::Opcode::Read,
            Op::CompareSwap => wc::Opcode::CompareSwap,
            Op::FetchAdd => wc::Opcode::FetchAdd,
            Op::RegisterRegion => wc::Opcode::Register,
            Op::LocalInvalidate => wc::Opcode::Invalidate,
            Op::Receive | Op::ReceiveImmediate | Op::ReceiveInvalidate => wc::Opcode::Receive,
            Op::ReceiveWriteImmediate => wc::Opcode::ReceiveWrite,
        },
        length: entry.length,
        extra: (entry.immediate().map(Extra::Immediate))
            .or(entry.invalidated().map(|key| Extra::Invalidate(key.0)))
            .unwrap_or(Extra::None),
        sender: (datagram && entry.source == Source::Receive).then_some(sender),
    }
}
