// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI configuration space: a PCI Express endpoint with MSI-X and function-level reset.

use ferrule_device::REGISTER_BAR_SIZE;
use ferrule_hw::extended::PciCapability;
use ferrule_hw::regs::{DEVICE_ID, MSIX_BAR, MSIX_VECTORS, REGISTER_BAR, VENDOR_ID};

pub(crate) const CONFIG_SIZE: usize = 4096;
pub(crate) const MSIX_BAR_SIZE: usize = 4096;

const IDS: usize = 0x00;
const COMMAND: usize = 0x04;
const CLASS: usize = 0x08;
const CACHE_LINE: usize = 0x0c;
const BARS: usize = 0x10;
const SUBSYSTEM_IDS: usize = 0x2c;
const CAPABILITIES: usize = 0x34;
const MSIX: u8 = 0x40;
const EXPRESS: u8 = 0x50;
const EXTENSIONS: u8 = 0x90;
const DEVICE_CONTROL: usize = EXPRESS as usize + 8;

const COMMAND_MEMORY: u32 = 1 << 1;
const COMMAND_MASTER: u32 = 1 << 2;
const COMMAND_NO_INTX: u32 = 1 << 10;
const STATUS_CAPABILITIES: u32 = 1 << 20;
/// The class code for "other network controller", and revision 1.
const CLASS_AND_REVISION: u32 = 0x0280_0001;
const BAR_64_BIT: u32 = 0b100;
const MSIX_ID: u32 = 0x11;
const MSIX_MASK_AND_ENABLE: u32 = 0b11 << 30;
const MSIX_PENDING_OFFSET: u32 = 0x800;
const EXPRESS_ID: u32 = 0x10;
const EXPRESS_V2_ENDPOINT: u32 = 2 << 16;
const DEVCAP_FLR: u32 = 1 << 28;
const DEVCTL_INITIATE_FLR: u32 = 1 << 15;

/// The bytes of the configuration space, and a mask of the bits that software may write.
pub(crate) struct ConfigSpace {
    bytes: [u8; CONFIG_SIZE],
    writable: [u8; CONFIG_SIZE],
}

impl ConfigSpace {
    /// Creates the configuration space in its reset state. A device with extensions has a
    /// vendor-specific capability that announces them.
    pub(crate) fn new(capability: Option<PciCapability>) -> Self {
        let mut space = Self {
            bytes: [0; CONFIG_SIZE],
            writable: [0; CONFIG_SIZE],
        };
        let ids = (u32::from(DEVICE_ID) << 16) | u32::from(VENDOR_ID);
        space.define(IDS, ids, 0);
        space.define(
            COMMAND,
            STATUS_CAPABILITIES,
            COMMAND_MEMORY | COMMAND_MASTER | COMMAND_NO_INTX,
        );
        space.define(CLASS, CLASS_AND_REVISION, 0);
        space.define(CACHE_LINE, 0, 0xff);
        for (bar, size) in [(REGISTER_BAR, REGISTER_BAR_SIZE), (MSIX_BAR, MSIX_BAR_SIZE)] {
            let offset = BARS + 4 * bar as usize;
            space.define(offset, BAR_64_BIT, u32::MAX << size.ilog2());
            space.define(offset + 4, 0, u32::MAX);
        }
        space.define(SUBSYSTEM_IDS, ids, 0);
        space.define(CAPABILITIES, MSIX.into(), 0);

        let msix = usize::from(MSIX);
        let header = MSIX_ID | (u32::from(EXPRESS) << 8) | ((MSIX_VECTORS - 1) << 16);
        space.define(msix, header, MSIX_MASK_AND_ENABLE);
        space.define(msix + 4, MSIX_BAR, 0);
        space.define(msix + 8, MSIX_PENDING_OFFSET | MSIX_BAR, 0);

        let express = usize::from(EXPRESS);
        let next = capability.map_or(0, |_| u32::from(EXTENSIONS));
        space.define(express, EXPRESS_ID | (next << 8) | EXPRESS_V2_ENDPOINT, 0);
        space.define(express + 4, DEVCAP_FLR, 0);
        space.define(DEVICE_CONTROL, 0, 0xffff);

        let registers = capability.iter().flat_map(PciCapability::encode);
        for (offset, value) in (usize::from(EXTENSIONS)..).step_by(4).zip(registers) {
            space.define(offset, value, 0);
        }
        space
    }

    /// Sets the reset value and the writable bits of a 32-bit register.
    fn define(&mut self, offset: usize, value: u32, writable: u32) {
        self.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
    }

    fn is_set(&self, offset: usize, bit: u32) -> bool {
        u32::from_le_bytes(std::array::from_fn(|byte| self.bytes[offset + byte])) & bit != 0
    }

    pub(crate) fn read(&self, offset: usize, data: &mut [u8]) {
        for (target, byte) in data.iter_mut().zip(self.bytes.iter().skip(offset)) {
            *target = *byte;
        }
    }

    pub(crate) fn write(&mut self, offset: usize, data: &[u8]) {
        let targets = self.bytes.iter_mut().zip(&self.writable).skip(offset);
        for ((target, writable), byte) in targets.zip(data) {
            *target = (*target & !writable) | (byte & writable);
        }
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.is_set(COMMAND, COMMAND_MASTER)
    }

    /// Returns whether software has initiated a function-level reset.
    pub(crate) fn wants_reset(&self) -> bool {
        self.is_set(DEVICE_CONTROL, DEVCTL_INITIATE_FLR)
    }
}
