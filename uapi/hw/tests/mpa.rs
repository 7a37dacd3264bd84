// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pins MPA's request and reply, byte by byte, and checks what two ends agree on.

use ferrule_hw::{
    extended::Start,
    mpa::{
        decode, Decoded, Enhanced, Erdma, Header, Kind, LocalConfig, ReadLimits, Revision,
        MAX_FRAME,
    },
};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

fn request(rest: &[u8]) -> Vec<u8> {
    [b"MPA ID Req Frame", rest].concat()
}

fn reply(rest: &[u8]) -> Vec<u8> {
    [b"MPA ID Rep Frame", rest].concat()
}

fn bytes(header: &Header, private_data: &[u8]) -> Vec<u8> {
    let mut buffer = [0xee; MAX_FRAME];
    header.encode(private_data, &mut buffer).unwrap().to_vec()
}

fn header(kind: Kind, frame: &[u8]) -> Header {
    match decode(kind, frame) {
        Ok(Decoded::Whole(header, _)) => header,
        other => panic!("{frame:x?} gave {other:?}"),
    }
}

fn depths(incoming: u8, outgoing: u8) -> ReadLimits {
    ReadLimits { incoming, outgoing }
}

fn local(crc: bool, incoming: u8, outgoing: u8) -> LocalConfig {
    LocalConfig {
        crc,
        has_crc: true,
        depths: depths(incoming, outgoing),
        erdma: Erdma {
            cookie: 0x0102_0304,
            congestion_control: 3,
            offers_crc: false,
        },
    }
}

#[test]
fn requests_have_the_documented_bytes() {
    assert_eq!(
        bytes(&local(true, 5, 7).standard_request(), b"hi"),
        request(b"\x50\x02\x00\x06\x80\x05\xc0\x07hi")
    );
    assert_eq!(
        bytes(&local(false, 5, 0).standard_request(), b""),
        request(b"\x10\x02\x00\x04\x80\x05\x80\x00")
    );
    assert_eq!(
        bytes(&local(true, 5, 7).erdma_request(), b"hi"),
        request(b"\x00\x81\x00\x02\x01\x02\x03\x04\x80\x00\x00\x03hi")
    );
}

#[test]
fn a_responder_answers_in_the_revision_of_the_request() {
    let erdma = |congestion_control| {
        Some(Erdma {
            cookie: 9,
            congestion_control,
            offers_crc: false,
        })
    };
    #[rustfmt::skip]
    let cases: [(&[u8], &[u8], _); 10] = [
        (b"\x00\x01\0\0", b"\x00\x01\0\0", (false, depths(0, 8), None)),
        (b"\x40\x02\0\0", b"\x40\x02\0\0", (true, depths(0, 8), None)),
        // The enhanced flag is reserved in revision 1.
        (b"\x1f\x01\0\0", b"\x00\x01\0\0", (false, depths(0, 8), None)),
        // No peer-to-peer start, and the initiator serves fewer reads than were asked for.
        (b"\x10\x02\0\x04\x00\x02\x00\x03", b"\x10\x02\0\x04\x00\x00\x00\x02", (false, depths(0, 2), None)),
        // A write is preferred, a read needs a depth, and a send is never chosen.
        (b"\x10\x02\0\x04\xc1\x00\xc0\x01", b"\x10\x02\0\x04\x80\x00\x80\x08", (false, depths(0, 8), None)),
        (b"\x10\x02\0\x04\x80\x10\x40\x01", b"\x10\x02\0\x04\x80\x01\x40\x08", (false, depths(1, 8), None)),
        (b"\x10\x02\0\x04\xc0\x10\x00\x01", b"\x10\x02\0\x04\x80\x00\x80\x08", (false, depths(0, 8), None)),
        (b"\x10\x02\0\x04\x3f\xff\x3f\xff", b"\x10\x02\0\x04\x3f\xff\x3f\xff", (false, depths(0, 8), None)),
        (b"\x00\x81\0\0\0\0\0\x09\0\0\0\x03", b"\x00\x81\0\0\x01\x02\x03\x04\0\0\0\x03", (false, ReadLimits::MAX, erdma(3))),
        (b"\x00\x81\0\0\0\0\0\x09\x7f\0\0\xf2", b"\x00\x81\0\0\x01\x02\x03\x04\0\0\0\x01", (false, ReadLimits::MAX, erdma(1))),
    ];
    for (asked, answer, agreed) in cases {
        let asked = header(Kind::Request, &request(asked));
        let (got, terms) = local(false, 0, 8).accept(&asked);
        assert_eq!(bytes(&got, b""), reply(answer), "{asked:?}");
        assert_eq!((terms.crc, terms.depths, terms.erdma), agreed, "{asked:?}");
        assert_eq!(terms.start == Start::Wait, asked.is_standard());
    }
}

