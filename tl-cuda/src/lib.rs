//! NVIDIA GPUs: the memory services, and collectives over CUDA IPC within a host.
//!
//! Every `unsafe` block here is a call to the driver. Its pointers are to local variables, to memory
//! that this crate allocated, or to a `Region`, which Plenum keeps valid until the work is done.

mod gpu;
mod ipc;
mod kernel;
mod services;
mod staging;
mod workspace;

plenum_components::export_device!(ipc::Ipc, services::Cuda);

/// Calls the driver, and returns early if that fails.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: see the crate.
        unsafe { plenum_cuda_sys::cuda::$function($($argument),*) }?
    };
}
use cu;

/// Locks what stays consistent even if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
