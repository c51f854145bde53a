//! NCCL 2.14 and later.

use std::ffi::{CStr, c_char};

pub use cudarc::nccl::sys::{ncclDataType_t::*, ncclRedOp_t::*, ncclResult_t::*, *};

library! {
    "libnccl.so.2";
    ncclGetVersion ncclGetErrorString ncclGetUniqueId
    ncclCommInitRankConfig ncclCommGetAsyncError ncclCommAbort
    ncclGroupStart ncclGroupEnd ncclSend ncclRecv
    ncclAllReduce ncclReduce ncclReduceScatter ncclAllGather ncclBroadcast
}

/// NCCL's words for a result.
pub fn describe(code: u32) -> String {
    type Describe = unsafe extern "C" fn(u32) -> *const c_char;
    // SAFETY: that is its type, and it gives a constant string for any code.
    let text = unsafe { CStr::from_ptr(functions().ncclGetErrorString.typed::<Describe>()(code)) };
    text.to_string_lossy().into()
}
