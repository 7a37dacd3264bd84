// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions on open device files.

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::atomic::Ordering;

use ferrule_hw::abi::{CALL_IOCTL, Call, CallKind};
use ferrule_preload_abi::{Node, Request};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, FdFlags};

use crate::memory;
use crate::next::{errno, fail, next, set_errno};
use crate::session::{HAS_PTRACER, Outcome, Session};

/// The type, in the second byte of a request number, of every RDMA `ioctl`.
const RDMA_IOCTL_MAGIC: u8 = 0x1b;

/// Returns the inode number of `fd`, if it is an open device file.
fn device_inode(fd: c_int) -> Option<u64> {
    device(fd).map(|(_, inode)| inode)
}

/// Returns the kind and the inode number of the device that `fd` is, if it is one.
fn device(fd: c_int) -> Option<(Node, u64)> {
    // SAFETY: The descriptor is not -1, and it is only passed to the kernel, which checks it.
    let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
    let status = rustix::fs::fstat(fd).ok()?;
    let is_pipe = FileType::from_raw_mode(status.st_mode) == FileType::Fifo;
    let node = Node::from_mode(status.st_mode).filter(|_| is_pipe)?;
    Some((node, status.st_ino))
}

/// Opens a device with the flags of `open`.
pub(crate) fn open(node: Node, flags: c_int) -> Result<c_int, Errno> {
    let mode = node.mode().into();
    let Outcome::Done(Some(file)) = Session::current()?.call(Request::Open { mode })? else {
        return Err(Errno::MFILE);
    };
    if flags & libc::O_CLOEXEC == 0 {
        rustix::io::fcntl_setfd(&file, FdFlags::empty())?;
    }
    if flags & libc::O_NONBLOCK != 0 {
        rustix::fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
    }
    Ok(file.into_raw_fd())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let is_rdma = request.to_le_bytes()[1] == RDMA_IOCTL_MAGIC;
    let Some(inode) = is_rdma.then(|| device_inode(fd)).flatten() else {
        // SAFETY: The caller keeps the contract of this function, which is the next one's.
        return unsafe { next!(ioctl: fn(c_int, c_ulong, ...) -> c_int; fd, request, argument) };
    };
    // The kernel takes only the low half, which a caller may have extended with its sign.
    let request = request & c_ulong::from(u32::MAX);
    let call = (request == CALL_IOCTL.into() && !argument.is_null())
        // SAFETY: The argument of this request points to a `Call`.
        .then(|| Call::decode(&unsafe { argument.cast::<[u64; 4]>().read_unaligned() }));
    let result = Session::current().and_then(|session| match call {
        Some(Ok(call)) if call.kind == CallKind::Doorbell => session.post(Request::Doorbell {
            inode,
            offset: call.address,
            value: call.value,
        }),
        _ => {
            let argument = argument.expose_provenance() as u64;
            let request = Request::Ioctl {
                inode,
                request,
                argument,
            };
            session.call_with_memory(request, memory::prepare).map(drop)
        }
    });
    result.map_or_else(fail, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(fd: c_int, data: *const c_void, length: usize) -> isize {
    let earlier = errno();
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    let result =
        unsafe { next!(write: fn(c_int, *const c_void, usize) -> isize; fd, data, length) };
    // A device file is the read end of a pipe, so every other file is spared the check.
    let is_refused = result < 0 && errno() == libc::EBADF;
    let Some(inode) = is_refused.then(|| device_inode(fd)).flatten() else {
        return result;
    };
    let request = Request::Write {
        inode,
        address: data.expose_provenance() as u64,
        length: length as u64,
    };
    // In the kernel, a thread that waits for an event goes on waiting if another closes the file.
    // SAFETY: The caller guarantees that `data` has `length` bytes. The calls touch no memory.
    let (is_waiting, pause) = unsafe {
        const GET_EVENT: u32 = 12;
        let flags = libc::fcntl(fd, libc::F_GETFL).max(0);
        let is_get_event = move || length >= 4 && data.cast::<u32>().read_unaligned() == GET_EVENT;
        (
            move || flags & libc::O_NONBLOCK == 0 && is_get_event(),
            || libc::pause() as isize,
        )
    };
    loop {
        let outcome = Session::current().and_then(|session| session.call(request));
        match outcome.map(|outcome| matches!(outcome, Outcome::Blocked)) {
            Err(_) if device_inode(fd) != Some(inode) && is_waiting() => return pause(),
            Err(error) => return fail(error),
            Ok(true) => {}
            Ok(false) => {
                set_errno(earlier);
                return length.try_into().unwrap_or(isize::MAX);
            }
        }
        // A `read` treats `O_NONBLOCK`, signals and cancellation as the kernel's own wait does.
        // SAFETY: The buffer has room for the byte.
        match unsafe { libc::read(fd, [0u8].as_mut_ptr().cast(), 1) } {
            0 => return fail(Errno::NODEV),
            -1 if errno() == libc::EBADF && is_waiting() => return pause(),
            -1 => return -1,
            _ => {}
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn close(fd: c_int) -> c_int {
    let is_context = Session::has_started() && matches!(device(fd), Some((Node::Uverbs(_), _)));
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    let result = unsafe { next!(close: fn(c_int) -> c_int; fd) };
    // The program may reuse its buffers from now on, so the adapter must have finished with them.
    if let Some(session) = is_context.then(Session::existing).flatten() {
        let _ = session.call(Request::Sync);
    }
    result
}

/// Notes that the program names its own ptracer, as MPI libraries do to copy between their ranks.
#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) -> c_int {
    if option == libc::PR_SET_PTRACER {
        HAS_PTRACER.store(rustix::process::getpid().as_raw_pid(), Ordering::Relaxed);
    }
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    unsafe { next!(prctl: fn(c_int, ...) -> c_int; option, a, b, c, d) }
}
