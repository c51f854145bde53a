//! `ucc_mem_map_mem_h`. No transport needs memory registered in advance, so a handle only says where
//! its segment is.

use std::ptr::NonNull;

use plenum::{Result, raw::Status};
use plenum_components::error;

use crate::{
    abi::{self, MemMap, MemMapParams},
    context::Context,
    handle::Handle,
    pointers::{In, InOut, Out, null},
    status::guard,
};

/// Allocated with `malloc`, because an import takes ownership of a copy that the caller `malloc`ed.
#[repr(C)]
pub(crate) struct Mapping {
    mark: [u8; 8],
    segment: MemMap,
}

const MARK: [u8; 8] = *b"plenumMM";

#[unsafe(no_mangle)]
extern "C" fn ucc_mem_map(
    context: Handle<Context>,
    mode: u32,
    params: In<MemMapParams>,
    mut size: Out<usize>,
    mut handle: Out<*mut Mapping>,
) -> Status {
    guard("ucc_mem_map", || {
        let (_, handle) = (context.get()?, handle.get("memh")?);
        match mode {
            abi::MEM_MAP_MODE_EXPORT => {
                let size = size.get("memh_size")?;
                handle.write(export(params.get("params")?)?);
                size.write(size_of::<Mapping>());
                Ok(())
            }
            // SAFETY: for an import, the caller passes a copy of an exported handle.
            abi::MEM_MAP_MODE_IMPORT => unsafe { segment_of(handle.assume_init()).map(drop) },
            _ => Err(error!(Unsupported, "mode {mode} is neither export nor import")),
        }
    })
}

fn export(params: &MemMapParams) -> Result<*mut Mapping> {
    if params.n_segments != 1 {
        return Err(error!(Invalid, "a handle maps one segment, not {}", params.n_segments));
    }
    if params.segments.is_null() {
        return Err(null("segments"));
    }
    // SAFETY: the caller has passed one segment, and the memory is written only if it was allocated.
    unsafe {
        let mapping = NonNull::new(libc::malloc(size_of::<Mapping>()).cast());
        let mapping = mapping.ok_or_else(|| error!(NoMemory, "no memory for the handle"))?;
        mapping.write(Mapping { mark: MARK, segment: params.segments.read() });
        Ok(mapping.as_ptr())
    }
}

/// # Safety
/// `mapping` is NULL or readable.
pub(crate) unsafe fn segment_of(mapping: *const Mapping) -> Result<MemMap> {
    // SAFETY: the caller's promise.
    match unsafe { mapping.as_ref() } {
        None => Err(null("the memory handle")),
        Some(&Mapping { mark: MARK, segment }) => Ok(segment),
        Some(_) => Err(error!(Invalid, "the memory handle did not come from an export")),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_mem_unmap(mut handle: InOut<*mut Mapping>) -> Status {
    guard("ucc_mem_unmap", || {
        let handle = handle.get("memh")?;
        // SAFETY: an export or an import made the library the owner of this memory from `malloc`.
        unsafe {
            segment_of(*handle)?;
            libc::free(std::mem::take(handle).cast());
        }
        Ok(())
    })
}
