// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Handles the differences between releases of libibverbs, so that one build works with rdma-core
//! 36 to 65.
//!
//! The interface between libibverbs and its providers is private, and has an ABI number. However,
//! its structures also changed without a new number in releases 44, 45 and 62. The provider
//! therefore detects which release is loaded, and translates from the layouts of release 56, which
//! [`sys`] declares.

use crate::sys;
use std::{
    ffi::{CStr, c_int, c_void},
    mem::{self, MaybeUninit, offset_of},
    ptr::{self, NonNull},
    sync::OnceLock,
};

/// The first release of each layout, newest first. A release is recognised by its provider
/// registration function and, where one private ABI has several layouts, by a verb that it added.
const RELEASES: [(u32, Option<&CStr>, &CStr); 6] = [
    (65, None, c"verbs_register_driver_65"),
    (64, None, c"verbs_register_driver_64"),
    (
        62,
        Some(c"ibv_query_port_speed"),
        c"verbs_register_driver_59",
    ),
    (59, None, c"verbs_register_driver_59"),
    (57, None, c"verbs_register_driver_57"),
    (
        36,
        Some(c"ibv_query_qp_data_in_order"),
        c"verbs_register_driver_34",
    ),
];

/// The number of members of `struct verbs_context_ops` in the newest release. They are in
/// alphabetical order.
const OPERATIONS: usize = 93;

/// The releases that added members to `struct verbs_context_ops`, with the indices of those members
/// in the newest release.
const ADDED_OPERATIONS: [(u32, &[usize]); 4] = [
    (59, &[3, 28, 83]),
    (62, &[44, 72]),
    (64, &[1, 45]),
    (65, &[16, 34, 52, 53, 67, 68, 77, 79, 87, 89]),
];

/// The release whose layouts [`sys`] declares.
const DECLARED: Release = Release(56);

/// The number of words before the `context` member in the newest `struct verbs_context`.
const CONTEXT_PREFIX: usize = Release(RELEASES[0].0).context_prefix();

const NULL: *mut c_void = ptr::null_mut();

/// Calls a libibverbs function as if it were declared with these arguments and an `int` result.
macro_rules! call {
    ($function:ident($($argument:ident),*)) => {
        mem::transmute::<unsafe extern "C" fn(), unsafe extern "C" fn($(call!(@type $argument)),*) -> c_int>(
            sys::$function,
        )($($argument),*)
    };
    (@type $argument:ident) => { _ };
}

/// A release of rdma-core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Release(u32);

impl Release {
    /// Returns how many pointers were added to the start of `struct verbs_context` between release
    /// 36 and this one.
    const fn added_to_context(self) -> usize {
        match self.0 {
            ..59 => 0,
            59..62 => 3,
            62..64 => 4,
            64.. => 6,
        }
    }

    /// Returns the number of words before the `context` member in this release's
    /// `struct verbs_context`.
    const fn context_prefix(self) -> usize {
        offset_of!(sys::verbs_context, context) / size_of::<usize>() + self.added_to_context()
            - DECLARED.added_to_context()
    }

    /// Returns true if this release's `struct verbs_context_ops` has the member that is at `index`
    /// in the newest release.
    fn has_operation(self, index: usize) -> bool {
        !(ADDED_OPERATIONS.iter()).any(|(since, added)| *since > self.0 && added.contains(&index))
    }

    /// Converts a `struct verbs_context_ops` from the layout of release `from` to that of this
    /// release. The result is padded with zeros, in case a vendor's libibverbs reads further.
    fn translate(self, table: &[usize], from: Self) -> [usize; 2 * OPERATIONS] {
        let mut translated = [0; 2 * OPERATIONS];
        let (mut members, mut places) = (table.iter(), translated.iter_mut());
        for index in 0..OPERATIONS {
            let member = from.has_operation(index).then(|| members.next());
            let place = self.has_operation(index).then(|| places.next());
            if let (Some(Some(member)), Some(Some(place))) = (member, place) {
                *place = *member;
            }
        }
        translated
    }
}

/// Storage for the `struct verbs_context` of any release. That structure grows at its start.
#[repr(C)]
pub(crate) struct ContextHeader {
    prefix: [usize; CONTEXT_PREFIX],
    context: sys::ibv_context,
    /// Padding, in case a library's structure is larger than its release implies.
    _slack: [usize; 32],
}

impl ContextHeader {
    /// Returns the header that contains `context`.
    #[inline]
    pub(crate) fn of(context: *mut sys::ibv_context) -> *mut Self {
        context.wrapping_byte_sub(offset_of!(Self, context)).cast()
    }

    /// Returns the `struct ibv_context` within `header`.
    pub(crate) fn context(header: *mut Self) -> *mut sys::ibv_context {
        header.wrapping_byte_add(offset_of!(Self, context)).cast()
    }
}

/// The loaded libibverbs, to which the provider's symbols are bound.
pub(crate) struct Library {
    release: Release,
    register: unsafe extern "C" fn(*const sys::verbs_device_ops),
    /// The size of the library's `struct ibv_qp_ex`, which is also the offset of `comp_mask` in
    /// `struct verbs_qp`.
    qp_ex_size: usize,
}

