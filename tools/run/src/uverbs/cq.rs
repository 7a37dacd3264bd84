// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues (CQs).

use std::cell::RefCell;
use std::rc::Rc;

use ferrule_hw::abi::{CqReply, QueueRequest};
use ferrule_hw::ring::Depth;
use ferrule_hw::{Cqn, cmd, extended};
use rustix::io::Errno;

use super::abi::{HandleAndValue, ModifyCq, object};
use super::context::COMPLETION_VECTORS;
use super::method::Method;
use super::objects::Object;
use super::{Result, Verb};
use crate::device::{Source, Subscription};
use crate::driver::{Adapter, Located, Number};
use crate::files::EventFile;
use crate::process::{refuse, require};

/// The attributes of `UVERBS_METHOD_CQ_CREATE`.
const HANDLE: u16 = 0;
const CQE: u16 = 1;
const USER_HANDLE: u16 = 2;
const COMP_CHANNEL: u16 = 3;
const COMP_VECTOR: u16 = 4;
const FLAGS: u16 = 5;
const RESP_CQE: u16 = 6;
const EVENT_FD: u16 = 7;

const TIMESTAMP_COMPLETION: u32 = 1 << 0;
const IGNORE_OVERRUN: u32 = 1 << 1;

pub(super) struct Cq {
    adapter: Rc<Adapter>,
    number: Number,
    ring: RefCell<Located>,
    _record: Located,
}

impl Object for Cq {
    const ID: u16 = object::CQ;

    fn source(&self) -> Option<Source> {
        Some(Source::Cq(self.number.get()))
    }
}

impl Cq {
    pub(super) fn cqn(&self) -> Cqn {
        Cqn(self.number.get())
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.adapter.destroy(cmd::DestroyCq { cqn: self.cqn() });
    }
}

fn depth_for(adapter: &Adapter, entries: u32) -> Result<Depth> {
    let is_allowed = (1..=adapter.capabilities.max_cqe()).contains(&entries);
    (Depth::at_least(entries).filter(|_| is_allowed))
        .ok_or_else(|| refuse(Errno::INVAL, "the CQ's size is zero or over max_cqe"))
}

impl Verb<'_> {
    pub(super) fn create_cq(&mut self, method: &mut Method<'_>) -> Result {
        let (adapter, (pages, reply)) = (self.context.adapter()?, *self.context.allocated()?);
        let flags: u32 = method.optional(FLAGS)?.unwrap_or(0);
        require(
            flags & !(TIMESTAMP_COMPLETION | IGNORE_OVERRUN) == 0,
            "a CQ flag is unknown",
        )?;
        let vector: u32 = method.number(COMP_VECTOR)?;
        require(
            vector < COMPLETION_VECTORS,
            "there is no such completion vector",
        )?;
        let (depth, handle) = (
            depth_for(&adapter, method.number(CQE)?)?,
            method.number(USER_HANDLE)?,
        );
        let channel = self.sink(
            EventFile::COMPLETION,
            method.optional(COMP_CHANNEL)?,
            handle,
        )?;
        let asynchronous = self.sink(EventFile::ASYNC, method.optional(EVENT_FD)?, handle)?;
        let request = QueueRequest::parse(&method.driver_request::<3>(3)?, depth)?;
        let ring = self.locate(request.rings, depth.block_bytes() as u64)?;
        let record = self.locate_record(request.records, reply.granted.cq_record_size())?;

        let number = adapter.cqs.allocate()?;
        let (cqn, entries) = (Cqn(number.get()), depth.entries());
        method.driver_response(&CqReply { cqn, entries }.encode())?;
        method.output(RESP_CQE, &entries)?;
        method.set_handle(HANDLE, self.context.objects.next_handle)?;
        adapter.execute(extended::CreateExtendedCq {
            base: cmd::CreateCq {
                doorbell: Some(pages.completion),
                ..ring.create_cq(cqn, depth, record.address())
            },
            timestamps: flags & TIMESTAMP_COMPLETION != 0,
            ignore_overrun: flags & IGNORE_OVERRUN != 0,
            adaptive: false,
        })?;
        let subscription = Subscription {
            asynchronous,
            completions: Some((channel, record.clone())),
            has_srq: false,
        };
        self.context
            .device
            .subscribe(Source::Cq(cqn.0), subscription);
        self.context.objects.insert(Cq {
            adapter,
            number,
            ring: ring.into(),
            _record: record,
        });
        Ok(())
    }

    pub(super) fn resize_cq(&mut self, method: &mut Method<'_>) -> Result {
        let HandleAndValue { handle, value, .. } = method.command()?;
        let cq = self.context.objects.get::<Cq>(handle)?;
        let depth = depth_for(&cq.adapter, value)?;
        let request = QueueRequest::parse_resize(&method.driver_request::<3>(3)?, depth)?;
        let new = self.locate(request.rings, depth.block_bytes() as u64)?;
        let (cqn, entries, ring) = (cq.cqn(), depth.entries(), new.ring(depth));
        method.driver_response(&CqReply { cqn, entries }.encode())?;
        method.respond(&[entries, 0])?;
        cq.adapter.execute(extended::ResizeCq { cqn, ring })?;
        cq.ring.replace(new);
        Ok(())
    }

    pub(super) fn modify_cq(&mut self, method: &mut Method<'_>) -> Result {
        const MODERATE: u32 = 1;
        let command = method.command::<ModifyCq>()?;
        require(
            command.attr_mask != 0 && command.reserved == 0,
            "the mask is empty",
        )?;
        if command.attr_mask != MODERATE {
            return Err(Errno::OPNOTSUPP.into());
        }
        let cq = self.context.objects.get::<Cq>(command.cq_handle)?;
        Ok(cq.adapter.execute(extended::ModerateCq {
            cqn: cq.cqn(),
            count: command.cq_count,
            period: command.cq_period,
        })?)
    }
}
