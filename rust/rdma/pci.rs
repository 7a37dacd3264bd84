// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RDMA devices on PCI.
//!
//! Interrupt handlers and a registered device borrow from the bound PCI device, so leaking either
//! would let it run after unbinding. [`Adapter`] keeps both where a driver cannot reach them, and
//! with them the order of probe and removal:
//!
//! 1. The function is enabled, and gets its DMA mask and its MSI-X vectors.
//! 2. [`Driver::probe`] makes the provider.
//! 3. Interrupts start to reach [`Driver::interrupt`].
//! 4. [`Driver::interrupts_enabled`] runs.
//! 5. [`Driver::monitor`] starts to run.
//! 6. The device is paired with its network device, and registered.
//!
//! Removal undoes the steps in reverse. A reset of the function is a removal and a new probe.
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

/// An MSI-X vector's purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vector {
    /// Vector 0, for whatever is not a completion.
    Control,
    /// The completion vector with this number, which is one less than its MSI-X vector's.
    Completion(u32),
}

/// The driver of an RDMA device on PCI.
pub trait Driver: 'static {
    /// The device's state, which may borrow from the bound function.
    type Provider<'bound>: Provider + 'bound;

    /// The functions that it drives.
    const ID_TABLE: pci::IdTable<()>;
    /// The addresses that they can reach.
    const DMA_MASK: DmaMask;
    /// The most completion vectors that one has. It gets one for each CPU, up to this many.
    ///
    /// With zero it needs no interrupts, and consumers see one vector.
    const MAX_COMPLETION_VECTORS: u32;

    /// Starts a function that has `vectors` completion vectors. No interrupt is handled yet.
    ///
    /// `monitor` is the means to have [`Self::monitor`] run.
    fn probe<'bound>(
        pdev: &'bound pci::Device<Bound>,
        vectors: u32,
        monitor: &Waker,
        sleep: &MaySleep,
    ) -> Result<impl PinInit<Self::Provider<'bound>, Error>>;

    /// Called once interrupts are handled, for the driver to ask for its first.
    fn interrupts_enabled(_provider: &Self::Provider<'_>) {}

    /// Handles an interrupt, in hard interrupt context.
    fn interrupt(_device: &Device<Self::Provider<'_>>, _vector: Vector) {}

    /// Looks after the device, as a [`Job`], for longer than it has consumers.
    ///
    /// One run comes after its registration, for [`Device::report_failure`].
    fn monitor(device: &Device<Self::Provider<'_>>, sleep: &MaySleep) -> Option<Deadline>;

    /// Stops the function, because the machine is about to halt or to start another kernel.
    ///
    /// Its consumers are still there, and nothing is dropped.
    fn shut_down(provider: &Self::Provider<'_>);
}

/// The bus adapter that registers a [`Driver`] with the PCI core.
pub type Adapter<T> = kernel_ext::pci::Adapter<probe::Probe<T>>;

/// Declares a module that is one [`Driver`]. The arguments are those of [`module!`].
#[macro_export]
macro_rules! module_pci_driver {
    ($($argument:tt)*) => {
        ::kernel::module_driver!(<T>, $crate::pci::Adapter<T>, { $($argument)* });
    };
}
