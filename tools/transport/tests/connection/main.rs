// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Two ends of a reliable connection on a simulated link and clock.

mod congestion;
mod frames;
mod golden;
mod host;
mod link;
mod model;
mod protocol;
