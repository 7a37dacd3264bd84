// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Time during which the adapter is paused does not count towards any timeout.
//!
//! These tests run the engine's event loop on a real clock, and make that clock jump between two
//! steps.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrule_engine::Request;
use ferrule_fabric::Clock;
use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::Status;
use ferrule_hw::extended::{CLOCK_OFFSET, ConnectionAttributes};
use ferrule_hw::regs;
use ferrule_testing::extended::Qp;
use ferrule_testing::guest::Guest;
use ferrule_testing::setup::{Setup, guests_with_clock};
use ferrule_testing::wr::send;

use super::iwarp::LOCAL;
use super::iwarp::peer::{first_send, qp_to_peer};
use super::roce_peer::with_uplink;
use super::tcp_socket::ACK;

const PAUSE: Duration = Duration::from_secs(600);

thread_local! {
    /// The real time that this thread's test has skipped.
    static SKIPPED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn skip(span: Duration) {
    SKIPPED.set(SKIPPED.get() + span);
}

/// Returns two guests on an engine whose clock includes the skipped time.
fn guests(setup: Setup) -> [Guest; 2] {
    SKIPPED.set(Duration::ZERO);
    let origin = Instant::now();
    guests_with_clock(setup, Clock::new(move || origin.elapsed() + SKIPPED.get()))
}

/// Lets the engine finish its current work, pauses it for 10 minutes, and lets it continue.
fn pause(guest: &Guest) {
    (0..4).for_each(|_| guest.step());
    skip(PAUSE);
    (0..4).for_each(|_| guest.step());
}

#[test]
fn a_pause_uses_no_retry_but_a_silent_peer_does() {
    let [a, b] = with_uplink(guests(Setup::LOCAL));
    // The peer stays in RESET, and so never responds. The local ACK timeout is 8.6 s.
    let [qp, peer] = [&a, &b].map(|guest| Qp::new(guest, Service::Reliable));
    let attributes = ConnectionAttributes {
        timeout: Some(21),
        retries: Some(0),
        ..ConnectionAttributes::default()
    };
    qp.connect_to(&peer, attributes);
    a.step();
    qp.post_send(send(a.pattern_mr(8)));
    pause(&a);
    assert_eq!(qp.poll_statuses(), []);

    for _ in 0..10_000 {
        skip(Duration::from_millis(1));
        a.step();
    }
    assert_eq!(qp.poll_statuses(), [Status::RetryExceeded]);
}

#[test]
fn a_tcp_stream_outlasts_a_pause_with_data_in_flight() {
    let [a, _] = guests(LOCAL);
    let (qp, [_, device]) = qp_to_peer(&a, false);
    let message = a.pattern_mr(9);
    qp.post_send(send(message));
    pause(&a);
    let (next, fpdu) = (&device.receive_next, first_send(&a.contents(message)));
    next.set(next.get() + u32::try_from(fpdu.len()).unwrap());
    device.send(ACK, &[]);
    assert_eq!(qp.poll_statuses(), [Status::Success]);
    assert_eq!(a.async_events(), []);
}

#[test]
fn a_message_that_waits_for_a_receive_outlasts_a_pause() {
    let [a, _] = guests(LOCAL);
    let (qp, [_, device]) = qp_to_peer(&a, false);
    let inbox = a.alloc_mr(4);
    a.step();
    device.send(ACK, &first_send(b"late"));
    pause(&a);
    qp.post_recv(&[inbox]);
    assert_eq!(qp.poll_statuses(), [Status::Success]);
    assert_eq!(a.contents(inbox), b"late");
}

#[test]
fn the_clock_that_guests_read_counts_a_pause() {
    let [a, _] = with_uplink(guests(Setup::LOCAL));
    pause(&a);
    let offset = regs::KERNEL_COMPLETION_PAGE.offset() + CLOCK_OFFSET;
    assert!(Duration::from_nanos(a.request(Request::Read(offset))) >= PAUSE);
}
