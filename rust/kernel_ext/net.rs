// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Network devices, network namespaces and the netdevice notifier chain.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    container_of,
    error::to_result,
    prelude::*,
    sync::aref::AlwaysRefCounted,
    types::Opaque, //
};

/// A network device.
///
/// Corresponds to the C `struct net_device`.
///
/// # Invariants
///
/// The `struct net_device` is valid, and is reference-counted by `dev_hold` and `dev_put`.
#[doc(alias = "net_device")]
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: `dev_hold` keeps a network device valid until the matching `dev_put`.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::dev_hold(self.as_raw()) }
    }

    unsafe fn dec_ref(netdev: NonNull<Self>) {
        // SAFETY: The caller gives up a reference that it owns, and `Self` is transparent.
        unsafe { bindings::dev_put(netdev.cast().as_ptr()) }
    }
}

impl NetDevice {
    /// Returns a pointer to the C structure.
    pub fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Returns the MTU, in bytes.
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_mtu(self.as_raw()) }
    }

    /// Returns the interface index.
    pub(crate) fn ifindex(&self) -> c_int {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_ifindex(self.as_raw()) }
    }

    /// Returns the permanent MAC address, or `None` for a software device, which has no parent.
    ///
    /// The owner of a network namespace can create a software device with any address, so such an
    /// address does not identify hardware.
    pub fn hardware_mac(&self) -> Option<[u8; 6]> {
        // SAFETY: The device is valid. The helper returns null or its `perm_addr`, which has room
        // for any kind of address.
        unsafe {
            bindings::netdev_hardware_addr(self.as_raw())
                .cast::<[u8; 6]>()
                .as_ref()
        }
        .copied()
    }

    /// Returns the device's network namespace, unless that namespace is being destroyed.
    pub(crate) fn namespace(&self) -> Option<Namespace> {
        // SAFETY: The device is valid, by the type invariant.
        // INVARIANT: The helper takes a reference for its caller.
        NonNull::new(unsafe { bindings::netdev_get_net(self.as_raw()) }).map(Namespace)
    }

    /// Returns true if the device is in the state `NETREG_REGISTERED`.
    pub fn is_registered(&self) -> bool {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_is_registered(self.as_raw()) }
    }

    /// Returns true if the device is up and has a carrier.
    pub fn is_running(&self) -> bool {
        // SAFETY: The device is valid, by the type invariant.
        unsafe { bindings::netdev_is_running(self.as_raw()) }
    }
}

/// A counted reference to a network namespace.
///
/// Corresponds to a pointer to the C `struct net`.
///
/// # Invariants
///
/// The pointer is valid, and this value holds one reference to it.
pub(crate) struct Namespace(NonNull<bindings::net>);

// SAFETY: The reference may be dropped on any thread.
unsafe impl Send for Namespace {}

// SAFETY: The network core locks what it changes in a namespace.
unsafe impl Sync for Namespace {}

impl Namespace {
    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.as_ptr()
    }

    /// Returns true if the current task is a kernel thread, or a process in this namespace.
    pub(crate) fn admits_current(&self) -> bool {
        // SAFETY: Both helpers only read the current task.
        unsafe { bindings::current_is_kthread() || bindings::current_is_in_net(self.as_raw()) }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: This value owns one reference, by the type invariant, and drops it here.
        unsafe { bindings::put_net(self.as_raw()) }
    }
}

/// A change to a network device.
///
/// Corresponds to a subset of the C `enum netdev_cmd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The device was added to a namespace (`NETDEV_REGISTER`).
    Register,
    /// The device is being removed, or moved to another namespace (`NETDEV_UNREGISTER`).
    Unregister,
    /// The MTU has changed (`NETDEV_CHANGEMTU`).
    ChangeMtu,
    /// The link state may have changed (`NETDEV_UP`, `NETDEV_DOWN` or `NETDEV_CHANGE`).
    ChangeLink,
}

/// An entry in the netdevice notifier chain. Dropping it unregisters the entry.
///
/// Corresponds to a C `struct notifier_block` given to `register_netdevice_notifier`.
///
/// # Invariants
///
/// `block` is registered.
#[doc(alias = "register_netdevice_notifier")]
#[pin_data(PinnedDrop)]
pub struct Notifier<'a, T> {
    context: &'a T,
    handler: fn(&T, &NetDevice, Event),
    #[pin]
    block: Opaque<bindings::notifier_block>,
}

// SAFETY: A notifier may be unregistered on any thread, and `T` is `Sync`.
unsafe impl<T: Sync> Send for Notifier<'_, T> {}

impl<'a, T: Sync> Notifier<'a, T> {
    /// Registers `handler`, which runs with the RTNL lock held, before those of lower `priority`.
    ///
    /// Registration replays [`Event::Register`] for every network device that already exists.
    ///
    /// # Safety
    ///
    /// The notifier must be dropped before `'a` ends, and before the module is unloaded.
    pub unsafe fn new(
        context: &'a T,
        handler: fn(&T, &NetDevice, Event),
        priority: c_int,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            context,
            handler,
            block <- Opaque::try_ffi_init(|block: *mut bindings::notifier_block| {
                // SAFETY: `block` is pinned and valid for writes. The callback uses only `context`
                // and `handler`, which are initialised.
                // INVARIANT: The initialiser fails unless this call registers the block.
                to_result(unsafe {
                    block.write(bindings::notifier_block {
                        notifier_call: Some(Self::callback),
                        priority,
                        ..Default::default()
                    });
                    bindings::register_netdevice_notifier(block)
                })
            }),
        })
    }

    /// # Safety
    ///
    /// Must only be called by the netdevice notifier chain, on the block of a `Notifier`.
    unsafe extern "C" fn callback(
        block: *mut bindings::notifier_block,
        command: c_ulong,
        info: *mut c_void,
    ) -> c_int {
        let event = match command as u32 {
            bindings::netdev_cmd_NETDEV_REGISTER => Event::Register,
            bindings::netdev_cmd_NETDEV_UNREGISTER => Event::Unregister,
            bindings::netdev_cmd_NETDEV_CHANGEMTU => Event::ChangeMtu,
            bindings::netdev_cmd_NETDEV_UP
            | bindings::netdev_cmd_NETDEV_DOWN
            | bindings::netdev_cmd_NETDEV_CHANGE => Event::ChangeLink,
            _ => return bindings::NOTIFY_DONE as c_int,
        };
        // SAFETY: `block` is a field of a `Notifier` whose other fields are initialised. `info`
        // names a network device that is valid during the call, and `NetDevice` is transparent.
        unsafe {
            let this = container_of!(Opaque::cast_from(block), Self, block);
            let netdev = &*bindings::netdev_notifier_info_to_dev(info).cast();
            ((*this).handler)((*this).context, netdev, event);
        }
        bindings::NOTIFY_DONE as c_int
    }
}

#[pinned_drop]
impl<T> PinnedDrop for Notifier<'_, T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: The block is registered, by the type invariant.
        unsafe { bindings::unregister_netdevice_notifier(self.block.get()) };
    }
}
