// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The provider's registration with libibverbs, and the devices that it matches.

use super::{context, object::Object};
use crate::{errno, libibverbs::Library, sys};
use ferrule_hw::abi;
use std::mem;

type Device = Object<sys::verbs_device, ()>;

/// A static table that libibverbs only reads.
#[repr(transparent)]
struct Table<T>(T);

// SAFETY: Nothing writes to a table, or to anything that it points to.
unsafe impl<T> Sync for Table<T> {}

// SAFETY: Zero is valid for every field of a structure in `sys`. A zeroed entry ends the match
// table.
const END: sys::verbs_match_ent = unsafe { mem::zeroed() };

static MATCHES: Table<[sys::verbs_match_ent; 3]> = Table([
    sys::verbs_match_ent {
        kind: sys::VERBS_MATCH_DRIVER_ID,
        u: sys::verbs_match_key {
            driver_id: sys::RDMA_DRIVER_ERDMA as u64,
        },
        ..END
    },
    // The devices of the user-space driver exist only in sysfs, which has no driver ID.
    sys::verbs_match_ent {
        kind: sys::VERBS_MATCH_MODALIAS,
        u: sys::verbs_match_key {
            modalias: abi::USER_DRIVER_MODALIAS.as_ptr(),
        },
        ..END
    },
    END,
]);

static DRIVER: Table<sys::verbs_device_ops> = Table(sys::verbs_device_ops {
    name: c"ferrule".as_ptr(),
    match_min_abi_version: abi::VERSION,
    match_max_abi_version: abi::VERSION,
    match_table: MATCHES.0.as_ptr(),
    alloc_device: Some(allocate),
    uninit_device: Some(free),
    alloc_context: Some(context::open),
    import_context: Some(context::import),
    // SAFETY: Zero is valid for every field of a structure in `sys`.
    ..unsafe { mem::zeroed() }
});

#[used]
#[unsafe(link_section = ".init_array")]
static REGISTER_ON_LOAD: extern "C" fn() = register;

extern "C" fn register() {
    match Library::get() {
        // SAFETY: The table is complete and static, and the provider is linked with `nodelete`.
        Some(library) => unsafe { library.register(&DRIVER.0) },
        None => errno::explain("this libibverbs is not from rdma-core 36 to 65"),
    }
}

extern "C" fn allocate(_: *mut sys::verbs_sysfs_dev) -> *mut sys::verbs_device {
    errno::pointer(|| Device::create(|_| Ok(())))
}

unsafe extern "C" fn free(device: *mut sys::verbs_device) {
    // SAFETY: `allocate` created the device, and libibverbs has finished with it.
    unsafe { Device::free(device) }
}
