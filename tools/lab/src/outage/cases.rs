// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The outages, and what must hold during and after each.
//!
//! The traffic is two rping connections, one from each guest to the other. They use SEND, RDMA READ
//! and RDMA WRITE, and each client checks the bytes that come back.

use std::{fmt, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, kill_process};

use super::lab::{GUESTS, Lab};
use crate::guest_id::GuestId;

/// How much a client must add to its log to show that its connection works: dozens of round trips,
/// and several times what its output buffer holds.
const PROGRESS_BYTES: u64 = 16 << 10;
/// How long the test watches for packets that cross a link that is down.
const LEAK_TIME: Duration = Duration::from_secs(3);

/// The processes that get SIGSTOP.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Paused {
    Adapter,
    /// The QEMU of guest 1.
    Qemu,
    /// The adapter, both QEMUs and the lab's supervisor.
    Everything,
}

impl Paused {
    pub(super) const EACH: [Self; 3] = [Self::Adapter, Self::Qemu, Self::Everything];
}

#[derive(Clone, Copy)]
pub(super) enum Case {
    Pause(Paused, Duration),
    PulledCable,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Pause(paused, length) = self else {
            return f.write_str("no packet crosses a pulled cable, and RDMA returns with it");
        };
        let (survivor, paused) = match paused {
            Paused::Adapter => ("connections survive", "the adapter"),
            Paused::Qemu => ("the device survives", "one QEMU"),
            Paused::Everything => ("connections survive", "everything"),
        };
        let seconds = length.as_secs();
        write!(f, "{survivor} a {seconds} s pause of {paused}")
    }
}

impl Case {
    pub(super) fn run(self, lab: &mut Lab) -> Result<()> {
        start_traffic(lab).context("before the outage")?;
        match self {
            Self::Pause(paused, length) => pause(lab, paused, length)?,
            Self::PulledCable => pull_cable(lab)?,
        }
        lab.ask_both("stop_traffic")?;
        lab.ask_both("reach_peer")?;
        start_traffic(lab).context("on new connections after the outage")?;
        lab.ask_both("stop_traffic").map(drop)
    }
}

/// Makes the connections one at a time, with no traffic beside. An iWARP client waits only 10 s for
/// its server to accept, and a guest on a busy host may need most of that.
fn start_traffic(lab: &mut Lab) -> Result<()> {
    let [first, second] = GUESTS;
    let port = lab.new_port();
    lab.ask_both(&format!("serve {port}"))?;
    lab.ask(first, &format!("call {port}"))?;
    expect_progress(lab, first)?;
    lab.ask(first, "signal_client STOP")?;
    lab.ask(second, &format!("call {port}"))?;
    expect_progress(lab, second)?;
    lab.ask(first, "signal_client CONT")?;
    expect_progress(lab, first)
}

fn expect_progress(lab: &mut Lab, guest: GuestId) -> Result<()> {
    let goal = lab.ask(guest, "progress")?.parse::<u64>()? + PROGRESS_BYTES;
    lab.ask_until(guest, "progress", |bytes| {
        bytes.parse().is_ok_and(|bytes: u64| bytes >= goal)
    })
}

fn pause(lab: &mut Lab, paused: Paused, length: Duration) -> Result<()> {
    let run = lab.processes()?;
    let [first, second] = run.qemus;
    let (processes, waiting_guests) = match paused {
        Paused::Adapter => (vec![run.adapter], &GUESTS[..]),
        Paused::Qemu => (vec![first], &GUESTS[..1]),
        Paused::Everything => (
            vec![run.adapter, first, second, run.supervisor],
            &GUESTS[..],
        ),
    };
    let signal = |signal| (processes.iter()).try_for_each(|&pid| kill_process(pid, signal));

    for &guest in waiting_guests {
        lab.ask(guest, "start_commands")?;
    }
    signal(Signal::STOP)?;
    thread::sleep(length);
    signal(Signal::CONT)?;

    // A peer that kept running may have given up on the paused guest.
    if paused != Paused::Qemu {
        for guest in GUESTS {
            expect_progress(lab, guest).context("on the connections that were paused")?;
        }
    }
    for &guest in waiting_guests {
        lab.ask(guest, "stop_commands")?;
    }
    Ok(())
}

fn pull_cable(lab: &mut Lab) -> Result<()> {
    let guest = GUESTS[0];
    let mut monitor = lab.monitor(guest)?;
    let mut set_link = |lab: &mut Lab, link, port_state| -> Result<()> {
        let command = format!("set_link {} {link}", ferrule_qemu::netdev_id(1));
        let refusal = monitor.execute(&command)?;
        ensure!(refusal.is_empty(), "{command}: {refusal}");
        lab.ask_until(guest, "port_state", |state| state == port_state)
    };

    // The clients wait until the link is down. Then each sends a request, so that both directions
    // are tried, with none of their retries used up.
    lab.ask_both("signal_client STOP")?;
    set_link(lab, "off", "DOWN")?;
    let before = lab.ask_both("received_packets")?;
    ensure!(
        before.iter().all(|count| count != "0"),
        "the packets were not counted"
    );
    lab.ask_both("signal_client CONT")?;
    thread::sleep(LEAK_TIME);
    let after = lab.ask_both("received_packets")?;
    ensure!(
        before == after,
        "with the link down, the guests' counts of received packets went from {before:?} to {after:?}"
    );
    set_link(lab, "on", "ACTIVE")
}
