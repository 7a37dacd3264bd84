// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory that is mapped from a file, and the SIGBUS handler that guards it.
//!
//! QEMU's memory file may be truncated, or its file system may run out of space. Touching an
//! affected page raises SIGBUS, which would kill the adapter for every guest. The handler therefore
//! replaces the whole mapping with private zero pages, so that the access can finish, and marks the
//! mapping as lost.

#![allow(unsafe_code, reason = "a signal handler has no safe interface")]

use std::ffi::{c_int, c_void};
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use vm_memory::MmapRegion;

/// The address range of a [`Ram`], and its `lost` flag.
type Guard = (Range<usize>, Arc<AtomicBool>);

/// The guard of each [`Ram`]. The signal handler may take this lock, because no thread touches
/// guest memory while it holds the lock.
static GUARDS: Mutex<Vec<Guard>> = Mutex::new(Vec::new());

fn guards() -> MutexGuard<'static, Vec<Guard>> {
    GUARDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A mapping of guest memory. If its backing pages disappear, only that guest is affected.
#[derive(Debug)]
pub struct Ram {
    region: MmapRegion,
    lost: Arc<AtomicBool>,
}

impl Ram {
    /// Takes ownership of a mapping. The first call installs a SIGBUS handler for the whole
    /// process.
    pub fn new(region: MmapRegion) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(install_handler);
        let (start, lost) = (region.as_ptr() as usize, Arc::default());
        guards().push((start..start + region.size(), Arc::clone(&lost)));
        Self { region, lost }
    }

    /// Returns whether a SIGBUS has replaced the mapping. A lost mapping must not be used, because
    /// writes to it would only consume the adapter's own memory.
    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }
}

impl Deref for Ram {
    type Target = MmapRegion;

    fn deref(&self) -> &MmapRegion {
        &self.region
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        guards().retain(|(_, lost)| !Arc::ptr_eq(lost, &self.lost));
    }
}

fn install_handler() {
    // SAFETY: Zeros are a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = on_bus_error as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO;
    // SAFETY: The handler has the signature that `SA_SIGINFO` calls for.
    unsafe { libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) };
}

extern "C" fn on_bus_error(_: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: A signal with the code `BUS_ADRERR` comes from a fault, and so has an address.
    let address = (info.si_code == libc::BUS_ADRERR).then(|| unsafe { info.si_addr() });
    if !address.is_some_and(|address| replace_with_zeros(address as usize)) {
        std::process::abort();
    }
}

/// Replaces the mapping that contains `address` with zero pages. Returns false if no [`Ram`]
/// contains that address, or if the replacement fails.
fn replace_with_zeros(address: usize) -> bool {
    let guards = guards();
    let Some((range, lost)) = guards.iter().find(|(range, _)| range.contains(&address)) else {
        return false;
    };
    lost.store(true, Ordering::Relaxed);
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: The range belongs to one `Ram`, which cannot be unmapped while its guard is listed.
    // The range stays readable and writable, and all its users expect its contents to change at any
    // time.
    unsafe { mmap_anonymous(range.start as *mut c_void, range.len(), protection, flags) }.is_ok()
}