#[test]
fn a_rejection_keeps_the_shape_of_its_revision() {
    let own = local(true, 1, 1);
    assert_eq!(
        bytes(&own.standard_request().rejection(), b"no"),
        reply(b"\x30\x02\x00\x06\0\0\0\0no")
    );
    let erdma = bytes(&own.erdma_request().rejection(), b"no");
    assert_eq!(erdma, reply(b"\x20\x81\x00\x02\0\0\0\0\0\0\0\0no"));
    assert!(header(Kind::Reply, &erdma).rejected);
}

#[test]
fn an_initiator_follows_the_reply() {
    let own = local(false, 4, 4);
    let conclude = |rest: &[u8]| {
        let terms = own.conclude(&own.standard_request(), &header(Kind::Reply, &reply(rest)));
        terms
            .ok()
            .map(|terms| (terms.crc, terms.depths, terms.start))
    };
    #[rustfmt::skip]
    let cases: [(&[u8], _); 10] = [
        (b"\x40\x01\0\0", Some((true, depths(4, 4), Start::AtOnce))),
        (b"\x10\x02\0\x04\x00\x02\x00\x09", Some((false, depths(9, 2), Start::AtOnce))),
        (b"\x10\x02\0\x04\x81\x00\x80\x01", Some((false, depths(4, 4), Start::Write))),
        (b"\x10\x02\0\x04\x80\x01\x40\x80", Some((false, depths(128, 1), Start::Read))),
        (b"\x10\x02\0\x04\x3f\xff\x3f\xff", Some((false, depths(4, 4), Start::AtOnce))),
        // A read that it would not serve, a send, too many reads, markers, another revision.
        (b"\x10\x02\0\x04\x80\x00\x40\x01", None),
        (b"\x10\x02\0\x04\xc0\x01\x00\x01", None),
        (b"\x10\x02\0\x04\x00\x01\x00\x81", None),
        (b"\x80\x01\0\0", None),
        (b"\x00\x81\0\0\0\0\0\0\0\0\0\0", None),
    ];
    for (rest, agreed) in cases {
        assert_eq!(conclude(rest), agreed, "{rest:x?}");
    }
}

#[test]
fn markers_and_a_crc_in_erdmas_revision_are_not_supported() {
    let supported = |rest| header(Kind::Request, &request(rest)).is_supported();
    assert!(supported(b"\x40\x01\0\0"));
    assert!(!supported(b"\x80\x01\0\0"));
    assert!(!supported(b"\x40\x81\0\0\0\0\0\0\0\0\0\0"));
}

#[test]
fn a_fallback_loses_the_crc_only_to_an_adapter_that_has_none() {
    let initiator = local(true, 1, 1);
    let request = initiator.erdma_request();
    for has_crc in [true, false] {
        let responder = LocalConfig {
            has_crc,
            ..local(false, 1, 1)
        };
        let (reply, theirs) = responder.accept(&request);
        let ours = initiator.conclude(&request, &reply).unwrap();
        assert_eq!(
            (reply.crc, theirs.crc, ours.crc),
            (has_crc, has_crc, has_crc)
        );
        // Only the extended handover has room for a CRC.
        assert_eq!(ours.erdma.is_none(), has_crc);

        let unwilling = local(false, 1, 1);
        let concluded = unwilling.conclude(&unwilling.erdma_request(), &reply);
        assert_eq!(concluded.is_err(), has_crc);
    }
}

#[test]
fn bad_frames_fail_as_soon_as_they_show() {
    assert!(decode(Kind::Request, b"G").is_err());
    assert!(decode(Kind::Request, b"MPA ID Rep").is_err());
    assert!(decode(Kind::Reply, b"MPA ID Req").is_err());
    for rest in [
        b"\x00\x00\0\0",
        b"\x00\x03\0\0",
        b"\x00\x01\x02\x01",
        b"\x00\x81\xff\xff",
        b"\x10\x02\0\x03",
    ] {
        assert!(decode(Kind::Request, &request(rest)).is_err(), "{rest:x?}");
    }
}

#[test]
fn private_data_is_bounded() {
    let (own, mut buffer) = (local(false, 1, 1), [0; MAX_FRAME]);
    assert_eq!(bytes(&own.erdma_request(), &[1; 512]).len(), MAX_FRAME);
    assert_eq!(own.erdma_request().encode(&[1; 513], &mut buffer), None);
    assert_eq!(own.standard_request().encode(&[1; 509], &mut buffer), None);
}

fn any_request() -> impl Strategy<Value = Header> {
    let enhanced = (0..=0x3fff_u16, 0..=0x3fff_u16, any::<[bool; 4]>()).prop_map(
        |(incoming, outgoing, [peer_to_peer, by_send, by_write, by_read])| Enhanced {
            incoming,
            outgoing,
            peer_to_peer,
            by_send,
            by_write,
            by_read,
        },
    );
    let erdma = (any::<u32>(), 0..16_u8, any::<bool>()).prop_map(
        |(cookie, congestion_control, offers_crc)| Erdma {
            cookie,
            congestion_control,
            offers_crc,
        },
    );
    let revision = prop_oneof![
        Just(Revision::First),
        proptest::option::of(enhanced).prop_map(Revision::Second),
        erdma.prop_map(Revision::Erdma),
    ];
    (any::<[bool; 2]>(), revision).prop_map(|([markers, crc], revision)| Header {
        kind: Kind::Request,
        markers,
        crc,
        rejected: false,
        revision,
    })
}

