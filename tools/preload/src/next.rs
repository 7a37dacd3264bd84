// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Calling the definitions that this library's own hide, and reporting errors as they do.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use rustix::io::Errno;

/// Returns the address of the next definition of a symbol, or null. `name` ends with a NUL.
pub(crate) fn look_up(cache: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    if cache.load(Relaxed).is_null() && name.ends_with('\0') {
        // SAFETY: `name` is a C string.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()) };
        cache.store(address, Relaxed);
        if address.is_null() {
            // SAFETY: This call has no requirements. It discards the error, which is not the program's.
            unsafe { libc::dlerror() };
        }
    }
    cache.load(Relaxed)
}

/// Calls the next definition of a function, which has the given type. This is unsafe.
///
/// The function is looked up when the library is loaded, unless it is called earlier. Later, `dlsym`
/// could deadlock in a signal handler or on the loader's lock, and would free the result of `dlerror`.
macro_rules! next {
    ($name:ident: fn $parameters:tt -> $result:ty; $($argument:expr),*) => {{
        use std::sync::atomic::AtomicPtr;
        type Function = unsafe extern "C" fn $parameters -> $result;
        static ADDRESS: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());
        const NAME: &str = concat!(stringify!($name), "\0");
        extern "C" fn look_up() {
            $crate::next::look_up(&ADDRESS, NAME);
        }
        #[used]
        #[unsafe(link_section = ".init_array")]
        static CONSTRUCTOR: extern "C" fn() = look_up;
        let address = $crate::next::look_up(&ADDRESS, NAME);
        match std::mem::transmute::<*mut std::ffi::c_void, Option<Function>>(address) {
            Some(function) => function($($argument),*),
            None => $crate::next::fail(rustix::io::Errno::NOSYS),
        }
    }};
}
pub(crate) use next;

/// The result of a C function that reports its error in `errno`.
pub(crate) trait CResult {
    const FAILURE: Self;
}

impl CResult for c_int {
    const FAILURE: Self = -1;
}

impl CResult for isize {
    const FAILURE: Self = -1;
}

impl<T> CResult for *mut T {
    const FAILURE: Self = ptr::null_mut();
}

pub(crate) fn errno() -> c_int {
    // SAFETY: The pointer is valid for this thread.
    unsafe { *libc::__errno_location() }
}

pub(crate) fn set_errno(value: c_int) {
    // SAFETY: The pointer is valid for this thread.
    unsafe { *libc::__errno_location() = value };
}

/// Sets `errno`, and returns the value that indicates failure.
pub(crate) fn fail<R: CResult>(error: Errno) -> R {
    set_errno(error.raw_os_error());
    R::FAILURE
}
