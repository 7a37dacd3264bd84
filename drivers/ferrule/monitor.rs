// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Noticing an adapter that has failed, and standing in for it.
//!
//! A kernel consumer waits without limit for the flush of its requests, and the driver's removal
//! waits for the consumer. So the driver flushes what the adapter does not: all requests once it is
//! off the bus, and otherwise those of a queue pair that it stopped long ago. Only a provider
//! knows which requests its process has pending, so it is told to flush those.

use crate::device::Ferrule;
use ferrule_hw::{
    cmd::QueryFirmware,
    regs, //
};
use kernel::time::Delta;
use kernel_ext::{
    sync::MaySleep,
    task::Deadline, //
};
use rdma::{
    qp,
    Device, //
};

/// The time between two rounds, while the adapter works.
const PERIOD: Delta = Delta::from_secs(5);

pub(crate) fn run(device: &Device<Ferrule<'_>>, sleep: &MaySleep) -> Option<Deadline> {
    let adapter = &device.adapter;
    if !adapter.is_abandoned() && adapter.registers.read(regs::STATUS) == Ok(u32::MAX) {
        adapter.abandon("has left the bus");
    }
    // Any answer will do, and the lack of one abandons the adapter.
    let _ = adapter.execute(QueryFirmware, sleep);
    adapter.destroy_retained(sleep);

    let abandoned = adapter.is_abandoned();
    if abandoned {
        for cq in device.cqs().filter(|cq| cq.start_user_flush()) {
            cq.notify();
        }
        device.report_failure();
    }
    for qp in device.qps() {
        if abandoned {
            qp.failed();
        }
        stand_in(device, &qp);
    }
    // Once it is abandoned, each post brings a round.
    (!abandoned).then(|| Deadline::after(PERIOD))
}

/// Raises the events that the adapter owes to the consumer of `qp`.
fn stand_in(device: &Device<Ferrule<'_>>, qp: &qp::Handle<'_, Ferrule<'_>>) {
    if let Ok(queues) = qp.kernel() {
        queues.count_round();
        if !queues.is_forsaken(&device.adapter) {
            return;
        }
        for link in queues.pending_links() {
            link.start_flush();
            if let Some(cq) = device.cq(link.cqn().0) {
                cq.notify();
            }
        }
    } else if !device.adapter.is_abandoned() {
        return;
    }
    if qp.reach_last_receive() {
        qp.report(qp::Event::LastWqeReached);
    }
}
