// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Random and malformed input on the sessions of a fabric. `FERRULE_TEST_SEED` chooses other input.

mod client;
mod verbs;

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use ferrule_hw::abi::CALL_IOCTL;
use ferrule_preload_abi::{self as abi, Message, Node, Reply, Request};
use rustix::net::{SendFlags, Shutdown};

use crate::harness::*;
use client::{ARGUMENT, Client, connect, interesting};

/// Returns `usual` nine times in ten.
fn mostly(usual: u64, random: &mut Rng) -> u64 {
    match random.u8(..10) {
        0 => interesting(random),
        _ => usual,
    }
}

/// Gives `input` a fabric, and checks that it afterwards has no more than before, and still works.
fn check(input: impl FnOnce(&Fabric, &mut Rng)) {
    let seed = std::env::var("FERRULE_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    let name = unique_name();
    let (first, fabric) = Run::hold(&name);
    let level = fabric.resources();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        input(&fabric, &mut Rng::with_seed(seed))
    }));
    if let Err(panic) = outcome {
        println!("{}", first.finish().stderr);
        resume_unwind(panic);
    }
    wait_until(|| {
        fabric
            .resources()
            .iter()
            .zip(level)
            .all(|(now, then)| *now <= then)
    });
    run(&mut case(&name, "kills 4 1")).assert_success();
    first.finish().assert_success();
}

#[test]
fn random_messages_harm_only_their_session() {
    check(|fabric, random| {
        for _ in 0..300 {
            let client = Client::new(fabric);
            let socket = match random.bool() {
                true => connect(fabric),
                false => client.socket.try_clone().unwrap(),
            };
            let files = [
                client.memory.as_fd(),
                client.socket.as_fd(),
                client.memory.as_fd(),
            ];
            for _ in 0..20 {
                let mut words = [(); 4].map(|()| interesting(random));
                words[0] = random.u64(..12);
                let bytes = words.map(u64::to_ne_bytes).concat().repeat(2);
                // Sending fails once the fabric has ended the session.
                let _ = match Request::decode(words).filter(|_| random.u8(..20) != 0) {
                    Some(request) => abi::send(&socket, &request, &files[random.usize(..4)..]),
                    None => rustix::net::send(
                        &socket,
                        &bytes[random.usize(..64)..],
                        SendFlags::NOSIGNAL,
                    )
                    .map(drop),
                };
            }
            // A socket that has been sent over itself would stay open.
            rustix::net::shutdown(&client.socket, Shutdown::Both).unwrap();
        }
        assert_eq!(Client::new(fabric).call(Request::Sync).0, Reply::Done);
    });
}

#[test]
fn random_verbs_are_answered() {
    check(|fabric, random| {
        let mut succeeded = BTreeSet::new();
        for _ in 0..30 {
            let mut client = Client::new(fabric);
            let inode = client.open(Node::Uverbs(0));
            let valid = verbs::valid();
            // The first pass creates objects, which give the second something to name.
            for verb in &valid {
                if client.invoke(inode, verb, |_| {}) {
                    succeeded.insert(verb.name);
                }
                if verb.name == verbs::LAST_TO_CREATE && random.u8(..4) != 0 {
                    break;
                }
            }
            for _ in 0..300 {
                let verb = random.choice(&valid).unwrap();
                client.invoke(inode, verb, |bytes| client::mutate(bytes, random));
                let words = [
                    random.u64(..5),
                    interesting(random),
                    interesting(random),
                    random.u64(..3),
                ];
                client.store(ARGUMENT, &words.map(u64::to_ne_bytes).concat());
                let request = *random.choice(&[CALL_IOCTL, verbs::IOCTL, 0]).unwrap();
                let argument = if random.bool() {
                    ARGUMENT
                } else {
                    interesting(random)
                };
                client.call(Request::Ioctl {
                    inode,
                    request: request.into(),
                    argument,
                });
                client.ring_doorbell(inode, random);
            }
        }
        let names = verbs::valid().into_iter().map(|verb| verb.name);
        assert_eq!(
            succeeded,
            names.collect(),
            "the input before mutation is valid"
        );
    });
}

#[test]
fn random_netlink_requests_are_answered() {
    check(|fabric, random| {
        let (mut client, mut successes) = (Client::new(fabric), 0);
        for _ in 0..1000 {
            // The header names a command of `RDMA_NL_NLDEV`, and the attributes device 0 and port
            // 1.
            let kind = (5 << 10) + random.u32(..20);
            let mut bytes = [32, kind, 0, 0, 0x1_0008, 0, 0x3_0008, 1]
                .map(u32::to_ne_bytes)
                .concat();
            client::mutate(&mut bytes, random);
            client.store(ARGUMENT, &bytes);
            let [address, length] = [ARGUMENT, 32].map(|it| mostly(it, random));
            let (reply, _) = client.call(Request::Netlink { address, length });
            successes += u32::from(reply == Reply::Done);
        }
        assert!(successes > 100, "{successes}");
    });
}

#[test]
fn random_commands_to_the_connection_manager_are_answered() {
    const BODY: u16 = 400;
    check(|fabric, random| {
        let mut successes = 0;
        for _ in 0..10 {
            let mut client = Client::new(fabric);
            let inode = client.open(Node::RdmaCm);
            for _ in 0..300 {
                // Half of the commands start as one that creates an ID.
                let command = if random.bool() { 0 } else { random.u64(..26) };
                let header = command | (u64::from(BODY) << 32) | (u64::from(BODY) << 48);
                let mut words = [header, 1, 2 * ARGUMENT, 0x106].to_vec();
                if command != 0 {
                    words.truncate(1);
                    words.extend((0..3).map(|_| {
                        [2 * ARGUMENT, random.u64(..4), interesting(random)][random.usize(..3)]
                    }));
                }
                let mut bytes = Vec::from_iter(words.into_iter().flat_map(u64::to_ne_bytes));
                bytes.resize(8 + usize::from(BODY), 0);
                client::mutate(&mut bytes, random);
                client.store(ARGUMENT, &bytes);
                let [address, length] = [ARGUMENT, bytes.len() as u64].map(|it| mostly(it, random));
                let (reply, _) = client.call(Request::Write {
                    inode,
                    address,
                    length,
                });
                successes += u32::from(reply == Reply::Done);
            }
        }
        assert!(successes > 100, "{successes}");
    });
}
