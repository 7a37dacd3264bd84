// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's uverbs interface, as far as libibverbs and Ferrule's provider use it.
//!
//! Every verb arrives as an `RDMA_VERBS_IOCTL`. Those that have no method of their own are commands
//! of the older `write` interface, inside `UVERBS_METHOD_INVOKE_WRITE`.

mod abi;
mod ah;
mod context;
mod cq;
mod method;
mod mr;
mod objects;
mod qp;
mod query;
mod srq;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use ferrule_hw::abi::CALL_IOCTL;
use rustix::io::Errno;

use crate::files::EventFile;
use crate::network::Network;
use crate::process::{Caller, Stop};
use abi::{command, object};
pub(crate) use context::Context;
use method::Method;

type Result<T = ()> = std::result::Result<T, Stop>;

/// A verb in progress.
pub(crate) struct Verb<'a> {
    pub(crate) context: &'a mut Context,
    pub(crate) caller: &'a Caller,
    pub(crate) network: &'a mut Network,
    /// Every event file, by its inode number.
    pub(crate) event_files: &'a mut HashMap<u64, Rc<EventFile>>,
    /// The epoll instance that watches the files.
    pub(crate) watcher: &'a Rc<OwnedFd>,
    /// A file that the verb has opened, and the address at which the process stores its number.
    pub(crate) opened: Option<(OwnedFd, u64)>,
}

impl Verb<'_> {
    /// Executes an `ioctl` on the context's file.
    pub(crate) fn ioctl(&mut self, request: u64, argument: u64) -> Result {
        match request.try_into() {
            Ok(CALL_IOCTL) => self.call(argument),
            Ok(abi::VERBS_IOCTL) => {
                let mut method = Method::read(self.caller, argument)?;
                self.invoke(&mut method)?;
                method.finish()
            }
            _ => Err(Errno::NOTTY.into()),
        }
    }

    fn invoke(&mut self, method: &mut Method<'_>) -> Result {
        type Handler<'a> = fn(&mut Verb<'a>, &mut Method<'_>) -> Result;
        // Each method has the attributes from zero up to the number that is given here.
        let (last_attribute, handler): (u16, Handler<'_>) = match method.id() {
            (object::DEVICE, 0) => (2, Self::invoke_write),
            (object::DEVICE, 2) => (1, Self::query_port),
            (object::DEVICE, 3) => (1, Self::get_context),
            (object::DEVICE, 4) => (1, Self::query_context),
            (object::DEVICE, 5) => (3, Self::query_gid_table),
            (object::DEVICE, 6) => (3, Self::query_gid_entry),
            (object::ASYNC_EVENT, 0) => (0, Self::alloc_async_event),
            (object::CQ, 0) => (7, Self::create_cq),
            (object::QP, 0) => (14, Self::create_qp),
            (object::SRQ, 0) => (13, Self::create_srq),
            (object::MR, 3) => (4, Self::query_mr),
            (object::MR, 4) => (8, Self::reg_dmabuf_mr),
            (object::CQ | object::QP | object::SRQ, 1) => (1, Self::destroy),
            (object::PD | object::AH | object::MW, 0) | (object::MR, 1) => (0, Self::destroy),
            _ => return Err(Errno::PROTONOSUPPORT.into()),
        };
        method.check_attributes(last_attribute)?;
        handler(self, method)
    }

    fn invoke_write(&mut self, method: &mut Method<'_>) -> Result {
        const WRITE_CMD: u16 = 2;
        match method.number(WRITE_CMD)? {
            command::QUERY_DEVICE | command::EX_QUERY_DEVICE => self.query_device(method),
            command::ALLOC_PD => self.alloc_pd(method),
            command::CREATE_AH => self.create_ah(method),
            command::REG_MR => self.reg_mr(method),
            command::REREG_MR => self.rereg_mr(method),
            command::ALLOC_MW => self.alloc_mw(method),
            command::CREATE_COMP_CHANNEL => self.create_comp_channel(method),
            command::RESIZE_CQ => self.resize_cq(method),
            command::EX_MODIFY_CQ => self.modify_cq(method),
            command::QUERY_QP => self.query_qp(method),
            command::MODIFY_QP => self.modify_qp(method, false),
            command::EX_MODIFY_QP => self.modify_qp(method, true),
            command::ATTACH_MCAST => self.attach_mcast(method),
            command::DETACH_MCAST => self.detach_mcast(method),
            command::MODIFY_SRQ => self.modify_srq(method),
            command::QUERY_SRQ => self.query_srq(method),
            _ => Err(Errno::OPNOTSUPP.into()),
        }
    }
}
