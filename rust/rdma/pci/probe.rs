// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Probe and removal of an RDMA device on PCI.

use super::{
    Driver,
    Vector, //
};
use crate::{
    prelude::*,
    registration::{
        OwnedDevice,
        Registration, //
    },
    removal::RemovalJob,
    Device,
    Provider, //
};
use core::marker::PhantomData;
use kernel::{
    cpu::nr_cpu_ids,
    device::{
        Bound,
        Core, //
    },
    dma::Device as _,
    irq,
    pci::{
        self,
        IrqType,
        IrqTypes,
        IrqVectorRegistration, //
    },
    static_lock_class, //
};
use kernel_ext::{
    pci::Enabled,
    task::{
        Deadline,
        Job,
        Runner,
        Scope,
        Task,
        Waker, //
    }, //
};

/// The handler of one MSI-X vector.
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

/// The job that calls [`Driver::monitor`].
struct Monitor<'bound, T: Driver>(&'bound Device<T::Provider<'bound>>);

impl<T: Driver> Job for Monitor<'_, T> {
    fn run(&self, _: &Waker, sleep: &MaySleep) -> Option<Deadline> {
        T::monitor(self.0, sleep)
    }
}

type Interrupt<'bound, T> = Pin<KBox<irq::Registration<'bound, Handler<'bound, T>>>>;

/// Everything that probe sets up. Fields are dropped in declaration order, and may borrow only from
/// later fields.
pub struct Running<'bound, T: Driver> {
    _registration: Task<RemovalJob<'bound, T::Provider<'bound>>>,
    _monitor: Task<Monitor<'bound, T>>,
    _interrupts: KVec<Interrupt<'bound, T>>,
    device: OwnedDevice<T::Provider<'bound>>,
    _scope: Scope,
    _vectors: Option<Vectors<'bound>>,
    _enabled: Enabled<'bound>,
}

/// The MSI-X vectors, on the heap so that they keep their address when [`Running`] moves.
type Vectors<'bound> = kernel::sync::Arc<IrqVectorRegistration<'bound>>;

/// Allocates the control vector and up to `max` completion vectors, or nothing if `max` is zero.
fn allocate_vectors(pdev: &pci::Device<Bound>, max: u32) -> Result<Option<Vectors<'_>>> {
    if max == 0 {
        return Ok(None);
    }
    #[cfg(LINUX_7_2)]
    let pdev = pci::IrqVectorAllocator(pdev);
    let msix = IrqTypes::default().with(IrqType::MsiX);
    let vectors = pdev.alloc_irq_vectors(2, nr_cpu_ids().min(max).saturating_add(1), msix)?;
    Ok(Some(Vectors::new(vectors, GFP_KERNEL)?))
}

impl<'bound, T: Driver> Running<'bound, T> {
    /// Registers an interrupt handler for each of `vectors`.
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
            let irq_number = request.irq();
            let handler = Ok(Handler { device, vector });
            let (flags, name) = (irq::Flags::TRIGGER_NONE, <T::Provider<'bound>>::NAME);
            // SAFETY: The registration is dropped with `interrupts`, which the caller does not
            // leak.
            let interrupt = unsafe { irq::Registration::new(request, flags, name, handler) };
            interrupts.push(KBox::pin_init(interrupt, GFP_KERNEL)?, GFP_KERNEL)?;
            if let Vector::Completion(number) = vector {
                // A failure is ignored, because it costs only locality.
                // SAFETY: This driver owns the interrupt, and the device is valid.
                unsafe {
                    bindings::irq_set_affinity_local(irq_number, raw_device(pdev.as_ref()), number)
                };
            }
        }
        Ok(interrupts)
    }
}

/// The implementation of probe and shutdown for the RDMA driver `T`.
pub struct Probe<T>(PhantomData<T>);

impl<T: Driver> kernel_ext::pci::Driver for Probe<T> {
    type Data<'bound> = Running<'bound, T>;

    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn shutdown(running: &Running<'_, T>) {
        T::shut_down(&running.device);
    }

    unsafe fn probe<'bound>(core: &'bound pci::Device<Core<'_>>) -> Result<Running<'bound, T>> {
        let pdev: &'bound pci::Device<Bound> = core;
        let enabled = Enabled::new(core)?;
        // SAFETY: There is no driver data yet, and any from before a reset has been dropped with
        // its tasks. Nothing can therefore allocate or map DMA memory for the device.
        unsafe {
            core.dma_set_mask_and_coherent(T::DMA_MASK)?;
            // With the default limit, the DMA layer splits huge pages into 64 KiB segments.
            core.dma_set_max_seg_size(u32::MAX);
        }
        core.set_master();

        let vectors = allocate_vectors(pdev, T::MAX_COMPLETION_VECTORS)?;
        let completions = u32::try_from(vectors.as_ref().map_or(1, |all| all.len() - 1))?;
        // SAFETY: The scope is dropped with the result, so before the device is unbound.
        let scope = unsafe { Scope::new() }?;
        let runner = Runner::new(scope.refcount(), static_lock_class!())?;
        let removal_runner = Runner::new(scope.refcount(), static_lock_class!())?;
        let (waker, sleep) = (runner.waker().clone(), MaySleep::check());
        let provider = T::probe(pdev, completions, &waker, &sleep)?;
        let owner = OwnedDevice::new(provider, completions, removal_runner.waker())?;

        // SAFETY: The device and the vectors are on the heap, so they do not move with their
        // owners. These references go only into `interrupts`, `monitor` and `registration`, which
        // are dropped before the owners: as later locals if this function fails, and as earlier
        // fields if it succeeds.
        let (device, all): (&'bound Device<_>, Option<&'bound _>) = unsafe {
            let all = vectors.as_deref().map(|all| &*core::ptr::from_ref(all));
            (&*core::ptr::from_ref(&*owner), all)
        };
        let interrupts = match all {
            // SAFETY: The caller does not leak the result.
            Some(all) => unsafe { Running::<T>::interrupts(pdev, device, all) }?,
            None => KVec::new(),
        };
        T::interrupts_enabled(device);
        // SAFETY: The task is dropped before `owner`, and the caller does not leak the result.
        let monitor = unsafe { Task::start(runner, KBox::pin(Monitor(device), GFP_KERNEL)?) };

        // SAFETY: The device is new, and the caller does not leak the result.
        let registration = unsafe { Registration::new(device, pdev.as_ref()) };
        let registration = registration.inspect_err(|error| {
            if *error == EPROBE_DEFER {
                let unpaired = device.ports().find(|port| device.netdev(*port).is_none());
                let [a, b, c, d, e, f] = device.port(unpaired.unwrap_or_default()).mac;
                dev_info!(
                    pdev,
                    "waiting for a network device with the address \
                     {a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}\n"
                );
            }
        })?;
        let removal = KBox::pin_init(RemovalJob::new(device, registration), GFP_KERNEL)?;
        // SAFETY: The task is dropped before `owner`, and the caller does not leak the result.
        let registration = unsafe { Task::start(removal_runner, removal) };
        monitor.wake();
        Ok(Running {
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
