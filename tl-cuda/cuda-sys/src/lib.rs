//! The few calls of the CUDA driver and NCCL that Plenum makes, resolved at run time.
//!
//! Only `libcuda.so.1` and `libnccl.so.2` are opened, a missing one is an error and not a panic, and
//! every symbol exists in both CUDA 12 and 13. A test compiles each module's `assertions` against the
//! real headers.

#![allow(missing_docs, clippy::missing_safety_doc, reason = "NVIDIA's manuals document them")]
#![allow(non_snake_case, non_upper_case_globals, clippy::too_many_arguments)]

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use plenum_components::{Error, Result, error};

/// A call that did not succeed.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    function: &'static str,
    pub code: u32,
    describe: fn(u32) -> String,
}

impl From<Failure> for Error {
    fn from(Failure { function, code, describe }: Failure) -> Self {
        error!(Transport, "{function} failed: {} ({code})", describe(code))
    }
}

/// Turns the code for "not yet" into `false`.
pub fn finished(result: Result<(), Failure>, not_yet: u32) -> Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(failure) if failure.code == not_yet => Ok(false),
        Err(failure) => Err(failure.into()),
    }
}

fn open(file: &str, flags: i32) -> Result<Library> {
    // SAFETY: the system's driver or NCCL is what the user asked for by having GPU buffers.
    unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL | flags) }
        .map_err(|cause| error!(NotFound, "{cause}"))
}

/// Declares a library's constants and functions. A function may be called once `load` has succeeded.
macro_rules! bind {
    (
        $file:literal;
        $(const $constant:ident = $value:literal;)*
        $(fn $function:ident($($argument:ident: $type:ty),*);)*
    ) => {
        $(pub const $constant: u32 = $value;)*

        struct Functions {
            #[allow(dead_code, reason = "it keeps the functions loaded")]
            library: libloading::os::unix::Library,
            $($function: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        static LOADED: std::sync::OnceLock<Functions> = std::sync::OnceLock::new();

        /// Opens the library, for good.
        pub fn load() -> plenum_components::Result<()> {
            if LOADED.get().is_none() {
                let library = crate::open($file, 0)?;
                let too_old = |cause| plenum_components::error!(Unsupported, "too old: {cause}");
                // SAFETY: the types are those of the header.
                $(let $function = *unsafe { library.get(stringify!($function).as_bytes()) }.map_err(too_old)?;)*
                LOADED.get_or_init(|| Functions { library, $($function),* });
            }
            Ok(())
        }

        fn loaded() -> &'static Functions {
            LOADED.get().expect("load comes first")
        }

        $(pub unsafe fn $function($($argument: $type),*) -> Result<(), crate::Failure> {
            // SAFETY: the caller's promise.
            match unsafe { (loaded().$function)($($argument),*) } {
                0 => Ok(()),
                code => Err(crate::Failure { function: stringify!($function), code, describe }),
            }
        })*

        /// C++ that compiles only if the header has these values and these sizes of argument.
        pub fn assertions() -> String {
            [
                $(format!("static_assert({} == {});\n", stringify!($constant), $value),)*
                $(format!(
                    "static_assert(takes({}, {{{}}}));\n",
                    stringify!($function),
                    <[String]>::join(&[$(size_of::<$type>().to_string()),*], ", "),
                ),)*
            ]
            .concat()
        }
    };
}

pub mod caller;
pub mod cuda;
pub mod nccl;
