// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of `ferrule-run` as its users see it. They need `cc`, the headers of libibverbs and
//! librdmacm, `rping`, iproute2 and util-linux.

mod confinement;
mod faults;
mod harness;
mod kills;
mod launcher;
mod malformed;
mod names;
mod processes;
