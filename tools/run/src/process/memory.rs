// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading and writing the private memory of another process.
//!
//! `/proc/PID/mem` is the quicker way for a few bytes, and `process_vm_readv` for many. The first
//! also works where seccomp, Yama or a PID namespace rules out the second, because the process has
//! opened the file itself. It stays tied to the address space that it was opened for.

#![allow(
    unsafe_code,
    reason = "copying between processes has no safe interface"
)]

use std::ffi::c_void;
use std::fs::File;
use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ferrule_device::{ForeignMemory, WordOperation};
use ferrule_preload_abi::{Atomic, AtomicError, Mailbox};
use ferrule_transport::AccessError;
use libc::iovec;
use rustix::io::Errno;

/// The longest copy that goes through `/proc/PID/mem`.
const SHORT_COPY: usize = 2048;
/// The longest copy that one thread makes. A longer one is halved, and another thread takes the
/// second half if it gets a CPU in time.
const LONG_COPY: usize = 256 << 10;

/// The address space of a process that has started a session.
#[derive(Debug)]
pub(crate) struct Memory {
    pid: libc::pid_t,
    /// Whether `process_vm_readv` and `process_vm_writev` may work.
    is_traceable: AtomicBool,
    /// The address of the mailbox in the process; see [`Mailbox::address`].
    canary: u64,
    mailbox: Mailbox,
    /// Whether the latest atomic operation has found the process stopped.
    was_stopped: AtomicBool,
    file: File,
    status: File,
}

fn remote(address: u64, length: usize) -> iovec {
    let address = usize::try_from(address).unwrap_or(usize::MAX);
    local(ptr::without_provenance_mut(address), length)
}

fn local(iov_base: *mut c_void, iov_len: usize) -> iovec {
    iovec { iov_base, iov_len }
}

/// Returns the result of a copy of `length` bytes through `/proc/PID/mem`.
fn outcome(copied: Option<usize>, length: usize) -> Result<(), AccessError> {
    match copied {
        _ if length == 0 || copied == Some(length) => Ok(()),
        Some(0) => Err(AccessError::Abandoned),
        _ => Err(AccessError::Unreachable),
    }
}

impl Memory {
    /// Takes what [`ferrule_preload_abi::Request::Hello`] carries. `pid` is zero if the process is
    /// outside this PID namespace.
    pub(crate) fn new(pid: libc::pid_t, canary: u64, files: Vec<OwnedFd>) -> Result<Self, Errno> {
        let [mailbox, file, status] = files.try_into().map_err(|_| Errno::NFILE)?;
        Ok(Self {
            pid,
            is_traceable: AtomicBool::new(pid != 0),
            canary,
            mailbox: Mailbox::map(mailbox, 0)?,
            was_stopped: AtomicBool::new(false),
            file: file.into(),
            status: status.into(),
        })
    }

    /// Calls `copy` if a copy of `length` bytes should go by process ID, and returns whether that has
    /// copied them all, after the canary.
    fn copy_by_pid(&self, length: usize, copy: impl FnOnce() -> isize) -> bool {
        if length <= SHORT_COPY || !self.is_traceable.load(Relaxed) {
            return false;
        }
        let copied = usize::try_from(copy());
        let error = Errno::from_io_error(&std::io::Error::last_os_error());
        if copied.is_err() && matches!(error, Some(Errno::PERM | Errno::NOSYS | Errno::SRCH)) {
            self.is_traceable.store(false, Relaxed);
        }
        copied == Ok(length + 1)
    }

    /// Returns whether a signal or a debugger has stopped the process.
    fn is_stopped(&self) -> bool {
        let mut line = [0; 64];
        let length = self.status.read_at(&mut line, 0).unwrap_or(0);
        // The state follows the name, which is in parentheses and has at most 15 bytes.
        let fields = line[..length].rsplit(|byte| *byte == b')').next();
        matches!(fields, Some([b' ', b'T' | b't', ..]))
    }
}

