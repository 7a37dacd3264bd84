// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RDMA devices on PCI.
//!
//! Interrupt handlers and a registered device borrow from the bound PCI device, so if either were
//! leaked it could run after unbinding. [`Adapter`] owns both, out of the driver's reach, and fixes
//! the order of probe:
//!
//! 1. The PCI device is enabled, its DMA mask is set, and its MSI-X vectors are allocated.
//! 2. [`Driver::probe`] creates the driver's data for the device.
//! 3. The interrupt handlers, which call [`Driver::interrupt`], are registered.
//! 4. [`Driver::interrupts_enabled`] runs.
//! 5. [`Driver::monitor`] starts to run.
//! 6. The device is paired with its network device, and registered with the RDMA core.
//!
//! Removal undoes these steps in reverse order. A function-level reset is a removal followed by a
//! probe.
//!
//! A module declares its driver with [`module_pci_driver!`](crate::module_pci_driver).

mod probe;

use crate::{
    prelude::*,
    Device,
    Provider, //
};
use kernel::{
    device::Bound,
    dma::DmaMask,
    pci, //
};
use kernel_ext::task::{
    Deadline,
    Waker, //
};

/// The purpose of an MSI-X vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vector {
    /// MSI-X vector 0, for command completions and asynchronous events.
    Control,
    /// The completion vector with this number. Its MSI-X vector is the number plus one.
    Completion(u32),
}

/// The driver of an RDMA device on PCI.
///
/// # Examples
///
/// ```
/// use kernel::{device::Bound, dma::DmaMask, pci};
/// use kernel_ext::{
///     sync::MaySleep,
///     task::{Deadline, Waker},
/// };
/// use rdma::{pci::Vector, Device, Provider};
/// # trait Hardware: Provider + 'static {
/// #     const IDS: pci::IdTable<()>;
/// #     fn start(pdev: &pci::Device<Bound>, vectors: u32, sleep: &MaySleep) -> Result<Self>;
/// #     fn next_cqn(&self, vector: u32) -> Option<u32>;
/// #     fn has_failed(&self) -> bool;
/// #     fn stop(&self);
/// # }
///
/// struct NicDriver<Nic>(Nic);
///
/// impl<Nic: Hardware> rdma::pci::Driver for NicDriver<Nic> {
///     type Provider<'bound> = Nic;
///
///     const ID_TABLE: pci::IdTable<()> = Nic::IDS;
///     const DMA_MASK: DmaMask = DmaMask::new::<64>();
///     const MAX_COMPLETION_VECTORS: u32 = 8;
///
///     fn probe<'bound>(
///         pdev: &'bound pci::Device<Bound>,
///         vectors: u32,
///         _: &Waker,
///         sleep: &MaySleep,
///     ) -> Result<impl PinInit<Nic, Error>> {
///         Ok(Nic::start(pdev, vectors, sleep))
///     }
///
///     fn interrupt(device: &Device<Nic>, vector: Vector) {
///         if let Vector::Completion(vector) = vector {
///             let cqns = core::iter::from_fn(|| device.next_cqn(vector));
///             cqns.filter_map(|cqn| device.cq(cqn)).for_each(|cq| cq.notify());
///         }
///     }
///
///     fn monitor(device: &Device<Nic>, _: &MaySleep) -> Option<Deadline> {
///         if device.has_failed() {
///             device.report_failure();
///         }
///         Some(Deadline::after(kernel::time::Delta::from_secs(1)))
///     }
///
///     fn shut_down(nic: &Nic) {
///         nic.stop();
///     }
/// }
/// ```
pub trait Driver: 'static {
    /// The driver's data for the RDMA device, which may borrow from the bound PCI device.
    type Provider<'bound>: Provider + 'bound;

    /// The IDs of the PCI devices that the driver binds to.
    const ID_TABLE: pci::IdTable<()>;
    /// The DMA addresses that the device can reach.
    const DMA_MASK: DmaMask;
    /// The maximum number of completion vectors. A device gets one for each CPU, up to this limit.
    ///
    /// If it is zero, no interrupts are allocated, and consumers see one completion vector.
    const MAX_COMPLETION_VECTORS: u32;

    /// Initialises a PCI device that has `vectors` completion vectors. Interrupts are not handled
    /// yet.
    ///
    /// The waker `monitor` schedules [`Self::monitor`].
    fn probe<'bound>(
        pdev: &'bound pci::Device<Bound>,
        vectors: u32,
        monitor: &Waker,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Self::Provider<'bound>, Error>>;

    /// Called once the interrupt handlers are registered, so that the driver can arm its event
    /// queues.
    fn interrupts_enabled(_provider: &Self::Provider<'_>) {}

    /// Handles an interrupt, in hard interrupt context.
    fn interrupt(_device: &Device<Self::Provider<'_>>, _vector: Vector) {}

    /// Does the device's background work, as a [`Job`](kernel_ext::task::Job). It runs from before
    /// the device is registered until after it is unregistered.
    ///
    /// One run follows registration, so that [`Device::report_failure`] can report an earlier
    /// failure.
    fn monitor(device: &Device<Self::Provider<'_>>, sleep: &MaySleep) -> Option<Deadline>;

    /// Quiesces the PCI device, because the machine is about to halt or to start another kernel.
    ///
    /// The RDMA device stays registered, its consumers remain, and nothing is dropped.
    fn shut_down(provider: &Self::Provider<'_>);
}

/// The bus adapter that registers a [`Driver`] with the PCI core.
pub type Adapter<T> = kernel_ext::pci::Adapter<probe::Probe<T>>;

/// Declares a module that consists of one [`Driver`]. The arguments are those of [`module!`].
#[macro_export]
macro_rules! module_pci_driver {
    ($($argument:tt)*) => {
        ::kernel::module_driver!(<T>, $crate::pci::Adapter<T>, { $($argument)* });
    };
}
