//! The driver. Handles and device addresses are plain numbers.

use std::ffi::{CStr, c_char, c_void};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

bind! {
    "libcuda.so.1";
    const CUDA_ERROR_NOT_INITIALIZED = 3;
    const CUDA_ERROR_DEINITIALIZED = 4;
    const CUDA_ERROR_NO_DEVICE = 100;
    const CUDA_ERROR_NOT_READY = 600;
    const CU_EVENT_DISABLE_TIMING = 2;
    const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1;
    const CU_MEMHOSTALLOC_DEVICEMAP = 2;
    const CU_MEMORYTYPE_DEVICE = 2;
    const CU_MEM_ATTACH_GLOBAL = 1;
    const CU_POINTER_ATTRIBUTE_CONTEXT = 1;
    const CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2;
    const CU_POINTER_ATTRIBUTE_IS_MANAGED = 8;
    const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9;
    const CU_STREAM_NON_BLOCKING = 1;
    const CU_STREAM_WAIT_VALUE_GEQ = 0;

    fn cuInit(flags: u32);
    fn cuDriverGetVersion(version: *mut i32);
    fn cuGetErrorName(code: u32, name: *mut *const c_char);
    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: i32);
    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: i32);
    fn cuCtxGetCurrent(context: *mut usize);
    fn cuCtxGetDevice(device: *mut i32);
    fn cuCtxPushCurrent_v2(context: usize);
    fn cuCtxPopCurrent_v2(context: *mut usize);
    fn cuPointerGetAttributes(count: u32, attributes: *const u32, answers: *const *mut c_void, address: u64);
    fn cuMemAlloc_v2(address: *mut u64, len: usize);
    fn cuMemAllocManaged(address: *mut u64, len: usize, flags: u32);
    fn cuMemAllocAsync(address: *mut u64, len: usize, stream: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemFreeAsync(address: u64, stream: usize);
    fn cuMemHostAlloc(address: *mut *mut u8, len: usize, flags: u32);
    fn cuMemHostGetDevicePointer_v2(address: *mut u64, host: *mut u8, flags: u32);
    fn cuMemcpyAsync(to: u64, from: u64, len: usize, stream: usize);
    fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: usize);
    fn cuIpcGetMemHandle(handle: *mut IpcHandle, address: u64);
    fn cuIpcOpenMemHandle_v2(address: *mut u64, handle: IpcHandle, flags: u32);
    fn cuIpcCloseMemHandle(address: u64);
    fn cuStreamCreateWithPriority(stream: *mut usize, flags: u32, priority: i32);
    fn cuStreamDestroy_v2(stream: usize);
    fn cuStreamGetCtx(stream: usize, context: *mut usize);
    fn cuStreamIsCapturing(stream: usize, status: *mut u32);
    fn cuStreamSynchronize(stream: usize);
    fn cuStreamWaitEvent(stream: usize, event: usize, flags: u32);
    fn cuStreamWaitValue32_v2(stream: usize, address: u64, value: u32, flags: u32);
    fn cuStreamWriteValue32_v2(stream: usize, address: u64, value: u32, flags: u32);
    fn cuEventCreate(event: *mut usize, flags: u32);
    fn cuEventRecord(event: usize, stream: usize);
    fn cuEventQuery(event: usize);
    fn cuEventSynchronize(event: usize);
    fn cuModuleLoadData(module: *mut usize, image: *const c_char);
    fn cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char);
    fn cuLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared: u32, stream: usize, arguments: *const *const c_void, extra: *const *const c_void
    );
}

/// Whether something else in the process has already opened the driver.
pub fn is_in_process() -> bool {
    const RTLD_NOLOAD: i32 = 4;
    crate::open("libcuda.so.1", RTLD_NOLOAD).is_ok()
}

fn describe(code: u32) -> String {
    let mut name = std::ptr::null();
    // SAFETY: on success the name is a constant string.
    unsafe {
        match cuGetErrorName(code, &mut name) {
            Ok(()) => CStr::from_ptr(name).to_string_lossy().into(),
            Err(_) => "an unknown error".into(),
        }
    }
}
