// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI core's callbacks: probe, removal, reset and shutdown.

use crate::bindings;
use core::{
    cell::UnsafeCell,
    marker::PhantomData, //
};
use kernel::{
    device::{
        Core,
        CoreInternal, //
    },
    driver,
    pci,
    prelude::*,
    types::Opaque, //
};

/// A PCI driver that handles function-level resets and shutdown, for which [`pci::Driver`] has no
/// callbacks.
///
/// A reset drops the driver's data, and then probes the PCI device again.
pub trait Driver: 'static {
    /// The driver's data for one PCI device, which may borrow from that device while it is bound.
    type Data<'bound>: Send + 'bound;

    /// The IDs of the PCI devices that the driver binds to.
    const ID_TABLE: pci::IdTable<()>;

    /// Starts a PCI device, when it is bound and after each reset.
    ///
    /// # Safety
    ///
    /// The result must be dropped before the device is unbound, and before the next call.
    unsafe fn probe<'bound>(pdev: &'bound pci::Device<Core<'_>>) -> Result<Self::Data<'bound>>;

    /// Quiesces a PCI device before the machine halts or starts another kernel.
    fn shutdown(data: &Self::Data<'_>);
}

/// The driver data of a bound PCI device. It is `None` during a reset, and if the probe after a
/// reset failed.
///
/// # Invariants
///
/// Only the holder of the device lock accesses the cell.
pub struct DriverData<'bound, T: Driver>(UnsafeCell<Option<T::Data<'bound>>>);

impl<T: Driver> DriverData<'_, T> {
    /// Runs `action` on the driver data of a PCI device.
    ///
    /// # Safety
    ///
    /// `raw` must be bound to `Inner<T>`, and the caller must hold its device lock. `action` must
    /// not leak the data.
    unsafe fn with(
        raw: *mut bindings::pci_dev,
        action: impl for<'bound> FnOnce(&'bound pci::Device<Core<'_>>, &mut Option<T::Data<'bound>>),
    ) {
        // SAFETY: `pci::Device` is a transparent wrapper, and the `Core` context means that the
        // device lock is held. Probe stored a `DriverData`, to which the lock gives exclusive
        // access.
        unsafe {
            let pdev = &*raw.cast::<pci::Device<CoreInternal<'_>>>();
            let binding = pdev.as_ref().drvdata_borrow::<DriverData<'_, T>>();
            action(pdev, &mut *binding.0.get());
        }
    }
}

/// The [`pci::Driver`] for `T`. It is private because a caller of `probe` could leak the result.
struct Inner<T>(PhantomData<T>);

impl<T: Driver> pci::Driver for Inner<T> {
    type IdInfo = ();
    type Data<'bound> = DriverData<'bound, T>;

    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        #[cfg(not(LINUX_7_2))] _info: Option<&'bound ()>,
        #[cfg(LINUX_7_2)] _info: &'bound (),
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        // SAFETY: Only the driver core calls this, and it drops the result when it unbinds.
        unsafe { T::probe(pdev) }.map(|data| DriverData(UnsafeCell::new(Some(data))))
    }
}

impl<T: Driver> Inner<T> {
    const ERROR_HANDLERS: &'static bindings::pci_error_handlers = &bindings::pci_error_handlers {
        reset_prepare: Some(Self::reset_prepare),
        reset_done: Some(Self::reset_done),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// Must only be called by the PCI core, as `reset_prepare`.
    unsafe extern "C" fn reset_prepare(raw: *mut bindings::pci_dev) {
        // SAFETY: The PCI core passes a device that is bound to this driver, and holds the device
        // lock.
        unsafe { DriverData::<T>::with(raw, |_, state| *state = None) }
    }

    /// # Safety
    ///
    /// Must only be called by the PCI core, as `reset_done`.
    unsafe extern "C" fn reset_done(raw: *mut bindings::pci_dev) {
        // SAFETY: The PCI core passes a device that is bound to this driver, and holds the device
        // lock. The old data is dropped before the probe, and the driver core drops the new data on
        // unbind.
        unsafe {
            DriverData::<T>::with(raw, |pdev, state| {
                *state = None;
                match T::probe(pdev) {
                    Ok(data) => *state = Some(data),
                    Err(error) => dev_err!(pdev, "cannot start after a reset: {error:?}\n"),
                }
            });
        }
    }

    /// # Safety
    ///
    /// Must only be called by the PCI core, as `shutdown`.
    unsafe extern "C" fn shutdown(raw: *mut bindings::pci_dev) {
        // SAFETY: The PCI core passes a device that is bound to this driver, and holds the device
        // lock.
        unsafe {
            DriverData::<T>::with(raw, |_, state| {
                if let Some(data) = state {
                    T::shutdown(data);
                }
            });
        }
    }
}

/// Registers a [`Driver`] with the PCI core.
pub struct Adapter<T>(PhantomData<T>);

// SAFETY: The layout is that of `pci::Adapter<Inner<T>>`, to which this type delegates.
unsafe impl<T: Driver> driver::DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = DriverData<'bound, T>;

    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<Inner<T>>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both functions delegate to those of `pci::Adapter<Inner<T>>`.
unsafe impl<T: Driver> driver::RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The driver is not registered yet, so its fields may be set. The inner `register`
        // has the same safety requirements as this function.
        unsafe {
            (*driver.get()).shutdown = Some(Inner::<T>::shutdown);
            (*driver.get()).err_handler = Inner::<T>::ERROR_HANDLERS;
            pci::Adapter::<Inner<T>>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The callee has the same safety requirements as this function.
        unsafe { pci::Adapter::<Inner<T>>::unregister(driver) }
    }
}
