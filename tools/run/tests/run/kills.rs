// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Killing processes under traffic. `FERRULE_TEST_KILLS` sets how many.

use crate::harness::*;

/// The growth of the fabric's resident memory, in KiB, that its allocator may account for.
const RSS_SLACK: u64 = 2048;

#[test]
fn killed_processes_leak_nothing_and_harm_no_bystander() {
    let count = std::env::var("FERRULE_TEST_KILLS").map_or(100, |it| it.parse().unwrap());
    let name = unique_name();
    let (first, fabric) = Run::hold(&name);
    let level = fabric.resources();
    let kill = |count: u32, seed: u32| {
        let counts = run(&mut case(&name, &format!("kills {count} {seed}"))).assert_success();
        println!("killed before, during and after the setup of a connection: {counts}");
        let counts = Vec::from_iter(counts.split_whitespace().flat_map(str::parse::<u32>));
        assert_eq!(counts.iter().sum::<u32>(), count);
        assert_ne!(counts[2], 0);
        wait_until(|| {
            fabric
                .resources()
                .iter()
                .zip(level)
                .all(|(now, then)| *now <= then)
        });
        let rss = status_field(&proc(fabric.pid), "RssAnon").unwrap();
        rss.parse::<u64>().unwrap()
    };
    let (before, after) = (kill(20, 1), kill(count, 2));
    println!(
        "the fabric has {level:?} QPs, descriptors and mappings, and {before} and {after} KiB"
    );
    assert!(after <= before + RSS_SLACK);
    run(&mut case(&name, "loopback")).assert_success();
    first.finish().assert_success();
}
