// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GID table. For RoCEv2 the core fills it from the network device's IP addresses. For iWARP
//! its one entry is the Ethernet address.

use crate::{
    event,
    port::PORT,
    prelude::*,
    Device,
    Provider, //
};

/// What the core gives as the VLAN of an address that is on none.
const NO_VLAN: u16 = 0xffff;

/// A port's address: an IPv6 address, or an IPv4-mapped one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// # Safety
    ///
    /// `raw` must be valid for reads. It need not be aligned: the core casts arrays of bytes.
    pub(crate) unsafe fn read(raw: *const bindings::ib_gid) -> Self {
        // SAFETY: It is readable, and every member of the union is 16 plain bytes.
        Self(unsafe { raw.cast::<[u8; 16]>().read() })
    }

    pub(crate) fn from_raw(raw: &bindings::ib_gid) -> Self {
        // SAFETY: A reference is valid for reads.
        unsafe { Self::read(raw) }
    }

    pub(crate) fn write_to(self, raw: &mut bindings::ib_gid) {
        // SAFETY: Every member of the union is 16 plain bytes.
        unsafe { core::ptr::from_mut(raw).cast::<[u8; 16]>().write(self.0) }
    }
}

/// An entry of the GID table. It corresponds to the C `struct ib_gid_attr`.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its index in the table.
    pub index: u16,
    /// The GID.
    pub gid: Gid,
    /// The VLAN that its network device is on, if any.
    pub vlan: Option<u16>,
    /// The MAC address of its network device. That of a macvlan, for one, is not the port's.
    pub mac: [u8; 6],
}

/// A device that keeps a copy of its port's GID table.
pub trait GidTable: Provider {
    /// Adds an entry, at an index that is free.
    fn add_gid(&self, entry: &Entry, sleep: &MaySleep) -> Result;

    /// Clears the entry at `index`.
    fn remove_gid(&self, index: u16, sleep: &MaySleep);
}

/// # Safety
///
/// Only for the core to call, as `add_gid` of a `Device<T>`.
pub(crate) unsafe extern "C" fn add_gid<T: GidTable>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes an entry of our device's table, and has the table locked.
    let (entry, device) = unsafe { (&*entry, Device::<T>::from_raw((*entry).device)) };
    to_errno(|| {
        let (mut vlan, mut mac) = (0, [0; 6]);
        // SAFETY: The entry is valid, and so are the places for the results.
        to_result(unsafe {
            bindings::rdma_read_gid_l2_fields(entry, &mut vlan, mac.as_mut_ptr())
        })?;
        let entry = Entry {
            index: entry.index,
            gid: Gid::from_raw(&entry.gid),
            vlan: Some(vlan).filter(|vlan| *vlan != NO_VLAN),
            mac,
        };
        device.add_gid(&entry, &MaySleep::claim())
    })
}

/// # Safety
///
/// Only for the core to call, as `del_gid` of a `Device<T>`.
pub(crate) unsafe extern "C" fn del_gid<T: GidTable>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes an entry of our device's table, and has the table locked.
    let (index, device) = unsafe { ((*entry).index, Device::<T>::from_raw((*entry).device)) };
    device.remove_gid(index, &MaySleep::claim());
    0
}

/// # Safety
///
/// Only for the core to call, as `query_gid` of a `Device<T>`.
pub(crate) unsafe extern "C" fn query_gid<T: Provider>(
    device: *mut bindings::ib_device,
    _port: u32,
    _index: c_int,
    out: *mut bindings::ib_gid,
) -> c_int {
    // SAFETY: The core passes our device, and a place that only this call uses.
    let (device, out) = unsafe { (Device::<T>::from_raw(device), &mut *out) };
    let mut gid = Gid::default();
    // The core's entry holds the network device, and only a GID of zero clears it.
    if device.netdev().is_some_and(|netdev| netdev.is_registered()) {
        gid.0[..6].copy_from_slice(&device.port().mac);
    }
    gid.write_to(out);
    0
}

/// Has the core ask again, soon, for the GID of an iWARP device. Returns whether it has one now.
pub(crate) fn refresh_iwarp<T: Provider>(device: &Device<T>) -> bool {
    let raw = device.as_raw();
    // SAFETY: The device is registered, so it has a table. A GID is bytes, so zero is valid.
    let refresh = || unsafe {
        let present = bindings::rdma_query_gid(raw, PORT, 0, &mut core::mem::zeroed()) == 0;
        event::broadcast(raw, bindings::ib_event_type_IB_EVENT_GID_CHANGE);
        present
    };
    device.is_iwarp() && device.if_registered(refresh) == Some(true)
}
