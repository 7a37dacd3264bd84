// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Time in which the adapter does not run is not a peer's silence.
//!
//! These tests run the engine's own loop on its own clock, and skip real time between two steps.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{CLOCK_OFFSET, ConnectionAttributes};
use ferrule_hw::regs;

use super::iwarp::LOCAL;
use super::iwarp::foreign::{first_send, towards};
use super::socket::ACK;
use super::wire::with_uplink;
use ferrule_engine::Request;
use ferrule_fabric::Clock;
use ferrule_testing::base::send;
use ferrule_testing::extended::Qp;
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests_with_clock};

const PAUSE: Duration = Duration::from_secs(600);

thread_local! {
    /// The real time that this thread's test has skipped.
    static SKIPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn skip(span: Duration) {
    SKIPPED.set(SKIPPED.get() + span);
}

/// Returns two guests on an adapter whose clock includes the skipped time.
fn guests(setup: Setup) -> [Guest; 2] {
    SKIPPED.set(Duration::ZERO);
    let origin = Instant::now();
    guests_with_clock(setup, Clock::new(move || origin.elapsed() + SKIPPED.get()))
}

/// Lets the adapter do the work in hand, keeps it from running for 10 minutes, and lets it go on.
fn pause(guest: &Guest) {
    (0..4).for_each(|_| guest.step());
    skip(PAUSE);
    (0..4).for_each(|_| guest.step());
}

#[test]
fn a_pause_uses_up_no_retry_and_real_silence_still_does() {
    let [a, b] = with_uplink(guests(Setup::LOCAL));
    // The peer stays in RESET, and so never answers. The timeout is 8.6 s.
    let [qp, peer] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable));
    let attributes = ConnectionAttributes {
        timeout: Some(21),
        retries: Some(0),
        ..ConnectionAttributes::default()
    };
    qp.start(&peer, attributes);
    a.step();
    qp.post(send(a.message(8)));
    pause(&a);
    assert_eq!(qp.statuses(), []);

    for _ in 0..10_000 {
        skip(Duration::from_millis(1));
        a.step();
    }
    assert_eq!(qp.statuses(), [Status::RetryExceeded]);
}

#[test]
fn a_tcp_stream_outlasts_a_pause_with_data_in_flight() {
    let [a, _] = guests(LOCAL);
    let (qp, [_, device]) = towards(&a, false);
    let message = a.message(9);
    qp.post(send(message));
    pause(&a);
    let (next, fpdu) = (&device.receive_next, first_send(&a.contents(message)));
    next.set(next.get() + u32::try_from(fpdu.len()).unwrap());
    device.send(ACK, &[]);
    assert_eq!(qp.statuses(), [Status::Success]);
    assert_eq!(a.async_events(), []);
}

#[test]
fn a_message_that_waits_for_a_receive_outlasts_a_pause() {
    let [a, _] = guests(LOCAL);
    let (qp, [_, device]) = towards(&a, false);
    let inbox = a.buffer(4);
    a.step();
    device.send(ACK, &first_send(b"late"));
    pause(&a);
    qp.receive(&[inbox]);
    assert_eq!(qp.statuses(), [Status::Success]);
    assert_eq!(a.contents(inbox), b"late");
}

#[test]
fn the_clock_that_guests_read_counts_a_pause() {
    let [a, _] = with_uplink(guests(Setup::LOCAL));
    pause(&a);
    let offset = regs::KERNEL_COMPLETION_PAGE.offset() + CLOCK_OFFSET;
    assert!(Duration::from_nanos(a.request(Request::Read(offset))) >= PAUSE);
}
