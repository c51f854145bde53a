//! The driver. Every function listed here exists in both CUDA 12 and 13.

use std::ffi::{CStr, c_char};

pub use cudarc::driver::sys::{
    CUevent_flags_enum::*, CUipcMem_flags_enum::*, CUmemAttach_flags_enum::*, CUmemorytype_enum::*,
    CUpointer_attribute_enum::*, CUstream_flags_enum::*, CUstreamWaitValue_flags_enum::*,
    cudaError_enum::*, *,
};

const FILE: &str = "libcuda.so.1";

library! {
    FILE;
    cuInit cuDriverGetVersion cuGetErrorName
    cuDeviceGetCount cuDeviceGetUuid_v2 cuDevicePrimaryCtxRetain
    cuCtxGetCurrent cuCtxGetDevice cuCtxPushCurrent_v2 cuCtxPopCurrent_v2
    cuPointerGetAttributes cuMemcpyAsync cuMemsetD32Async
    cuMemAlloc_v2 cuMemAllocManaged cuMemAllocAsync cuMemFree_v2 cuMemFreeAsync
    cuMemHostAlloc cuMemHostGetDevicePointer_v2
    cuIpcGetMemHandle cuIpcOpenMemHandle_v2 cuIpcCloseMemHandle
    cuStreamCreateWithPriority cuStreamDestroy_v2 cuStreamGetCtx cuStreamIsCapturing
    cuStreamSynchronize cuStreamWaitEvent cuStreamWaitValue32_v2 cuStreamWriteValue32_v2
    cuEventCreate cuEventRecord cuEventQuery cuEventSynchronize
    cuModuleLoadData cuModuleGetFunction cuLaunchKernel
}

/// Whether something else in the process has already opened the driver.
pub fn is_in_process() -> bool {
    const RTLD_NOLOAD: i32 = 4;
    crate::open(FILE, RTLD_NOLOAD).is_ok()
}

fn describe(code: u32) -> String {
    type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut name = std::ptr::null();
    // SAFETY: that is its type, for any code; on success the name is a constant string.
    unsafe {
        match functions().cuGetErrorName.typed::<Describe>()(code, &mut name) {
            0 => CStr::from_ptr(name).to_string_lossy().into(),
            _ => "an unknown error".into(),
        }
    }
}
