// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requests that an engine's owner can make to a device, on behalf of its guest.

use std::fs::File;
use std::sync::Arc;

use ferrule_device::ForeignMemory;

use crate::address_space::Mapping;

/// A request to one device. The result is zero, except for `Read` and `Sabotage`.
#[derive(Debug)]
pub enum Request {
    /// Reads 8 bytes at this offset in the register BAR.
    Read(usize),
    /// Writes 4 bytes at this offset in the register BAR.
    Write32(usize, u32),
    /// Writes 8 bytes at this offset in the register BAR.
    Write64(usize, u64),
    /// Maps host memory at this DMA address.
    Map(u64, Mapping),
    /// Places, at this DMA address, this many virtual addresses of a process, from zero.
    MapForeign(u64, u64, Arc<dyn ForeignMemory>),
    /// Unmaps the range with this DMA address and length.
    Unmap(u64, u64),
    /// Sets or removes the eventfd that raises this MSI-X vector.
    SetEventfd(usize, Option<File>),
    /// Turns bus mastering on or off.
    BusMaster(bool),
    /// Writes the given order, if any, to the sabotage register, and then reads that register.
    Sabotage(Option<u32>),
    /// Resets the device and drops its DMA mappings and eventfds, because the guest has
    /// disconnected.
    Disconnect,
}
