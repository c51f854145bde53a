//! NCCL 2.14 and later.

use std::ffi::{CStr, c_char};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

/// `ncclConfig_t` as of 2.14. Later versions go by its size and version.
#[repr(C)]
pub struct Config {
    size: usize,
    magic: u32,
    version: u32,
    blocking: i32,
    /// Where 2.17 put its next field: "not set".
    padding: i32,
}

impl Config {
    pub fn new(blocking: bool) -> Self {
        let (size, blocking) = (size_of::<Self>(), blocking.into());
        Self { size, magic: 0xcafe_beef, version: 21400, blocking, padding: i32::MIN }
    }
}

bind! {
    "libnccl.so.2";
    const ncclInProgress = 7;
    const ncclSum = 0;
    const ncclProd = 1;
    const ncclMax = 2;
    const ncclMin = 3;
    const ncclAvg = 4;
    const ncclInt8 = 0;
    const ncclUint8 = 1;
    const ncclInt32 = 2;
    const ncclUint32 = 3;
    const ncclInt64 = 4;
    const ncclUint64 = 5;
    const ncclFloat16 = 6;
    const ncclFloat32 = 7;
    const ncclFloat64 = 8;
    const ncclBfloat16 = 9;

    fn ncclGetVersion(version: *mut i32);
    fn ncclGetUniqueId(id: *mut UniqueId);
    fn ncclCommInitRankConfig(comm: *mut usize, members: i32, id: UniqueId, rank: i32, config: *mut Config);
    fn ncclCommGetAsyncError(comm: usize, state: *mut u32);
    fn ncclCommAbort(comm: usize);
    fn ncclGroupStart();
    fn ncclGroupEnd();
    fn ncclAllReduce(send: u64, recv: u64, count: usize, datatype: u32, op: u32, comm: usize, stream: usize);
    fn ncclReduce(send: u64, recv: u64, count: usize, datatype: u32, op: u32, root: i32, comm: usize, stream: usize);
    fn ncclReduceScatter(send: u64, recv: u64, count: usize, datatype: u32, op: u32, comm: usize, stream: usize);
    fn ncclAllGather(send: u64, recv: u64, count: usize, datatype: u32, comm: usize, stream: usize);
    fn ncclBroadcast(send: u64, recv: u64, count: usize, datatype: u32, root: i32, comm: usize, stream: usize);
    fn ncclSend(send: u64, count: usize, datatype: u32, peer: i32, comm: usize, stream: usize);
    fn ncclRecv(recv: u64, count: usize, datatype: u32, peer: i32, comm: usize, stream: usize);
}

/// NCCL's words for a result.
pub fn describe(code: u32) -> String {
    type Describe = unsafe extern "C" fn(u32) -> *const c_char;
    // SAFETY: that is its type, and it gives a constant string for any code.
    unsafe {
        let function = loaded().library.get::<Describe>(b"ncclGetErrorString");
        function
            .map_or(c"an error", |function| CStr::from_ptr(function(code)))
            .to_string_lossy()
            .into()
    }
}
