// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the owner and server processes, without RDMA.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use crate::text_client::Client;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ferrule-kv");

/// Returns a command that runs the shell code `shell`, and then a small cache on a free port.
fn command(shell: &str) -> Command {
    let mut command = Command::new("sh");
    command.args([
        "-ec",
        &format!("{shell}; exec \"$@\" -p 0 -m 1"),
        "sh",
        PROGRAM,
    ]);
    command
}

struct Owner {
    child: Child,
    log: BufReader<ChildStderr>,
    address: String,
}

impl Owner {
    fn start(more: &[&str]) -> Self {
        Self::start_after("true", more)
    }

    fn start_after(shell: &str, more: &[&str]) -> Self {
        let mut child = command(shell)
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
        // The server inherits the pipe, so the end of the pipe shows that the server has exited
        // too.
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
fn it_listens_only_at_the_loopback_address_unless_told_otherwise() {
    assert!(Owner::start(&[]).address.starts_with("127.0.0.1:"));
}

/// Opens `count` connections, and returns those that are served. The others must get an error
/// reply.
fn served(owner: &Owner, count: usize) -> Vec<BufReader<TcpStream>> {
    let connect = |_| {
        let mut stream = BufReader::new(TcpStream::connect(&owner.address).unwrap());
        // Only a connection that hangs takes this long.
        (stream
            .get_ref()
            .set_read_timeout(Some(Duration::from_secs(120))))
        .unwrap();
        stream.get_mut().write_all(b"mn\r\n").unwrap();
        let mut reply = String::new();
        stream.read_line(&mut reply).unwrap();
        match &*reply {
            "MN\r\n" => Some(stream),
            "ERROR Too many open connections\r\n" => None,
            other => panic!("{other:?}"),
        }
    };
    (0..count).filter_map(connect).collect()
}

#[test]
fn no_connection_hangs_for_want_of_a_descriptor() {
    let owner = Owner::start_after("ulimit -Sn 40", &["-c", "50"]);
    assert_eq!(served(&owner, 60).len(), 50);
    let owner = Owner::start_after("ulimit -n 40", &[]);
    assert!((10..40).contains(&served(&owner, 60).len()));

    let output = command("ulimit -n 40").args(["-c", "40"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains("`ulimit -Hn` is 40"));

    // The descriptors can also run out later.
    let owner = Owner::start(&[]);
    let limit = Rlimit {
        current: Some(30),
        maximum: Some(30),
    };
    prlimit(Some(owner.server()), Resource::Nofile, limit).unwrap();
    assert!((10..30).contains(&served(&owner, 60).len()));
}

#[test]
fn connections_are_listed_and_have_keepalives() {
    let owner = Owner::start(&[]);
    let mut stream = served(&owner, 1).remove(0);
    let own = stream.get_ref().local_addr().unwrap();
    stream.get_mut().write_all(b"stats conns\r\n").unwrap();
    let lines = (&mut stream).lines().map(Result::unwrap);
    let lines = Vec::from_iter(lines.take_while(|line| line != "END"));
    assert!(
        lines
            .iter()
            .any(|line| line.ends_with(&format!(":addr tcp:{own}")))
    );

    // The server's socket shows timer 2, the keepalive, once its last reply is acknowledged.
    let peer = format!(":{:04X} 01 00000000:00000000 02:", own.port());
    let has_timer = || fs::read_to_string("/proc/net/tcp").unwrap().contains(&peer);
    let mut looks = (0..1200).inspect(|_| thread::sleep(Duration::from_millis(100)));
    assert!(looks.any(|_| has_timer()));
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
