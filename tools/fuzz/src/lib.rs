// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests that are also coverage-guided fuzz targets.
//!
//! A target is a `#[test]` whose name starts with `fuzz_`, and which calls [`check`] once. Under
//! `cargo test` it gets a fixed series of inputs. Under `make fuzz`, bolero drives it with libFuzzer.
//! Because a target is a test, it can use its crate's private items and test fixtures.
//!
//! ```
//! ferrule_fuzz::check(100, |input| {
//!     let text = String::from_utf8_lossy(input.rest());
//!     if let Ok(number) = text.parse::<u8>() {
//!         assert!(text.ends_with(&number.to_string()));
//!     }
//! });
//! ```

#![forbid(unsafe_code)]

mod input;

pub use input::Input;

/// The maximum size in bytes of an input under `cargo test`.
const MAX_TEST_INPUT: usize = 1024;

/// Runs `target`, which panics if it finds a bug, on `cases` inputs that are the same in every run.
///
/// Under `make fuzz`, libFuzzer chooses the inputs instead, and ends the process when it is done.
pub fn check(cases: u64, target: fn(&mut Input<'_>)) {
    #[cfg(feature = "libfuzzer")]
    if std::env::var_os("BOLERO_LIBFUZZER_ARGS").is_some() {
        use nix::sys::signal::{SigSet, Signal};

        // libFuzzer detects a hang only if SIGALRM reaches the fuzzing thread, which is not the main
        // thread of a test. So tools/fuzz/run blocks the signal, and this thread unblocks it.
        SigSet::from(Signal::SIGALRM).thread_unblock().unwrap();
        bolero::check!().for_each(|bytes| target(&mut Input::new(bytes)));
        return;
    }
    // bolero's own test engine draws new seeds in every run and stops after a time limit, so its
    // results would not be repeatable.
    for seed in 0..cases {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; random.usize(..=MAX_TEST_INPUT)];
        random.fill(&mut bytes);
        target(&mut Input::new(&bytes));
    }
}
