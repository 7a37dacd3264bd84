// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The actions of `ferrule-cc` that need no RDMA device.

use std::io::Write;
use std::process::{Command, Output, Stdio};

fn cc(arguments: &[&str], source: &str) -> (Option<i32>, String) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_ferrule-cc"))
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    (child.stdin.take().unwrap().write_all(source.as_bytes())).unwrap();
    let Output {
        status,
        stdout,
        stderr,
    } = child.wait_with_output().unwrap();
    (
        status.code(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

#[test]
fn the_command_checks_lists_and_complains() {
    let source = "void main(u8 a) {\n\tif (a == 42)\n\t\treply(a);\n}\n";
    assert_eq!(cc(&["/dev/stdin"], source), (Some(0), String::new()));
    let (status, listing) = cc(&["-S", "/dev/stdin"], source);
    assert_eq!(status, Some(0));
    let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    assert_eq!(
        Vec::from_iter(listing.lines().map(words).take(8)),
        [
            "page 0",
            "0 ADD data+8, 1 -> [1]+16",
            "1 WAIT for a request",
            "2 ADD data+24, 1 -> [3]+16",
            "3 WAIT for the send queue",
            "4 READ data+56:1 -> [6].operand:1 ; line 2",
            "5 CAS [6].header: WRITE|42 to NOOP ; line 2",
            "6 WRITE jump to page 1 ; line 2",
        ]
    );
    for (arguments, source, message) in [
        (
            &["/dev/stdin"][..],
            "\nx",
            "error: expected a type, found `x`\n --> /dev/stdin:2:1\n  |\n2 | x\n  | ^\n",
        ),
        (
            &["/dev/zero"],
            "",
            "error: the file is longer than 1048576 bytes\n --> /dev/zero\n",
        ),
        (
            &["/absent.fc"],
            "",
            "ferrule-cc: cannot read /absent.fc: No such file",
        ),
        (
            &["/dev/stdin", "--run"],
            source,
            "ferrule-cc: `main` takes 1 numbers, not 0",
        ),
        (
            &["/dev/stdin", "--run", "256"],
            source,
            "ferrule-cc: 256 does not fit `a`",
        ),
        (
            &["/dev/stdin", "--run", "-1"],
            source,
            "ferrule-cc: -1 does not fit `a`",
        ),
    ] {
        let (status, output) = cc(arguments, source);
        assert!(status == Some(1) && output.starts_with(message), "{output}");
    }
}
