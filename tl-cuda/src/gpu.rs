//! The process's one GPU: which it is, and what is set up on it.

use std::{
    ptr::null_mut,
    sync::{Mutex, OnceLock},
};

use plenum_components::{Result, device::Stream, error};
use plenum_cuda_sys::cuda::{
    CU_EVENT_DISABLE_TIMING, CU_STREAM_NON_BLOCKING, CUcontext, CUevent, CUstream, CUuuid,
};

use crate::{cu, gates::Gates, kernel::Kernel, lock, staging::Staging};

/// Everything is allocated and loaded at first use. Later, either might wait for a stream that in turn
/// waits for Plenum.
pub(crate) struct Gpu {
    pub(crate) context: CUcontext,
    pub(crate) ordinal: i32,
    pub(crate) identity: [u8; 16],
    /// Staging works without it, as on a GPU that is too old for the PTX.
    pub(crate) kernel: Result<Kernel>,
    pub(crate) staging: Mutex<Staging>,
    pub(crate) gates: Mutex<Gates>,
    pub(crate) spare_events: Mutex<Vec<CUevent>>,
}

// SAFETY: the driver's handles, and pinned memory, are for any thread.
unsafe impl Send for Gpu {}
// SAFETY: as above; what changes is behind a lock.
unsafe impl Sync for Gpu {}

static GPU: OnceLock<Gpu> = OnceLock::new();

/// Keeps a context current on this thread, and then restores the caller's.
pub(crate) struct Entered;

impl Entered {
    pub(crate) fn new(context: CUcontext) -> Result<Self> {
        cu!(cuCtxPushCurrent_v2(context))?;
        Ok(Self)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = cu!(cuCtxPopCurrent_v2(&mut null_mut()));
    }
}

/// A stream that waits for no other, and whose kernels go before the caller's.
pub(crate) fn open_stream() -> Result<CUstream> {
    let mut stream = null_mut();
    cu!(cuStreamCreateWithPriority(&mut stream, CU_STREAM_NON_BLOCKING as u32, i32::MIN))?;
    Ok(stream)
}

pub(crate) fn new_event() -> Result<CUevent> {
    let mut event = null_mut();
    cu!(cuEventCreate(&mut event, CU_EVENT_DISABLE_TIMING as u32))?;
    Ok(event)
}

pub(crate) fn raw(stream: Stream) -> CUstream {
    stream.handle() as CUstream
}

impl Gpu {
    pub(crate) fn chosen() -> Option<&'static Self> {
        GPU.get()
    }

    pub(crate) fn get() -> Result<&'static Self> {
        Self::chosen().ok_or_else(|| error!(Invalid, "no buffer or stream has chosen a GPU yet"))
    }

    /// The GPU, current until the guard is dropped.
    pub(crate) fn enter() -> Result<(&'static Self, Entered)> {
        let gpu = Self::get()?;
        Ok((gpu, Entered::new(gpu.context)?))
    }

    /// The GPU. If none has been chosen, it is that of `context`.
    pub(crate) fn choose(context: impl FnOnce() -> Result<CUcontext>) -> Result<&'static Self> {
        static CHOOSING: Mutex<()> = Mutex::new(());
        if let Some(gpu) = GPU.get() {
            return Ok(gpu);
        }
        let _alone = lock(&CHOOSING);
        match GPU.get() {
            Some(gpu) => Ok(gpu),
            None => Self::new(context()?).map(|gpu| GPU.get_or_init(|| gpu)),
        }
    }

    fn new(context: CUcontext) -> Result<Self> {
        let _entered = Entered::new(context)?;
        let (mut ordinal, mut uuid) = (0, CUuuid { bytes: [0; 16] });
        cu!(cuCtxGetDevice(&mut ordinal))?;
        cu!(cuDeviceGetUuid_v2(&mut uuid, ordinal))?;
        let (staging, gates) = (Staging::new()?.into(), Gates::new()?.into());
        let (identity, kernel) = (bytemuck::cast(uuid.bytes), Kernel::load());
        Ok(Self {
            context,
            ordinal,
            identity,
            kernel,
            staging,
            gates,
            spare_events: Mutex::default(),
        })
    }
}
