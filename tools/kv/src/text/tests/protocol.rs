// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the classic commands, and of framing.

use fastrand::Rng;

use super::*;

#[test]
fn each_command_has_its_effect_and_its_reply() {
    let cache = new_cache();
    let malformed = "CLIENT_ERROR bad command line format";
    let (longest, big) = ("k".repeat(250), "v".repeat(65_537));
    for (lines, replies) in [
        ("add a 5 0 1|x|add a 0 0 1|y", "STORED|NOT_STORED"),
        (
            "replace b 0 0 1|x|append b 0 0 1|x",
            "NOT_STORED|NOT_STORED",
        ),
        (
            "append a 9 0 2|||prepend a 9 0 1|<|gets a b",
            "STORED|STORED|VALUE a 5 4 3|<x||END",
        ),
        (
            "cas a 0 0 0 2||cas b 0 0 0 3||cas a 1 0 0 3||get a",
            "EXISTS|NOT_FOUND|STORED|VALUE a 1 0||END",
        ),
        (
            "set n 3 0 20|18446744073709551615|incr n 3|decr n 9|get n",
            "STORED|2|0|VALUE n 3 1|0|END",
        ),
        (
            "incr b 1|incr n -1",
            "NOT_FOUND|CLIENT_ERROR invalid numeric delta argument",
        ),
        (
            "incr a 1",
            "CLIENT_ERROR cannot increment or decrement non-numeric value",
        ),
        (
            "touch n 100|touch b 100|gat -1 n|get n",
            "TOUCHED|NOT_FOUND|VALUE n 3 1|0|END|END",
        ),
        (
            "set b 0 2592001 1|x|get b|set b 0 2592000 1|x|delete b|delete b",
            "STORED|END|STORED|DELETED|NOT_FOUND",
        ),
        (
            "set noreply 0 0 1 noreply|x|delete noreply|flush_all 100|get a",
            "DELETED|OK|VALUE a 1 0||END",
        ),
        ("flush_all noreply|get a|quit|version", "END"),
        (
            &format!("set {longest} 0 0 1|x|get {longest}k"),
            &format!("STORED|{malformed}"),
        ),
        (
            &format!("set {longest}k 0 0 9|flush_all|delete {longest}"),
            &format!("{malformed}|DELETED"),
        ),
        (
            &format!("set a 0 0 1|x|set a 0 0 65537|{big}|get a"),
            "STORED|SERVER_ERROR object too large for cache|END",
        ),
        (
            "set a 4294967296 0 1|x|set a 0 soon 1|x|get a",
            &format!("{malformed}|{malformed}|END"),
        ),
        (
            "|get|slabs automove 1|config get cluster",
            "ERROR|ERROR|ERROR|ERROR",
        ),
        (&"get ".repeat(300_000), "CLIENT_ERROR line too long"),
    ] {
        assert_eq!(exchange(&cache, lines), replies);
    }
    assert!(exchange(&cache, "stats").contains("STAT limit_maxbytes 1048576|"));
}

#[test]
fn no_value_is_taken_for_commands() {
    let cache = new_cache();
    let (long_key, malformed) = ("k".repeat(251), "CLIENT_ERROR bad command line format");
    // The value has 15 bytes. `MN` shows that the connection is still open after it.
    for (line, replies) in [
        ("ms doc 15 T0", "HD|MN".into()),
        (
            "ms doc 15 Tsoon",
            "CLIENT_ERROR bad token in command line format|MN".into(),
        ),
        ("ms doc 15 Y", "CLIENT_ERROR invalid flag|MN".into()),
        ("ms d?c 15 b", "CLIENT_ERROR error decoding key|MN".into()),
        (&format!("ms {long_key} 15"), format!("{malformed}|MN")),
        ("set doc -1 0 15", format!("{malformed}|MN")),
        ("set doc 0 1.5 15 noreply", "MN".into()),
        ("ms doc", malformed.into()),
        ("ms doc S15", malformed.into()),
        ("ms doc 1 15", malformed.into()),
        ("set doc 0 15", malformed.into()),
        ("set my 1 0 1 15", malformed.into()),
        ("set doc 0 0 -15 noreply", malformed.into()),
        ("set doc 0 0 4294967296", malformed.into()),
        ("cas doc 0 0 15", malformed.into()),
        ("cas doc 0 0 1 noreply", malformed.into()),
        ("set doc 0 0 0", "CLIENT_ERROR bad data chunk".into()),
        ("ms doc 2 q", "CLIENT_ERROR bad data chunk".into()),
        ("SET doc 0 0 15", "ERROR".into()),
        ("POST / HTTP/1.1|", "ERROR".into()),
        ("*3|$3|SET|$3|doc|$15", "ERROR".into()),
    ] {
        assert_eq!(exchange(&cache, "set kept 0 0 1|1"), "STORED");
        assert_eq!(
            exchange(&cache, &format!("{line}|x|flush_all|y|mn")),
            replies,
            "{line}"
        );
        assert_eq!(exchange(&cache, "mg kept"), "HD", "{line}");
    }
    let large = format!("set doc 0 0 65537|{}|flush_all|mg kept", "v".repeat(65_538));
    assert_eq!(exchange(&cache, &large), "CLIENT_ERROR bad data chunk");
    assert_eq!(exchange(&cache, "mg kept"), "HD");
}

#[test]
fn a_binary_request_gets_a_binary_error_and_nothing_more() {
    let cache = new_cache();
    assert_eq!(exchange(&cache, "set kept 0 0 1|1"), "STORED");
    let mut request = vec![0; 24];
    (request[0], request[1], request[11], request[15]) = (0x80, 1, 13, 0x5a);
    request.extend(b"\r\nflush_all\r\n");
    let mut script = Script(&request, Vec::new());
    session::run(&cache, &mut script, &Activity::default()).unwrap();
    let (header, body) = script.1.split_at(24);
    assert_eq!(
        header[..16],
        [0x81, 1, 0, 0, 0, 0, 0, 0x83, 0, 0, 0, 64, 0, 0, 0, 0x5a]
    );
    assert!(body.len() == 64 && body.starts_with(b"ferrule-kv has no binary protocol"));
    assert_eq!(exchange(&cache, "mg kept"), "HD");
}

#[test]
fn any_words_leave_the_cache_working() {
    let words = "get gets gat set cas append incr decr touch delete flush_all verbosity stats \
        mg ms md ma me v t T1 N-1 R9 C1 E0 I x MA b k O cachedump detail sizes items slabs \
        noreply a 0 1 -1 2592001 4294967295 9223372036854775807 18446744073709551615 | | | | | |";
    let (words, mut rng) = (Vec::from_iter(words.split(' ')), Rng::with_seed(1));
    let cache = new_cache();
    for _ in 0..3000 {
        let lines = (0..12).map(|_| words[rng.usize(..words.len())]);
        exchange(&cache, &Vec::from_iter(lines).join(" "));
        assert_eq!(exchange(&cache, "set a 0 0 1|1|incr a 1"), "STORED|2");
    }
}
