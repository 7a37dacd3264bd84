// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Creates two devices in this process and completes an RDMA WRITE between them, with no VM, socket or
//! thread.

use ferrule_engine::{Config, Engine};
use ferrule_fabric::Station;
use ferrule_hw::cmd::Service;
use ferrule_hw::cqe::Status;
use ferrule_testing::base::write;
use ferrule_testing::extended::connect;
use ferrule_testing::guest::{Guest, mac};

const MESSAGE: &[u8; 11] = b"Hello, RDMA";

fn main() {
    // Two RoCEv2 devices, each on its own port of the engine's switch.
    let stations = [Station::Device(mac(0)), Station::Device(mac(1))];
    let engine = Engine::new(Config::new(stations), || {});

    // Each `Guest` maps some plain memory for its device, and starts that device as a driver would.
    let [client, server] = Guest::attach(engine);

    // Register an MR on each side, and take two RC QPs to the RTS state.
    let (source, target) = (client.buffer(11), server.buffer(11));
    client.write(source.address, MESSAGE);
    let [qp, _peer] = connect(&client, &server, Service::Reliable);

    // Posting stores a WQE and rings the doorbell. Polling runs the engine until it is idle.
    qp.post(write(source, target));
    let completion = qp.completion();

    assert_eq!(completion.status, Status::Success);
    assert_eq!(server.contents(target), MESSAGE);
    println!(
        "The RDMA WRITE of {} bytes has completed.",
        completion.length
    );
}

#[test]
fn the_write_completes() {
    main();
}
