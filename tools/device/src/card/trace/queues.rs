// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The trace's lines for doorbells, and for the WQEs that they announce.

use ferrule_hw::doorbell::WorkDoorbell;
use ferrule_hw::ring::BLOCK_WORDS;
use ferrule_hw::rqe::ReceiveWqe;
use ferrule_hw::sqe::{self, Data, MAX_BLOCKS, Operation, SendWqe};

use super::commands::owner;
use super::{Line, Trace};
use crate::card::history::{Doorbell, DoorbellKind, History, QpHistory};
use crate::dma::Dma;
use crate::page_table::Ring;
use crate::user_context::QueueOwner;

/// The most WQEs that are traced for one doorbell, so that no guest can hold up the engine.
const MAX_WQES: usize = 64;

fn with_operands(line: Line, operation: &Operation) -> Line {
    match operation {
        Operation::Send { payload, .. }
        | Operation::Write { payload, .. }
        | Operation::Datagram { payload, .. } => match payload.shape() {
            (bytes, true) => line.with("inline", bytes),
            (sges, false) => line.with("sges", sges),
        },
        Operation::Register(mr) => (line.with("access", format_args!("{:#x}", mr.access.0)))
            .with("pages", mr.pages)
            .with("mtt_level", u8::from(mr.inline.is_none())),
        _ => line,
    }
}

impl Trace {
    pub(crate) fn doorbell(&mut self, doorbell: &Doorbell, history: &History, memory: &impl Dma) {
        let owner = owner(doorbell.owner != QueueOwner::Kernel);
        // A provider's offset depends on the queue's number, so only the kernel's offsets are
        // traced.
        let placed = |line: Line| match doorbell.owner {
            QueueOwner::Kernel => line.with("offset", doorbell.offset),
            QueueOwner::Context(_) => line,
        };
        let line = match doorbell.kind {
            DoorbellKind::Send(work) => {
                let qp = history.qps.get(&work.qpn);
                let wqes = qp.and_then(|qp| self.sends(qp, work, owner, memory));
                let line = self.about(format_args!("doorbell/SQ/{owner}"), "qp", work.qpn.0);
                placed(line).with("wqes", ["0", "1", "several"][wqes.unwrap_or(0).min(2)])
            }
            DoorbellKind::Receive(work) => {
                (history.qps.get(&work.qpn)).and_then(|qp| self.receive(qp, work, owner, memory));
                placed(self.about(format_args!("doorbell/RQ/{owner}"), "qp", work.qpn.0))
            }
            DoorbellKind::Completion(arm) => {
                placed(self.about(format_args!("doorbell/CQ/{owner}"), "cq", arm.cqn.0))
                    .with("solicited", arm.solicited)
            }
            DoorbellKind::Register(name) => Line::new(format_args!("doorbell/{name}")),
            DoorbellKind::Nowhere => Line::new("doorbell/nowhere"),
        };
        self.write(line);
    }

    /// Traces the WQEs that an SQ doorbell announces, and returns their number.
    fn sends(
        &mut self,
        qp: &QpHistory,
        doorbell: WorkDoorbell,
        owner: &str,
        memory: &impl Dma,
    ) -> Option<usize> {
        let ring = Ring::for_work(&qp.created.send).ok()?;
        let follows = |index: u16| {
            (1..=ring.depth.entries()).contains(&doorbell.producer.wrapping_sub(index).into())
        };
        // After a QP has been reset, its producer index may restart from zero.
        let mut index = if follows(qp.sends) { qp.sends } else { 0 };
        let mut count = 0;
        while follows(index) && count < MAX_WQES {
            let mut words = [0; MAX_BLOCKS as usize * BLOCK_WORDS];
            ring.read(memory, index.into(), &mut words).ok()?;
            let blocks = sqe::blocks(words[0]);
            index = index.wrapping_add(blocks);
            let line = match SendWqe::decode(&words, qp.created.service) {
                Ok(entry) => {
                    let kind = format!("wqe/{:?}/{owner}", entry.operation.opcode());
                    // Encoding the WQE again reveals any bits of its header that Ferrule would not
                    // set.
                    let ours = entry.encode(doorbell.qpn, index.wrapping_sub(blocks));
                    let other_bits = ours.words()[0] ^ words[0];
                    let line = (self.about(kind, "qp", doorbell.qpn.0))
                        .with("wqebbs", blocks)
                        .with("signaled", entry.signaled)
                        .with("solicited", entry.solicited)
                        .with("fence", entry.fence)
                        .with("other_header_bits", format_args!("{other_bits:#x}"));
                    with_operands(line, &entry.operation)
                }
                Err(_) => self.about(format_args!("wqe/malformed/{owner}"), "qp", doorbell.qpn.0),
            };
            self.write(line);
            count += 1;
        }
        Some(count)
    }

    /// Traces the WQE that an RQ doorbell announces.
    fn receive(
        &mut self,
        qp: &QpHistory,
        doorbell: WorkDoorbell,
        owner: &str,
        memory: &impl Dma,
    ) -> Option<()> {
        let (ring, mut words) = (Ring::for_work(&qp.created.receive).ok()?, [0; BLOCK_WORDS]);
        (ring.read(memory, doorbell.producer.wrapping_sub(1).into(), &mut words)).ok()?;
        let entry = ReceiveWqe::decode(&words).ok()?;
        let line = (self.about(format_args!("wqe/Receive/{owner}"), "qp", doorbell.qpn.0))
            .with("names_qp", entry.doorbell.qpn == doorbell.qpn)
            .with("sges", u8::from(entry.buffer.length != 0));
        self.write(line);
        Some(())
    }
}
