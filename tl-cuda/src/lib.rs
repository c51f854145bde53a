//! NVIDIA GPUs: the memory services, and collectives over CUDA IPC within a host.
//!
//! Every `unsafe` block here is a call to the driver. Its pointers are to local variables, to memory
//! that this crate allocated, or to a `Region`, which Plenum keeps valid until the work is done.

mod gates;
mod gpu;
mod ipc;
mod kernel;
mod probe;
mod services;
mod staging;
mod workspace;

plenum_components::export_device!(ipc::Ipc, services::Cuda);

/// Calls the driver.
macro_rules! cu {
    ($($call:tt)*) => {
        // SAFETY: see the crate.
        unsafe { plenum_cuda_sys::call!(cuda::$($call)*) }
    };
}
use cu;

/// Locks what stays consistent even if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
