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

mod binding;

pub use binding::Adapter;

use crate::{
    bindings,
    mmap::IoPage,
    registration::{
        Owner,
        Registration, //
    },
    removal::Removal,
    sync::MaySleep,
    task::{
        Deadline,
        Job,
        Runner,
        Scope,
        Task,
        Waker, //
    },
    Device,
    Provider, //
};
use kernel::{
    cpu::nr_cpu_ids,
    device::{
        Bound,
        Core, //
    },
    dma::{
        Device as _,
        DmaMask, //
    },
    irq,
    page::PAGE_SIZE,
    pci::{
        self,
        IrqType,
        IrqTypes,
        IrqVectorRegistration, //
    },
    prelude::*,
    static_lock_class, //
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

fn as_raw(pdev: &pci::Device<Bound>) -> *mut bindings::pci_dev {
    // `pci::Device` is a transparent wrapper around an `Opaque<pci_dev>`.
    core::ptr::from_ref(pdev).cast_mut().cast()
}

/// Stops the function from mastering the bus, after which memory that it was using may be freed.
///
/// It may be called in any context. The function raises no more interrupts either.
pub fn stop_dma(pdev: &pci::Device<Bound>) {
    // SAFETY: The device is valid, and bound to the caller.
    unsafe { bindings::pci_clear_master(as_raw(pdev)) }
}

/// The page at `offset` in a BAR, or `EINVAL` if the BAR has no such whole page.
pub fn bar_page(pdev: &pci::Device<Bound>, bar: u32, offset: usize) -> Result<IoPage<'_>> {
    // The other resources are a ROM and the BARs of virtual functions, which may be unassigned.
    if bar >= bindings::PCI_STD_NUM_BARS {
        return Err(EINVAL);
    }
    let (start, length) = (pdev.resource_start(bar)?, pdev.resource_len(bar)?);
    let (offset, size) = (u64::try_from(offset)?, u64::try_from(PAGE_SIZE)?);
    // An I/O port BAR is at most 256 bytes, so it has no whole page.
    if offset.checked_add(size).is_none_or(|end| end > length) || (start + offset) % size != 0 {
        return Err(EINVAL);
    }
    // INVARIANT: The page is aligned, and inside a BAR of the bound device.
    Ok(IoPage {
        address: start + offset,
        device: pdev.as_ref(),
    })
}

/// An enabled function, and a master of the bus.
struct Enabled<'bound>(&'bound pci::Device<Bound>);

impl Drop for Enabled<'_> {
    fn drop(&mut self) {
        // SAFETY: The device is valid, and this value stands for one enabling of it.
        unsafe { bindings::pci_disable_device(as_raw(self.0)) }
    }
}

struct Handler<'bound, T: Driver> {
    device: &'bound Device<T::Provider<'bound>>,
    vector: Vector,
}

impl<T: Driver> irq::Handler for Handler<'_, T> {
    fn handle(&self) -> irq::IrqReturn {
        T::interrupt(self.device, self.vector);
        irq::IrqReturn::Handled
    }
}

struct Monitor<'bound, T: Driver>(&'bound Device<T::Provider<'bound>>);

impl<T: Driver> Job for Monitor<'_, T> {
    fn run(&self, _: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        T::monitor(self.0, sleep)
    }
}

type Interrupt<'bound, T> = Pin<KBox<irq::Registration<'bound, Handler<'bound, T>>>>;

/// All that probe sets up. The fields are dropped in order, and each borrows from later ones.
struct Running<'bound, T: Driver> {
    _registration: Task<Removal<'bound, T::Provider<'bound>>>,
    _monitor: Task<Monitor<'bound, T>>,
    _interrupts: KVec<Interrupt<'bound, T>>,
    device: Owner<T::Provider<'bound>>,
    _scope: Scope,
    _vectors: Option<Vectors<'bound>>,
    _enabled: Enabled<'bound>,
}

/// MSI-X vectors that stay in place while their owner moves.
type Vectors<'bound> = kernel::sync::Arc<IrqVectorRegistration<'bound>>;

/// The control vector and up to `most` completion vectors, or none if `most` is zero.
fn allocate_vectors(pdev: &pci::Device<Bound>, most: u32) -> Result<Option<Vectors<'_>>> {
    if most == 0 {
        return Ok(None);
    }
    #[cfg(LINUX_7_2)]
    let pdev = pci::IrqVectorAllocator(pdev);
    let msix = IrqTypes::default().with(IrqType::MsiX);
    let vectors = pdev.alloc_irq_vectors(2, nr_cpu_ids().min(most).saturating_add(1), msix)?;
    Ok(Some(Vectors::new(vectors, GFP_KERNEL)?))
}

