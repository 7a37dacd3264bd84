// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the calls to the user-space driver, which is played by an interposed `ioctl`.

use crate::errno::{EINVAL, ENOMEM, Errno};
use crate::memory::{DoorbellPage, Pages, RecordPool, UserDriver};
use ferrule_hw::abi::{CALL_IOCTL, Call, CallKind};
use ferrule_hw::ring::Memory;
use std::{
    cell::{Cell, RefCell},
    ffi::c_int,
    ffi::{c_long, c_ulong, c_void},
    fs::File,
    os::{fd::AsRawFd, unix::fs::FileExt},
    sync::atomic::{AtomicU64, Ordering},
};

const DRIVER: UserDriver = UserDriver { cmd_fd: c_int::MAX };
const TIME: u64 = 1 << 40;

thread_local! {
    /// The kind, address and value of each call.
    static CALLS: RefCell<Vec<(CallKind, u64, u64)>> = RefCell::default();
    /// The memfd of the last `Share`.
    static SHARED: Cell<Option<File>> = Cell::default();
    /// The error with which the next call fails.
    static FAILURE: Cell<Option<c_int>> = Cell::default();
}

/// Takes the place of the C library's function in the test program.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_long {
    if (fd, request) != (DRIVER.cmd_fd, CALL_IOCTL.into()) {
        // SAFETY: The caller has passed valid arguments for the system call.
        return unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) };
    }
    // Even a call that succeeds may change `errno`.
    let failure = FAILURE.take();
    Errno(failure.unwrap_or(libc::EAGAIN)).set();
    if failure.is_some() {
        return -1;
    }
    // SAFETY: The argument of this request is a `Call`.
    let words = unsafe { &mut *argument.cast::<[u64; 4]>() };
    let mut call = Call::decode(words).unwrap();
    CALLS.with_borrow_mut(|calls| calls.push((call.kind, call.address, call.value)));
    match call.kind {
        CallKind::Clock => call.value = TIME,
        CallKind::Share => SHARED.set(File::open(format!("/proc/self/fd/{}", call.fd)).ok()),
        CallKind::Doorbell | CallKind::Unshare => {}
    }
    *words = call.encode();
    0
}

#[test]
fn a_doorbell_is_a_call_unless_it_is_suppressed() {
    let page = DoorbellPage::through(DRIVER, 0x3000);
    let (doorbell, record) = (page.doorbell(0x88), AtomicU64::new(0));
    doorbell.ring(&record, 5);
    doorbell.ring_unless_suppressed(&AtomicU64::new(0), &record, 6);
    doorbell.ring_unless_suppressed(&AtomicU64::new(1), &record, 7);
    let expected = [5, 6].map(|value| (CallKind::Doorbell, 0x3088, value));
    assert_eq!((CALLS.take(), record.into_inner()), (expected.into(), 7));
}

#[test]
fn an_interrupted_call_is_repeated_and_errno_is_preserved() {
    FAILURE.set(Some(libc::EINTR));
    EINVAL.set();
    DRIVER.ring(8, 1);
    assert_eq!(Errno::last(), EINVAL);
    assert_eq!(CALLS.take(), [(CallKind::Doorbell, 8, 1)]);
}

#[test]
fn the_clock_reads_as_all_ones_without_the_driver() {
    let page = DoorbellPage::through(DRIVER, 0);
    assert_eq!(page.clock(), TIME);
    FAILURE.set(Some(libc::EIO));
    assert_eq!(page.clock(), u64::MAX);
}

#[test]
fn a_ring_is_shared_in_a_sealed_memfd_until_it_is_freed() {
    let pages = Pages::new(65536, Some(DRIVER)).unwrap();
    let address = pages.address();
    assert_eq!(CALLS.take(), [(CallKind::Share, address, 65536)]);

    pages.ring(0).store(1, u64::from_le_bytes(*b"12345678"));
    let (file, mut bytes) = (SHARED.take().unwrap(), [0; 8]);
    file.read_exact_at(&mut bytes, 8).unwrap();
    assert_eq!(&bytes, b"12345678");
    // SAFETY: `F_GET_SEALS` accesses no memory.
    let seals = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) };
    assert_ne!(seals & libc::F_SEAL_SHRINK, 0);

    drop(pages);
    assert_eq!(CALLS.take(), [(CallKind::Unshare, address, 0)]);
}

#[test]
fn a_refused_share_fails_the_allocation() {
    FAILURE.set(Some(libc::ENOMEM));
    assert_eq!(Pages::new(1, Some(DRIVER)).err(), Some(ENOMEM));
    assert_eq!(CALLS.take(), []);
}

#[test]
fn closing_a_context_with_a_live_queue_makes_no_call() {
    let pool = RecordPool::new(Some(DRIVER));
    std::mem::forget(pool.allocate().unwrap());
    CALLS.take();
    drop(pool);
    assert_eq!(CALLS.take(), []);
}

#[test]
fn a_child_neither_allocates_from_nor_unshares_a_page_of_its_parent() {
    let pool = RecordPool::new(Some(DRIVER));
    let inherited = pool.allocate().unwrap();
    CALLS.take();
    // SAFETY: The child takes no lock that another thread could hold, except that of the allocator,
    // which the C library resets.
    let child = unsafe { libc::fork() };
    if child == 0 {
        inherited.words()[0].store(7, Ordering::Relaxed);
        let page = inherited.address() / 4096;
        let own = pool.allocate();
        drop(inherited);
        let is_apart = own.as_ref().is_ok_and(|own| own.address() / 4096 != page);
        let only_shared = matches!(CALLS.take()[..], [(CallKind::Share, ..)]);
        // SAFETY: `_exit` has no safety requirements.
        unsafe { libc::_exit(c_int::from(!(is_apart && only_shared))) };
    }
    let mut status = -1;
    // SAFETY: `status` is valid for writing.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0);
    assert_eq!(inherited.words()[0].load(Ordering::Relaxed), 7);
    assert_eq!(pool.allocate().unwrap().address(), inherited.address() + 32);
}
