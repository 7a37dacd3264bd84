// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The monitor: a periodic job that detects a failed adapter, and flushes the WQEs that such an
//! adapter leaves outstanding.
//!
//! A kernel consumer waits without a timeout for its WQEs to be flushed, and the removal of the
//! driver waits for the consumer. So the driver flushes the WQEs that the adapter does not: all of
//! them once the adapter has been stopped, and otherwise those of a QP that has been in the error
//! state for too long. Only a provider knows the outstanding WQEs of its process, so the driver
//! tells the provider to generate their flush completions.

use crate::{
    prelude::*,
    verbs::device::Ferrule, //
};
use ferrule_hw::{
    cmd,
    regs, //
};
use kernel::time::Delta;
use kernel_ext::task::Deadline;
use rdma::{
    qp,
    Device, //
};

/// The time between two runs of the monitor while the adapter works.
const PERIOD: Delta = Delta::from_secs(5);

/// Checks the adapter and every QP once. Returns when to run next, or `None` to wait until woken.
pub(super) fn run_monitor(device: &Device<Ferrule<'_>>, sleep: &MaySleep) -> Option<Deadline> {
    let adapter = &device.resources.adapter;
    if !adapter.is_stopped() && adapter.registers.read(regs::STATUS) == Ok(u32::MAX) {
        adapter.stop_on_error("has left the bus");
    }
    // This command is a heartbeat. Any reply will do, and a timeout stops the adapter.
    let _ = adapter.execute(cmd::QueryFirmware, sleep);
    adapter.retry_orphans(sleep);

    let is_stopped = adapter.is_stopped();
    if is_stopped {
        for cq in device.cqs().filter(|cq| cq.start_user_flush()) {
            cq.notify();
        }
        device.report_failure();
    }
    for qp in device.qps() {
        if is_stopped {
            qp.handle_fatal_error();
        }
        raise_missing_events(device, &qp);
    }
    // Once the adapter has been stopped, each post to a kernel QP wakes the monitor.
    (!is_stopped).then(|| Deadline::after(PERIOD))
}

/// If the adapter will not flush `qp`, starts a software flush and raises the completion events and
/// the `IB_EVENT_QP_LAST_WQE_REACHED` that the adapter would have raised.
fn raise_missing_events(device: &Device<Ferrule<'_>>, qp: &qp::Handle<'_, Ferrule<'_>>) {
    let adapter = &device.resources.adapter;
    if let Ok(queues) = qp.kernel() {
        queues.age_flush();
        if !queues.needs_software_flush(adapter) {
            return;
        }
        queues.set_needs_reflush(true);
        for link in queues.links_with_wqes() {
            link.start_software_flush();
            if let Some(cq) = device.cq(link.cqn().0) {
                cq.notify();
            }
        }
    } else if !adapter.is_stopped() {
        return;
    }
    if qp.mark_last_wqe() {
        qp.report(qp::Event::LastWqeReached);
    }
}
