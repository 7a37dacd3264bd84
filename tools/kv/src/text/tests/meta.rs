// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the meta commands.

use super::*;

/// Sends each script to the same cache, and checks its replies. A `*` in the replies stands for a
/// number that depends on the time.
fn check(scripts: &[(&str, &str)]) {
    let cache = new_cache();
    for (lines, expected) in scripts {
        let replies = exchange(&cache, lines);
        let rest = expected.split('*').try_fold(&replies[..], |rest, part| {
            (rest.trim_start_matches(|c: char| c.is_ascii_digit())).strip_prefix(part)
        });
        assert_eq!(rest, Some(""), "{lines}\n{replies}");
    }
}

#[test]
fn a_get_returns_what_its_flags_ask_for_in_their_order() {
    check(&[
        ("mg a v k O1|mg a q|mn", "EN ka O1|MN"),
        ("ms a 2 F7 E50 c k s|hi", "HD c50 ka s2"),
        ("mg a h u|mg a h l|mg a h", "HD h0|HD h0 l*|HD h1"),
        (
            "mg a s v f c t Oxy k Lpath/",
            "VA 2 s2 f7 c50 t-1 Oxy ka|hi",
        ),
        ("mg a v C50|mg a v C49", "HD|VA 2|hi"),
        (
            "mg a t T1000|mg a T0 t|mg a T1000 t c",
            "HD t-1|HD t-1|HD t* c50",
        ),
        (
            "me a|me b",
            "ME a exp=* la=* cas=50 fetch=yes cls=1 size=104|EN",
        ),
        ("mg a T-1|mg a", "HD|EN"),
        (
            "ms IAoA 1 b k|x|mg IAoA b v|mg IAoA",
            "HD kIAoA b|VA 1|x|EN",
        ),
        (
            "mg|mg a v v",
            "CLIENT_ERROR bad command line format|CLIENT_ERROR duplicate flag",
        ),
    ]);
}

#[test]
fn a_set_obeys_its_mode_and_its_unique_number() {
    check(&[
        ("ms a 1 MR|x|ms a 1 MA|x|ms a 1 C1 q|x", "NS|NS|NF"),
        ("ms a 1 ME F3 E10 q|b|ms a 1 ME c|x", "NS c0"),
        (
            "ms a 1 MA C9|x|ms a 1 MA C10 s|c|ms a 1 MP F9 E20|a",
            "EX|HD s2|HD",
        ),
        ("mg a v f|get a", "VA 3 f3|abc|VALUE a 3 3|abc|END"),
        (
            "ms a 1 C19|x|ms a 1 C21 I|x|ms a 1 C20|y|mg a v",
            "EX|EX|HD|VA 1|y",
        ),
        ("ms b 1 MA N1000 T-1|z|mg b v t", "HD|VA 1 t*|z"),
        ("ms b 1 MX q|x", "CLIENT_ERROR invalid mode for ms M token"),
        (
            &format!("ms b 65537 q|{}|mg b", "v".repeat(65_537)),
            "SERVER_ERROR object too large for cache|EN",
        ),
    ]);
}

#[test]
fn only_one_client_is_told_to_recache() {
    check(&[
        ("mg a N1000 v|mg a N1000 s", "VA 0 W||HD s0 Z"),
        (
            "ms a 1 T1000|x|mg a R10|mg a R2000|mg a R2000",
            "HD|HD|HD W|HD Z",
        ),
        (
            "md a I E30|get a|mg a v c|mg a",
            "HD|VALUE a 0 1|x|END|VA 1 c30 X W|x|HD Z X",
        ),
        (
            "touch a 1000|ms a 1 I C29|y|mg a v",
            "TOUCHED|HD|VA 1 Z X|y",
        ),
        ("ms a 1|z|mg a R2000", "HD|HD"),
        ("mg b N1000 T0 t|mg c T1000 N0 t", "HD t-1 W|HD t-1 W"),
    ]);
}

#[test]
fn deletions_and_arithmetic() {
    check(&[
        (
            "ms a 1 E5|x|md a C4 k|md a x C5|mg a s",
            "HD|EX ka|HD|HD s0",
        ),
        ("md a q|md a q O7", "NF O7"),
        (
            "ma n|ma n N0 J41 v|ma n v t E9 c",
            "NF|VA 2|41|VA 2 t-1 c9|42",
        ),
        ("ma n C8|ma n C9 MD D50 v|ma n q|mg n v", "EX|VA 1|0|VA 1|1"),
        ("md n I|ma n D0|mg n", "HD|HD|HD X W"),
        ("ma n D18446744073709551615 v T-1|mg n", "VA 1|0|EN"),
        (
            "ms a 1|x|ma a q",
            "HD|CLIENT_ERROR cannot increment or decrement non-numeric value",
        ),
    ]);
}
