// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The link state of a device, and the reporting of fatal errors.

use crate::{
    event,
    port,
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

/// The state of one port's link.
struct Link {
    /// The link state that was last passed to [`Provider::set_running`].
    running: AtomicFlag,
    /// The number of times that the link has gone down.
    times_down: Atomic<u32>,
}

/// The state from which each port's state and its `LinkDownedCounter` are derived.
pub(crate) struct Health {
    links: [Link; port::MAX_PORTS],
    failed: AtomicFlag,
    /// Whether `IB_EVENT_DEVICE_FATAL` has been dispatched.
    reported: AtomicFlag,
    /// Wakes the device's [`RemovalJob`](crate::removal::RemovalJob).
    removal: Waker,
}

impl Health {
    pub(crate) fn new(removal: &Waker) -> Self {
        Self {
            links: core::array::from_fn(|_| Link {
                running: AtomicFlag::new(false),
                times_down: Atomic::new(0),
            }),
            failed: AtomicFlag::new(false),
            reported: AtomicFlag::new(false),
            removal: removal.clone(),
        }
    }

    fn link(&self, port: port::Number) -> &Link {
        &self.links[usize::from(port.index())]
    }

    pub(crate) fn set_running(&self, port: port::Number, running: bool) {
        if self.link(port).running.xchg(running, Relaxed) && !running {
            self.link(port).times_down.add(1, Relaxed);
        }
    }

    pub(crate) fn times_down(&self, port: port::Number) -> u32 {
        self.link(port).times_down.load(Relaxed)
    }

    pub(crate) fn is_port_active(&self, port: port::Number) -> bool {
        self.link(port).running.load(Relaxed) && !self.has_failed()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }
}

impl<T: Provider> Device<T> {
    /// Marks the device as permanently failed, takes its ports down, and dispatches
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
            // SAFETY: The device is registered, has these ports, and no event is about an object.
            unsafe {
                let (raw, first) = (self.as_raw(), port::Number::FIRST);
                event::broadcast(raw, first, bindings::ib_event_type_IB_EVENT_DEVICE_FATAL);
                for port in self.ports() {
                    event::broadcast(raw, port, bindings::ib_event_type_IB_EVENT_PORT_ERR);
                }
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
