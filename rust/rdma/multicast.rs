// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Multicast groups.

use crate::{
    device::QpObject,
    gid::Gid,
    prelude::*,
    qp::QueuePair,
    Provider, //
};

/// A queue pair that can receive a multicast group's datagrams.
///
/// Only datagram queue pairs and multicast addresses get here, and calls may overlap. The core
/// tells attachments apart by a LID too, which means nothing on Ethernet, so a queue pair may be
/// attached to a group many times. It is then detached as often before it is dropped.
pub trait Member<T: Provider>: QueuePair<T> {
    /// Attaches it to `group`.
    fn attach(&self, group: Gid, sleep: &MaySleep) -> Result;

    /// Undoes one attachment to `group`, and returns whether there was one.
    ///
    /// This cannot fail otherwise: the core would never destroy the queue pair.
    fn detach(&self, group: Gid, sleep: &MaySleep) -> bool;
}

/// # Safety
///
/// Only for the core to call, as `attach_mcast` of a `Device<T>`.
pub(crate) unsafe extern "C" fn attach_mcast<T: Provider<Qp: Member<T>>>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: The core passes a live queue pair of our device, and an address.
    let (qp, group) = unsafe { (&QpObject::<T>::get(raw).qp, Gid::read(group)) };
    to_errno(|| qp.attach(group, &MaySleep::claim()))
}

/// # Safety
///
/// Only for the core to call, as `detach_mcast` of a `Device<T>`.
pub(crate) unsafe extern "C" fn detach_mcast<T: Provider<Qp: Member<T>>>(
    raw: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    _lid: u16,
) -> c_int {
    // SAFETY: The core passes a live queue pair of our device, and an address.
    let (qp, group) = unsafe { (&QpObject::<T>::get(raw).qp, Gid::read(group)) };
    match qp.detach(group, &MaySleep::claim()) {
        true => 0,
        false => EINVAL.to_errno(),
    }
}
