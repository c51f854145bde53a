//! The process's one GPU: whether there is any, which it is, and what is set up on it.

use std::{
    path::Path,
    sync::{Mutex, OnceLock},
};

use plenum_components::{Result, error};
use plenum_cuda_sys::cuda::{self, CU_STREAM_NON_BLOCKING};

use crate::{cu, kernel::Kernel, lock, services::Gates, staging::Staging};

/// Everything is allocated and loaded at first use. Later, either might wait for a stream that in turn
/// waits for Plenum.
pub(crate) struct Gpu {
    pub(crate) context: usize,
    pub(crate) ordinal: i32,
    pub(crate) identity: [u8; 16],
    /// Staging works without it, as on a GPU that is too old for the PTX.
    pub(crate) kernel: Result<Kernel>,
    pub(crate) staging: Mutex<Staging>,
    pub(crate) gates: Mutex<Gates>,
    pub(crate) spare_events: Mutex<Vec<usize>>,
}

static GPU: OnceLock<Gpu> = OnceLock::new();

/// Looks for a GPU without initialising the driver, which is the caller's to do, perhaps after a fork
/// or a change to `CUDA_VISIBLE_DEVICES`. With no sign of one, the driver is not even opened.
pub(crate) fn probe(insist: bool) -> Result<String> {
    // The first `cuInit` after a boot may be what makes the device file.
    let nodes = ["/dev/nvidiactl", "/proc/driver/nvidia/gpus", "/dev/dxg", "/dev/nvgpu"];
    let has_node = nodes.iter().any(|node| Path::new(node).exists());
    let no_device = || error!(NotFound, "no GPU: there is no {}", nodes[0]);
    if !(insist || has_node || cuda::is_in_process()) {
        return Err(no_device());
    }
    cuda::load().map_err(|cause| error!(NotFound, "no CUDA 12 driver: {cause}"))?;
    let (mut version, mut count) = (0, 0);
    cu!(cuDriverGetVersion(&mut version));
    let name = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < 12000 {
        return Err(error!(Unsupported, "the driver is for {name}, and 12.0 is needed"));
    }
    // SAFETY: see the crate.
    let counted = unsafe { cuda::cuDeviceGetCount(&mut count) }.is_ok() && count > 0;
    if insist || has_node || counted { Ok(name) } else { Err(no_device()) }
}

/// Keeps a context current on this thread, and then restores the caller's.
pub(crate) struct Entered;

impl Entered {
    pub(crate) fn new(context: usize) -> Result<Self> {
        cu!(cuCtxPushCurrent_v2(context));
        Ok(Self)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: see the crate.
        let _ = unsafe { cuda::cuCtxPopCurrent_v2(&mut 0) };
    }
}

/// A stream that waits for no other, and whose kernels go before the caller's.
pub(crate) fn open_stream() -> Result<usize> {
    let mut stream = 0;
    cu!(cuStreamCreateWithPriority(&mut stream, CU_STREAM_NON_BLOCKING, i32::MIN));
    Ok(stream)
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
    pub(crate) fn choose(context: impl FnOnce() -> Result<usize>) -> Result<&'static Self> {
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

    fn new(context: usize) -> Result<Self> {
        let _entered = Entered::new(context)?;
        let (mut ordinal, mut identity) = (0, [0; 16]);
        cu!(cuCtxGetDevice(&mut ordinal));
        cu!(cuDeviceGetUuid_v2(&mut identity, ordinal));
        let (staging, gates) = (Staging::new()?.into(), Gates::new()?.into());
        let spare_events = Mutex::default();
        Ok(Self {
            context,
            ordinal,
            identity,
            kernel: Kernel::load(),
            staging,
            gates,
            spare_events,
        })
    }
}
