// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands of the extensions. Their public path is [`crate::extended`].

mod cq;
mod device;
mod iwarp;
mod mr;
mod port;
mod qp;
mod srq;

pub use {cq::*, device::*, iwarp::*, mr::*, port::*, qp::*, srq::*};
