// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queue pairs (QPs): their creation, and their multicast groups.

mod modify;
mod transitions;

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use ferrule_hw::abi::QpRequest;
use ferrule_hw::cmd::{self, Service};
use ferrule_hw::driver::QpGeometry;
use ferrule_hw::extended::{self, Format};
use ferrule_hw::queue::Geometry;
use ferrule_hw::{Qpn, limits};
use rustix::io::Errno;

use super::abi::{Mcast, QpCap, QueryQpResponse, object};
use super::cq::Cq;
use super::method::Method;
use super::objects::{Object, Pd};
use super::srq::Srq;
use super::{Result, Verb};
use crate::device::{Source, Subscription};
use crate::driver::{Adapter, Located, Number, from_gid};
use crate::files::EventFile;
use crate::process::{refuse, require};

/// The attributes of `UVERBS_METHOD_QP_CREATE`.
const HANDLE: u16 = 0;
const PD_HANDLE: u16 = 2;
const SRQ_HANDLE: u16 = 3;
const SEND_CQ_HANDLE: u16 = 4;
const RECV_CQ_HANDLE: u16 = 5;
const USER_HANDLE: u16 = 7;
const CAP: u16 = 8;
const TYPE: u16 = 9;
const FLAGS: u16 = 10;
const SOURCE_QPN: u16 = 11;
const EVENT_FD: u16 = 12;
const RESP_CAP: u16 = 13;
const RESP_QP_NUM: u16 = 14;

const SQ_SIG_ALL: u32 = 1 << 12;

struct Qp {
    adapter: Rc<Adapter>,
    number: Number,
    service: Service,
    /// The attributes that the process has set. The adapter may since have changed the state.
    attributes: RefCell<QueryQpResponse>,
    groups: RefCell<HashSet<[u8; 16]>>,
    _memory: [Located; 2],
    _uses: (Rc<Pd>, [Rc<Cq>; 2], Option<Rc<Srq>>),
}

impl Object for Qp {
    const ID: u16 = object::QP;

    fn source(&self) -> Option<Source> {
        Some(Source::Qp(self.number.get()))
    }

    fn is_busy(&self) -> bool {
        !self.groups.borrow().is_empty()
    }
}

impl Qp {
    fn qpn(&self) -> Qpn {
        Qpn(self.number.get())
    }

    fn detach(&self, gid: [u8; 16]) {
        let member = extended::AttachGroup {
            qpn: self.qpn(),
            gid,
        };
        self.adapter.destroy(extended::DetachGroup { member });
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.groups
            .take()
            .into_iter()
            .for_each(|gid| self.detach(gid));
        self.adapter.destroy(cmd::DestroyQp { qpn: self.qpn() });
    }
}

/// Returns the smallest queues that have the capacity `cap`.
fn geometry_for(adapter: &Adapter, cap: QpCap, has_srq: bool) -> Result<QpGeometry> {
    let sends = (cap.max_send_wr, cap.max_send_sge, cap.max_inline_data);
    let receives = if has_srq {
        (0, 0)
    } else {
        (cap.max_recv_wr, cap.max_recv_sge)
    };
    let is_allowed = sends.0.max(receives.0) <= adapter.capabilities.max_qp_wr()
        && sends.1.max(receives.1) <= limits::MAX_EXTENDED_SGE;
    (QpGeometry::new(Format::Extended, sends, receives).filter(|_| is_allowed))
        .ok_or_else(|| refuse(Errno::INVAL, "no QP has this capacity"))
}

fn capacity(QpGeometry { sq, rq }: QpGeometry) -> QpCap {
    QpCap {
        max_send_wr: sq.map_or(0, Geometry::requests),
        max_recv_wr: rq.map_or(0, Geometry::requests),
        max_send_sge: sq.map_or(0, Geometry::sges),
        max_recv_sge: rq.map_or(0, Geometry::sges),
        max_inline_data: sq.map_or(0, Geometry::inline),
    }
}

