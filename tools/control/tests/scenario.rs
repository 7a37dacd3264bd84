// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Scenario files, and the protocol of the control socket.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use ferrule_control::{Order, Scenario, Vxlan, serve};

const CLEAN: &str = "0 link guest2:1 --delay 5ms --loss 2 --rate 1gbit\n1.5s link guest2 down\n";

fn parse(bytes: impl AsRef<[u8]>) -> Result<Scenario, String> {
    Scenario::parse("file".into(), bytes.as_ref())
}

/// Returns each action of a scenario in JSON, with its time.
fn timeline(bytes: impl AsRef<[u8]>) -> Vec<(Duration, String)> {
    let scenario = parse(bytes).unwrap();
    let json = |(time, action)| (time, serde_json::to_string(action).unwrap());
    scenario.timeline().map(json).collect()
}

#[test]
fn a_file_means_the_same_however_an_editor_saved_it() {
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{CLEAN}").encode_utf16().flat_map(order))
    };
    for bytes in [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace(' ', " \t\u{a0}").into(),
        CLEAN.replace('\n', " # comment\n\n").into(),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}").into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        Vec::from_iter(CLEAN.lines().rev()).join("\n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(timeline(&bytes), timeline(CLEAN), "{bytes:?}");
    }
    assert_eq!(timeline(CLEAN)[1].0, Duration::from_millis(1500));
}

#[test]
fn an_error_names_the_line_and_the_cause() {
    for (line, cause) in [
        ("5 heal", "'5': expected a time with its unit"),
        ("18446744073709551615s1000ms heal", "expected a time"),
        ("link guest2 down", "'link': expected a time"),
        ("1s", "nothing follows the time"),
        (
            "1s pull guest2",
            "'pull' follows the time; expected one of link,",
        ),
        ("1s link guest2 dwon", "'dwon'"),
        ("1s link guest2:0 down", "a port of one such as guest2:1"),
        ("1s link guest2 \u{2013}loss 1", "\u{2013}loss"),
        ("1s link guest2 --loss 1,5", "a percentage"),
        ("1s link guest2 --rate 1gb", "a rate from 1kbit"),
        ("1s start-capture file", "'start-capture' follows the time"),
    ] {
        let error = parse(format!("0 heal\r\n\r\n{line}\r\n")).unwrap_err();
        assert!(
            error.starts_with("file:3: ") && error.contains(cause),
            "{error}"
        );
        assert_eq!(error.lines().count(), 1, "{error}");
    }
    assert_eq!(
        parse("# nothing\n").unwrap_err(),
        "file: the scenario has no action"
    );
    assert!(
        parse("0 heal\n".repeat(150_000))
            .unwrap_err()
            .contains("at most 1 MiB")
    );
}

#[test]
fn checking_a_scenario_applies_nothing() {
    let mut orders = Vec::new();
    let mut fabric = |order| {
        orders.push(order);
        (orders.len() < 2)
            .then_some(None)
            .ok_or("there is no guest2".into())
    };
    let error = parse(CLEAN).unwrap().check(&mut fabric).unwrap_err();
    assert_eq!(error, "file:2: there is no guest2");
    assert!(matches!(orders[..], [Order::Check(_), Order::Check(_)]));
}

/// Sends `input` to a server that executes every order, and returns its replies.
fn replies(input: &[u8]) -> Vec<String> {
    let (mut client, server) = UnixStream::pair().unwrap();
    thread::spawn(move || serve(server, |_| Ok(None)));
    client.write_all(input).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    let mut text = String::new();
    client.read_to_string(&mut text).unwrap();
    text.lines().map(Into::into).collect()
}

#[test]
fn each_line_gets_one_reply_and_a_bad_one_names_its_cause() {
    let lines = [
        (
            r#"{"apply":{"link":{"target":"guest2:1","cable":"down"}}}"#,
            r#""done""#,
        ),
        (
            r#"{"apply":{"link":{"target":"a","faults":{"delay":"5ms","loss":2}}}}"#,
            r#""done""#,
        ),
        (
            r#"{"apply":{"link":{"target":"a","faults":{"los":2}}}}"#,
            "unknown field `los`",
        ),
        (
            r#"{"apply":{"link":{"target":"a","faults":{"loss":200}}}}"#,
            "a percentage",
        ),
        (r#"{"apply":{"drop":{"target":"a","nth":0}}}"#, "nonzero"),
        ("status", "invalid order"),
        (r#"{"apply":"heal"}"#, r#""done""#),
    ];
    let replies = replies(lines.map(|line| line.0).join("\r\n\n").as_bytes());
    assert_eq!(replies.len(), lines.len());
    for (reply, (_, expected)) in replies.iter().zip(lines) {
        assert!(reply.contains(expected), "{reply}");
    }
}

#[test]
fn no_part_of_an_order_that_is_too_long_is_executed() {
    let expected = r#"{"error":"an order may have at most 65536 bytes"}"#;
    let input = " ".repeat(200_000) + &"{\"apply\":\"heal\"}\n".repeat(2);
    assert_eq!(replies(input.as_bytes()), [expected, r#""done""#]);
}

#[test]
fn a_tunnel_needs_an_address_and_a_peer() {
    let parse = |text: &str| text.parse::<Vxlan>().map(|tunnel| tunnel.to_string());
    let full = "[fd00::1]:4789,vni=7,peer=[fd00::2]:5,peer=[fd00::3]:4789";
    assert_eq!(
        parse("fd00::1,peer=[fd00::2]:5,vni=7,peer=fd00::3").unwrap(),
        full
    );
    for (text, cause) in [
        ("10.0.0.1", "peer="),
        (":4789,peer=10.0.0.2", "is not an IP address"),
        ("10.0.0.1,peer=fd00::2", "different IP versions"),
        ("10.0.0.1,peer=10.0.0.1", "named twice"),
        ("10.0.0.1,peer=10.0.0.2,vni=16777216", "below 16777216"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn fuzz_scenarios_and_orders() {
    const ORDER: &str = r#"{"apply":{"link":{"target":"a:1","faults":{"delay":"5ms"}}}}"#;
    ferrule_fuzz::check(500, |input| {
        let mut scenario = CLEAN.as_bytes().to_vec();
        input.damage(&mut scenario);
        for (_, action) in parse(&scenario).iter().flat_map(Scenario::timeline) {
            let json = serde_json::to_string(action).unwrap();
            serde_json::from_str::<ferrule_control::Action>(&json).unwrap();
        }
        let mut order = ORDER.as_bytes().to_vec();
        input.damage(&mut order);
        let _ = serde_json::from_slice::<Order>(&order);
    });
}
