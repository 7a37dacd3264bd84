// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI core's callbacks: probe, removal, reset and shutdown.

use super::{
    Driver,
    Running, //
};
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

/// What a bound function has: nothing during a reset, or after one from which it did not start.
///
/// Only the holder of the device's lock uses it.
pub struct Binding<'bound, T: Driver>(UnsafeCell<Option<Running<'bound, T>>>);

impl<T: Driver> Binding<'_, T> {
    /// Runs `action` on a function's state.
    ///
    /// # Safety
    ///
    /// `raw` must be bound to `Glue<T>`, and the caller must hold its lock. `action` must not leak
    /// the state.
    unsafe fn with(
        raw: *mut bindings::pci_dev,
        action: impl for<'bound> FnOnce(&'bound pci::Device<Core<'_>>, &mut Option<Running<'bound, T>>),
    ) {
        // SAFETY: `pci::Device` is a transparent wrapper, and the lock is what its context stands
        // for. Probe stored a `Binding`, to which the lock gives the only access.
        unsafe {
            let pdev = &*raw.cast::<pci::Device<CoreInternal<'_>>>();
            let binding = pdev.as_ref().drvdata_borrow::<Binding<'_, T>>();
            action(pdev, &mut *binding.0.get());
        }
    }
}

/// The PCI driver for `T`. It is private, because whoever called `probe` could leak the result.
struct Glue<T>(PhantomData<T>);

impl<T: Driver> pci::Driver for Glue<T> {
    type IdInfo = ();
    type Data<'bound> = Binding<'bound, T>;

    const ID_TABLE: pci::IdTable<()> = T::ID_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        #[cfg(not(LINUX_7_2))] _info: Option<&'bound ()>,
        #[cfg(LINUX_7_2)] _info: &'bound (),
    ) -> impl PinInit<Self::Data<'bound>, Error> + 'bound {
        // SAFETY: Only the driver core calls this, and it drops the result when it unbinds.
        unsafe { Running::new(pdev) }.map(|running| Binding(UnsafeCell::new(Some(running))))
    }
}

impl<T: Driver> Glue<T> {
    const ERROR_HANDLERS: &'static bindings::pci_error_handlers = &bindings::pci_error_handlers {
        reset_prepare: Some(Self::prepare_reset),
        reset_done: Some(Self::finish_reset),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// Only for the PCI core to call, as `reset_prepare`.
    unsafe extern "C" fn prepare_reset(raw: *mut bindings::pci_dev) {
        // SAFETY: The core passes a function that is bound to this driver, and holds its lock.
        unsafe { Binding::<T>::with(raw, |_, state| *state = None) }
    }

    /// # Safety
    ///
    /// Only for the PCI core to call, as `reset_done`.
    unsafe extern "C" fn finish_reset(raw: *mut bindings::pci_dev) {
        // SAFETY: The core passes a function that is bound to this driver, and holds its lock. It
        // drops the binding, and so the new state, when it unbinds.
        unsafe {
            Binding::<T>::with(raw, |pdev, state| {
                *state = None;
                match Running::new(pdev) {
                    Ok(running) => *state = Some(running),
                    Err(error) => dev_err!(pdev, "cannot start after a reset: {error:?}\n"),
                }
            });
        }
    }

    /// # Safety
    ///
    /// Only for the PCI core to call, as `shutdown`.
    unsafe extern "C" fn shut_down(raw: *mut bindings::pci_dev) {
        // SAFETY: The core passes a function that is bound to this driver, and holds its lock.
        unsafe {
            Binding::<T>::with(raw, |_, state| {
                if let Some(running) = state {
                    T::shut_down(&running.device);
                }
            });
        }
    }
}

/// Registers a [`Driver`] with the PCI core.
pub struct Adapter<T>(PhantomData<T>);

// SAFETY: This is the layout of `pci::Adapter<Glue<T>>`, to which all else is handed.
unsafe impl<T: Driver> driver::DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = Binding<'bound, T>;

    const DEVICE_DRIVER_OFFSET: usize = pci::Adapter::<Glue<T>>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both functions end in those of `pci::Adapter<Glue<T>>`.
unsafe impl<T: Driver> driver::RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The driver is not registered yet, so its fields may be set. The requirements of
        // the call are the same.
        unsafe {
            (*driver.get()).shutdown = Some(Glue::<T>::shut_down);
            (*driver.get()).err_handler = Glue::<T>::ERROR_HANDLERS;
            pci::Adapter::<Glue<T>>::register(driver, name, module)
        }
    }

    unsafe fn unregister(driver: &Opaque<bindings::pci_driver>) {
        // SAFETY: The requirements are the same.
        unsafe { pci::Adapter::<Glue<T>>::unregister(driver) }
    }
}
