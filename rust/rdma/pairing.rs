// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pairing of each port of a device with the network device that has its MAC address.
//!
//! A port's state, MTU and iWARP GID follow the paired network device. The RDMA core itself
//! dispatches `IB_EVENT_PORT_ACTIVE` and `IB_EVENT_PORT_ERR`.

use crate::{
    gid,
    port,
    prelude::*,
    Device,
    Provider, //
};
use core::ptr;
use kernel_ext::net::{
    Event,
    NetDevice,
    Notifier, //
};

/// The notifier that keeps a device paired.
pub(crate) type Pairing<'a, T> = Pin<KBox<Notifier<'a, Device<T>>>>;

/// Pairs `device` with its network devices, or fails with `EPROBE_DEFER` if one is missing.
///
/// # Safety
///
/// The result must be dropped before the borrow of `device` ends.
pub(crate) unsafe fn pair<T: Provider>(device: &Device<T>) -> Result<Pairing<'_, T>> {
    // Priority 1 runs before the core's notifier, so the core's port events find the new state.
    // SAFETY: The caller drops the notifier in time.
    let pairing = KBox::pin_init(unsafe { Notifier::new(device, handle, 1) }, GFP_KERNEL)?;
    if device.ports().any(|port| device.netdev(port).is_none()) {
        return Err(EPROBE_DEFER);
    }
    Ok(pairing)
}

/// Handles one event of any network device. The RTNL lock serialises the calls.
fn handle<T: Provider>(device: &Device<T>, netdev: &NetDevice, event: Event) {
    for port in device.ports() {
        handle_for_port(device, port, netdev, event);
    }
}

fn handle_for_port<T: Provider>(
    device: &Device<T>,
    port: port::Number,
    netdev: &NetDevice,
    event: Event,
) {
    let (paired, mac) = (device.netdev(port), device.port(port).mac);
    let is_ours = paired.as_deref().is_some_and(|own| ptr::eq(own, netdev));
    let new = match event {
        Event::Register if paired.is_none() && netdev.hardware_mac() == Some(mac) => {
            netdev.as_raw()
        }
        // A move to another namespace raises the same event, but the device stays registered.
        Event::Unregister if is_ours && !netdev.is_registered() => {
            // An iWARP GID holds a reference to the network device, and the core can clear the GID
            // only while the port is paired. The event repeats every second until the last
            // reference is dropped, so a later event unpairs the port.
            if gid::refresh_iwarp(device) {
                return;
            }
            ptr::null_mut()
        }
        Event::ChangeMtu if is_ours => netdev.as_raw(),
        Event::ChangeLink if is_ours => return update_link(device, port),
        _ => return,
    };
    // The call can fail only for lack of memory on the first pairing, and `pair` then defers.
    // SAFETY: The device is valid, and `new` is null or a valid network device.
    unsafe { bindings::ib_device_set_netdev(device.as_raw(), new, port.get()) };
    if let Some(netdev) = device.netdev(port) {
        device.set_mtu(port, netdev.mtu(), &MaySleep::check());
        if !is_ours {
            gid::refresh_iwarp(device);
            update_link(device, port);
        }
    }
}

/// Starts or stops a port's traffic to match the network device, then publishes the port state.
///
/// The state is read from the network device and not taken from the event. Unregistering the
/// notifier replays `NETDEV_DOWN`, at a time when consumers must still reach their peers.
fn update_link<T: Provider>(device: &Device<T>, port: port::Number) {
    let running = device
        .netdev(port)
        .is_some_and(|netdev| netdev.is_running());
    T::set_running(device, port, running, &MaySleep::check());
    device.data().health.set_running(port, running);
}
