// SPDX-License-Identifier: GPL-2.0 OR MIT

//! RDMA writes between two engines, each on a thread of its own, through each kind of uplink.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::{Context, Result, anyhow};
use ferrule_engine::{Handle, Inbox};
use ferrule_fabric::{Connector, OpenUplink, Sockets, Uplink};
use ferrule_hw::Qpn;
use ferrule_hw::cmd::Network;
use ferrule_hw::regs::Protocol;
use ferrule_testing::guest::{Guest, path_to};
use ferrule_testing::wr::rdma_write;
use vmm_sys_util::tempdir::TempDir;

use crate::flow::Layout::Ordered;
use crate::flow::{Buffer, Flow, context, guests};
use crate::measure::{MIB, Work, copy, rate, report, take_turns};
use crate::{ring, sockets};

/// The number of writes for each doorbell.
const DEPTH: u32 = 64;

/// Runs this program again in a network namespace that has only a loopback interface.
pub(crate) fn isolate() -> Result<()> {
    let error = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c"])
        .arg(r#"ip link set lo up && exec "$0" uplinks --isolated"#)
        .arg(std::env::current_exe()?)
        .exec();
    Err(error).context("cannot run unshare")
}

/// Returns the guest with the given number, on an engine that has `uplink`, once that is connected.
fn guest_behind(uplink: OpenUplink, number: u8, handle: Handle) -> Guest {
    let [guest] = guests(Protocol::RoceV2, number, Some(handle));
    let (port, switch) = (
        guest.with_engine(|it| it.add_uplink()),
        Arc::clone(&guest.switch),
    );
    thread::spawn(move || uplink.serve(&switch, port, Connector::connect));
    while !guest.switch.link_state(port).connected {
        thread::yield_now();
    }
    guest
}

/// Passes large writes between two engines, which have these `--uplink` options, to `measure`.
fn writes<T>(options: [String; 2], measure: impl FnOnce(Work<'_>) -> T) -> Result<T> {
    let mut sockets = Sockets::private();
    let [server, client] = options.map(|option| {
        let uplink: Uplink = option.parse().map_err(|error: String| anyhow!(error))?;
        anyhow::Ok(uplink.open(&mut sockets)?)
    });
    let (server, client, is_done) = (server?, client?, &AtomicBool::new(false));
    let ((announce, announced), (handle, inbox)) = (mpsc::channel(), ferrule_engine::channel());
    let waker = handle.clone();
    let serve = move || {
        let guest = guest_behind(server, 1, handle);
        let cq = context(&guest);
        let (flow, to) = (Flow::new(&cq, 1), Buffer::new(&guest, MIB, Ordered));
        // Both guests number their objects alike.
        flow.connect(path_to(0, Network::Ipv4), flow.qpn);
        announce.send((flow.qpn, to.sge)).expect("the client waits");
        guest.with_engine(|engine| while !is_done.load(Relaxed) && engine.step(&inbox) {});
        to.verify();
    };
    thread::scope(|scope| {
        scope.spawn(serve);
        let (handle, inbox) = ferrule_engine::channel();
        let guest = guest_behind(client, 0, handle);
        let result = announced
            .recv()
            .map(|peer| write(&guest, &inbox, peer, measure));
        is_done.store(true, Relaxed);
        waker.wake();
        Ok(result?)
    })
}

fn write<T>(
    guest: &Guest,
    inbox: &Inbox,
    (peer, to): (Qpn, ferrule_hw::Sge),
    measure: impl FnOnce(Work<'_>) -> T,
) -> T {
    let cq = context(guest);
    let (flow, from) = (Flow::new(&cq, DEPTH), Buffer::filled(guest, MIB, Ordered));
    flow.connect(path_to(1, Network::Ipv4), peer);
    flow.fill(1, |_| rdma_write(from.sge, to));
    let result = measure(&|| {
        let messages = flow.post_all();
        // A QP has a timer for as long as it has a WQE that is not complete.
        guest.with_engine(|engine| while engine.deadline().is_some() && engine.step(inbox) {});
        messages * u64::from(MIB)
    });
    flow.verify();
    result
}

pub(crate) fn run() -> Result<()> {
    let folder = TempDir::new_with_prefix(std::env::temp_dir().join("ferrule-bench"))?;
    let sides = |medium: &str| {
        let path = folder.as_path().join(format!("uplink{medium}"));
        ["listen", "connect"].map(|side| format!("{side}{medium}={}", path.display()))
    };
    let tunnel = |(own, peer)| format!("vxlan=127.0.0.{own},peer=127.0.0.{peer}");
    writes(sides("-shm"), |shm| {
        copy(MIB, |memcpy| {
            take_turns(&[("memcpy", memcpy), ("shm", shm)])
        })
    })?;
    report("bare-ring", ring::bandwidth());
    writes(sides(""), |uplink| {
        sockets::stream(|bare| take_turns(&[("bare-stream", bare), ("stream", uplink)]))
    })??;
    // The sender of bare UDP never blocks, so it cannot take turns with other work.
    report("bare-udp", sockets::udp()?);
    report(
        "udp",
        writes([(2, 3), (3, 2)].map(tunnel), |work| rate(work))?,
    );
    Ok(())
}
