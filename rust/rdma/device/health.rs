// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The link state of a device, and the reporting of fatal errors.

use crate::{
    event,
    prelude::*,
    Device,
    Provider, //
};
use kernel::sync::atomic::{
    Atomic,
    AtomicFlag,
    Relaxed, //
};
use kernel_ext::task::Waker;

/// The state from which the port's state and its `LinkDownedCounter` are derived.
pub(crate) struct Health {
    /// The link state that was last passed to [`Provider::set_running`].
    running: AtomicFlag,
    /// The number of times that the link has gone down.
    times_down: Atomic<u32>,
    failed: AtomicFlag,
    /// Whether `IB_EVENT_DEVICE_FATAL` has been dispatched.
    reported: AtomicFlag,
    /// Wakes the device's [`RemovalJob`](crate::removal::RemovalJob).
    removal: Waker,
}

impl Health {
    pub(crate) fn new(removal: &Waker) -> Self {
        Self {
            running: AtomicFlag::new(false),
            times_down: Atomic::new(0),
            failed: AtomicFlag::new(false),
            reported: AtomicFlag::new(false),
            removal: removal.clone(),
        }
    }

    pub(crate) fn set_running(&self, running: bool) {
        if self.running.xchg(running, Relaxed) && !running {
            self.times_down.add(1, Relaxed);
        }
    }

    pub(crate) fn times_down(&self) -> u32 {
        self.times_down.load(Relaxed)
    }

    pub(crate) fn is_port_active(&self) -> bool {
        self.running.load(Relaxed) && !self.has_failed()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }
}

impl<T: Provider> Device<T> {
    /// Marks the device as permanently failed, takes its port down, and dispatches
    /// `IB_EVENT_DEVICE_FATAL`.
    ///
    /// The event is dispatched once, by the first call that finds the device registered. Kernel
    /// consumers then drain their QPs, so the driver must still let a QP move to the error state,
    /// accept WRs, and flush them.
    ///
    /// If a process still has the device open five seconds later, the device is unregistered.
    pub fn report_failure(&self) {
        let health = &self.data().health;
        health.failed.store(true, Relaxed);
        self.if_registered(|| {
            if health.reported.xchg(true, Relaxed) {
                return;
            }
            // SAFETY: The device is registered, and neither event is about an object.
            unsafe {
                event::broadcast(self.as_raw(), bindings::ib_event_type_IB_EVENT_DEVICE_FATAL);
                event::broadcast(self.as_raw(), bindings::ib_event_type_IB_EVENT_PORT_ERR);
            }
            health.removal.wake();
        });
    }
}

/// Dispatches the port event for a change of the network device's state, unless the device has
/// failed.
///
/// # Safety
///
/// Must only be called by the RDMA core, as `report_port_event` of a `Device<T>`.
pub(crate) unsafe extern "C" fn report_port_event<T: Provider>(
    device: *mut bindings::ib_device,
    netdev: *mut bindings::net_device,
    _event: c_ulong,
) {
    // SAFETY: The core passes a `Device<T>`, which it keeps registered, and a valid network device.
    unsafe {
        if !Device::<T>::from_raw(device).data().health.has_failed() {
            bindings::ib_dispatch_port_state_event(device, netdev);
        }
    }
}
