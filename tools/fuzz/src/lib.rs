// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests that are also coverage-guided fuzz targets.
//!
//! A target is a `#[test]` whose name starts with `fuzz_`, and which calls [`check`] once. `cargo
//! test` gives it a few seeded inputs. `make fuzz` finds it, and lets libFuzzer choose them. Being a
//! test, it can use its crate's private items and test rigs.
//!
//! ```
//! ferrule_fuzz::check(100, |input| {
//!     let text = String::from_utf8_lossy(input.rest());
//!     if let Ok(number) = text.parse::<u8>() {
//!         assert!(text.ends_with(&number.to_string()));
//!     }
//! });
//! ```

mod input;
#[cfg(feature = "libfuzzer")]
mod libfuzzer;

pub use input::Input;

/// The most bytes in an input.
const LONGEST: usize = 1024;

/// Runs `target`, which panics on a fault, on this many `cases`; or under libFuzzer, until that ends
/// the process.
pub fn check(cases: u64, target: fn(&mut Input<'_>)) {
    #[cfg(feature = "libfuzzer")]
    if let Ok(arguments) = std::env::var("FERRULE_FUZZ") {
        libfuzzer::run(&arguments, target);
    }
    for seed in 0..cases {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; random.usize(..=LONGEST)];
        random.fill(&mut bytes);
        target(&mut Input::new(&bytes));
    }
}
