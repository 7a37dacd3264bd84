// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a ring in memory carries between two threads that do nothing but copy.

use std::hint::{black_box, spin_loop};
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::thread;

use crate::measure::{MIB, rate};

/// The number of parts of the ring, which together are as large as the ring of an uplink.
const PARTS: usize = 8;
const PART_SIZE: usize = 32 << 10;

/// Polls for the next part. Returns `None` once the other thread has ended.
fn next(parts: &Receiver<Vec<u8>>) -> Option<Vec<u8>> {
    loop {
        match parts.try_recv() {
            Err(TryRecvError::Empty) => spin_loop(),
            result => return result.ok(),
        }
    }
}

/// Returns the bandwidth at which one thread copies a large message into the ring, and another copies
/// it out.
pub(crate) fn bandwidth() -> f64 {
    let ((fill, filled), (free, freed)) = (sync_channel(PARTS), sync_channel(PARTS));
    for _ in 0..PARTS {
        free.send(vec![0; PART_SIZE]).expect("there is room");
    }
    thread::scope(move |scope| {
        scope.spawn(move || {
            let message = vec![1; MIB as usize];
            message.chunks(PART_SIZE).cycle().try_for_each(|piece| {
                let mut part = next(&freed)?;
                part.copy_from_slice(piece);
                fill.send(part).ok()
            })
        });
        let mut message = vec![0; MIB as usize];
        rate(move || {
            for piece in message.chunks_mut(PART_SIZE) {
                let part = next(&filled).expect("the sender is running");
                black_box(piece).copy_from_slice(&part);
                free.send(part).expect("the sender is running");
            }
            MIB.into()
        })
    })
}
