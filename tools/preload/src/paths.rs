// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions that take a path, which are redirected for sysfs and `/dev/infiniband`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::ptr;

use ferrule_preload_abi::{Node, REDIRECTED, Request};
use libc::{DIR, FILE};
use rustix::io::Errno;

use crate::devices;
use crate::next::{CResult, errno, fail, next};
use crate::session::{self, Session};

type Path = *const c_char;

/// Calls `function` with what `path` stands for, and with whether that is another path.
///
/// # Safety
///
/// `path` is null or a C string.
#[inline]
unsafe fn redirect<R: CResult>(path: Path, function: impl FnOnce(Path, bool) -> R) -> R {
    // SAFETY: The caller guarantees that a path that is not null is a C string.
    let bytes = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes());
    match bytes.filter(|path| REDIRECTED.iter().any(|it| path.starts_with(it.as_bytes()))) {
        Some(path) => under_own_directory(path, |path| function(path, true)),
        None => function(path, false),
    }
}

#[cold]
#[inline(never)]
fn under_own_directory<R: CResult>(path: &[u8], function: impl FnOnce(Path) -> R) -> R {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let mut rest = &mut buffer[..];
    if !([session::directory(), path, b"\0"].iter()).all(|part| rest.write_all(part).is_ok()) {
        return fail(Errno::NAMETOOLONG);
    }
    if path.windows(8).any(|part| part == b"counters") {
        // If the fabric has ended, its files have gone too, and `function` says so.
        let _ = Session::current().and_then(|session| session.call(Request::Refresh));
    }
    function(buffer.as_ptr().cast())
}

/// Interposes functions that need nothing but another path.
macro_rules! redirected {
    ($($name:ident($($before:ident: $b:ty,)* @path $(, $after:ident: $a:ty)*) -> $result:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($before: $b,)* path: Path $(, $after: $a)*) -> $result {
            // SAFETY: The caller keeps the contract of this function, which is the next one's.
            unsafe {
                redirect(path, |path, _| {
                    next!($name: fn($($b,)* Path $(, $a)*) -> $result; $($before,)* path $(, $after)*)
                })
            }
        }
    )*};
}

type Any = *mut c_void;