impl Verb<'_> {
    pub(super) fn create_qp(&mut self, method: &mut Method<'_>) -> Result {
        let (adapter, (pages, reply)) = (self.context.adapter()?, *self.context.allocated()?);
        let service = match method.number(TYPE)? {
            2u32 => Service::Reliable,
            3 => Service::Unreliable,
            4 => Service::Datagram,
            _ => return Err(refuse(Errno::OPNOTSUPP, "only RC, UC and UD are supported")),
        };
        let flags: u32 = method.optional(FLAGS)?.unwrap_or(0);
        if flags & !SQ_SIG_ALL != 0 || method.optional::<u32>(SOURCE_QPN)?.is_some() {
            return Err(refuse(Errno::OPNOTSUPP, "no QP creation flag is supported"));
        }
        let objects = &self.context.objects;
        let pd = objects.get::<Pd>(method.number(PD_HANDLE)?)?;
        let cq = |id| objects.get::<Cq>(method.number(id)?);
        let cqs = [cq(SEND_CQ_HANDLE)?, cq(RECV_CQ_HANDLE)?];
        let srq = (method
            .optional(SRQ_HANDLE)?
            .map(|it| objects.get::<Srq>(it)))
        .transpose()?;
        let geometry = geometry_for(&adapter, method.input(CAP)?, srq.is_some())?;
        let handle = method.number(USER_HANDLE)?;
        let asynchronous = self.sink(EventFile::ASYNC, method.optional(EVENT_FD)?, handle)?;
        let QpRequest { queues, managed } =
            QpRequest::parse(&method.driver_request(3)?, reply.granted, service, geometry)?;
        let rings = self.locate(queues.rings, geometry.bytes() as u64)?;
        let records = self.locate_record(queues.records, reply.granted.qp_records_size())?;

        let number = adapter.qps.allocate()?;
        let (qpn, cap) = (Qpn(number.get()), capacity(geometry));
        method.driver_response(&geometry.reply(qpn).encode())?;
        method.output(RESP_CAP, &cap)?;
        method.output(RESP_QP_NUM, &qpn.0)?;
        method.set_handle(HANDLE, objects.next_handle)?;
        let work_ring = |queue: Option<Geometry>, cq: &Cq, offset: usize, record| match queue {
            Some(queue) => {
                let record = records.address().offset(record);
                rings
                    .after(offset)
                    .work_ring(cq.cqn(), queue.depth(), record)
            }
            None => cmd::WorkRing {
                cqn: cq.cqn(),
                ..cmd::WorkRing::default()
            },
        };
        adapter.execute(extended::CreateExtendedQp {
            base: cmd::CreateQp {
                qpn,
                pdn: pd.pdn(),
                service,
                send: work_ring(geometry.sq, &cqs[0], 0, 0),
                receive: work_ring(geometry.rq, &cqs[1], geometry.rq_offset(), 8),
                doorbells: Some(cmd::QpDoorbells {
                    send: pages.send,
                    receive: pages.receive,
                }),
            },
            send_order: geometry.sq.map(Geometry::order),
            receive_order: geometry.rq.map(Geometry::order),
            shared: srq.as_deref().map(Srq::srqn),
            db_suppression: reply.granted.has(ferrule_hw::abi::FEATURE_DB_SUPPRESSION),
            managed,
        })?;

        let subscription = Subscription {
            asynchronous,
            completions: None,
            has_srq: srq.is_some(),
        };
        self.context
            .device
            .subscribe(Source::Qp(qpn.0), subscription);
        let attributes = QueryQpResponse {
            cap,
            sq_sig_all: (flags & SQ_SIG_ALL != 0).into(),
            ..QueryQpResponse::default()
        };
        self.context.objects.insert(Qp {
            adapter,
            number,
            service,
            attributes: attributes.into(),
            groups: RefCell::default(),
            _memory: [rings, records],
            _uses: (pd, cqs, srq),
        });
        Ok(())
    }

    pub(super) fn attach_mcast(&mut self, method: &mut Method<'_>) -> Result {
        let Mcast { gid, qp_handle, .. } = method.command()?;
        let qp = self.context.objects.get::<Qp>(qp_handle)?;
        require(
            qp.service == Service::Datagram,
            "only a UD QP can join a group",
        )?;
        require(
            from_gid(gid).is_multicast(),
            "the GID is not a multicast address",
        )?;
        if !qp.groups.borrow().contains(&gid) {
            qp.adapter
                .execute(extended::AttachGroup { qpn: qp.qpn(), gid })?;
            qp.groups.borrow_mut().insert(gid);
        }
        Ok(())
    }

    pub(super) fn detach_mcast(&mut self, method: &mut Method<'_>) -> Result {
        let Mcast { gid, qp_handle, .. } = method.command()?;
        let qp = self.context.objects.get::<Qp>(qp_handle)?;
        require(
            qp.groups.borrow_mut().remove(&gid),
            "the QP is not in the group",
        )?;
        qp.detach(gid);
        Ok(())
    }
}
