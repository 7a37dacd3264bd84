// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The owner and its server, with no RDMA.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::thread;

use ferrule_kv::text::Client;
use rustix::process::{Pid, Signal, kill_process};

const PROGRAM: &str = env!("CARGO_BIN_EXE_ferrule-kv");

struct Owner {
    child: Child,
    log: BufReader<ChildStderr>,
    address: String,
}

impl Owner {
    fn start(more: &[&str]) -> Self {
        let mut child = Command::new(PROGRAM)
            .args(["-p", "0", "-l", "127.0.0.1", "-m", "1"])
            .args(more)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        let mut lines = (&mut log).lines().map(Result::unwrap);
        let address = lines.find_map(|line| line.split_once("TCP at ").map(|(_, at)| at.into()));
        Self {
            child,
            log,
            address: address.unwrap(),
        }
    }

    fn server(&self) -> Pid {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(b"stats\r\n").unwrap();
        let line = BufReader::new(stream).lines().next().unwrap().unwrap();
        Pid::from_raw(line.strip_prefix("STAT pid ").unwrap().parse().unwrap()).unwrap()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        // The server has the same pipe, which therefore ends only if that has gone too.
        self.log.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn what_was_stored_outlives_a_server_that_is_killed_as_it_writes() {
    let owner = Owner::start(&[]);
    let mut client = Client::connect(&owner.address).unwrap();
    client.set(b"kept", b"value", 0).unwrap();
    for _ in 0..2 {
        let (server, mut stored) = (owner.server(), 0_u8);
        thread::scope(|scope| {
            while client
                .set(b"busy", &[stored.wrapping_add(1); 30_000], 0)
                .is_ok()
            {
                stored = stored.wrapping_add(1);
                if stored == 100 {
                    scope.spawn(move || kill_process(server, Signal::KILL));
                }
            }
        });
        client = Client::connect(&owner.address).unwrap();
        assert_eq!(client.get(b"kept").unwrap().unwrap(), b"value");
        let busy = client.get(b"busy").unwrap().unwrap();
        assert!(busy == [stored; 30_000] || busy == [stored.wrapping_add(1); 30_000]);
        assert_ne!(owner.server(), server);
    }
}

#[test]
fn connections_beyond_the_limit_are_told_so() {
    let owner = Owner::start(&["-c", "1"]);
    let mut first = Client::connect(&owner.address).unwrap();
    assert_eq!(first.get(b"a").unwrap(), None);
    let mut reply = String::new();
    let mut second = TcpStream::connect(&owner.address).unwrap();
    second.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "ERROR Too many open connections\r\n");
}

#[test]
fn bad_options_get_a_reason() {
    let owner = Owner::start(&[]);
    let taken = owner.address.rsplit(':').next().unwrap();
    for (arguments, words) in [
        (["-p", taken, "-m", "1"], "Address already in use"),
        (["-p", "0", "-m", "0"], "from 1 MiB"),
        (["-p", "0", "-m", "64M"], "invalid value '64M'"),
        (["-p", "0", "-r", "1"], "cannot serve RDMA"),
    ] {
        let mut command = Command::new(PROGRAM);
        let output = command
            .args(["-l", "127.0.0.1"])
            .args(arguments)
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && message.contains(words),
            "{message}"
        );
    }
}
