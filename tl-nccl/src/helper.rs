//! A thread for one call to NCCL that may wait for peers.

use std::{
    ptr::null_mut,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use plenum_components::{Result, error};

use crate::call;

/// If it is dropped, the thread goes on, and drops its own result.
pub(crate) struct Helper<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Helper<T> {
    /// Starts `work` in this thread's CUDA context.
    pub(crate) fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let mut context = null_mut();
        call!(cuda::cuCtxGetCurrent(&mut context))?;
        let context = context as usize;
        // NCCL expects the stack of a C thread.
        let builder = thread::Builder::new().name("plenum-nccl".into()).stack_size(8 << 20);
        let started = builder.spawn(move || {
            call!(cuda::cuCtxPushCurrent_v2(context as _))?;
            work()
        });
        started.map(Self).map_err(|cause| error!(NoResource, "no thread for NCCL: {cause}"))
    }

    /// It yields before it says no, since the two threads may be bound to one core.
    pub(crate) fn ends_within(&self, limit: Duration) -> bool {
        let start = Instant::now();
        while !self.0.is_finished() {
            thread::yield_now();
            if start.elapsed() >= limit {
                return false;
            }
        }
        true
    }

    pub(crate) fn result(self) -> Result<T> {
        self.0.join().unwrap_or_else(|_| Err(error!(Transport, "the thread for NCCL panicked")))
    }
}