fn any_local() -> impl Strategy<Value = LocalConfig> {
    (any::<bool>(), 0..=128_u8, 0..=128_u8).prop_map(|(crc, ird, ord)| local(crc, ird, ord))
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(0x107f),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_frame_cut_anywhere_asks_for_no_byte_beyond_it(
        header in any_request(),
        data in vec(any::<u8>(), 0..=508),
    ) {
        let frame = bytes(&header, &data);
        for cut in 0..frame.len() {
            let Ok(Decoded::Short(wanted)) = decode(Kind::Request, &frame[..cut]) else {
                panic!("cut at {cut}");
            };
            prop_assert!(cut < wanted && wanted <= frame.len());
        }
        let followed = [&frame, &b"more"[..]].concat();
        prop_assert_eq!(decode(Kind::Request, &followed), Ok(Decoded::Whole(header, &data)));
    }

    #[test]
    fn no_stream_makes_a_reader_take_too_much(
        flags: u8,
        revision in prop_oneof![Just(1), Just(2), Just(129), any::<u8>()],
        length in prop_oneof![0..8_u16, 500..520_u16, any::<u16>()],
        rest in vec(any::<u8>(), 0..600),
    ) {
        let stream = request(&[&[flags, revision][..], &length.to_be_bytes(), &rest].concat());
        match decode(Kind::Request, &stream) {
            Ok(Decoded::Short(wanted)) => prop_assert!(stream.len() < wanted && wanted <= MAX_FRAME),
            Ok(Decoded::Whole(header, data)) => {
                prop_assert!(data.len() <= length.into());
                let (answer, terms) = local(false, 128, 128).accept(&header);
                prop_assert!(terms.depths.incoming.max(terms.depths.outgoing) <= 128);
                prop_assert!(!answer.markers && !answer.rejected);
            }
            Err(_) => prop_assert!(!(4..=512).contains(&length) || ![1, 2, 129].contains(&revision)),
        }
    }

    #[test]
    fn two_ends_agree(active in any_local(), passive in any_local()) {
        let request = active.standard_request();
        prop_assert_eq!(request.wanted_read_limits(), depths(active.depths.outgoing, active.depths.incoming));
        let (reply, theirs) = passive.accept(&request);
        let ours = active.conclude(&request, &reply).unwrap();
        prop_assert_eq!((ours.crc, theirs.crc), (active.crc || passive.crc, ours.crc));
        prop_assert_eq!(ours.depths.outgoing, active.depths.outgoing.min(theirs.depths.incoming));
        prop_assert_eq!(theirs.depths.outgoing, passive.depths.outgoing.min(ours.depths.incoming));
        prop_assert_eq!((ours.start, theirs.start), (Start::Write, Start::Wait));

        let request = active.erdma_request();
        let (reply, theirs) = passive.accept(&request);
        prop_assert_eq!(active.conclude(&request, &reply), Ok(theirs));
        prop_assert_eq!(theirs.crc, active.crc);
    }
}

/// The driver runs this on whatever a peer sends.
#[test]
fn fuzz_mpa_exchanges() {
    ferrule_fuzz::check(2000, |input| {
        let end = local(
            input.any(),
            input.any::<u8>() % 129,
            input.any::<u8>() % 129,
        );
        let kind = *input.pick(&[Kind::Request, Kind::Reply]);
        let (flags, revision, data) = (input.any(), *input.pick(&[1, 2, 129]), input.bytes(40));
        let rest = [&[flags, revision, 0, input.any::<u8>() % 40], data].concat();
        let mut stream = match kind {
            Kind::Request => request(&rest),
            Kind::Reply => reply(&rest),
        };
        input.damage(&mut stream);
        stream.extend(input.rest());
        match decode(kind, &stream) {
            Ok(Decoded::Short(length)) => assert!(stream.len() < length && length <= MAX_FRAME),
            Ok(Decoded::Whole(theirs, data)) => {
                assert_eq!(header(kind, &bytes(&theirs, data)), theirs);
                let terms = match kind {
                    Kind::Request => theirs.is_supported().then(|| end.accept(&theirs).1),
                    Kind::Reply => (end.conclude(&end.standard_request(), &theirs))
                        .or(end.conclude(&end.erdma_request(), &theirs))
                        .ok(),
                };
                assert!(terms.is_none_or(|terms| terms.depths.outgoing <= ReadLimits::MAX.outgoing));
            }
            Err(_) => {}
        }
    });
}
