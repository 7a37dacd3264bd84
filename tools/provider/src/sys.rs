// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bindings to the private interface of libibverbs, which the build script generates.

#![allow(
    clippy::all,
    clippy::pedantic,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub
)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

// Only tests link to libibverbs. The provider leaves these symbols to the dynamic loader; see the
// build script.
#[cfg_attr(test, link(name = "ibverbs"))]
unsafe extern "C" {
    // The arguments of these two functions depend on the release, so only `crate::libibverbs` calls
    // them.
    pub fn ibv_cmd_get_context();
    pub fn ibv_cmd_create_cq_ex();
}

impl ibv_wc {
    /// Returns the bytes of the immediate data or of the invalidated R_Key.
    pub fn value(&self) -> [u8; 4] {
        // SAFETY: Both members of the union are the same integer.
        unsafe { self.__bindgen_anon_1.imm_data }.to_ne_bytes()
    }
}
