// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creates two devices in this process and completes an RDMA WRITE between them, with no VM, socket
//! or thread.
//!
//! Run it with `cargo run -p ferrule-engine --example rdma_write`.

use ferrule_engine::{Config, Engine, Nic};
use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::Status;
use ferrule_testing::extended::connect;
use ferrule_testing::guest::{Guest, mac};
use ferrule_testing::wr::rdma_write;

const MESSAGE: &str = "Hello, RDMA";

fn main() {
    // Create two RoCEv2 devices, each on its own port of the engine's switch. The closure would
    // wake an engine that sleeps on its own thread, which this one never does.
    let mut engine = Engine::new(Config::default(), || {});
    for (name, mac) in [("client", mac(0)), ("server", mac(1))] {
        let added = engine.add_guest(name, &[Nic::Rdma(vec![mac])]);
        added.expect("the names and the addresses differ");
    }

    // Each `Guest` maps plain memory for its device, and starts the device as a driver would.
    let [client, server] = Guest::attach(engine);

    // Register an MR on each side, and put the message in the client's.
    let length = MESSAGE
        .len()
        .try_into()
        .expect("the message fits in an SGE");
    let (source, target) = (client.alloc_mr(length), server.alloc_mr(length));
    client.write(source.address, MESSAGE.as_bytes());

    // Create an RC QP on each side, and take both to the RTS state.
    let [qp, _server_qp] = connect(&client, &server, Service::Reliable);

    // Posting writes a WQE and rings the doorbell. Polling runs the engine until it is idle.
    qp.post_send(rdma_write(source, target));
    assert_eq!(qp.poll_one().status, Status::Success);

    // The data is in the server's memory, although the server has posted no WR.
    let received = server.contents(target);
    assert_eq!(received, MESSAGE.as_bytes());
    println!(
        "The server's MR holds {:?}.",
        String::from_utf8_lossy(&received)
    );
}

#[test]
fn the_write_completes() {
    main();
}