impl<'bound, T: Driver> Running<'bound, T> {
    /// Has each of `vectors` reach `device`.
    ///
    /// # Safety
    ///
    /// The result must not be leaked.
    unsafe fn interrupts(
        pdev: &pci::Device<Bound>,
        device: &'bound Device<T::Provider<'bound>>,
        vectors: &'bound IrqVectorRegistration<'bound>,
    ) -> Result<KVec<Interrupt<'bound, T>>> {
        let mut interrupts = KVec::with_capacity(vectors.len(), GFP_KERNEL)?;
        for index in 0..u32::try_from(vectors.len())? {
            let vector = index
                .checked_sub(1)
                .map_or(Vector::Control, Vector::Completion);
            let request = irq::IrqRequest::from(vectors.index(index.try_into()?)?);
            let line = request.irq();
            let handler = Ok(Handler { device, vector });
            let (flags, name) = (irq::Flags::TRIGGER_NONE, <T::Provider<'bound>>::NAME);
            // SAFETY: It is dropped with `interrupts`, which the caller does not leak.
            let interrupt = unsafe { irq::Registration::new(request, flags, name, handler) };
            interrupts.push(KBox::pin_init(interrupt, GFP_KERNEL)?, GFP_KERNEL)?;
            if let Vector::Completion(number) = vector {
                // SAFETY: The line is ours, and the device is valid. Failure costs only locality.
                unsafe {
                    bindings::irq_set_affinity_local(line, &raw mut (*as_raw(pdev)).dev, number)
                };
            }
        }
        Ok(interrupts)
    }

    /// # Safety
    ///
    /// The result must be dropped before the device is unbound.
    unsafe fn new(core: &'bound pci::Device<Core<'_>>) -> Result<Self> {
        let pdev: &'bound pci::Device<Bound> = core;
        core.enable_device_mem()?;
        let enabled = Enabled(pdev);
        // SAFETY: There is no provider yet, and one from before a reset has gone with its tasks. So
        // nothing allocates or maps memory for the device.
        unsafe {
            core.dma_set_mask_and_coherent(T::DMA_MASK)?;
            // Without this the DMA layer cuts huge pages into 64 KiB segments.
            core.dma_set_max_seg_size(u32::MAX);
        }
        core.set_master();

        let vectors = allocate_vectors(pdev, T::MAX_COMPLETION_VECTORS)?;
        let completions = u32::try_from(vectors.as_ref().map_or(1, |all| all.len() - 1))?;
        let scope = Scope::new()?;
        let runner = Runner::new(scope.roll(), static_lock_class!())?;
        let removal_runner = Runner::new(scope.roll(), static_lock_class!())?;
        let (waker, sleep) = (runner.waker().clone(), MaySleep::claim());
        let provider = T::probe(pdev, completions, &waker, &sleep)?;
        let owner = Owner::new(provider, completions, removal_runner.waker())?;

        // SAFETY: Neither moves with its owner. These references go only into `interrupts`,
        // `monitor` and `registration`, which are dropped before the owners: as later locals if
        // this function fails, and as earlier fields if it succeeds.
        let (device, all): (
            &'bound Device<_>,
            Option<&'bound IrqVectorRegistration<'bound>>,
        ) = unsafe {
            (
                &*core::ptr::from_ref(&*owner),
                vectors.as_deref().map(|all| &*core::ptr::from_ref(all)),
            )
        };
        let interrupts = match all {
            // SAFETY: The caller does not leak the result.
            Some(all) => unsafe { Self::interrupts(pdev, device, all) }?,
            None => KVec::new(),
        };
        T::interrupts_enabled(device);
        // SAFETY: It is dropped before `owner`, and the caller does not leak the result.
        let monitor = unsafe { Task::start(runner, KBox::pin(Monitor(device), GFP_KERNEL)?) };

        // SAFETY: The device is new, and the caller does not leak the result.
        let registration = unsafe { Registration::new(device, pdev.as_ref()) };
        let registration = registration.inspect_err(|error| {
            if *error == EPROBE_DEFER {
                let [a, b, c, d, e, f] = device.port().address;
                dev_info!(
                    pdev,
                    "waiting for a network device with the address \
                     {a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}\n"
                );
            }
        })?;
        let removal = KBox::pin_init(Removal::new(device, registration), GFP_KERNEL)?;
        // SAFETY: It is dropped before `owner`, and the caller does not leak the result.
        let registration = unsafe { Task::start(removal_runner, removal) };
        monitor.wake();
        Ok(Self {
            _registration: registration,
            _monitor: monitor,
            _interrupts: interrupts,
            device: owner,
            _scope: scope,
            _vectors: vectors,
            _enabled: enabled,
        })
    }
}

/// Declares a module that is one [`Driver`]. The arguments are those of [`module!`].
#[macro_export]
macro_rules! module_pci_driver {
    ($($argument:tt)*) => {
        ::kernel::module_driver!(<T>, $crate::pci::Adapter<T>, { $($argument)* });
    };
}
