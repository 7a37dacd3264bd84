// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ferrule: a driver for the Elastic RDMA Adapter, in RoCEv2 or iWARP mode.
//!
//! `ferrule_hw` has the adapter's layouts and `rdma` the kernel's side of each verb; a module here
//! joins the two for one kind of object.
//!
//! # Lock order
//!
//! 1. One mutex: a queue pair's attributes or groups, the ring of a queue that can be resized, a
//!    context's doorbell records, or the GIDs.
//! 2. An iWARP queue pair's connection, or a listener's handshakes: both mutexes.
//! 3. The mutex of the requests that await an answer.
//! 4. A completion queue.
//! 5. A send, receive or shared receive queue.
//! 6. The command queue, an event queue, a pool of numbers or the list of retained objects.
//!
//! All but the mutexes are spinlocks that turn interrupts off. No consumer's callback runs under
//! any of them.

#![forbid(unsafe_code)]

mod adapter;
mod ah;
mod cm;
mod command;
mod context;
mod cq;
mod device;
mod doorbells;
mod event;
mod live;
mod monitor;
mod mr;
mod mw;
mod number;
mod pd;
mod placement;
mod qp;
mod records;
mod registers;
mod ring;
mod srq;
mod timeout;
mod translation;
mod user_ring;
mod work;

use device::Ferrule;
use ferrule_hw::regs;
use kernel::{
    device::Bound,
    dma::DmaMask,
    pci,
    prelude::*, //
};
use kernel_ext::{
    sync::MaySleep,
    task::{
        Deadline,
        Waker, //
    }, //
};
use rdma::pci::Vector;

rdma::module_pci_driver! {
    type: Driver,
    name: "ferrule",
    authors: ["The Ferrule developers"],
    description: "Elastic RDMA Adapter driver in Rust",
    license: "Dual MIT/GPL",
    params: {
        mpa_crc: bool {
            default: true,
            description: "Ask for CRC32c on iWARP connections (default: true)",
        },
    },
}

kernel::pci_device_table!(
    PCI_TABLE,
    (),
    [(
        pci::DeviceId::from_id(pci::Vendor::ALIBABA, regs::DEVICE_ID as u32),
        ()
    )]
);

struct Driver;

impl rdma::pci::Driver for Driver {
    type Provider<'bound> = Ferrule<'bound>;

    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;
    const DMA_MASK: DmaMask = DmaMask::new::<64>();
    const MAX_COMPLETION_VECTORS: u32 = regs::MSIX_VECTORS - 1;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Bound>,
        vectors: u32,
        monitor: &Waker,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Ferrule<'bound>, Error>> {
        Ferrule::new(pdev, vectors, monitor, sleep).map(Ok)
    }

    fn interrupts_enabled(device: &Ferrule<'_>) {
        device.adapter.collect_replies();
    }

    fn interrupt(device: &rdma::Device<Ferrule<'_>>, vector: Vector) {
        event::handle(device, vector);
    }

    fn monitor(device: &rdma::Device<Ferrule<'_>>, sleep: &MaySleep) -> Option<Deadline> {
        monitor::run(device, sleep)
    }

    fn shut_down(device: &Ferrule<'_>) {
        device.adapter.stop();
    }
}
