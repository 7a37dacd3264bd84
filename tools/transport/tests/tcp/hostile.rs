// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Frames that no sound TCP sends, and more connections than there is room for.

use std::time::Duration;

use ferrule_fuzz::{Input, check};
use ferrule_transport::tcp::{HandoverError, Offload, Status, Toward, Verdict};

use crate::BUFFER_SIZE;
use crate::script::{KERNEL, MPA, PEER, Script, kernel, peer, syn};
use crate::wire::{ACK, Ends, FIN, RST, SYN, Segment, mpa, plus};

/// The most connections that one offload watches.
const MAX_WATCHES: usize = 2048;
/// The most streams that one offload keeps.
const MAX_STREAMS: usize = 16 << 10;

#[test]
fn only_an_exact_reset_counts() {
    let mut script = Script::established();
    assert_eq!(script.answer(&peer(RST, [1 << 30, MPA], &[])), []);
    for guess in [
        peer(RST, [MPA + 1, MPA], &[]),
        syn(peer(0, [77, 0], &[]), 0),
    ] {
        script.poll(100);
        let challenge = &script.answer(&guess)[0];
        assert_eq!((challenge.flags, challenge.ack), (ACK, plus(PEER, MPA)));
        assert_eq!(script.answer(&guess), []);
    }
    assert_eq!(script.stream().status(), Status::Open);
    script.answer(&peer(0, [MPA; 2], b"Terminate"));
    assert_eq!(script.answer(&peer(RST, [MPA + 9, MPA], &[])), []);
    assert_eq!(script.stream().status(), Status::Reset);
    assert_eq!(script.stream().received(), b"Terminate");
    assert_eq!(script.stream().room(), 0);
}

#[test]
fn stray_segments_do_not_end_a_watch() {
    let mut script = Script::new();
    script.accept(&mpa(true, 2));
    for stray in [
        syn(peer(0, [77, 0], &[]), 0),
        peer(RST, [MPA + 1, 0], &[]),
        peer(FIN, [1 << 30, 0], b"old"),
    ] {
        assert_eq!(script.peer(&stray), Verdict::Pass);
    }
    assert_eq!(script.kernel(&kernel(RST, [5, 0], &[])), Verdict::Pass);
    script.hand_over().unwrap();
}

#[test]
fn another_vlan_is_another_connection() {
    let mut script = Script::established();
    script.ends.2 = Some(5);
    assert_eq!(script.peer(&peer(RST, [MPA; 2], &[])), Verdict::Pass);
    assert_eq!(script.stream().status(), Status::Open);
}

#[test]
fn what_was_not_sent_cannot_be_acknowledged() {
    let mut script = Script::established();
    script.write(100_000);
    script.poll(0);
    script.answer(&peer(0, [MPA, MPA + 50_000], b"data"));
    assert_eq!(script.stream().acknowledged(), 0);
    assert_eq!(script.stream().received(), []);
}

#[test]
fn a_peer_that_talks_but_acknowledges_nothing_times_out() {
    let mut script = Script::established();
    script.write(100);
    for _ in 0..30 {
        script.answer(&peer(0, [MPA; 2], &[]));
        assert_eq!(script.stream().status(), Status::Open);
        script.poll(1000);
    }
    assert_eq!(script.stream().status(), Status::TimedOut);
}

#[test]
fn a_peer_that_overruns_the_window_fills_only_the_buffer() {
    let mut script = Script::established();
    for index in 0..10 {
        let flags = if index == 4 { FIN } else { 0 };
        script.answer(&peer(flags, [MPA + index * 60_000, MPA], &[1; 60_000]));
    }
    assert_eq!(script.stream().received().len(), BUFFER_SIZE);
    assert_eq!(script.stream().status(), Status::Open);
}

#[test]
fn a_flood_of_syns_spares_mpa_exchanges_and_is_forgotten() {
    let mut script = Script::new();
    let ports = || (1..).take(2 * MAX_WATCHES).map(Ends::v4);
    script.accept(&mpa(true, 2));
    script.now += Duration::from_secs(100);
    for ends in ports() {
        script.ends = ends;
        assert_eq!(script.peer(&syn(peer(0, [0, 0], &[]), 0)), Verdict::Pass);
    }
    assert!(script.offload.watches(Ends::v4(40000).tuple()));
    for ends in ports() {
        script.ends = ends;
        script.accept(&mpa(true, 2));
    }
    let watched = ports().filter(|ends| script.offload.watches(ends.tuple()));
    assert_eq!(watched.count(), MAX_WATCHES);
    script.poll(120_000);
    assert_eq!(script.offload.deadline(), None);
}

