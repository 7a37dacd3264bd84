// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The launcher: what it passes to and from the command, and what it leaves behind.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::fs::{CWD, FileType, Mode};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::harness::*;

#[test]
fn the_exit_status_is_the_commands() {
    run(&mut command("", &["true"])).assert_success();
    run(&mut shell("", "exit 42")).assert(42, "");
    run(&mut shell("", "kill -9 $$")).assert(128 + 9, "");
    run(&mut command("", &["no-such-program"])).assert(127, "cannot run no-such-program");
    run(&mut command("", &["/"])).assert(126, "cannot run /: Permission denied");

    let directory = tempfile::tempdir().unwrap();
    let fifo = directory.path().join("fifo");
    rustix::fs::mknodat(CWD, &fifo, FileType::Fifo, Mode::RWXU, 0).unwrap();
    run(command("", &[]).arg(fifo)).assert(126, "Permission denied");
}

#[test]
fn the_standard_streams_pass_through() {
    let mut run = Run::start(&mut shell("", "tr a-z A-Z; echo error >&2"));
    run.write("input\n");
    let outcome = run.finish().assert(0, "");
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("INPUT\n", "error\n"));
}

#[test]
fn signals_are_forwarded() {
    let script = "for s in HUP INT QUIT USR1 USR2; do trap \"echo $s\" $s; done; echo ready
        while :; do sleep 1000 & wait || :; done";
    let mut command = Command::new("env");
    let mut run = Run::start(command.args(["--default-signal", PROGRAM, "bash", "-c", script]));
    assert_eq!(run.line(), "ready");
    for (signal, name) in [
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::QUIT, "QUIT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ] {
        run.signal(signal);
        assert_eq!(run.line(), name);
    }
    run.signal(Signal::TERM);
    run.wait().assert(128 + 15, "");
}

#[test]
fn the_command_has_the_callers_signals_umask_limits_and_descriptors() {
    let script =
        "umask 027; ulimit -Sn 100; exec env --ignore-signal=CHLD --block-signal=USR1 \"$@\"";
    for probe in [
        "grep -E ^(SigBlk|SigIgn|Umask) /proc/self/status",
        "cat /proc/self/limits",
        "ls /proc/self/fd",
    ] {
        let [outside, inside] = [&[][..], &[PROGRAM]].map(|launcher| {
            let mut shell = Command::new("sh");
            shell.args(["-c", script, "sh"]).args(launcher);
            run(shell.args(probe.split(' '))).assert_success()
        });
        assert_eq!(outside, inside);
    }
}

#[test]
fn the_environment_describes_the_devices() {
    let script = "echo $OWN $FERRULE_DEV $FERRULE_GID $FERRULE_DEVS ${LD_PRELOAD%%:*}
        ls /sys/class/infiniband; test -c /dev/infiniband/uverbs1; ferrule-ctl heal";
    let mut command = shell("--adapters 2", script);
    command
        .env_clear()
        .envs([("OWN", "kept"), ("LD_PRELOAD", "libm.so.6")]);
    let expected = "kept ferrule0 1 ferrule0 ferrule1 libm.so.6\nferrule0\nferrule1\n";
    assert_eq!(run(&mut command).assert_success(), expected);
}

#[test]
fn the_rdma_command_shows_the_links_and_a_listener() {
    let script = "rdma link | cut -d' ' -f2,4; rping -s -a 127.1.0.1 -p 7471 &
        until rdma resource show cm_id | grep LISTEN; do sleep 0.01; done
        rdma statistic show link ferrule1/1 | grep -o 'tx_bytes_cnt 0'";
    let output = run(&mut shell("--adapters 2", script)).assert_success();
    let lines = Vec::from_iter(output.lines());
    assert_eq!(lines[..2], ["ferrule0/1 ACTIVE", "ferrule1/1 ACTIVE"]);
    assert!(
        lines[2].contains("ferrule1") && lines[2].contains("127.1.0.1:7471"),
        "{output}"
    );
    assert_eq!(lines[3..], ["tx_bytes_cnt 0"]);
}

#[test]
fn a_counter_follows_the_traffic_by_a_relative_path_too() {
    let script = "cd /sys/class/infiniband/ferrule0/ports/1/counters; cat port_xmit_packets
        ! rping -c -a 127.0.0.1 >/dev/null 2>&1
        while grep -qx 0 port_xmit_packets; do sleep 0.01; done";
    assert_eq!(run(&mut shell("", script)).assert_success(), "0\n");
}

/// Starts a command that has a child, an orphan and a daemon. Returns those, after the command and
/// its parent.
fn start_family() -> (Run, Fabric, [Pid; 5]) {
    let script = "echo $FERRULE_CONTROL; echo $$; echo $PPID; sleep 1000 & echo $!
        (sleep 1000 & echo $!)
        setsid -f sh -c 'trap \"\" HUP TERM; echo $$; exec sleep 1000'; cat";
    let mut run = Run::start(&mut shell("", script));
    let fabric = Fabric::at(&run.line());
    let pids = [(); 5].map(|()| Pid::from_raw(run.line().parse().unwrap()).unwrap());
    assert!(pids.into_iter().all(is_alive));
    (run, fabric, pids)
}

fn is_gone(fabric: &Fabric, pids: [Pid; 5]) -> bool {
    !fabric.directory.exists() && !is_alive(fabric.pid) && !pids.into_iter().any(is_alive)
}

