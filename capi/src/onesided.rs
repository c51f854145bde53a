//! The alltoallv that the reference runs under `UCC_TL_UCP_TUNE=alltoallv:@onesided`.
//!
//! There `dst`'s displacement for a peer says where this rank's block goes at that peer, and `dst`'s
//! counts are not read. The place has the same offset in the peer's mapped segment as in this rank's.

use std::ptr;

use plenum::{Datatype, Result, Team, raw::Put};
use plenum_collectives::select::asks_for_puts;
use plenum_components::{Memory, error};

use crate::{
    abi::{self, CollArgs, MemMap, WholeCollArgs},
    buffers::Elements,
    datatype::Type,
    mapping::{Mapping, segment_of},
};

/// Whether an alltoallv has that meaning. As in the reference, it needs a work buffer, and flags
/// that are either absent or say that the buffers are mapped.
///
/// # Safety
/// The caller has filled `args` in for an alltoallv.
#[cold]
pub(crate) unsafe fn is_onesided(args: &CollArgs, flags: u64, team: &Team) -> Result<bool> {
    let is_mapped = args.mask & abi::COLL_ARGS_FIELD_FLAGS == 0
        || flags & abi::COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS != 0;
    if !is_mapped || flags & abi::COLL_ARGS_FLAG_IN_PLACE != 0 || team.size() == 1 {
        return Ok(false);
    }
    // SAFETY: the caller's promise.
    let memory = unsafe { args.dst.info_v.elements()? }.memory().unwrap_or(Memory::Host);
    let layout = team.layout()?;
    team.with_settings(|settings| asks_for_puts(settings, &layout, memory))
}

/// `segments` are those that the context was given.
///
/// # Safety
/// As for [`is_onesided`], and `args` is the struct that C passed, not a copy.
pub(crate) unsafe fn describe(
    args: &CollArgs,
    flags: u64,
    team: &Team,
    segments: &[MemMap],
) -> Result<Put<'static>> {
    // SAFETY: the caller's promise. The handle is read only if the mask names it.
    unsafe {
        let (src, dst) = (args.src.info_v, args.dst.info_v);
        let holds_dst = |segment: &MemMap| dst.buffer.wrapping_sub(segment.address) < segment.len;
        let mut segment = segments.iter().copied().find(holds_dst);
        if segment.is_none() && args.mask & abi::COLL_ARGS_FIELD_MEM_MAP_DST_MEMH != 0 {
            let whole = ptr::with_exposed_provenance::<WholeCollArgs>(ptr::from_ref(args).addr());
            let mut handle = (*whole).dst_memh.cast::<Mapping>();
            if flags & abi::COLL_ARGS_FLAG_DST_MEMH_GLOBAL != 0 && !handle.is_null() {
                handle = handle.cast::<*const Mapping>().add(team.rank()).read();
            }
            segment = Some(segment_of(handle)?).filter(holds_dst);
        }
        let MemMap { address, len } = segment.ok_or_else(|| {
            error!(
                Invalid,
                "a one-sided alltoallv's dst is in no segment of the context or of dst_memh"
            )
        })?;

        let (src, size) = (src.blocks(team.size(), flags)?, Type(dst.datatype).size()?);
        let offsets = dst.displacements(team.size(), flags)?.enumerate().map(|(peer, at)| {
            let bytes = (at as isize).checked_mul(size as isize);
            let offset = bytes.and_then(|bytes| (dst.buffer - address).checked_add_signed(bytes));
            offset.or(src.get(peer).is_empty().then_some(0)).ok_or_else(|| {
                error!(Invalid, "displacement {at} for rank {peer} is outside the mapped segment")
            })
        });
        let offsets = offsets.collect::<Result<_>>()?;
        let bytes = (Datatype::Uint8 as u64) << abi::DATATYPE_SHIFT;
        let window = Elements::new(address, bytes, dst.mem_type)?.slice(0, len as u64)?;
        Ok(Put { src, offsets, window })
    }
}
