// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The interface of the ERDMA adapter.
