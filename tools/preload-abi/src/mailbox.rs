// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The shared page through which the fabric has a process do atomic operations.
//!
//! An RDMA atomic must be atomic against the process's CPUs too, and no system call does that to
//! another process's private memory. A thread of the process therefore executes it.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::thread::futex::{self, Flags, Timespec};

/// The bits of [`Page::state`] that have one of the values below. A new page is idle. The other
/// bits count the requests, so that the process cannot mistake a later one for one that was
/// withdrawn.
const PHASE: u32 = 7;
const IDLE: u32 = 0;
const POSTED: u32 = 1;
const TAKEN: u32 = 2;
const DONE: u32 = 3;
const FAULTED: u32 = 4;

/// How long the fabric sleeps before it checks whether the process can still answer.
const CHECK_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 1_000_000,
};
/// How many times the fabric checks before it gives up. Unlike a deadline, this leaves out any time
/// for which the fabric is suspended too.
const MAX_CHECKS: u32 = 1000;

/// How long the process's thread sleeps before it checks whether it is still needed.
const IDLE_INTERVAL: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

#[repr(C)]
struct Page {
    /// A byte that means nothing; see [`Mailbox::address`].
    canary: AtomicU64,
    state: AtomicU32,
    operation: AtomicU32,
    address: AtomicU64,
    operands: [AtomicU64; 2],
    original: AtomicU64,
}

/// An operation on an aligned 8-byte word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds the first operand.
    Add,
    /// Stores the second operand if the word equals the first.
    CompareSwap,
    /// Stores the first operand if it is greater.
    Max,
    /// Stores the first operand if it is less.
    Min,
    /// Stores the first operand.
    Swap,
}

/// The reason why a process has not done an atomic operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicError {
    /// The process is not running. It has not begun the operation, and never will.
    Withdrawn,
    /// The word is not mapped for writing.
    Fault,
    /// The process is too slow, or has stopped or ended in the middle of the operation.
    Unanswered,
}

/// A mapping of the shared page.
#[derive(Debug)]
pub struct Mailbox(NonNull<Page>);

