// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The GID table, which the core fills from the network device's IP addresses.

use crate::{
    bindings,
    object::status,
    sync::MaySleep,
    Device,
    Provider, //
};
use kernel::{
    error::to_result,
    prelude::*, //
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

/// A device that keeps a copy of its port's GID table.
pub trait GidTable: Provider {
    /// Puts `gid`, which is on `vlan` if there is one, in the entry at `index`.
    fn add_gid(&self, index: u16, gid: Gid, vlan: Option<u16>, sleep: &MaySleep) -> Result;

    /// Clears the entry at `index`.
    fn remove_gid(&self, index: u16, sleep: &MaySleep);
}

/// # Safety
///
/// Only for the core to call, as `add_gid` of a `Device<T>`.
pub(crate) unsafe extern "C" fn add<T: GidTable>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes an entry of our device's table, and has the table locked.
    let (entry, device) = unsafe { (&*entry, Device::<T>::from_raw((*entry).device)) };
    status(|| {
        let mut vlan = 0;
        // SAFETY: The entry is valid, and so is the place for the one result that is asked for.
        to_result(unsafe {
            bindings::rdma_read_gid_l2_fields(entry, &mut vlan, core::ptr::null_mut())
        })?;
        let vlan = Some(vlan).filter(|vlan| *vlan != NO_VLAN);
        device.add_gid(
            entry.index,
            Gid::from_raw(&entry.gid),
            vlan,
            &MaySleep::claim(),
        )
    })
}

/// # Safety
///
/// Only for the core to call, as `del_gid` of a `Device<T>`.
pub(crate) unsafe extern "C" fn remove<T: GidTable>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core passes an entry of our device's table, and has the table locked.
    let (index, device) = unsafe { ((*entry).index, Device::<T>::from_raw((*entry).device)) };
    device.remove_gid(index, &MaySleep::claim());
    0
}
