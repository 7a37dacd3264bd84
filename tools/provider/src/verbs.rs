// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The C interface, with a module for each verbs object.
//!
//! # Safety
//!
//! Every `unsafe extern "C"` function here has the same contract, that of the verb's manual page.
//! Its pointers are valid. An object that it is given was made by this provider, since libibverbs
//! finds the function through that object's context, and is not destroyed during the call. A
//! context outlives the use of its objects.

mod ah;
mod command;
mod context;
mod cq;
mod device;
mod mr;
mod object;
mod pd;
mod post;
mod qp;
mod request;

use crate::sys;

/// The verbs that a context offers. libibverbs answers the rest with `EOPNOTSUPP`.
fn operations() -> sys::verbs_context_ops {
    sys::verbs_context_ops {
        alloc_pd: Some(pd::allocate),
        cq_event: Some(cq::count_event),
        create_ah: Some(ah::create),
        create_cq: Some(cq::create),
        create_qp: Some(qp::create),
        dealloc_pd: Some(pd::deallocate),
        dereg_mr: Some(mr::deregister),
        destroy_ah: Some(ah::destroy),
        destroy_cq: Some(cq::destroy),
        destroy_qp: Some(qp::destroy),
        free_context: Some(context::close),
        modify_qp: Some(qp::modify),
        modify_qp_rate_limit: Some(qp::limit_rate),
        poll_cq: Some(cq::poll),
        post_recv: Some(post::receive),
        post_send: Some(post::send),
        query_device_ex: Some(context::query_device),
        query_port: Some(context::query_port),
        query_qp: Some(qp::query),
        reg_mr: Some(mr::register),
        req_notify_cq: Some(cq::arm),
        ..Default::default()
    }
}
