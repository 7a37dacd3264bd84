// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the offload watches and holds back before a handover, and what a stream inherits.

use ferrule_transport::tcp::{HandoverError, Status, Verdict};

use crate::script::{KERNEL, MPA, PEER, Script, kernel, peer};
use crate::wire::{ACK, FIN, RST, Segment, is_before, mpa, plus};

fn data(segments: &[Segment]) -> Vec<u8> {
    segments.iter().flat_map(|it| it.data.clone()).collect()
}

#[test]
fn the_kernel_gets_only_the_reply_wherever_the_segments_are_cut() {
    let bytes = [&mpa(false, 2)[..], b"early data"].concat();
    for (cut, swap) in (1..bytes.len()).flat_map(|cut| [(cut, false), (cut, true)]) {
        let mut script = Script::requested();
        let mut pieces = [
            peer(0, [0, MPA], &bytes[..cut]),
            peer(FIN, [cut, MPA], &bytes[cut..]),
        ];
        pieces.rotate_left(swap.into());
        let mut seen = [0; MPA];
        // The peer retransmits what the kernel did not receive.
        for piece in pieces.iter().chain(&pieces) {
            let passed = (script.peer(piece) == Verdict::Pass).then(|| piece.clone());
            for segment in script.poll(0).0.into_iter().chain(passed) {
                assert!(!segment.has(FIN));
                let start = usize::try_from(segment.seq - PEER).unwrap();
                seen[start..][..segment.data.len()].copy_from_slice(&segment.data);
            }
        }
        assert_eq!(seen, bytes[..MPA]);
        script.hand_over().unwrap();
        assert_eq!(script.offload.next_ready(), script.id);
        assert_eq!(script.stream().received(), b"early data");
        assert_eq!(script.stream().status(), Status::PeerClosed);
    }
}

#[test]
fn held_frames_go_to_a_kernel_that_does_not_hand_over() {
    let ways: [fn(&mut Script); 3] = [
        |script| script.now += std::time::Duration::from_secs(10),
        |script| assert_eq!(script.kernel(&kernel(0, [MPA; 2], b"own")), Verdict::Pass),
        |script| assert_eq!(script.kernel(&kernel(FIN, [MPA; 2], &[])), Verdict::Pass),
    ];
    for way in ways {
        let mut script = Script::requested();
        let reply = peer(0, [0, MPA], &mpa(false, 2));
        assert_eq!(script.peer(&reply), Verdict::Pass);
        let early = peer(0, [MPA; 2], b"early");
        assert_eq!(script.peer(&early), Verdict::Taken);
        assert_eq!(script.poll(100), (vec![], vec![]));
        way(&mut script);
        assert_eq!(script.poll(0).0, [early]);
        assert_eq!(script.hand_over(), Err(HandoverError::Unknown));
        assert_eq!(script.offload.deadline(), None);
    }
}

