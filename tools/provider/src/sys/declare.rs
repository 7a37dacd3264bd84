// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The macros that declare C's types and constants.
//!
//! In a test build, `structures!` and `constants!` also define a function `c_facts`. It returns C
//! expressions, each with the value that it must have if the declarations are right.

/// The type of a C function pointer, which may be null.
macro_rules! callback {
    (($($argument:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>
    };
}

/// Declares structures that the provider only points to.
macro_rules! incomplete {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub(crate) struct $name([u8; 0]);
    )*};
}

/// Declares structures and unions, whose default value is all zeros. Zero must therefore be valid
/// for every field.
///
/// A type or a field that C spells differently is followed by `as` and that spelling.
macro_rules! structures {
    ($(
        $(#[$attribute:meta])*
        $keyword:ident $name:ident $(as $c_type:literal)? {
            $($field:ident: $type:ty $(as $c_field:literal)?),* $(,)?
        }
    )*) => {
        $(
            $(#[$attribute])*
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) $keyword $name {
                $(pub(crate) $field: $type),*
            }

            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    // SAFETY: Every field consists of integers, raw pointers, optional functions
                    // and `MaybeUninit`s, for all of which zero is valid.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub(super) fn c_facts() -> Vec<super::tests::Fact> {
            [$(super::tests::layout::<$name>(
                [$($c_type,)? concat!(stringify!($keyword), " ", stringify!($name))][0],
                &[$((
                    [$($c_field,)? stringify!($field)][0],
                    std::mem::offset_of!($name, $field),
                    size_of::<$type>(),
                )),*],
            )),*]
            .concat()
        }
    };
}

/// Declares constants, in groups of one type.
macro_rules! constants {
    ($($type:ty { $($(#[$attribute:meta])* $name:ident = $value:expr,)* })*) => {
        $($($(#[$attribute])* pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) fn c_facts() -> Vec<super::tests::Fact> {
            vec![$($((stringify!($name).into(), $name.to_string()),)*)*]
        }
    };
}
