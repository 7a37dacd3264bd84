// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The accesses that a host makes to a device.

use std::fs::File;

use crate::address_space::Mapping;

/// An access to one device. Only `Read` and `Sabotage` have a result.
#[derive(Debug)]
pub enum Request {
    /// Reads 8 bytes at this offset in the register BAR.
    Read(usize),
    /// Writes 4 bytes at this offset in the register BAR.
    Write32(usize, u32),
    /// Writes 8 bytes at this offset in the register BAR.
    Write64(usize, u64),
    /// Makes memory reachable at this DMA address.
    Map(u64, Mapping),
    /// Makes the range with this DMA address and this length unreachable.
    Unmap(u64, u64),
    /// Sets or removes the eventfd that raises this MSI-X vector.
    SetEventfd(usize, Option<File>),
    /// Turns bus mastering on or off.
    BusMaster(bool),
    /// Reads the sabotage register, after writing the order to it if there is one.
    Sabotage(Option<u32>),
    /// Resets the device and forgets its memory and its eventfds, because the guest has gone.
    Disconnect,
}
