// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Timing, and the copy that other figures are compared with.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// The size of a large message.
pub(crate) const MIB: u32 = 1 << 20;
/// The alignment of a buffer.
const PAGE: usize = 4096;
/// How long each figure is measured for.
const SPAN: Duration = Duration::from_millis(200);

/// Calls `work` once to warm the caches, and then for [`SPAN`]. Returns the sum of its results, in
/// millions a second.
pub(crate) fn rate(mut work: impl FnMut() -> u64) -> f64 {
    work();
    let (start, mut total) = (Instant::now(), 0);
    while start.elapsed() < SPAN {
        total += work();
    }
    total as f64 / start.elapsed().as_secs_f64() / 1e6
}

/// Prints one figure.
pub(crate) fn report(name: &str, value: f64) {
    println!("{name} {value}");
}

/// Returns the bandwidth of `memcpy` between two aligned buffers of `length` bytes.
pub(crate) fn memcpy(length: u32) -> f64 {
    copy_pieces(length as usize, [vec![0], vec![0]])
}

/// Returns the bandwidth of `memcpy` between two buffers of `length` bytes, whose pages lie in memory
/// in a random order.
pub(crate) fn memcpy_scattered(length: u32) -> f64 {
    let orders = [1, 2].map(|seed| {
        let mut order = Vec::from_iter(0..length as usize / PAGE);
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        order
    });
    copy_pieces(PAGE, orders)
}

/// Copies one buffer to another in pieces of `size` bytes, which are taken in the given orders.
fn copy_pieces(size: usize, [sources, targets]: [Vec<usize>; 2]) -> f64 {
    let length = size * sources.len();
    let mut memory = vec![1u8; 2 * length + PAGE];
    let start = memory.as_ptr().align_offset(PAGE);
    let (from, to) = memory[start..][..2 * length].split_at_mut(length);
    rate(|| {
        for _ in 0..MIB as usize / length {
            for (source, target) in sources.iter().zip(&targets) {
                let piece = black_box(&from[source * size..][..size]);
                black_box(&mut to[target * size..][..size]).copy_from_slice(piece);
            }
        }
        MIB.into()
    })
}
