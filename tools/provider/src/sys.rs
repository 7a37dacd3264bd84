// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The private interface of libibverbs, as the build script generates it.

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

// The library itself leaves these symbols to the loader; see the build script.
#[cfg_attr(test, link(name = "ibverbs"))]
unsafe extern "C" {
    // The arguments of these two depend on the release; `crate::libibverbs` calls them.
    pub fn ibv_cmd_get_context();
    pub fn ibv_cmd_create_cq_ex();
}

impl ibv_wc {
    /// The bytes of the immediate data, or of the invalidated key.
    pub fn value(&self) -> [u8; 4] {
        // SAFETY: Both members of the union are the same integer.
        unsafe { self.__bindgen_anon_1.imm_data }.to_ne_bytes()
    }
}