#[test]
fn nothing_outlives_the_command() {
    let (run, fabric, pids) = start_family();
    run.finish().assert_success();
    assert!(is_gone(&fabric, pids) && !proc(fabric.pid).exists());
}

#[test]
fn nothing_outlives_a_launcher_that_is_killed() {
    for kill in [kill_process, kill_process_group] {
        let (run, fabric, pids) = start_family();
        kill(run.pid(), Signal::KILL).unwrap();
        wait_until(|| is_gone(&fabric, pids));
        run.wait().assert(-9, "");
    }
}

#[test]
fn nothing_outlives_a_supervisor_that_is_killed() {
    let (run, fabric, pids) = start_family();
    kill_process(pids[1], Signal::KILL).unwrap();
    run.wait().assert(128 + 9, "");
    assert!(is_gone(&fabric, pids));
}

#[test]
fn nothing_outlives_a_fabric_that_is_killed() {
    let (run, fabric, pids) = start_family();
    kill_process(fabric.pid, Signal::KILL).unwrap();
    run.wait().assert(125, "the fabric's process has died");
    assert!(is_gone(&fabric, pids));
}

#[test]
fn a_process_substitution_of_the_caller_is_spared() {
    let mut bash = Command::new("bash");
    bash.args(["-c", "exec \"$0\" echo text > >(tac)", PROGRAM]);
    assert_eq!(run(&mut bash).assert_success(), "text\n");
}

#[test]
fn a_nested_run_has_its_own_fabric_and_ends_with_the_outer_one() {
    let script = "echo $FERRULE_CONTROL; \"$0\" --adapters 2 \"$1\" traffic 0 1 1 </dev/null >&2
        ls /sys/class/infiniband; \"$0\" sh -c 'echo $FERRULE_CONTROL; sleep 1000' & cat";
    let mut run = Run::start(shell("", script).args([PROGRAM, helper()]));
    let outer = Fabric::at(&run.line());
    assert_eq!(run.line(), "ferrule0");
    let inner = Fabric::at(&run.line());
    assert_ne!(inner.pid, outer.pid);
    run.finish().assert_success();
    assert!(!inner.directory.exists() && !is_alive(inner.pid));
}

#[test]
fn any_tmpdir_works() {
    let root = tempfile::tempdir().unwrap();
    let names = [
        "plain",
        "a b",
        "a:b",
        "a;b",
        "$LIB",
        "é\n",
        &"long".repeat(30),
    ];
    let existing = names.map(|name| root.path().join(name));
    existing.iter().try_for_each(fs::create_dir).unwrap();
    let others = ["plain", "", "/no/such/directory", "/dev/null", "/proc"].map(Path::new);
    for tmpdir in existing.iter().map(|it| &**it).chain(others) {
        let mut command = case("", "loopback");
        run(command.current_dir(&root).env("TMPDIR", tmpdir)).assert_success();
    }
    assert!(
        existing
            .iter()
            .all(|it| fs::read_dir(it).unwrap().count() == 0)
    );
}

#[test]
fn the_directory_is_private_whatever_the_umask() {
    let script = "umask 0; exec \"$0\" sh -c 'echo $FERRULE_CONTROL; cat'";
    let mut run = Run::start(Command::new("sh").args(["-c", script, PROGRAM]));
    let directory = Fabric::at(&run.line()).directory;
    for name in ["", "control", "sessions", "lib", "sys/class"] {
        let mode = directory
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o700, "{name}");
    }
    run.finish().assert_success();
}

#[test]
fn bad_options_are_explained() {
    for (options, message) in [
        ("--adapters 5", "1..=4"),
        ("--mtu 10", "576..=9000"),
        ("--loss 101", "--loss"),
        ("--no-such-option", "unexpected argument"),
        ("--name=", "from 1 to 64 bytes"),
        ("--address 224.0.0.1", "not a unicast address"),
        ("--adapters 2 --address 127.1.0.1", "two adapters have"),
        (
            "--address 198.51.100.1 --address 198.51.100.2",
            "more addresses",
        ),
        ("--uplink listen=/no/such/socket", "needs --address"),
        (
            "--control /no/such/socket",
            "cannot listen on /no/such/socket",
        ),
        ("--pcap /no/such/file", "/no/such/file"),
        (
            "--scenario /no/such/file",
            "cannot read the scenario /no/such/file",
        ),
    ] {
        let outcome = run(&mut command(options, &["echo", "ran"])).assert(125, message);
        assert_eq!(outcome.stdout, "");
    }
    run(&mut Command::new(PROGRAM)).assert(125, "<COMMAND>");
    assert!(
        run(&mut command("--help", &[]))
            .assert_success()
            .contains("Examples:")
    );
}

#[test]
fn bad_scenarios_are_explained() {
    let directory = tempfile::tempdir().unwrap();
    for (text, message) in [
        ("# nothing\n", "file: the scenario has no action"),
        ("0s heal\nsoon heal\n", "file:2: 'soon'"),
        ("1s explode\n", "file:1: 'explode' follows the time"),
        ("0s heal\n1000s link host:2 down\n", "file:2: "),
    ] {
        fs::write(directory.path().join("file"), text).unwrap();
        let mut command = command("--scenario file", &["echo", "ran"]);
        let outcome = run(command.current_dir(&directory)).assert(125, message);
        assert_eq!(outcome.stdout, "");
    }
}
