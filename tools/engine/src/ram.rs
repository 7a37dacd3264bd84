// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A file of guest memory, whose pages may vanish under the adapter.
//!
//! QEMU's file may shrink, or its file system may run out of pages. Touching such a page raises
//! SIGBUS, which would end the adapter for every guest. So a handler puts private zeros in the
//! place of the whole file, which lets the access finish, and marks the file as lost.

#![allow(unsafe_code, reason = "a signal handler has no safe interface")]

use std::ffi::{c_int, c_void};
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use vm_memory::MmapRegion;

/// The addresses of a [`Ram`], and its mark.
type Guard = (Range<usize>, Arc<AtomicBool>);

/// One for each [`Ram`]. No thread touches guest memory while it has the lock.
static GUARDS: Mutex<Vec<Guard>> = Mutex::new(Vec::new());

fn guards() -> MutexGuard<'static, Vec<Guard>> {
    GUARDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A mapping whose loss harms only its guest.
#[derive(Debug)]
pub struct Ram {
    region: MmapRegion,
    lost: Arc<AtomicBool>,
}

impl Ram {
    /// Takes over a mapping, and guards it against SIGBUS.
    pub fn new(region: MmapRegion) -> Self {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(install);
        let (start, lost) = (region.as_ptr() as usize, Arc::default());
        guards().push((start..start + region.size(), Arc::clone(&lost)));
        Self { region, lost }
    }

    /// Returns whether a page has vanished. Using it further would only fill the adapter's memory.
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

fn install() {
    // SAFETY: Zeros are a valid `sigaction`, with an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = on_bus_error as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO;
    // SAFETY: The handler has the signature that `SA_SIGINFO` calls for.
    unsafe { libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) };
}

extern "C" fn on_bus_error(_: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: With this code the signal comes from a fault, and so has an address.
    let address = (info.si_code == libc::BUS_ADRERR).then(|| unsafe { info.si_addr() });
    if !address.is_some_and(|address| replace(address as usize)) {
        std::process::abort();
    }
}

/// Gives up the file that has `address`, and returns whether there was one.
fn replace(address: usize) -> bool {
    let guards = guards();
    let Some((range, lost)) = guards.iter().find(|(range, _)| range.contains(&address)) else {
        return false;
    };
    lost.store(true, Ordering::Relaxed);
    let rights = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: The range is one `Ram`'s, which cannot be unmapped while its guard is listed. It stays
    // readable and writable, and all its users expect its contents to change at any time.
    unsafe { mmap_anonymous(range.start as *mut c_void, range.len(), rights, flags) }.is_ok()
}
