// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Delivery of asynchronous events and completion events to consumers.

mod cq;
mod qp;

pub(crate) use cq::CqFilter;
pub(crate) use qp::QpFilter;

use crate::{
    port,
    prelude::*, //
};
use core::mem::ManuallyDrop;

/// Dispatches an unaffiliated asynchronous event to every consumer of `device`.
///
/// Corresponds to the C `ib_dispatch_event`.
///
/// # Safety
///
/// `device` must be registered throughout and have `port`, and `kind` must be an event of a device
/// or a port.
pub(crate) unsafe fn broadcast(
    device: *mut bindings::ib_device,
    port: port::Number,
    kind: bindings::ib_event_type,
) {
    // SAFETY: An event consists of pointers and integers, so zero is valid.
    let mut event: bindings::ib_event = unsafe { core::mem::zeroed() };
    (event.device, event.event) = (device, kind);
    event.element.port_num = ManuallyDrop::new(port.get());
    // SAFETY: The core copies the event, and delivers it before unregistration ends. The tracepoint
    // reads the device's parent, which a registered device has.
    unsafe {
        bindings::trace_rdma_async_event(&event, port.get());
        bindings::ib_dispatch_event(&event);
    }
}

/// The object that an affiliated event is about, as in `ib_event::element`.
pub(crate) enum Element {
    Cq(*mut bindings::ib_cq),
    Qp(*mut bindings::ib_qp),
    Srq(*mut bindings::ib_srq),
}

/// Calls the `event_handler` of `element`, if it has one. `number` identifies the object in the
/// trace.
///
/// # Safety
///
/// `element` must be live throughout, and `kind` must be an event of its type.
pub(crate) unsafe fn report(element: Element, number: u32, kind: bindings::ib_event_type) {
    // SAFETY: An event consists of pointers and integers, so zero is valid.
    let mut event: bindings::ib_event = unsafe { core::mem::zeroed() };
    // SAFETY: The object is live, and these fields do not change after its creation.
    let (device, handler, context) = unsafe {
        match element {
            Element::Cq(raw) => {
                event.element.cq = ManuallyDrop::new(raw);
                ((*raw).device, (*raw).event_handler, (*raw).cq_context)
            }
            Element::Qp(raw) => {
                event.element.qp = ManuallyDrop::new(raw);
                ((*raw).device, (*raw).event_handler, (*raw).qp_context)
            }
            Element::Srq(raw) => {
                event.element.srq = ManuallyDrop::new(raw);
                ((*raw).device, (*raw).event_handler, (*raw).srq_context)
            }
        }
    };
    (event.device, event.event) = (device, kind);
    // SAFETY: The tracepoint reads the device's parent, which a device with live objects has.
    unsafe { bindings::trace_rdma_async_event(&event, number) };
    if let Some(handler) = handler {
        // SAFETY: A consumer's handler and its context last as long as the object.
        unsafe { handler(&mut event, context) };
    }
}
