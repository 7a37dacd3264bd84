// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which runs share a fabric.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn separate_runs_have_separate_fabrics() {
    let (name, other_name) = (unique_name(), unique_name());
    let mut busy = Run::start(&mut case(&name, "traffic 0 0 1"));
    busy.line();
    let runs = [&name, &other_name, "", ""].map(Run::hold);
    assert_eq!(runs.each_ref().map(|(_, it)| it.qps().len()), [2, 0, 0, 0]);
    assert_ne!(runs[2].1.pid, runs[3].1.pid);
}

#[test]
fn a_shared_fabric_lasts_until_its_last_run_ends() {
    for first_to_end in [0, 1] {
        let name = unique_name();
        let mut runs = vec![Run::hold(&name), Run::hold(&name)];
        assert_eq!(runs[0].1, runs[1].1);
        let (ending, fabric) = runs.remove(first_to_end);
        ending.finish().assert_success();
        run(&mut case(&name, "loopback")).assert_success();
        assert_eq!(Run::hold(&name).1, fabric);
        runs.remove(0).0.finish().assert_success();
        wait_until(|| !fabric.directory.exists() && !is_alive(fabric.pid));
        assert_ne!(Run::hold(&name).1, fabric);
    }
}

#[test]
fn a_shared_fabric_survives_the_killing_of_its_first_run() {
    let name = unique_name();
    let ((first, fabric), (second, _)) = (Run::hold(&name), Run::hold(&name));
    first.signal(Signal::KILL);
    first.wait().assert(-9, "");
    run(&mut case(&name, "loopback")).assert_success();
    assert_eq!(Run::hold(&name).1, fabric);
    second.finish().assert_success();
}

#[test]
fn a_shared_fabric_keeps_no_pipe_of_its_first_run() {
    let name = unique_name();
    let script = format!("exec \"$0\" {name} sh -c 'echo ready; cat' 2>&1 7>&1");
    let mut first = Run::start(Command::new("sh").args(["-c", &script, PROGRAM]));
    first.line();
    let (second, _) = Run::hold(&name);
    first.finish().assert_success();
    second.finish().assert_success();
}

#[test]
fn runs_that_start_at_once_share_a_fabric() {
    let name = unique_name();
    let mut runs = [(); 8].map(|()| Run::start(&mut shell(&name, "echo $FERRULE_CONTROL; cat")));
    let sockets = runs.each_mut().map(Run::line);
    assert!(sockets.iter().all(|it| *it == sockets[0]), "{sockets:?}");
    for run in runs {
        run.finish().assert_success();
    }
}

#[test]
fn a_run_can_start_while_the_fabric_ends() {
    let name = unique_name();
    let repeat =
        || (0..8).for_each(|_| _ = run(&mut shell(&name, "ferrule-ctl heal")).assert_success());
    std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(repeat))
            .map(|it| it.join().unwrap())
    });
}

#[test]
fn other_options_are_refused() {
    let name = unique_name();
    let join = |options| {
        run(&mut shell(
            &format!("{name} {options}"),
            "echo $FERRULE_DEVS",
        ))
    };
    let (first, _) = Run::hold(&format!("{name} --adapters 2 --mtu 1500"));
    for options in ["", "--mtu 1500 --adapters 2"] {
        assert_eq!(join(options).assert_success(), "ferrule0 ferrule1\n");
    }
    for options in ["--adapters 3 --mtu 1500", "--loss 1"] {
        join(options).assert(125, "running already, with other options");
    }
    first.finish().assert_success();
}
