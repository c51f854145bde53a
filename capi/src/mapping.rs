//! `ucc_mem_map_mem_h`. No transport needs memory registered in advance, so a handle only records its segment.

use plenum::{Result, raw::Status};
use plenum_components::error;

use crate::{
    abi::{self, MemMap, MemMapParams},
    context::Context,
    handle::Handle,
    pointers::{In, InOut, Out, null},
    status::guard,
};

const MAGIC: [u8; 8] = *b"plenumMM";

/// Allocated with `malloc`, because an import takes ownership of a copy that the caller `malloc`ed.
#[repr(C)]
struct Mapping {
    magic: [u8; 8],
    segment: MemMap,
}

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
            abi::MEM_MAP_MODE_IMPORT => unsafe { check(handle.assume_init()) },
            _ => Err(error!(Unsupported, "mode {mode} is neither export nor import")),
        }
    })
}

fn export(params: &MemMapParams) -> Result<*mut Mapping> {
    if params.n_segments != 1 {
        return Err(error!(Invalid, "a handle maps one segment, not {}", params.n_segments));
    }
    // SAFETY: the caller passes as many segments as it says, and `malloc` aligns for any struct.
    unsafe {
        let segment = *params.segments.as_ref().ok_or_else(|| null("segments"))?;
        let mapping = libc::malloc(size_of::<Mapping>()).cast::<Mapping>();
        if mapping.is_null() {
            return Err(error!(NoResource, "there is no memory for the handle"));
        }
        mapping.write(Mapping { magic: MAGIC, segment });
        Ok(mapping)
    }
}

/// # Safety
/// `mapping` is NULL or readable.
unsafe fn check(mapping: *const Mapping) -> Result<()> {
    // SAFETY: the caller's promise.
    match unsafe { mapping.as_ref() } {
        None => Err(null("the memory handle")),
        Some(Mapping { magic: MAGIC, .. }) => Ok(()),
        Some(_) => Err(error!(Invalid, "the memory handle did not come from an export")),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ucc_mem_unmap(mut handle: InOut<*mut Mapping>) -> Status {
    guard("ucc_mem_unmap", || {
        let handle = handle.get("memh")?;
        // SAFETY: an export or an import made the library the owner of this memory from `malloc`.
        unsafe {
            check(*handle)?;
            libc::free(std::mem::take(handle).cast());
        }
        Ok(())
    })
}
