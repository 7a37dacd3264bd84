// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs libFuzzer inside a test. The `libfuzzer-sys` crate needs a program of its own for each
//! target, which could not reach a test rig.

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;

use crate::{Input, LONGEST};

static TARGET: OnceLock<fn(&mut Input<'_>)> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: &mut c_int,
        arguments: &mut *const *const c_char,
        test: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
///
/// # Safety
///
/// `data` is not null, and has `size` bytes that stay unchanged during the call.
unsafe extern "C" fn test(data: *const u8, size: usize) -> c_int {
    // SAFETY: The caller's promise.
    let bytes = unsafe { std::slice::from_raw_parts(data, size) };
    if let Some(target) = TARGET.get() {
        target(&mut Input::new(bytes));
    }
    0
}

/// libFuzzer notices a hang only if its alarm comes to the fuzzing thread. So the process starts
/// with that signal blocked, and this thread alone takes it.
fn take_alarms() {
    // SAFETY: Zeros are a valid set of signals, and the calls get pointers to that live set.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut());
    }
}

/// Fuzzes with the arguments that are on the lines of `arguments`, and exits.
pub(crate) fn run(arguments: &str, target: fn(&mut Input<'_>)) -> ! {
    assert!(TARGET.set(target).is_ok(), "one target at a time");
    take_alarms();
    let arguments = format!("fuzz\n-max_len={}\n{arguments}", 4 * LONGEST);
    let strings: Vec<_> = arguments.lines().flat_map(CString::new).collect();
    let mut pointers: Vec<_> = strings.iter().map(|string| string.as_ptr()).collect();
    let mut count = c_int::try_from(pointers.len()).unwrap_or(c_int::MAX);
    pointers.push(std::ptr::null());
    // SAFETY: There are at least `count` strings, which last until the process ends and which
    // libFuzzer only reads. It gives `test` a private copy of each input.
    std::process::exit(unsafe { LLVMFuzzerRunDriver(&mut count, &mut pointers.as_ptr(), test) })
}
