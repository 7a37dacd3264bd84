// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The barriers at which `ferrule-barrier` waits for the other guests.

use std::os::unix::net::UnixStream;

use rustix::net::{RecvFlags, recv};

use crate::{guest_id::GuestId, protocol};

/// A process that waits at a barrier.
pub(super) struct Waiter {
    pub(super) guest: GuestId,
    pub(super) barrier: String,
    pub(super) stream: UnixStream,
}

impl Waiter {
    /// Returns whether the process has given up or has been killed.
    fn has_left(&self) -> bool {
        recv(&self.stream, &mut [0], RecvFlags::DONTWAIT).is_ok()
    }

    fn release(self, result: Result<(), String>) {
        let _ = protocol::send(self.stream, &result);
    }
}

/// The waiters at all barriers, oldest first.
#[derive(Default)]
pub(super) struct Barriers(pub(super) Vec<Waiter>);

impl Barriers {
    /// Releases a waiter of each guest from every barrier that all `guests` have reached. Each guest
    /// comes with whether it has ended, and a barrier that such a guest has not reached fails.
    pub(super) fn settle(&mut self, guests: &[(GuestId, bool)]) {
        self.0.retain(|waiter| !waiter.has_left());
        let mut next = 0;
        while let Some(Waiter { barrier, .. }) = self.0.get(next) {
            let place =
                |guest| (self.0.iter()).position(|it| it.guest == guest && it.barrier == *barrier);
            let places: Option<Vec<_>> = guests.iter().map(|(guest, _)| place(*guest)).collect();
            let absent = guests
                .iter()
                .find(|(guest, ended)| *ended && place(*guest).is_none());
            match (places, absent) {
                (Some(mut places), _) => {
                    places.sort_unstable();
                    (places.into_iter().rev())
                        .for_each(|place| self.0.remove(place).release(Ok(())));
                }
                (None, Some((guest, _))) => {
                    let error = format!("{guest} has ended without reaching the barrier");
                    self.0.remove(next).release(Err(error));
                }
                (None, None) => next += 1,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(barriers: &mut Barriers, guest: u8, name: &str) -> UnixStream {
        let (ours, stream) = UnixStream::pair().unwrap();
        let (guest, barrier) = (GuestId(guest), name.into());
        barriers.0.push(Waiter {
            guest,
            barrier,
            stream,
        });
        barriers.settle(&[(GuestId(1), false), (GuestId(2), false)]);
        ours.set_nonblocking(true).unwrap();
        ours
    }

    fn outcome(stream: &UnixStream) -> Option<Result<(), String>> {
        protocol::receive(stream).ok()
    }

    #[test]
    fn a_barrier_needs_a_live_waiter_of_its_name_in_each_guest() {
        let barriers = &mut Barriers::default();
        drop(wait(barriers, 2, "a"));
        let [first, second] = [(); 2].map(|()| wait(barriers, 1, "a"));
        let other = wait(barriers, 2, "b");
        assert_eq!([&first, &second, &other].map(outcome), [None, None, None]);
        let partner = wait(barriers, 2, "a");
        assert_eq!(
            [&first, &second, &partner].map(outcome),
            [Some(Ok(())), None, Some(Ok(()))]
        );
        barriers.settle(&[(GuestId(1), false), (GuestId(2), true)]);
        assert!(
            outcome(&second)
                .unwrap()
                .unwrap_err()
                .starts_with("guest2 has ended")
        );
        assert_eq!(outcome(&other), None);
    }
}
