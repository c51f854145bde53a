//! The header's constants, without their `UCC_`.

pub(crate) const API_MAJOR: u32 = 1;
pub(crate) const API_MINOR: u32 = 8;

pub(crate) const MEMORY_TYPE_HOST: u32 = 0;
pub(crate) const MEMORY_TYPE_UNKNOWN: u32 = 5;

pub(crate) const DATATYPE_GENERIC: u64 = 1;
pub(crate) const DATATYPE_SHIFT: u64 = 3;
pub(crate) const DATATYPE_CLASS_MASK: u64 = 7;
pub(crate) const GENERIC_DT_OPS_FIELD_FLAGS: u64 = 1 << 0;
pub(crate) const GENERIC_DT_OPS_FLAG_CONTIG: u64 = 1 << 0;
pub(crate) const GENERIC_DT_OPS_FLAG_REDUCE: u64 = 1 << 1;

pub(crate) const THREAD_SINGLE: u32 = 0;
pub(crate) const THREAD_MULTIPLE: u32 = 2;
pub(crate) const NO_SYNC_COLLECTIVES: u32 = 0;
pub(crate) const LIB_PARAM_FIELD_THREAD_MODE: u64 = 1 << 0;
pub(crate) const LIB_ATTR_FIELD_THREAD_MODE: u64 = 1 << 0;
pub(crate) const LIB_ATTR_FIELD_COLL_TYPES: u64 = 1 << 1;
pub(crate) const LIB_ATTR_FIELD_REDUCTION_TYPES: u64 = 1 << 2;
pub(crate) const LIB_ATTR_FIELD_SYNC_TYPE: u64 = 1 << 3;

pub(crate) const CONTEXT_SHARED: u32 = 1;
pub(crate) const CONTEXT_PARAM_FIELD_TYPE: u64 = 1 << 0;
pub(crate) const CONTEXT_PARAM_FIELD_OOB: u64 = 1 << 2;
pub(crate) const CONTEXT_PARAM_FIELD_MEM_PARAMS: u64 = 1 << 4;
pub(crate) const CONTEXT_ATTR_FIELD_TYPE: u64 = 1 << 0;
pub(crate) const CONTEXT_ATTR_FIELD_SYNC_TYPE: u64 = 1 << 1;
pub(crate) const CONTEXT_ATTR_FIELD_CTX_ADDR: u64 = 1 << 2;
pub(crate) const CONTEXT_ATTR_FIELD_CTX_ADDR_LEN: u64 = 1 << 3;
pub(crate) const CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE: u64 = 1 << 4;

pub(crate) const COLLECTIVE_INIT_ORDERED: u32 = 2;
pub(crate) const COLLECTIVE_EP_RANGE_CONTIG: u32 = 0;
pub(crate) const EP_MAP_FULL: u32 = 1;
pub(crate) const EP_MAP_STRIDED: u32 = 2;
pub(crate) const EP_MAP_ARRAY: u32 = 3;
pub(crate) const EP_MAP_CB: u32 = 4;
pub(crate) const TEAM_PARAM_FIELD_EP: u64 = 1 << 2;
pub(crate) const TEAM_PARAM_FIELD_EP_LIST: u64 = 1 << 3;
pub(crate) const TEAM_PARAM_FIELD_EP_RANGE: u64 = 1 << 4;
pub(crate) const TEAM_PARAM_FIELD_TEAM_SIZE: u64 = 1 << 5;
pub(crate) const TEAM_PARAM_FIELD_OOB: u64 = 1 << 7;
pub(crate) const TEAM_PARAM_FIELD_EP_MAP: u64 = 1 << 10;
pub(crate) const TEAM_PARAM_FIELD_ID: u64 = 1 << 11;
pub(crate) const TEAM_ATTR_FIELD_POST_ORDERING: u64 = 1 << 0;
pub(crate) const TEAM_ATTR_FIELD_OUTSTANDING_CALLS: u64 = 1 << 1;
pub(crate) const TEAM_ATTR_FIELD_EP: u64 = 1 << 2;
pub(crate) const TEAM_ATTR_FIELD_EP_RANGE: u64 = 1 << 3;
pub(crate) const TEAM_ATTR_FIELD_SYNC_TYPE: u64 = 1 << 4;
pub(crate) const TEAM_ATTR_FIELD_MEM_PARAMS: u64 = 1 << 5;
pub(crate) const TEAM_ATTR_FIELD_SIZE: u64 = 1 << 6;
pub(crate) const TEAM_ATTR_FIELD_EPS: u64 = 1 << 7;

pub(crate) const MEM_MAP_MODE_EXPORT: u32 = 0;
pub(crate) const MEM_MAP_MODE_IMPORT: u32 = 1;

pub(crate) const COLL_ARGS_FIELD_FLAGS: u64 = 1 << 0;
pub(crate) const COLL_ARGS_FIELD_TAG: u64 = 1 << 1;
pub(crate) const COLL_ARGS_FIELD_CB: u64 = 1 << 2;
pub(crate) const COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER: u64 = 1 << 3;
pub(crate) const COLL_ARGS_FIELD_ACTIVE_SET: u64 = 1 << 4;
pub(crate) const COLL_ARGS_FIELD_MEM_MAP_DST_MEMH: u64 = 1 << 6;
pub(crate) const COLL_ARGS_FLAG_IN_PLACE: u64 = 1 << 0;
pub(crate) const COLL_ARGS_FLAG_PERSISTENT: u64 = 1 << 1;
pub(crate) const COLL_ARGS_FLAG_COUNT_64BIT: u64 = 1 << 2;
pub(crate) const COLL_ARGS_FLAG_DISPLACEMENTS_64BIT: u64 = 1 << 3;
pub(crate) const COLL_ARGS_FLAG_TIMEOUT: u64 = 1 << 6;
pub(crate) const COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS: u64 = 1 << 7;
pub(crate) const COLL_ARGS_FLAG_DST_MEMH_GLOBAL: u64 = 1 << 9;
pub(crate) const COLL_ARGS_HINT_OPTIMIZE_LATENCY: u64 = 1 << 26;

pub(crate) const EE_CUDA_STREAM: u32 = 0;
pub(crate) const EE_CPU_THREAD: u32 = 1;
pub(crate) const EVENT_COLLECTIVE_POST: u32 = 1 << 0;
