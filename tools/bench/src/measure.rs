// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Timing, and the copy that other figures are compared with.

use std::cell::RefCell;
use std::hint::black_box;
use std::time::{Duration, Instant};

/// The size of a large message.
pub(crate) const MIB: u32 = 1 << 20;
/// The alignment of a buffer.
const PAGE: usize = 4096;
/// How long each figure is measured for.
const SPAN: Duration = Duration::from_millis(200);
/// The number of slices into which [`compare`] divides that time.
const SLICES: u32 = 20;

/// Does a little of the work that is measured, and returns its amount.
pub(crate) type Work<'a> = &'a dyn Fn() -> u64;
/// Prepares some work, passes it to its argument, and then checks the results.
pub(crate) type Setup<'a> = &'a dyn Fn(&dyn Fn(Work<'_>));

/// Calls `work` once to warm the caches, and then for `span`. Returns the sum of its results, and the
/// time that they took.
fn time(mut work: impl FnMut() -> u64, span: Duration) -> (u64, Duration) {
    work();
    let (start, mut total) = (Instant::now(), 0);
    while start.elapsed() < span {
        total += work();
    }
    (total, start.elapsed())
}

fn millions_a_second((total, elapsed): (u64, Duration)) -> f64 {
    total as f64 / elapsed.as_secs_f64() / 1e6
}

/// Returns the rate of `work` over [`SPAN`], in millions a second.
pub(crate) fn rate(work: impl FnMut() -> u64) -> f64 {
    millions_a_second(time(work, SPAN))
}

/// Reports the rates of several kinds of work, by their names. They take turns in short slices, so
/// that a change in the host's speed leaves their ratios as they are.
pub(crate) fn compare(setups: &[(&str, Setup<'_>)]) {
    prepare(setups, &[]);
}

fn prepare(setups: &[(&str, Setup<'_>)], ready: &[(&str, Work<'_>)]) {
    match setups {
        [(name, setup), rest @ ..] => {
            setup(&|work| prepare(rest, &[ready, &[(name, work)]].concat()))
        }
        [] => take_turns(ready),
    }
}

/// Does what [`compare`] does, for work that is prepared already.
pub(crate) fn take_turns(ready: &[(&str, Work<'_>)]) {
    let mut sums = vec![(0, Duration::ZERO); ready.len()];
    for _ in 0..SLICES {
        for ((_, work), sum) in ready.iter().zip(&mut sums) {
            let (total, elapsed) = time(work, SPAN / SLICES);
            *sum = (sum.0 + total, sum.1 + elapsed);
        }
    }
    for ((name, _), sum) in ready.iter().zip(sums) {
        report(name, millions_a_second(sum));
    }
}

/// Prints one figure.
pub(crate) fn report(name: &str, value: f64) {
    println!("{name} {value}");
}

/// Returns the bandwidth of [`copy`].
pub(crate) fn memcpy(length: u32) -> f64 {
    copy(length, |work| rate(work))
}

/// Passes `memcpy` between two aligned buffers of `length` bytes to `measure`.
pub(crate) fn copy<T>(length: u32, measure: impl FnOnce(Work<'_>) -> T) -> T {
    copy_pieces(length as usize, [vec![0], vec![0]], measure)
}

/// Does the same for buffers whose pages lie in memory in a random order.
pub(crate) fn copy_scattered<T>(length: u32, measure: impl FnOnce(Work<'_>) -> T) -> T {
    let orders = [1, 2].map(|seed| {
        let mut order = Vec::from_iter(0..length as usize / PAGE);
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        order
    });
    copy_pieces(PAGE, orders, measure)
}

/// Copies one buffer to another in pieces of `size` bytes, which are taken in the given orders.
fn copy_pieces<T>(
    size: usize,
    [sources, targets]: [Vec<usize>; 2],
    measure: impl FnOnce(Work<'_>) -> T,
) -> T {
    let length = size * sources.len();
    let mut memory = vec![1u8; 2 * length + PAGE];
    let start = memory.as_ptr().align_offset(PAGE);
    let (from, to) = memory[start..][..2 * length].split_at_mut(length);
    let to = RefCell::new(to);
    measure(&|| {
        let to = &mut **to.borrow_mut();
        for _ in 0..MIB as usize / length {
            for (source, target) in sources.iter().zip(&targets) {
                let piece = black_box(&from[source * size..][..size]);
                black_box(&mut to[target * size..][..size]).copy_from_slice(piece);
            }
        }
        MIB.into()
    })
}