#[test]
fn streams_are_bounded_and_those_that_are_over_make_way() {
    let mut script = Script::new();
    let mut last = None;
    for port in (1..).take(MAX_STREAMS) {
        script.ends = Ends::v4(port);
        last = script.establish().ok();
    }
    script.ends = Ends::v4(40000);
    assert_eq!(script.establish(), Err(HandoverError::Full));
    script.offload.abort(last.unwrap(), script.now);
    script.hand_over().unwrap();
    let mut polls = Vec::new();
    while script.offload.deadline() == Some(Duration::ZERO) {
        let mut frames = 0;
        script.offload.poll(script.now, |_, _| frames += 1);
        polls.push(frames);
    }
    assert_eq!(polls, [256; MAX_STREAMS / 256]);
}

/// Returns a segment whose numbers are near enough to `next` to matter.
fn plausible(input: &mut Input<'_>, next: [u32; 2], clock: u32) -> Segment {
    let mut near = |number: u32| match input.below(8) {
        0 => number.wrapping_sub(input.any::<u32>() % 40),
        1 => plus(number, input.below(40)),
        2 => plus(number, input.below(2 * BUFFER_SIZE)),
        3 => number.wrapping_add(input.any::<u32>() & 0xc000_0000),
        _ => number,
    };
    let (seq, ack, stamp) = (near(next[0]), near(next[1]), (near(clock), 0));
    let blocks = vec![(near(next[1]), near(next[1]))];
    let flags = [SYN, SYN | ACK, RST, FIN | ACK, 0, 0xff];
    let length = *input.pick(&[0, 0, 1, 19, 30, 3000]);
    Segment {
        flags: *flags.get(input.below(100)).unwrap_or(&ACK),
        seq,
        ack,
        window: *input.pick(&[0, 1, 500, u16::MAX]),
        mss: *input.pick(&[None, Some(0), Some(u16::MAX)]),
        scale: *input.pick(&[None, Some(0), Some(255)]),
        selective: input.chance(50),
        blocks,
        stamp: input.chance(20).then_some(stamp),
        data: [mpa(input.chance(50), 2), vec![0; 3000]].concat()[..length].to_vec(),
    }
}

/// No frames cause a panic, or are remembered for ever.
#[test]
fn fuzz_tcp_segments() {
    check(1000, |input| {
        let mut script = Script::new();
        script.offload = Offload::new(*input.pick(&[usize::MAX, 20_000, 0]));
        script.ends = *input.pick(&[Ends::v4(40000), Ends::tagged_v6()]);
        match input.below(3) {
            0 => script.accept(&mpa(true, 2)),
            1 => script.connect(&mpa(true, 2)),
            _ => drop(script.establish()),
        }
        let (mut id, ends) = (script.id, script.ends);
        let mut next = [plus(PEER, *input.pick(&[0, MPA])), KERNEL];
        while !input.is_empty() {
            let (offload, now) = (&mut script.offload, script.now);
            let mut frame = match input.below(10) {
                0 => {
                    let at = plus(KERNEL, *input.pick(&[0, MPA]));
                    let mut segment = plausible(input, [at, plus(PEER, MPA)], KERNEL);
                    segment.data.truncate(*input.pick(&[0, 0, MPA]));
                    let _ = offload.kernel_sent(&segment.encode(ends), now);
                    continue;
                }
                1 => {
                    id = id.or_else(|| script.hand_over().ok());
                    continue;
                }
                _ => plausible(input, next, PEER).encode(ends.reverse()),
            };
            if input.chance(10) {
                let at = input.below(frame.len().min(100));
                frame[at] = input.any();
                frame.truncate(*input.pick(&[at, usize::MAX]));
                let _ = offload.kernel_sent(&frame, now);
            }
            let _ = offload.network_sent(&frame, now);
            if let Some(stream) = id.and_then(|id| offload.stream(id)) {
                stream.send(*input.pick(&[0, 1, 5000, BUFFER_SIZE + 1]), |_| {});
                assert!(stream.received().len() <= BUFFER_SIZE);
                assert!(stream.acknowledged() <= stream.written());
                stream.consume(*input.pick(&[0, 10, usize::MAX]));
            }
            if let Some(id) = id.filter(|_| input.chance(1)) {
                offload.close(id, now);
            }
            script.now += Duration::from_millis(*input.pick(&[0, 0, 1, 30, 400]));
            // A watch may release damaged frames, but what goes to the peer is always sound.
            script.offload.poll(script.now, |toward, frame| {
                if toward == Toward::Network {
                    let sent = Segment::decode(frame, ends);
                    assert!(sent.data.len() <= 9176);
                    if sent.has(ACK) && input.chance(50) {
                        next = [sent.ack, sent.end()];
                    }
                }
            });
        }
        id.inspect(|id| script.offload.close(*id, script.now));
        for _ in 0..20 {
            script.now += Duration::from_secs(10);
            script.offload.poll(script.now, |_, _| {});
        }
        assert_eq!(script.offload.deadline(), None);
    });
}