redirected! {
    access(@path, mode: c_int) -> c_int;
    eaccess(@path, mode: c_int) -> c_int;
    euidaccess(@path, mode: c_int) -> c_int;
    faccessat(directory: c_int, @path, mode: c_int, flags: c_int) -> c_int;
    chdir(@path) -> c_int;
    fopen(@path, mode: Path) -> *mut FILE;
    fopen64(@path, mode: Path) -> *mut FILE;
    scandir(@path, list: Any, filter: Any, compare: Any) -> c_int;
    scandir64(@path, list: Any, filter: Any, compare: Any) -> c_int;
    readlink(@path, buffer: Any, size: usize) -> isize;
    readlinkat(directory: c_int, @path, buffer: Any, size: usize) -> isize;
    __readlink_chk(@path, buffer: Any, size: usize, room: usize) -> isize;
    __realpath_chk(@path, resolved: Any, room: usize) -> *mut c_char;
    canonicalize_file_name(@path) -> *mut c_char;
    getxattr(@path, name: Path, value: Any, size: usize) -> isize;
    lgetxattr(@path, name: Path, value: Any, size: usize) -> isize;
    listxattr(@path, list: Any, size: usize) -> isize;
    llistxattr(@path, list: Any, size: usize) -> isize;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: Path, resolved: *mut c_char) -> *mut c_char {
    // SAFETY: The caller keeps the contract of this function, which is the next one's.
    unsafe {
        // `dlsym` may find the oldest version of `realpath`, which cannot allocate the result.
        redirect(path, |path, _| match resolved.is_null() {
            true => next!(canonicalize_file_name: fn(Path) -> *mut c_char; path),
            false => next!(realpath: fn(Path, *mut c_char) -> *mut c_char; path, resolved),
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: Path) -> *mut DIR {
    // SAFETY: The caller keeps the contract of this function, which is the next one's. After
    // `ENOENT`, `path` has been read as a C string. Only an open directory is read.
    unsafe {
        let open = |path| next!(opendir: fn(Path) -> *mut DIR; path);
        let directory = redirect(path, |path, _| open(path));
        // libibverbs warns if the machine has no providers, but it needs none.
        let is_missing = directory.is_null() && errno() == libc::ENOENT;
        match is_missing && CStr::from_ptr(path).to_bytes().ends_with(b"/libibverbs.d") {
            true => {
                let empty = under_own_directory(b"/libibverbs.d", open);
                // It would also warn that "." and ".." are missing.
                while !empty.is_null() && !libc::readdir(empty).is_null() {}
                empty
            }
            false => directory,
        }
    }
}

/// Opens the device that the redirected `path` marks, or else calls `otherwise`.
///
/// # Safety
///
/// `path` is a C string.
unsafe fn open_node(path: Path, flags: c_int, otherwise: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: The caller guarantees it.
    let status = rustix::fs::stat(unsafe { CStr::from_ptr(path) });
    match status.ok().and_then(|it| Node::from_mode(it.st_mode)) {
        Some(node) if flags & (libc::O_PATH | libc::O_DIRECTORY) == 0 => {
            devices::open(node, flags).unwrap_or_else(fail)
        }
        _ => otherwise(),
    }
}

/// Interposes the `open` family. On the supported architectures, a variadic integer is passed as a
/// named one is.
macro_rules! opens {
    ($($name:ident($($directory:ident,)? @path $(, $mode:ident)?) as $parameters:tt;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($directory: c_int,)? path: Path, flags: c_int $(, $mode: c_uint)?
        ) -> c_int {
            // SAFETY: The caller keeps the contract of this function, which is the next one's.
            unsafe {
                redirect(path, |path, is_redirected| {
                    let open = || next!($name: fn $parameters -> c_int; $($directory,)? path, flags $(, $mode)?);
                    if is_redirected { open_node(path, flags, open) } else { open() }
                })
            }
        }
    )*};
}

opens! {
    open(@path, mode) as (Path, c_int, ...);
    open64(@path, mode) as (Path, c_int, ...);
    openat(directory, @path, mode) as (c_int, Path, c_int, ...);
    openat64(directory, @path, mode) as (c_int, Path, c_int, ...);
    __open_2(@path) as (Path, c_int);
    __open64_2(@path) as (Path, c_int);
    __openat_2(directory, @path) as (c_int, Path, c_int);
    __openat64_2(directory, @path) as (c_int, Path, c_int);
}

/// The mode that a device appears to have.
const DEVICE_MODE: u16 = 0o020_600;

/// Returns the device that a file of this mode stands for: an open one, or a node in `/dev`.
fn node_of(mode: u32, is_redirected: bool) -> Option<Node> {
    Node::from_mode(mode).filter(|_| is_redirected || mode & libc::S_IFMT == libc::S_IFIFO)
}

/// Makes the status of a file that stands for a device say so, and returns `result`.
///
/// # Safety
///
/// If `result` is zero, `status` is valid for reads and writes.
unsafe fn disguise(result: c_int, status: *mut libc::stat, is_redirected: bool) -> c_int {
    // SAFETY: The caller guarantees it.
    if let Some(status) = (result == 0).then(|| unsafe { &mut *status }) {
        if let Some((major, minor)) = node_of(status.st_mode, is_redirected).map(Node::numbers) {
            (status.st_mode, status.st_rdev) = (DEVICE_MODE.into(), libc::makedev(major, minor));
        }
    }
    result
}

/// Interposes the `stat` family. Programs that were built before glibc 2.33 call the second name,
/// with the version of the structure first; on 64-bit architectures there is only one.
macro_rules! stats {
    ($($name:ident, $old:ident($($fd:ident)? $(@$path:ident)? $(, $flags:ident)?);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            $($fd: c_int,)? $($path: Path,)? status: *mut libc::stat $(, $flags: c_int)?
        ) -> c_int {
            // SAFETY: The caller keeps the contract of this function, which is the next one's.
            unsafe {
                let path = [$($path,)? ptr::null()][0];
                redirect(path, |_path, is_redirected| {
                    $(let $path = _path;)?
                    let result = next!(
                        $name: fn($($fd: c_int,)? $($path: Path,)? _: *mut libc::stat $(, $flags: c_int)?) -> c_int;
                        $($fd,)? $($path,)? status $(, $flags)?
                    );
                    disguise(result, status, is_redirected)
                })
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $old(
            _version: c_int, $($fd: c_int,)? $($path: Path,)? status: *mut libc::stat $(, $flags: c_int)?
        ) -> c_int {
            // SAFETY: The two functions have the same contract.
            unsafe { $name($($fd,)? $($path,)? status $(, $flags)?) }
        }
    )*};
}

stats! {
    stat, __xstat(@path);
    stat64, __xstat64(@path);
    lstat, __lxstat(@path);
    lstat64, __lxstat64(@path);
    fstat, __fxstat(fd);
    fstat64, __fxstat64(fd);
    fstatat, __fxstatat(directory @path, flags);
    fstatat64, __fxstatat64(directory @path, flags);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn statx(
    directory: c_int,
    path: Path,
    flags: c_int,
    mask: c_uint,
    status: *mut MaybeUninit<libc::statx>,
) -> c_int {
    // SAFETY: The caller keeps the contract of this function, which is the next one's. On success
    // the kernel has filled in all of `status`.
    unsafe {
        redirect(path, |path, is_redirected| {
            let result = next!(
                statx: fn(c_int, Path, c_int, c_uint, Any) -> c_int;
                directory, path, flags, mask, status.cast()
            );
            if let Some(status) = (result == 0).then(|| (*status).assume_init_mut()) {
                if let Some(node) = node_of(status.stx_mode.into(), is_redirected) {
                    status.stx_mode = DEVICE_MODE;
                    (status.stx_rdev_major, status.stx_rdev_minor) = node.numbers();
                }
            }
            result
        })
    }
}
