// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Calls to the user-space driver of `ferrule-run`, and the memory that is shared with it.

use super::Mapping;
use crate::errno::{self, EINVAL, ENOMEM, Errno, Result};
use ferrule_hw::abi::{CALL_IOCTL, Call, CallKind};
use std::{
    ffi::c_int,
    fs::File,
    os::fd::{AsRawFd, FromRawFd},
    process,
};

/// The user-space driver of a context that has been granted `FEATURE_USER_DRIVER`.
#[derive(Clone, Copy)]
pub(crate) struct UserDriver {
    /// The context's command file descriptor.
    pub(crate) cmd_fd: c_int,
}

impl UserDriver {
    /// Makes a call, and returns the `value` that the driver leaves in it. Preserves `errno`.
    fn call(self, kind: CallKind, address: u64, value: u64, fd: u32) -> Result<u64> {
        let call = Call {
            kind,
            address,
            value,
            fd,
        };
        let mut words = call.encode().map(u64::to_le);
        errno::preserve(|| {
            loop {
                // This must be the C library's function, which `ferrule-run` interposes.
                // SAFETY: The request accesses one `Call`, for which `words` is valid.
                match unsafe { libc::ioctl(self.cmd_fd, CALL_IOCTL.into(), words.as_mut_ptr()) } {
                    0.. => return Ok(Call::decode(&words.map(u64::from_le))?.value),
                    _ if Errno::last() == Errno(libc::EINTR) => {}
                    _ => return Err(Errno::last()),
                }
            }
        })
    }

    /// Writes `value` to the doorbell register at `address`.
    ///
    /// A failure is ignored, like a write to an adapter that has been removed. The function is
    /// marked cold so that the write to a mapped register stays in line.
    #[cold]
    #[inline(never)]
    pub(super) fn ring(self, address: u64, value: u64) {
        let _ = self.call(CallKind::Doorbell, address, value, 0);
    }

    /// Reads the timestamp clock.
    pub(super) fn clock(self) -> Result<u64> {
        self.call(CallKind::Clock, 0, 0, 0)
    }
}

/// Creates a memfd of `length` zeroed bytes, which cannot shrink.
fn sealed_memfd(length: u64) -> Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // glibc has had a function for this system call only since 2.27.
    // SAFETY: The name is a C string, and the call accesses no other memory.
    let fd = unsafe { libc::syscall(libc::SYS_memfd_create, c"ferrule-queue".as_ptr(), flags) };
    let Ok(fd @ 0..) = c_int::try_from(fd) else {
        return Err(Errno::last());
    };
    // SAFETY: The descriptor has just been opened, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(length).map_err(|_| ENOMEM)?;
    // SAFETY: `F_ADD_SEALS` takes an integer, and accesses no memory.
    match unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) } {
        0 => Ok(file),
        _ => Err(Errno::last()),
    }
}

/// A mapping of a memfd that the driver maps too. It holds no file descriptor.
///
/// After `fork`, the parent and the child map the same pages. It must not be dropped after its
/// context has been closed, because the number of the command file descriptor may have been reused.
pub(super) struct SharedMapping {
    pub(super) mapping: Mapping,
    driver: UserDriver,
    /// The ID of the process that shared the mapping.
    creator: u32,
}

impl SharedMapping {
    /// Maps `length` zeroed bytes, and announces them to `driver`.
    pub(super) fn new(length: usize, driver: UserDriver) -> Result<Self> {
        let file = sealed_memfd(length as u64)?;
        let mapping = Mapping::new(length, Some((file.as_raw_fd(), 0)))?;
        let fd = file.as_raw_fd().try_into().map_err(|_| EINVAL)?;
        let address = mapping.start.expose_provenance() as u64;
        driver.call(CallKind::Share, address, length as u64, fd)?;
        Ok(Self {
            mapping,
            driver,
            creator: process::id(),
        })
    }

    /// Returns true if this process got the mapping through `fork`.
    pub(super) fn is_inherited(&self) -> bool {
        self.creator != process::id()
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        // The creator's mapping, which is the one that was announced, outlives a child's copy.
        if !self.is_inherited() {
            let address = self.mapping.start.addr() as u64;
            let _ = self.driver.call(CallKind::Unshare, address, 0, 0);
        }
    }
}
