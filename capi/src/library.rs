//! `ucc_lib_h`: initialising, querying and finalizing the library. Also its version.

use std::{
    collections::BTreeMap,
    ffi::c_char,
    sync::{Arc, Mutex},
};

use plenum::{Datatype, Op, Settings, raw::Reduction, raw::Status};

use crate::{
    abi::{self, LibAttr},
    handle::{Class, Handle, Object, lock},
    params::thread_mode,
    pointers::{In, InOut, Out},
    status::{create, guard},
};

/// Up to this version of the API, a program built for it needs nothing that 1.8 lacks.
const NEWEST_KNOWN_MINOR: u32 = 10;

/// A library's open contexts, by handle address, so that `ucc_finalize` can close any that remain.
pub(crate) type Contexts = Arc<Mutex<BTreeMap<usize, plenum::Context>>>;

pub(crate) struct LibraryConfig {
    pub(crate) settings: Mutex<Settings>,
    /// Whether the caller named the file to read. Contexts then inherit all of these settings.
    pub(crate) from_named_file: bool,
}

impl Object for LibraryConfig {
    const CLASS: Class = Class::LibraryConfig;
}

pub(crate) struct Library {
    pub(crate) core: plenum::Library,
    pub(crate) thread_mode: u32,
    pub(crate) from_named_file: bool,
    pub(crate) contexts: Contexts,
}

impl Object for Library {
    const CLASS: Class = Class::Library;
}

#[unsafe(no_mangle)]
extern "C" fn ucc_get_version(major: Out<u32>, minor: Out<u32>, release: Out<u32>) {
    for (mut place, number) in [(major, abi::API_MAJOR), (minor, abi::API_MINOR), (release, 0)] {
        _ = place.get("a version number").map(|place| place.write(number));
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_get_version_string() -> *const c_char {
    c"1.8.0".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ucc_init_version(
    major: u32,
    minor: u32,
    params: In<LibAttr>,
    config: Handle<LibraryConfig>,
    mut library: Out<Handle<Library>>,
) -> Status {
    create("ucc_init", || {
        let (config, library) = (config.get()?, library.get("lib")?);
        if major != abi::API_MAJOR || minor > NEWEST_KNOWN_MINOR {
            log::warn!("the program was built for UCC {major}.{minor}, and this is UCC 1.8");
        }
        library.write(Handle::new(Library {
            thread_mode: thread_mode(&params)?,
            core: plenum::Library::with_settings(lock(&config.settings).clone()),
            from_named_file: config.from_named_file,
            contexts: Contexts::default(),
        }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_lib_get_attr(library: Handle<Library>, mut attr: InOut<LibAttr>) -> Status {
    guard("ucc_lib_get_attr", || {
        let (thread_mode, attr) = (library.get()?.thread_mode, attr.get("attr")?);
        let operations = (0..=u8::MAX)
            .map_while(Op::from_repr)
            .filter(|&op| Reduction::builtin(Datatype::Int32, op).is_ok())
            .fold(0, |bits, op| bits | 1 << op as u8);
        attr.thread_mode.set_if(attr.mask, abi::LIB_ATTR_FIELD_THREAD_MODE, thread_mode);
        attr.coll_types.set_if(attr.mask, abi::LIB_ATTR_FIELD_COLL_TYPES, u16::MAX.into());
        attr.reduction_types.set_if(attr.mask, abi::LIB_ATTR_FIELD_REDUCTION_TYPES, operations);
        attr.sync_type.set_if(attr.mask, abi::LIB_ATTR_FIELD_SYNC_TYPE, abi::NO_SYNC_COLLECTIVES);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ucc_finalize(library: Handle<Library>) -> Status {
    guard("ucc_finalize", || {
        lock(&library.get()?.contexts).values().try_for_each(plenum::Context::close)?;
        library.destroy()
    })
}