// SAFETY: The page holds only atomics, and any thread may unmap it.
unsafe impl Send for Mailbox {}
// SAFETY: The page holds only atomics.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    /// Creates a page, and maps it near the address `hint`. A child of `fork` lacks the mapping.
    pub fn create(hint: usize) -> Result<(Self, OwnedFd), Errno> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = rustix::fs::memfd_create(c"ferrule-mailbox", flags)?;
        rustix::fs::ftruncate(&file, size_of::<Page>() as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let mailbox = Self::map(&file, hint)?;
        let page = mailbox.0.as_ptr().cast();
        // SAFETY: This changes only what a child inherits, and a child never uses this value.
        unsafe { rustix::mm::madvise(page, size_of::<Page>(), Advice::LinuxDontFork) }?;
        Ok((mailbox, file))
    }

    /// Maps a page that [`Self::create`] has made, near the address `hint`.
    pub fn map(file: impl AsFd, hint: usize) -> Result<Self, Errno> {
        let is_sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !is_sealed || rustix::fs::fstat(&file)?.st_size == 0 {
            return Err(Errno::INVAL);
        }
        let (hint, access) = (
            ptr::without_provenance_mut(hint),
            ProtFlags::READ | ProtFlags::WRITE,
        );
        // SAFETY: Without `MAP_FIXED`, the new mapping replaces no other.
        let page =
            unsafe { rustix::mm::mmap(hint, size_of::<Page>(), access, MapFlags::SHARED, file, 0) };
        NonNull::new(page?.cast()).map(Self).ok_or(Errno::NOMEM)
    }

    /// Returns the address of the mapping. Anybody may read or write the byte there.
    ///
    /// The fabric begins each copy with that byte. If the process ID has come to name another
    /// address space, which lacks the mapping, the copy then fails before it does any harm.
    pub fn address(&self) -> u64 {
        self.0.addr().get() as u64
    }

    fn page(&self) -> &Page {
        // SAFETY: The page is mapped while `self` lives, its file cannot shrink, and any bytes are
        // valid atomics.
        unsafe { self.0.as_ref() }
    }

    /// Has the process apply `operation` to the word at `address`, and returns the word's original
    /// value. `is_running` says whether it is worth waiting longer.
    pub fn request(
        &self,
        address: u64,
        operation: Atomic,
        [first, second]: [u64; 2],
        is_running: impl Fn() -> bool,
    ) -> Result<u64, AtomicError> {
        let page = self.page();
        let previous = page.state.load(Acquire);
        if previous & PHASE == TAKEN {
            return Err(AtomicError::Unanswered);
        }
        let sequence = (previous | PHASE).wrapping_add(1);
        page.operation.store(operation as u32, Relaxed);
        page.address.store(address, Relaxed);
        page.operands[0].store(first, Relaxed);
        page.operands[1].store(second, Relaxed);
        page.state.store(sequence | POSTED, Release);
        let _ = futex::wake(&page.state, Flags::empty(), 1);
        let (mut checks, mut is_halted) = (0, false);
        loop {
            let (state, is_over) = (page.state.load(Acquire), checks >= MAX_CHECKS);
            match state ^ sequence {
                DONE => return Ok(page.original.load(Relaxed)),
                FAULTED => return Err(AtomicError::Fault),
                POSTED if is_halted || is_over => {
                    let idle = sequence | IDLE;
                    match page.state.compare_exchange(state, idle, Relaxed, Relaxed) {
                        Ok(_) if is_halted => return Err(AtomicError::Withdrawn),
                        Ok(_) => return Err(AtomicError::Unanswered),
                        Err(_) => {}
                    }
                }
                POSTED | TAKEN if !is_halted && !is_over => {
                    let slept =
                        futex::wait(&page.state, Flags::empty(), state, Some(&CHECK_INTERVAL));
                    is_halted = slept == Err(Errno::TIMEDOUT) && !is_running();
                    checks += 1;
                }
                _ => return Err(AtomicError::Unanswered),
            }
        }
    }

    /// Executes the fabric's requests until `is_over` returns true. `word` returns the word at an address, if that is
    /// mapped for writing.
    pub fn serve<'a>(
        &self,
        word: impl Fn(u64) -> Option<&'a AtomicU64>,
        is_over: impl Fn() -> bool,
    ) {
        const CODES: [Atomic; 5] = [
            Atomic::Add,
            Atomic::CompareSwap,
            Atomic::Max,
            Atomic::Min,
            Atomic::Swap,
        ];
        let page = self.page();
        loop {
            let state = page.state.load(Acquire);
            if state & PHASE != POSTED {
                let slept = futex::wait(&page.state, Flags::empty(), state, Some(&IDLE_INTERVAL));
                if slept == Err(Errno::TIMEDOUT) && is_over() {
                    return;
                }
                continue;
            }
            let [first, second] = page.operands.each_ref().map(|it| it.load(Relaxed));
            let operation = CODES.get(page.operation.load(Relaxed) as usize);
            let word = word(page.address.load(Relaxed));
            // A process stops when a system call returns, so none is made while a request is taken.
            let sequence = state & !PHASE;
            let taken = (page.state).compare_exchange(state, sequence | TAKEN, AcqRel, Relaxed);
            if taken.is_err() {
                continue;
            }
            let original = operation
                .zip(word)
                .map(|(operation, word)| match operation {
                    Atomic::Add => word.fetch_add(first, SeqCst),
                    Atomic::CompareSwap => (word.compare_exchange(first, second, SeqCst, SeqCst))
                        .unwrap_or_else(|original| original),
                    Atomic::Max => word.fetch_max(first, SeqCst),
                    Atomic::Min => word.fetch_min(first, SeqCst),
                    Atomic::Swap => word.swap(first, SeqCst),
                });
            page.original.store(original.unwrap_or(0), Relaxed);
            page.state
                .store(sequence | original.map_or(FAULTED, |_| DONE), Release);
            let _ = futex::wake(&page.state, Flags::empty(), 1);
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: The mapping belongs to `self`, and no reference to it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), size_of::<Page>()) };
    }
}
