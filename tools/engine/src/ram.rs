// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guest memory that is mapped from a file, and the SIGBUS handler that guards it.
//!
//! QEMU's memory file may be truncated, or its file system may run out of space. Touching an
//! affected page raises SIGBUS, which would kill the adapter for every guest. The handler therefore
//! replaces the whole mapping with private zero pages, so that the access can finish, and marks the
//! mapping as lost.

#![allow(unsafe_code, reason = "a signal handler has no safe interface")]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use vm_memory::MmapRegion;

/// The end address and the `lost` flag of each [`Ram`], by its start address.
type Guards = BTreeMap<usize, (usize, Arc<AtomicBool>)>;

/// The signal handler may take this lock, because no thread touches guest memory while it holds the
/// lock.
static GUARDS: Mutex<Guards> = Mutex::new(BTreeMap::new());

fn guards() -> MutexGuard<'static, Guards> {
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
        guards().insert(start, (start + region.size(), Arc::clone(&lost)));
        Self { region, lost }
    }

    /// Maps the first `length` bytes of a file, without keeping the file open.
    pub fn map_file(file: impl AsFd, length: usize) -> io::Result<Self> {
        let region = MmapRegion::new(length).map_err(io::Error::other)?;
        let (protection, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::SHARED | MapFlags::FIXED,
        );
        // SAFETY: This replaces only the new mapping, to which nothing refers yet.
        unsafe { mmap(region.as_ptr().cast(), length, protection, flags, file, 0) }?;
        Ok(Self::new(region))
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
        guards().remove(&(self.region.as_ptr() as usize));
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
    let nearest = guards.range(..=address).next_back();
    let Some((&start, (end, lost))) = nearest.filter(|(_, (end, _))| address < *end) else {
        return false;
    };
    lost.store(true, Ordering::Relaxed);
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: The range belongs to one `Ram`, which cannot be unmapped while its guard is listed.
    // The range stays readable and writable, and all its users expect its contents to change at any
    // time.
    unsafe { mmap_anonymous(start as *mut c_void, end - start, protection, flags) }.is_ok()
}
