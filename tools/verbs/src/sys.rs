// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The C interfaces, as the build script generates them.

#![allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
