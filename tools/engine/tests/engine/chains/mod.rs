// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chains: their primitives, and whole programs.

pub(super) mod machine;
mod model;
mod primitives;
mod programs;
mod random;
