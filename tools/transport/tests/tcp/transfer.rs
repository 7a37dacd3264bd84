// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Data transfer between two offloads.

use std::time::Duration;

use ferrule_transport::RetransmitStats;
use ferrule_transport::tcp::Status;

use crate::BUFFER_SIZE;
use crate::kernel::Options;
use crate::network::{Faults, Network};
use crate::wire::{Dice, Ends};

const MIB: usize = 1 << 20;

#[test]
fn a_clean_link_causes_no_retransmission_and_the_kernels_see_no_data() {
    for ends in [Ends::v4(40000), Ends::tagged_v6()] {
        let mut network = Network::new(1, ends, [Options::LINUX; 2]);
        network.deliver(1);
        network.wait(1);
        let seen = network.hosts.each_ref().map(|host| host.kernel_frames);
        network.load([MIB; 2]);
        network.deliver(1);
        for (host, seen) in network.hosts.iter_mut().zip(seen) {
            assert_eq!(host.kernel_frames, seen);
            assert_eq!(
                host.offload.take_retransmit_stats(),
                RetransmitStats::default()
            );
        }
    }
}

#[test]
fn two_percent_of_loss_and_reordering_cost_little() {
    for (seed, sizes) in [[4 * MIB, 0], [2 * MIB; 2]].into_iter().enumerate() {
        let mut network = Network::plain(seed as u64);
        network.deliver(1);
        (network.faults.loss, network.faults.reorder) = (2, 2);
        network.load(sizes);
        network.deliver(1);
        assert!(network.bytes < 5 * MIB, "{}", network.bytes);
        assert!(
            network.hosts[0]
                .offload
                .take_retransmit_stats()
                .retransmissions
                > 0
        );
    }
}

#[test]
fn any_options_survive_a_bad_link_from_the_syn_to_the_close() {
    for seed in 0..50 {
        println!("seed {seed}");
        let mut dice = Dice(!seed);
        let options = [(); 2].map(|()| Options {
            mss: dice.pick(&[536, 1460, 4160, 8960]),
            scale: dice.pick(&[None, Some(0), Some(2), Some(7), Some(10), Some(14)]),
            selective: dice.chance(80),
            stamps: dice.chance(80),
        });
        let ends = dice.pick(&[Ends::v4(40000), Ends::tagged_v6()]);
        let mut network = Network::new(seed, ends, options);
        network.faults = Faults {
            loss: dice.pick(&[2, 10, 20]),
            reorder: dice.pick(&[0, 2, 30]),
            duplicate: dice.pick(&[0, 10]),
            corrupt: dice.pick(&[0, 3]),
        };
        network.load([(); 2].map(|()| dice.pick(&[0, 1, 3000, 100_000, 300_000])));
        network.deliver(300);
        network.disconnect(dice.below(2));
        assert!(network.run(30, |host| host.kernel.is_done()));
        network.assert_forgotten();
    }
}

#[test]
fn a_closed_window_may_last_and_opens_though_the_update_is_lost() {
    for options in [Options::LINUX, Options::NONE] {
        let mut network = Network::new(2, Ends::v4(40000), [options; 2]);
        network.hosts[1].is_reading = false;
        network.load([MIB, 0]);
        network.wait(100);
        assert!((BUFFER_SIZE - 128..=BUFFER_SIZE).contains(&network.hosts[0].acknowledged));
        assert_eq!(network.hosts[0].status, Status::Open);
        network.hosts[1].is_reading = true;
        network.frames_to_lose = vec![network.frames];
        network.deliver(1);
    }
}

#[test]
fn an_idle_stream_stays_and_its_kernels_accept_its_timestamps() {
    let mut network = Network::plain(3);
    network.deliver(1);
    let frames = network.frames;
    network.wait(3600);
    assert!(network.frames - frames < 1500);
    network.load([10; 2]);
    network.deliver(1);
    network.disconnect(0);
    assert!(network.run(1, |host| host.kernel.is_done() && host.kernel.too_old == 0));
}

#[test]
fn a_silent_peer_resets_the_kernel_in_thirty_seconds() {
    for size in [0, MIB] {
        let mut network = Network::plain(4);
        network.deliver(1);
        network.wait(1);
        network.faults.loss = 100;
        network.load([size, 0]);
        assert!(network.run(31, |host| host.kernel.is_reset));
        assert!(network.now > Duration::from_secs(30));
        assert!((network.hosts.iter()).all(|host| host.id.is_none()));
        network.assert_forgotten();
    }
}