/// Looks up a symbol in the library that defines `verbs_set_ops`, because a process may have loaded
/// several copies of libibverbs.
fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` fills in `info` if it succeeds. libibverbs is already loaded, and stays
    // loaded because the provider depends on it.
    unsafe {
        if libc::dladdr(sys::verbs_set_ops as *const c_void, info.as_mut_ptr()) == 0 {
            return None;
        }
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        let handle = NonNull::new(libc::dlopen(info.assume_init().dli_fname, flags))?;
        let address = libc::dlsym(handle.as_ptr(), name.as_ptr());
        libc::dlclose(handle.as_ptr());
        NonNull::new(address)
    }
}

/// Sets `VERBS_QP_EX` in `qp`, for a library whose `struct ibv_qp_ex` has `size` bytes.
fn mark_extended(qp: &mut sys::verbs_qp, size: usize) {
    let start = ptr::from_mut(qp).cast::<u8>();
    // SAFETY: `size` is a multiple of 8, and at most the size of the first member. The bytes after
    // it hold only optional functions, an integer and a pointer. No application calls a function
    // that its library lacks, because creating the QP would have failed.
    unsafe {
        let rest = start.add(size);
        rest.write_bytes(0, size_of::<sys::verbs_qp>() - size);
        rest.cast::<u32>().write(sys::VERBS_QP_EX);
    }
}

/// Finds the size of the library's `struct ibv_qp_ex`. No symbol distinguishes releases 43, 44 and
/// 45, so this tests where the library reads `comp_mask`.
fn probe_qp_ex_size() -> Option<usize> {
    let sizes = [
        size_of::<sys::ibv_qp_ex>(),
        offset_of!(sys::ibv_qp_ex, wr_flush),
        offset_of!(sys::ibv_qp_ex, wr_atomic_write),
    ];
    sizes.into_iter().find(|size| {
        let mut qp = sys::verbs_qp::default();
        mark_extended(&mut qp, *size);
        // SAFETY: `ibv_qp_to_qp_ex` reads only `comp_mask`, which lies within `qp` in every known
        // release.
        !unsafe { sys::ibv_qp_to_qp_ex((&raw mut qp).cast()) }.is_null()
    })
}

impl Library {
    /// Returns the loaded library, or `None` if its release is not supported.
    pub(crate) fn get() -> Option<&'static Self> {
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        LIBRARY.get_or_init(Self::identify).as_ref()
    }

    fn identify() -> Option<Self> {
        let (release, register) = RELEASES.into_iter().find_map(|(release, mark, register)| {
            let is_marked = mark.is_none_or(|mark| symbol(mark).is_some());
            Some((Release(release), symbol(register).filter(|_| is_marked)?))
        })?;
        Some(Self {
            release,
            // SAFETY: The function has this type in each known release.
            register: unsafe {
                mem::transmute::<NonNull<c_void>, unsafe extern "C" fn(*const sys::verbs_device_ops)>(
                    register,
                )
            },
            qp_ex_size: probe_qp_ex_size()?,
        })
    }

    /// Calls `verbs_register_driver`.
    ///
    /// # Safety
    ///
    /// `driver` must be fully initialised. It and its functions must last as long as the process.
    pub(crate) unsafe fn register(&self, driver: *const sys::verbs_device_ops) {
        // SAFETY: The caller guarantees that `driver` is valid for the life of the process.
        unsafe { (self.register)(driver) }
    }

    /// Returns the start of this library's `struct verbs_context` within `header`.
    pub(crate) fn verbs_context(&self, header: *mut ContextHeader) -> *mut sys::verbs_context {
        let unused = CONTEXT_PREFIX - self.release.context_prefix();
        header.cast::<usize>().wrapping_add(unused).cast()
    }

    /// Returns true if the library has placed the `struct ibv_context` where its release should.
    ///
    /// # Safety
    ///
    /// The library must have initialised `header`.
    pub(crate) unsafe fn context_is_in_place(&self, header: *mut ContextHeader) -> bool {
        let size =
            self.release.context_prefix() * size_of::<usize>() + size_of::<sys::ibv_context>();
        // SAFETY: The header is initialised. The last word before the `struct ibv_context` is `sz`.
        unsafe { (*header).prefix[CONTEXT_PREFIX - 1] == size }
    }

    /// Calls `verbs_set_ops`. Returns false if the library evidently read the table with a
    /// different layout.
    ///
    /// # Safety
    ///
    /// The library must have initialised `header`, and no other thread may be using it.
    pub(crate) unsafe fn set_operations(
        &self,
        header: *mut ContextHeader,
        operations: &sys::verbs_context_ops,
    ) -> bool {
        const WORDS: usize = size_of::<sys::verbs_context_ops>() / size_of::<usize>();
        // SAFETY: Each member is an optional function, which is one initialised word.
        let table = unsafe { &*ptr::from_ref(operations).cast::<[usize; WORDS]>() };
        let table = self.release.translate(table, DECLARED);
        // SAFETY: The header is initialised, and the library copies what it needs of the table.
        let installed = unsafe {
            sys::verbs_set_ops(self.verbs_context(header), table.as_ptr().cast());
            (*header).context.ops.req_notify_cq
        };
        // This member is near the end of the table, so almost any unknown member would displace it.
        (operations.req_notify_cq)
            .is_none_or(|own| installed.is_some_and(|installed| ptr::fn_addr_eq(installed, own)))
    }

    /// Returns the `IBV_QP_EX_WITH_` flags of the operations that the library's `struct ibv_qp_ex`
    /// lacks.
    pub(crate) fn missing_send_operations(&self) -> u32 {
        let flag_unless = |offset, flag| if offset < self.qp_ex_size { 0 } else { flag };
        flag_unless(
            offset_of!(sys::ibv_qp_ex, wr_flush),
            sys::IBV_QP_EX_WITH_FLUSH,
        ) | flag_unless(
            offset_of!(sys::ibv_qp_ex, wr_atomic_write),
            sys::IBV_QP_EX_WITH_ATOMIC_WRITE,
        )
    }

    /// Makes `ibv_qp_to_qp_ex` succeed on a QP whose `ibv_wr_*` functions have been installed.
    pub(crate) fn mark_extended(&self, qp: &mut sys::verbs_qp) {
        mark_extended(qp, self.qp_ex_size);
    }

    /// Calls `ibv_cmd_get_context`, which since release 57 also takes an array of file descriptors.
    ///
    /// # Safety
    ///
    /// The library must have initialised `header`, and each buffer must be valid for its size.
    pub(crate) unsafe fn get_context(
        &self,
        header: *mut ContextHeader,
        (command, command_size): (*mut sys::ibv_get_context, usize),
        (reply, reply_size): (*mut sys::ib_uverbs_get_context_resp, usize),
    ) -> c_int {
        let context = self.verbs_context(header);
        // SAFETY: Each call matches the signature in its release, and the caller guarantees that
        // the arguments are valid.
        unsafe {
            match self.release.0 {
                ..57 => call!(ibv_cmd_get_context(
                    context,
                    command,
                    command_size,
                    reply,
                    reply_size
                )),
                57.. => call!(ibv_cmd_get_context(
                    context,
                    command,
                    command_size,
                    NULL,
                    reply,
                    reply_size
                )),
            }
        }
    }

    /// Calls `ibv_cmd_create_cq_ex`, which since release 59 also takes a buffer for the CQEs.
    ///
    /// # Safety
    ///
    /// `context` must be open, `cq` must be newly allocated, and each buffer must be valid for its
    /// size.
    pub(crate) unsafe fn create_cq(
        &self,
        context: *mut sys::ibv_context,
        attributes: &sys::ibv_cq_init_attr_ex,
        cq: *mut sys::verbs_cq,
        (command, command_size): (*mut sys::ibv_create_cq_ex, usize),
        (reply, reply_size): (*mut sys::ib_uverbs_ex_create_cq_resp, usize),
    ) -> c_int {
        let (attributes, flags) = (ptr::from_ref(attributes), 0u32);
        // SAFETY: Each call matches the signature in its release, and the caller guarantees that
        // the arguments are valid.
        unsafe {
            match self.release.0 {
                ..59 => call!(ibv_cmd_create_cq_ex(
                    context,
                    attributes,
                    cq,
                    command,
                    command_size,
                    reply,
                    reply_size,
                    flags
                )),
                59.. => call!(ibv_cmd_create_cq_ex(
                    context,
                    attributes,
                    NULL,
                    cq,
                    command,
                    command_size,
                    reply,
                    reply_size,
                    flags
                )),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declared_ops_table_has_the_members_of_its_release() {
        let members = (0..OPERATIONS).filter(|index| DECLARED.has_operation(*index));
        assert_eq!(members.count() * 8, size_of::<sys::verbs_context_ops>());
    }

    #[test]
    fn an_operation_moves_past_those_that_a_release_has_added() {
        let old = Vec::from_iter(1..=76);
        let new = Release(59).translate(&old, Release(36));
        assert_eq!(new[..5], [1, 2, 0, 3, 4]);
        assert_eq!(new[78..80], [76, 0]);
        assert_eq!(Release(36).translate(&new, Release(59))[..76], old);
    }

    #[test]
    fn the_installers_know_the_same_private_abis() {
        let mut known = Vec::from_iter(
            RELEASES
                .iter()
                .rev()
                .map(|(.., register)| register.to_str().unwrap().rsplit('_').next().unwrap()),
        );
        known.dedup();
        assert_eq!(
            known,
            Vec::from_iter(include_str!("../abis").split_whitespace())
        );
    }

    #[test]
    fn the_library_of_the_headers_is_recognised() {
        let library = Library::get().unwrap();
        assert_eq!(library.release.context_prefix(), DECLARED.context_prefix());
        assert_eq!(library.missing_send_operations(), 0);
    }
}
