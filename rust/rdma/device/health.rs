// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether a device works: its link, and a failure from which it does not recover.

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

pub(crate) struct Health {
    /// What the driver was last told by [`Provider::set_running`].
    running: AtomicFlag,
    /// How often it has stopped running.
    times_down: Atomic<u32>,
    failed: AtomicFlag,
    /// Consumers have been told.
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
    /// Takes the port down for good, and tells consumers that the device has failed.
    ///
    /// They hear of it once, from the first call that finds the device registered. Kernel consumers
    /// go on to drain their queue pairs, so the driver must still let them move to the error state,
    /// take requests, and flush them.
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

/// Has the core report a change of the network device's state, unless the port is down for good.
///
/// # Safety
///
/// Only for the core to call, as `report_port_event` of a `Device<T>`.
pub(crate) unsafe extern "C" fn report_port_event<T: Provider>(
    device: *mut bindings::ib_device,
    netdev: *mut bindings::net_device,
    _event: c_ulong,
) {
    // SAFETY: The core passes our device, which it keeps registered, and a valid network device.
    unsafe {
        if !Device::<T>::from_raw(device).data().health.has_failed() {
            bindings::ib_dispatch_port_state_event(device, netdev);
        }
    }
}
