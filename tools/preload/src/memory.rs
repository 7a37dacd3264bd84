// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Making this process's memory ready for the fabric, in place of pinning it.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;

use crate::next::{errno, next, set_errno};
use crate::session::Session;

const MADV_COLLAPSE: c_int = 25;
/// The size of a transparent huge page, where pages have 4 KiB.
const HUGE_PAGE: usize = 2 << 20;
/// The size from which a buffer is put in huge pages. A copy between processes spends most of its
/// time on looking up small pages.
const LARGE_BUFFER: usize = HUGE_PAGE / 2;

/// Gives one of the kinds of advice that leave the contents alone, for the range that results from
/// rounding `start` down and `end` up to `unit`.
fn advise(start: usize, end: usize, unit: usize, advice: c_int) -> bool {
    let (start, earlier) = (start - start % unit, errno());
    let length = end.checked_next_multiple_of(unit).map(|end| end - start);
    let address = ptr::without_provenance_mut(start);
    // SAFETY: The advice changes no byte that the program can see.
    let result = length.map(|length| unsafe { libc::madvise(address, length, advice) });
    set_errno(earlier);
    result == Some(0)
}

/// Faults in a range, and returns whether all of it is mapped with the given access.
fn populate(start: usize, end: usize, writable: bool) -> bool {
    // SAFETY: This call has no requirements.
    let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(1);
    let advice = match writable {
        true => libc::MADV_POPULATE_WRITE,
        false => libc::MADV_POPULATE_READ,
    };
    // Linux before 5.14 refuses the advice even for an empty range. A bad address then fails when
    // it is used.
    advise(start, end, page, advice) || !advise(0, 0, page, advice)
}

/// Prepares memory that is being registered, and fails with `EFAULT` where pinning it would.
pub(crate) fn prepare(
    session: &'static Session,
    address: u64,
    length: u64,
    writable: bool,
) -> Result<(), Errno> {
    let end = address.checked_add(length).ok_or(Errno::INVAL)?;
    let (Ok(start), Ok(end)) = (usize::try_from(address), usize::try_from(end)) else {
        return Err(Errno::FAULT);
    };
    if !populate(start, end, writable) {
        return Err(Errno::FAULT);
    }
    if writable && end - start >= LARGE_BUFFER && !advise(start, end, HUGE_PAGE, MADV_COLLAPSE) {
        // The huge pages at the ends reach beyond the mapping, so try those that are inside it.
        advise(start, end, 1 << 16, MADV_COLLAPSE);
    }
    if writable && !session.is_served.swap(true, Ordering::Relaxed) {
        start_thread(session).inspect_err(|_| session.is_served.store(false, Ordering::Relaxed))?;
    }
    Ok(())
}

/// Executes the atomic operations of the session that `argument` points to.
extern "C" fn serve_atomics(argument: *mut c_void) -> *mut c_void {
    let word = |address: u64| {
        let address = usize::try_from(address).ok().filter(|it| it % 8 == 0)?;
        let pointer = ptr::with_exposed_provenance_mut(address);
        populate(address, address.checked_add(8)?, true).then_some(())?;
        // SAFETY: The word is aligned and has just been found writable. The program has registered
        // it for others to change at any time, so it must not unmap it while they do.
        Some(unsafe { AtomicU64::from_ptr(pointer) })
    };
    let _ = rustix::thread::set_name(c"ferrule-atomics");
    // SAFETY: `start_thread` passes a static reference.
    unsafe { &*argument.cast::<Session>() }
        .mailbox
        .serve(word, is_last_thread);
    ptr::null_mut()
}

/// Returns whether every other thread has called `pthread_exit`, so that the process should end.
fn is_last_thread() -> bool {
    // The directory has two links, and one for each thread. A main thread that has exited is still
    // counted, but has no program.
    rustix::fs::stat(c"/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 4)
        && rustix::fs::stat(c"/proc/self/exe").is_err_and(|error| error == Errno::NOENT)
}

/// Starts the thread for atomic operations, with every signal blocked. Unlike one of Rust's, it never
/// calls the program's allocator.
fn start_thread(session: &'static Session) -> Result<(), Errno> {
    let (mut all, mut old, mut thread) = (
        MaybeUninit::uninit(),
        MaybeUninit::uninit(),
        MaybeUninit::uninit(),
    );
    let argument = ptr::from_ref(session).cast_mut().cast();
    // SAFETY: Each set is filled in before it is read, and the argument outlives the thread.
    let error = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), old.as_mut_ptr());
        let error = libc::pthread_create(thread.as_mut_ptr(), ptr::null(), serve_atomics, argument);
        libc::pthread_sigmask(libc::SIG_SETMASK, old.as_ptr(), ptr::null_mut());
        error
    };
    (error == 0).then_some(()).ok_or(Errno::NOMEM)
}

/// Returns the alignment for an allocation. Once a program uses RDMA, a large buffer that it aligns
/// is likely to be registered, so it is aligned to fit in huge pages.
fn alignment(requested: usize, size: usize) -> usize {
    match size >= LARGE_BUFFER && requested.is_power_of_two() && Session::has_started() {
        true => requested.max(HUGE_PAGE),
        false => requested,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut *mut c_void, align: usize, size: usize) -> c_int {
    let align = alignment(align, size);
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    unsafe {
        next!(posix_memalign: fn(*mut *mut c_void, usize, usize) -> c_int; result, align, size)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memalign(align: usize, size: usize) -> *mut c_void {
    let align = alignment(align, size);
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    unsafe { next!(memalign: fn(usize, usize) -> *mut c_void; align, size) }
}
