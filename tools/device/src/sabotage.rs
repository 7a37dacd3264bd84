// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fault injection that a guest controls, to test its driver.
//! [`Config::sabotage`](crate::Config::sabotage) allows it.
//!
//! An order is a 32-bit write to [`SABOTAGE_REGISTER`] in PCI configuration space, which a guest
//! can reach with or without a driver. Its low byte says what to do, and the rest is an argument.

use ferrule_hw::cmd::Command;

/// The offset of the register that takes orders. It reads as the number of objects that the device
/// has and, in the top bit, whether a command is still to be refused.
pub const SABOTAGE_REGISTER: usize = 0xfc;
/// What [`SABOTAGE_REGISTER`] reads as after the order to close the vfio-user socket.
pub const HUNG_UP: u32 = u32::MAX;

/// How a device misbehaves. A reset does not change it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Behavior {
    #[default]
    Normal,
    /// The device refuses the command that comes after this many others.
    Refusing(u32),
    /// The device ignores writes to its registers and doorbells, and carries on with the work that
    /// it has.
    Stalled,
    /// The device has forgotten everything, ignores writes, and reads as all ones.
    Dead,
}

impl Behavior {
    pub(crate) fn ignores_writes(self) -> bool {
        matches!(self, Self::Stalled | Self::Dead)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sabotage {
    pub(crate) behavior: Behavior,
    /// The number of objects that have been created and not destroyed since the last reset.
    pub(crate) objects: u32,
    /// Whether QUERY_FIRMWARE has been seen. Drivers repeat it at any time as a heartbeat, so only
    /// the first counts as a command.
    firmware_known: bool,
}

impl Sabotage {
    pub(crate) fn after_reset(self) -> Self {
        Self {
            behavior: self.behavior,
            ..Self::default()
        }
    }

    /// Returns whether to refuse `command`.
    pub(crate) fn refuses(&mut self, command: &Command) -> bool {
        let heartbeat = matches!(command, Command::QueryFirmware(_))
            && std::mem::replace(&mut self.firmware_known, true);
        match self.behavior {
            Behavior::Refusing(others) if !heartbeat => {
                self.behavior =
                    (others.checked_sub(1)).map_or(Behavior::Normal, Behavior::Refusing);
                others == 0
            }
            _ => false,
        }
    }

    /// Counts the object that a successful command has created or destroyed.
    pub(crate) fn count(&mut self, command: &Command) {
        self.objects = self.objects.wrapping_add_signed(match command {
            Command::AllocDoorbells(_)
            | Command::AllocWindow(_)
            | Command::AttachGroup(_)
            | Command::CreateAh(_)
            | Command::CreateCq(_)
            | Command::CreateExtendedCq(_)
            | Command::CreateExtendedQp(_)
            | Command::CreateQp(_)
            | Command::CreateSrq(_)
            | Command::RegisterDeviceRegion(_)
            | Command::RegisterExtendedRegion(_)
            | Command::RegisterPagedRegion(_)
            | Command::RegisterRegion(_) => 1,
            Command::DeregisterRegion(_)
            | Command::DestroyAh(_)
            | Command::DestroyCq(_)
            | Command::DestroyQp(_)
            | Command::DestroySrq(_)
            | Command::DetachGroup(_)
            | Command::FreeDoorbells(_) => -1,
            _ => 0,
        });
    }
}
