// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The process on whose behalf an object is created or changed.

pub(crate) mod doorbell_record;
pub(crate) mod user_ring;

use crate::prelude::*;
use doorbell_record::DoorbellRecordPages;
use ferrule_hw::{
    abi,
    cmd,
    driver::Refusal, //
};
use rdma::{
    umem::Umem,
    user, //
};

/// The memory of the calling process. This hides the type parameter of [`user::User`].
pub(crate) trait UserMemory {
    /// Returns the identity of the process's address space.
    fn address_space(&self) -> user::AddressSpace;

    /// Pins `length` bytes at `address` for writing, and maps them for DMA.
    ///
    /// Even memory that the adapter only reads is pinned for writing. Otherwise the process's first
    /// write to a fresh page would replace that page by copy-on-write.
    fn pin_writable(&self, address: u64, length: u64) -> Result<Umem>;
}

/// The process that is running a uverbs command, and what objects need from its user context.
#[derive(Clone, Copy)]
pub(crate) struct Process<'a> {
    pub(crate) memory: &'a dyn UserMemory,
    /// The driver-specific request and response of the command.
    pub(crate) udata: &'a user::Udata<'a>,
    /// The features that the context has negotiated.
    pub(crate) features: abi::Negotiation,
    /// The context's own doorbell pages, or `None` if it shares the kernel's.
    pub(crate) doorbell_pages: Option<cmd::Doorbells>,
    pub(crate) record_pages: &'a Arc<DoorbellRecordPages>,
}

impl Process<'_> {
    /// Writes the driver-specific response. Fails with `EINVAL` unless there is room for all of it.
    pub(super) fn respond<const WORDS: usize>(&self, response: [u64; WORDS]) -> Result {
        self.udata.reply(&response, size_of_val(&response))
    }
}

/// Logs why the driver-specific request of a command is refused, and returns the error.
pub(super) fn bad_request(refusal: impl Into<Refusal>) -> Error {
    match refusal.into() {
        Refusal::Invalid(reason) => refuse(EINVAL, fmt!("{reason}")),
        Refusal::Unsupported(reason) => refuse(EOPNOTSUPP, fmt!("{reason}")),
    }
}
