// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The user-space driver of the emulated adapter, which does what the kernel driver's two lower
//! layers do. The limits and checks that the two share are in [`ferrule_hw::driver`].

mod adapter;
mod bus;
mod gsi;
mod mapping;
mod number;
mod port;

pub(crate) use adapter::{Adapter, Event};
pub(crate) use bus::Bus;
pub(crate) use gsi::Gsi;
pub(crate) use mapping::{Buffer, Located, Mapping};
pub(crate) use number::Number;
pub(crate) use port::{Address, Port, address_vector, from_gid, to_gid};
