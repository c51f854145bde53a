//! The header's constants and structs, which `tests.rs` checks against it. Enumerations stay
//! integers, because C may store any number in them.

mod constants;
#[cfg(test)]
mod tests;

use std::ffi::c_void;

pub(crate) use constants::*;
use plenum::raw::{ActiveSet, Status};

use crate::pointers::{Maybe, RequestHandle};

/// Stands for `WORDS` 64-bit words of fields that the library never reads.
type Unread<const WORDS: usize> = Maybe<[u64; WORDS]>;

#[repr(C)]
pub(crate) struct ReduceCbParams {
    pub(crate) mask: u64,
    pub(crate) src1: *const u8,
    pub(crate) src2: *const u8,
    pub(crate) dst: *mut u8,
    pub(crate) n_vectors: usize,
    pub(crate) count: usize,
    pub(crate) stride: usize,
    pub(crate) dt: usize,
    pub(crate) cb_ctx: usize,
}

pub(crate) type ReduceCb = unsafe extern "C" fn(*const ReduceCbParams) -> Status;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Reduce {
    pub(crate) cb: Option<ReduceCb>,
    pub(crate) cb_ctx: usize,
}

#[repr(C)]
pub(crate) struct GenericDtOps {
    pub(crate) mask: u64,
    pub(crate) flags: Maybe<u64>,
    pub(crate) contig_size: Maybe<usize>,
    _packing: Unread<6>,
    pub(crate) reduce: Maybe<Reduce>,
}

/// Both `ucc_lib_params_t` and `ucc_lib_attr_t`, which have the same layout.
#[repr(C)]
pub(crate) struct LibAttr {
    pub(crate) mask: u64,
    pub(crate) thread_mode: Maybe<u32>,
    pub(crate) coll_types: Maybe<u64>,
    pub(crate) reduction_types: Maybe<u64>,
    pub(crate) sync_type: Maybe<u32>,
}

pub(crate) type Allgather =
    unsafe extern "C" fn(*mut u8, *mut u8, usize, *mut c_void, *mut *mut c_void) -> Status;
pub(crate) type OnRequest = unsafe extern "C" fn(*mut c_void) -> Status;

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct OobColl {
    pub(crate) allgather: Option<Allgather>,
    pub(crate) req_test: Option<OnRequest>,
    pub(crate) req_free: Option<OnRequest>,
    pub(crate) coll_info: *mut c_void,
    pub(crate) n_oob_eps: u32,
    pub(crate) oob_ep: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct MemMap {
    pub(crate) address: usize,
    pub(crate) len: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct MemMapParams {
    pub(crate) segments: *const MemMap,
    pub(crate) n_segments: u64,
}

#[repr(C)]
pub(crate) struct ContextParams {
    pub(crate) mask: u64,
    pub(crate) r#type: Maybe<u32>,
    _sync_type: Maybe<u32>,
    pub(crate) oob: Maybe<OobColl>,
    _id: Unread<1>,
    pub(crate) mem_params: Maybe<MemMapParams>,
}

#[repr(C)]
pub(crate) struct ContextAttr {
    pub(crate) mask: u64,
    pub(crate) r#type: Maybe<u32>,
    pub(crate) sync_type: Maybe<u32>,
    pub(crate) ctx_addr: Maybe<*const c_void>,
    pub(crate) ctx_addr_len: Maybe<usize>,
    pub(crate) global_work_buffer_size: Maybe<u64>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct EpMapStrided {
    pub(crate) start: u64,
    pub(crate) stride: i64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct EpMapArray {
    pub(crate) map: *const c_void,
    pub(crate) elem_size: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct EpMapCb {
    pub(crate) cb: Option<unsafe extern "C" fn(u64, *mut c_void) -> u64>,
    pub(crate) cb_ctx: *mut c_void,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) union EpMapForm {
    pub(crate) strided: EpMapStrided,
    pub(crate) array: EpMapArray,
    pub(crate) cb: EpMapCb,
    _full: (),
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct EpMap {
    pub(crate) r#type: u32,
    pub(crate) ep_num: u64,
    pub(crate) form: EpMapForm,
}

#[repr(C)]
pub(crate) struct TeamParams {
    pub(crate) mask: u64,
    _flags_ordering_and_outstanding: Unread<3>,
    pub(crate) ep: Maybe<u64>,
    pub(crate) ep_list: Maybe<*const u64>,
    pub(crate) ep_range: Maybe<u32>,
    pub(crate) team_size: Maybe<u64>,
    _sync_type: Maybe<u32>,
    pub(crate) oob: Maybe<OobColl>,
    _connections_and_memory: Unread<7>,
    pub(crate) ep_map: Maybe<EpMap>,
    pub(crate) id: Maybe<u64>,
}

#[repr(C)]
pub(crate) struct TeamAttr {
    pub(crate) mask: u64,
    pub(crate) ordering: Maybe<u32>,
    pub(crate) outstanding_colls: Maybe<u64>,
    pub(crate) ep: Maybe<u64>,
    pub(crate) ep_range: Maybe<u32>,
    pub(crate) sync_type: Maybe<u32>,
    pub(crate) mem_params: Maybe<MemMapParams>,
    pub(crate) size: Maybe<u32>,
    pub(crate) eps: Maybe<*const u64>,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct BufferInfo {
    pub(crate) buffer: usize,
    pub(crate) count: u64,
    pub(crate) datatype: u64,
    pub(crate) mem_type: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct BufferInfoV {
    pub(crate) buffer: usize,
    pub(crate) counts: *const c_void,
    pub(crate) displacements: Maybe<*const c_void>,
    pub(crate) datatype: u64,
    pub(crate) mem_type: u32,
}

/// A collective's `src` or `dst`.
#[repr(C)]
pub(crate) union Side {
    pub(crate) info: BufferInfo,
    pub(crate) info_v: BufferInfoV,
    _unused: (),
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct CollCallback {
    pub(crate) cb: Option<unsafe extern "C" fn(*mut c_void, Status)>,
    pub(crate) data: *mut c_void,
}

/// Leaves out the header's last two fields, which callers built for older versions do not have.
#[repr(C)]
pub(crate) struct CollArgs {
    pub(crate) mask: u64,
    pub(crate) coll_type: u32,
    pub(crate) src: Side,
    pub(crate) dst: Side,
    pub(crate) op: Maybe<u32>,
    pub(crate) flags: Maybe<u64>,
    pub(crate) root: Maybe<usize>,
    _error_type: Maybe<u32>,
    pub(crate) tag: Maybe<u16>,
    _global_work_buffer: Unread<1>,
    pub(crate) cb: Maybe<CollCallback>,
    pub(crate) timeout: Maybe<f64>,
    pub(crate) active_set: Maybe<ActiveSet>,
}

/// All of `ucc_coll_args_t`, for a call whose mask names one of the last two fields.
#[repr(C)]
pub(crate) struct WholeCollArgs {
    _older: CollArgs,
    _src_memh: Unread<1>,
    /// A handle, or with `DST_MEMH_GLOBAL` an array of one for each member.
    pub(crate) dst_memh: *const c_void,
}

#[repr(C)]
pub(crate) struct EeParams {
    pub(crate) ee_type: u32,
    pub(crate) ee_context: Maybe<usize>,
    _context_size: Unread<1>,
}

#[repr(C)]
pub(crate) struct Event {
    pub(crate) ev_type: u32,
    pub(crate) ev_context: Maybe<usize>,
    pub(crate) ev_context_size: Maybe<usize>,
    pub(crate) req: Maybe<RequestHandle>,
}