#[test]
fn an_mpa_reject_reaches_the_initiator_at_once() {
    let mut rejection = mpa(false, 2);
    rejection[16] = 0x20;
    for answer in [
        peer(FIN, [0, MPA], &[]),
        peer(RST, [0, MPA], &[]),
        peer(FIN, [0, MPA], &rejection),
        peer(FIN, [0, MPA], &mpa(false, 2)[..22]),
        peer(0, [0, MPA], b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    ] {
        let mut script = Script::requested();
        assert!(script.is_watched());
        assert_eq!(script.peer(&answer), Verdict::Pass);
        assert_eq!(script.offload.deadline(), None);
    }
}

#[test]
fn a_reset_after_the_reply_waits_for_the_handover() {
    let mut script = Script::requested();
    let reply = peer(0, [0, MPA], &mpa(false, 2));
    assert_eq!(script.peer(&reply), Verdict::Pass);
    assert_eq!(script.peer(&peer(RST, [MPA; 2], &[])), Verdict::Taken);
    script.hand_over().unwrap();
    assert_eq!(script.stream().status(), Status::Reset);
    let reset = &script.poll(0).0[0];
    assert_eq!((reset.flags, reset.seq), (RST, plus(PEER, MPA)));
}

#[test]
fn other_protocols_are_forgotten_at_their_first_bytes() {
    for open in [Script::connect, Script::accept] {
        let mut script = Script::new();
        open(&mut script, b"MPA is not spoken here");
        assert_eq!(script.offload.deadline(), None);
    }
}

#[test]
fn a_responder_cannot_hand_over_once_the_exchange_has_moved_on() {
    let ways: [fn(&mut Script) -> Verdict; 4] = [
        |script| script.peer(&peer(FIN, [MPA, 0], &[])),
        |script| script.peer(&peer(RST, [MPA, 0], &[])),
        |script| script.peer(&peer(0, [MPA, 0], b"too early")),
        |script| script.kernel(&kernel(0, [0, MPA], &mpa(false, 2))),
    ];
    for way in ways {
        let mut script = Script::new();
        script.accept(&mpa(true, 2));
        assert!(script.is_watched());
        assert_eq!(way(&mut script), Verdict::Pass);
        assert_eq!(script.hand_over(), Err(HandoverError::Unknown));
    }
}

#[test]
fn sequence_numbers_that_do_not_follow_the_mpa_frames_are_rejected() {
    let mut script = Script::new();
    script.accept(&mpa(true, 2));
    let (tuple, now) = (script.ends.tuple(), script.now);
    for (sent, received) in [(0, MPA), (19, MPA), (541, MPA), (MPA, 0), (MPA, MPA + 1)] {
        let (sent, received) = (plus(KERNEL, sent), plus(PEER, received));
        let outcome = script.offload.hand_over(tuple, sent, received, now);
        assert_eq!(outcome, Err(HandoverError::Sequence));
    }
    script.hand_over().unwrap();
    assert_eq!(script.hand_over(), Err(HandoverError::Unknown));
}

#[test]
fn data_waits_until_the_reply_is_acknowledged() {
    let mut script = Script::new();
    script.accept(&mpa(true, 2));
    script.hand_over().unwrap();
    script.write(100);
    assert_eq!(data(&script.poll(0).1), []);
    let reply = kernel(0, [0, MPA], &mpa(false, 2));
    assert_eq!(script.kernel(&reply), Verdict::Taken);
    for delay in [0, 100] {
        let (to_kernel, to_peer) = script.poll(delay);
        assert_eq!((to_kernel, data(&to_peer)), (vec![], reply.data.clone()));
    }
    assert_eq!(script.peer(&peer(0, [MPA; 2], &[])), Verdict::Taken);
    let (to_kernel, to_peer) = script.poll(0);
    assert_eq!(data(&to_peer), [7; 100]);
    let numbers = |segment: &Segment| (segment.flags, segment.seq, segment.ack, segment.stamp);
    assert_eq!(numbers(&to_kernel[0]), numbers(&peer(0, [MPA; 2], &[])));
    assert_eq!(script.kernel(&reply), Verdict::Taken);
    assert_eq!(script.poll(0), (to_kernel, vec![]));
}

#[test]
fn a_kernel_that_sends_past_the_handover_resets_the_stream() {
    for stray in [kernel(FIN, [0, MPA], &[]), kernel(0, [MPA; 2], b"more")] {
        let mut script = Script::new();
        script.accept(&mpa(true, 2));
        script.hand_over().unwrap();
        assert_eq!(script.kernel(&stray), Verdict::Taken);
        let (to_kernel, to_peer) = script.poll(0);
        assert_eq!((to_kernel[0].flags, to_peer[0].flags), (RST, RST));
        assert_eq!(script.stream().status(), Status::Reset);
    }
}

#[test]
fn segments_respect_record_boundaries_and_both_windows() {
    let mut script = Script::established();
    assert_eq!(script.stream().segment_size(), 1448);
    for length in [1000, 400, 1000, 2000].into_iter().chain([1448; 50]) {
        script.write(length);
    }
    let sent = script.poll(0).1;
    let lengths: Vec<_> = sent.iter().map(|it| it.data.len()).collect();
    assert_eq!(lengths[..5], [1400, 1000, 1448, 552, 1448]);
    assert_eq!((sent[0].seq, sent[0].window), (plus(KERNEL, MPA), 2048));
    let total: usize = lengths.iter().sum();
    assert!((10 * 1448..11 * 1448).contains(&total));
    let mut narrow = peer(0, [MPA, MPA + total], &[]);
    narrow.window = 3000 >> 7;
    assert_eq!(data(&script.answer(&narrow)).len(), 2 * 1448);
}

#[test]
fn gaps_are_reported_and_filled() {
    let mut script = Script::established();
    let at = |offset| plus(PEER, MPA + offset);
    script.answer(&peer(0, [MPA + 2, MPA], b"cd"));
    let report = &script.answer(&peer(0, [MPA + 5, MPA], b"f"))[0];
    assert_eq!(report.blocks, [(at(5), at(6)), (at(2), at(4))]);
    assert_eq!(script.answer(&peer(0, [MPA; 2], b"abcde"))[0].ack, at(6));
    assert_eq!(script.stream().received(), b"abcdef");
}

#[test]
fn timestamps_follow_the_kernel_and_never_pass_it() {
    let mut script = Script::established();
    script.poll(5000);
    let mut late = peer(0, [MPA; 2], b"a");
    late.stamp = Some((PEER + 5000, KERNEL));
    let (own, echo) = script.answer(&late)[0].stamp.unwrap();
    assert!(is_before(KERNEL, own) && is_before(own, KERNEL + 5000));
    assert_eq!(echo, PEER + 5000);

    script.answer(&peer(0, [MPA + 1, MPA], b"from an earlier time"));
    assert_eq!(script.stream().received(), b"a");

    let mut fin = kernel(FIN, [MPA; 2], &[]);
    fin.stamp = Some((KERNEL + 5000, PEER));
    assert_eq!(script.kernel(&fin), Verdict::Taken);
    let sent = &script.poll(0).1[0];
    assert_eq!((sent.flags, sent.ack), (FIN | ACK, plus(PEER, MPA + 1)));
    assert_eq!(sent.stamp, Some((KERNEL + 5000, PEER + 5000)));
    (late.seq, late.ack, late.data) = (late.seq + 1, late.ack + 1, Vec::new());
    assert_eq!(script.peer(&late), Verdict::Taken);
    let told = &script.poll(0).0[0];
    assert_eq!(told.stamp, Some((PEER + 5000, KERNEL + 5000)));
}

#[test]
fn frames_may_be_huge_or_padded_and_the_kernels_may_lack_a_checksum() {
    let mut script = Script::established();
    let mut frame = peer(0, [MPA; 2], &[9; 65000]).encode(script.ends.reverse());
    frame.extend([0; 6]);
    let verdict = script.offload.network_sent(&frame, script.now);
    assert_eq!(verdict, Verdict::Taken);
    assert_eq!(script.stream().received(), [9; 65000]);
    let mut frame = kernel(FIN, [MPA; 2], &[]).encode(script.ends);
    frame[50] ^= 0x55;
    let verdict = script.offload.kernel_sent(&frame, script.now);
    assert_eq!(verdict, Verdict::Taken);
    assert_eq!(script.stream().status(), Status::Closing);
}
