// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Threads, processes, signals, descriptors and memory. The helper's cases make most of the checks.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;

macro_rules! cases {
    ($($test:ident: $($case:literal),+;)*) => {$(
        #[test]
        fn $test() {
            $(run(&mut case("", $case)).assert_success();)+
        }
    )*};
}

cases! {
    threads_use_own_and_shared_contexts: "threads";
    a_thread_works_after_the_main_one_has_exited: "main_thread_exits";
    a_child_opens_its_own_context: "child_opens_context";
    a_child_uses_an_inherited_context: "child_inherits_context";
    the_library_leaves_dlerror_and_other_netlink_alone: "unrelated_calls";
    a_machine_needs_no_providers_of_its_own: "no_providers";
    exec_closes_a_context: "exec_with_context";
    a_program_may_close_its_standard_streams: "closed_streams";
    a_signal_handler_may_use_the_device: "verb_in_signal_handler";
    a_waiting_thread_can_be_cancelled: "cancellation cq", "cancellation cm";
    a_signal_interrupts_or_restarts_a_wait: "interruption cq", "interruption cm";
    a_channel_can_be_nonblocking: "nonblocking cq", "nonblocking cm";
    a_channel_holds_more_events_than_a_pipe: "many_completion_events";
    destroying_a_cq_removes_only_its_unread_events: "unread_completion_events";
    a_process_may_run_out_of_descriptors: "descriptors 32";
    an_unmapped_buffer_fails_only_its_request: "unmapped_buffer";
    atomics_are_atomic_against_the_targets_cpu: "atomics_against_cpu";
    a_stopped_process_is_still_a_target: "stopped_target";
}

#[test]
fn the_fabric_may_run_out_of_descriptors() {
    let name = unique_name();
    let script = format!("ulimit -n 64; exec \"$0\" {name} sh -c 'echo ready; cat'");
    let mut first = Run::start(Command::new("sh").args(["-c", &script, PROGRAM]));
    first.line();
    run(&mut case(&name, "descriptors")).assert_success();
    first.finish().assert_success();
}

#[test]
fn an_idle_fabric_sleeps() {
    let name = unique_name();
    let (_first, fabric) = Run::hold(&name);
    let mut connected = Run::start(&mut case(&name, "traffic 0 0 3"));
    connected.line();
    // This is `None` while any thread is runnable.
    let switches = || -> Option<u64> {
        let threads = fs::read_dir(proc(fabric.pid).join("task")).unwrap();
        (threads.map(|thread| {
            let thread = thread.ok()?.path();
            status_field(&thread, "State").filter(|state| state == "S")?;
            status_field(&thread, "voluntary_ctxt_switches")?
                .parse::<u64>()
                .ok()
        }))
        .sum()
    };
    // The last timers expire, and then no thread wakes in a whole interval.
    wait_until(|| {
        let before = switches();
        std::thread::sleep(Duration::from_millis(500));
        before.is_some() && switches() == before
    });
    assert_eq!(fabric.qps().len(), 2);
}
