// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The macros that declare a module, its device table and its parameters. In Linux 7.2 a parameter
//! cannot be a `bool`.

use core::cell::UnsafeCell;
use kernel::{
    bindings,
    ThisModule, //
};

// SAFETY: The loader makes `__this_module`, which lasts as long as this code does.
static THIS_MODULE: ThisModule =
    unsafe { ThisModule::from_ptr((&raw const bindings::__this_module).cast_mut()) };

/// Returns the module that this crate is linked into, which is the only possible `M`.
pub const fn this_module<M>() -> &'static ThisModule {
    &THIS_MODULE
}

/// The value of a module parameter that has no file in sysfs.
pub struct Parameter<T>(UnsafeCell<T>);

// SAFETY: Only the loader writes the value, before any of the module's code runs.
unsafe impl<T: Sync> Sync for Parameter<T> {}

impl<T: Copy> Parameter<T> {
    /// Creates a parameter that has the value `default` unless the user sets it.
    pub const fn new(default: T) -> Self {
        Self(UnsafeCell::new(default))
    }

    /// Returns the address at which the module loader stores the value.
    pub const fn as_ptr(&self) -> *mut T {
        self.0.get()
    }

    /// Returns the value of the parameter.
    pub fn value(&self) -> T {
        // SAFETY: Nothing writes the value any more.
        unsafe { *self.0.get() }
    }
}

/// Declares a PCI device table.
#[macro_export]
macro_rules! pci_device_table {
    ($table:ident, $info:ty, $ids:expr) => {
        $crate::real::pci_device_table!($table, MODULE_PCI_TABLE, $info, $ids);
    };
}

/// Declares a module that is one driver.
#[macro_export]
macro_rules! module_driver {
    (<$generic:ident>, $ops:ty, {
        type: $driver:ty,
        name: $name:literal,
        authors: [$($author:literal),*],
        description: $description:literal,
        license: $license:literal,
        $(params: {$(
            $parameter:ident: $kind:ident {
                default: $default:expr,
                description: $about:literal,
            },
        )*},)?
    }) => {
        // The real macro declares an empty module of this name, so it gets a scope of its own.
        mod module_parameters {
            $($($crate::parameter!($parameter, $kind, $default, $about);)*)?
        }

        mod declaration {
            use super::*;

            $crate::real::module_driver!(<$generic>, $ops, {
                type: $driver,
                name: $name,
                authors: [$($author),*],
                description: $description,
                license: $license,
            });

            pub(super) struct Local;

            impl $crate::ModuleMetadata for Local {
                const NAME: &'static ::core::ffi::CStr = DriverModule::NAME;
            }
        }

        use declaration::Local as LocalModule;
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! parameter {
    (@ops bool) => { $crate::bindings::param_ops_bool };
    (@ops u64) => { $crate::bindings::param_ops_ullong };
    (@modinfo $($part:expr),*) => {
        const _: () = {
            const TEXT: &[u8] = concat!($($part,)* "\0").as_bytes();
            #[link_section = ".modinfo"]
            #[used(compiler)]
            static ENTRY: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();
        };
    };
    ($name:ident, $kind:ident, $default:expr, $about:literal) => {
        #[allow(non_upper_case_globals)]
        pub(crate) static $name: $crate::Parameter<$kind> = $crate::Parameter::new($default);

        $crate::parameter!(@modinfo "parmtype=", stringify!($name), ":", stringify!($kind));
        $crate::parameter!(@modinfo "parm=", stringify!($name), ":", $about);
        const _: () = {
            #[link_section = "__param"]
            #[used(compiler)]
            static ENTRY: $crate::module_param::KernelParam =
                $crate::module_param::KernelParam::new($crate::bindings::kernel_param {
                    name: concat!(stringify!($name), "\0").as_ptr(),
                    mod_: (&raw const $crate::bindings::__this_module).cast_mut(),
                    ops: &raw const $crate::parameter!(@ops $kind),
                    perm: 0,
                    level: -1,
                    flags: 0,
                    __bindgen_anon_1: $crate::bindings::kernel_param__bindgen_ty_1 {
                        arg: $name.as_ptr().cast(),
                    },
                });
        };
    };
}