impl ForeignMemory for Memory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), AccessError> {
        let (length, mut canary) = (bytes.len(), 0u8);
        if length > LONG_COPY {
            let (first, second) = bytes.split_at_mut(length.div_ceil(2));
            let middle = address.wrapping_add(first.len() as u64);
            let (a, b) =
                rayon_core::join(|| self.read(address, first), || self.read(middle, second));
            return a.and(b);
        }
        let from = [remote(self.canary, 1), remote(address, length)];
        let to = [
            local((&raw mut canary).cast(), 1),
            local(bytes.as_mut_ptr().cast(), length),
        ];
        let copy = || {
            // SAFETY: Each list has two entries, and the local ones describe memory that is borrowed
            // mutably.
            unsafe { libc::process_vm_readv(self.pid, to.as_ptr(), 2, from.as_ptr(), 2, 0) }
        };
        match self.copy_by_pid(length, copy) {
            true => Ok(()),
            false => outcome(self.file.read_at(bytes, address).ok(), length),
        }
    }

    fn write(&self, address: u64, parts @ [body, last]: [&[u8]; 2]) -> Result<(), AccessError> {
        let length = body.len() + last.len();
        if body.len() > LONG_COPY {
            let (first, second) = body.split_at(body.len().div_ceil(2));
            let write =
                |offset: usize, part| self.write(address.wrapping_add(offset as u64), [part, &[]]);
            let (a, b) = rayon_core::join(|| write(0, first), || write(first.len(), second));
            return a.and(b).and_then(|()| write(body.len(), last));
        }
        if length == 0 {
            return Ok(());
        }
        let from = [&[0], body, last].map(|it| local(it.as_ptr().cast_mut().cast(), it.len()));
        let to = [remote(self.canary, 1), remote(address, length)];
        let copy = || {
            // SAFETY: The lists have three and two entries, and the local ones describe slices, which
            // are only read.
            unsafe { libc::process_vm_writev(self.pid, from.as_ptr(), 3, to.as_ptr(), 2, 0) }
        };
        match self.copy_by_pid(length, copy) {
            true => Ok(()),
            false => {
                let written = rustix::io::pwritev(&self.file, &parts.map(IoSlice::new), address);
                outcome(written.ok(), length)
            }
        }
    }

    fn atomic(&self, address: u64, operation: WordOperation) -> Result<u64, AccessError> {
        let (atomic, operands) = match operation {
            WordOperation::Add(value) => (Atomic::Add, [value, 0]),
            WordOperation::CompareSwap(compare, swap) => (Atomic::CompareSwap, [compare, swap]),
            WordOperation::Max(value) => (Atomic::Max, [value, 0]),
            WordOperation::Min(value) => (Atomic::Min, [value, 0]),
            WordOperation::Swap(value) => (Atomic::Swap, [value, 0]),
        };
        let is_alive = || self.read(self.canary, &mut [0]).is_ok();
        let is_running = || is_alive() && !self.is_stopped();
        // Looking at the process costs more than an answer, but less than waiting for one in vain.
        while !self.was_stopped.load(Relaxed) || !self.is_stopped() {
            self.was_stopped.store(false, Relaxed);
            match self.mailbox.request(address, atomic, operands, is_running) {
                Ok(original) => return Ok(original),
                Err(_) if !is_alive() => return Err(AccessError::Abandoned),
                Err(AtomicError::Withdrawn) => self.was_stopped.store(true, Relaxed),
                Err(_) => return Err(AccessError::Unreachable),
            }
        }
        // No thread of the process runs, so two copies are as good as one instruction, unless it is
        // continued between them.
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        let word = AtomicU64::new(u64::from_ne_bytes(bytes));
        let original = operation.apply(&word);
        self.write(address, [&word.into_inner().to_ne_bytes(), &[]])?;
        Ok(original)
    }
}
