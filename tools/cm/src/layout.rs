// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The declaration of the structures that processes and peers send.

/// Defines C structures that have no implicit padding, and checks their sizes.
macro_rules! layouts {
    ($($(#[$meta:meta])* $name:ident[$size:literal] { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub(crate) struct $name {
            $(pub(crate) $field: $type),*
        }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}
pub(crate) use layouts;
