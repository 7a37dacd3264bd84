// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The sizes of rings and WQEs, on which a provider and a driver must agree.

use crate::seeded;
use ferrule_hw::{
    extended::Format::{Base, Extended},
    queue::Geometry,
};
use proptest::prelude::*;

/// Returns the WQE order, and the numbers of blocks, WQEs, SGEs and inline bytes.
fn sizes(geometry: Geometry) -> (u8, u32, u32, u32, u32) {
    (
        geometry.order(),
        geometry.depth().entries(),
        geometry.requests(),
        geometry.sges(),
        geometry.inline(),
    )
}

#[test]
fn send_queues() {
    for (format, [requests, sges, inline], expected) in [
        (Base, [0, 0, 0], Some((2, 4, 1, 6, 96))),
        (Base, [8192, 6, 96], Some((2, 32768, 8192, 6, 96))),
        (Base, [8193, 1, 0], None),
        (Base, [1, 7, 0], None),
        (Base, [1, 0, 97], None),
        (Extended, [3, 6, 96], Some((2, 16, 4, 6, 96))),
        (Extended, [1, 7, 0], Some((3, 8, 1, 14, 224))),
        (Extended, [1, 0, 97], Some((3, 8, 1, 14, 224))),
        (Extended, [1, 0, 225], Some((4, 16, 1, 16, 256))),
        (Extended, [32768, 15, 0], Some((4, 1 << 19, 32768, 16, 256))),
        (Extended, [32769, 1, 0], None),
        (Extended, [1, 17, 0], None),
        (Extended, [1, 0, 257], None),
    ] {
        let geometry = Geometry::for_sends(format, requests, sges, inline);
        assert_eq!(
            geometry.map(sizes),
            expected,
            "{format:?} {requests} {sges} {inline}"
        );
    }
}

#[test]
fn receive_queues() {
    for (format, [requests, sges], expected) in [
        (Base, [5, 0], Some((0, 8, 8, 1, 0))),
        (Base, [1, 2], None),
        (Extended, [0, 0], Some((0, 1, 1, 1, 0))),
        (Extended, [5, 2], Some((1, 16, 8, 3, 0))),
        (Extended, [1, 4], Some((2, 4, 1, 7, 0))),
        (Extended, [1, 15], Some((3, 8, 1, 15, 0))),
        (Extended, [32768, 16], Some((4, 1 << 19, 32768, 16, 0))),
        (Extended, [32769, 1], None),
        (Extended, [1, 17], None),
    ] {
        let geometry = Geometry::for_receives(format, requests, sges);
        assert_eq!(
            geometry.map(sizes),
            expected,
            "{format:?} {requests} {sges}"
        );
    }
}

fn up_to(limit: u32) -> impl Strategy<Value = u32> {
    prop_oneof![8 => 0..limit, 1 => any::<u32>(), 1 => Just(u32::MAX)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4096, ..seeded() })]

    #[test]
    fn granted_capabilities_cover_the_request_and_give_the_same_geometry(
        extended: bool,
        [requests, sges, inline] in [up_to(40_000), up_to(18), up_to(270)],
    ) {
        let format = if extended { Extended } else { Base };
        if let Some(granted) = Geometry::for_sends(format, requests, sges, inline) {
            prop_assert!(granted.requests() >= requests && granted.sges() >= sges && granted.inline() >= inline);
            prop_assert_eq!(Geometry::for_sends(format, granted.requests(), granted.sges(), granted.inline()), Some(granted));
        }
        if let Some(granted) = Geometry::for_receives(format, requests, sges) {
            prop_assert!(granted.requests() >= requests && granted.sges() >= sges);
            prop_assert_eq!(Geometry::for_receives(format, granted.requests(), granted.sges()), Some(granted));
            prop_assert_eq!(granted.resized(inline), Geometry::for_receives(format, inline, sges));
        }
    }
}
