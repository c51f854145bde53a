//! Whether there is a GPU, found without initialising the driver.
//!
//! The application initialises it, perhaps after a fork or a change to `CUDA_VISIBLE_DEVICES`.

#![forbid(unsafe_code)]

use std::{env, fs, path::Path};

use plenum_components::{Result, error};
use plenum_cuda_sys::cuda;

use crate::driver;

/// Names the driver, or says why there is no GPU. With no sign of one, the driver is not even opened.
pub(crate) fn probe(insist: bool) -> Result<String> {
    let sign = if insist { Ok(()) } else { sign_of_gpu() };
    if !cuda::is_in_process() {
        sign.clone()?;
    }
    cuda::load().map_err(|cause| error!(NotFound, "no CUDA 12 driver: {cause}"))?;
    let version = driver::version()?;
    let name = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < 12000 {
        return Err(error!(Unsupported, "the driver is for {name}, and 12.0 is needed"));
    }
    // If the application has initialised the driver, its device count overrides the signs.
    if !driver::has_device() {
        sign?;
    }
    Ok(name)
}

fn sign_of_gpu() -> Result<()> {
    // The list ends at its first entry that names no device.
    let visible = env::var("CUDA_VISIBLE_DEVICES");
    if visible.is_ok_and(|list| list.is_empty() || list.starts_with('-')) {
        return Err(error!(NotFound, "no GPU: CUDA_VISIBLE_DEVICES hides them all"));
    }
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let is_gpu = |name: &str| name.strip_prefix("nvidia").is_some_and(|n| n.parse::<u32>().is_ok());
    // The first `cuInit` after a boot may be what makes the device files. WSL and Tegra have their own.
    let found = entries("/proc/driver/nvidia/gpus").next().is_some()
        || entries("/dev").any(|entry| entry.file_name().to_str().is_some_and(is_gpu))
        || ["/dev/dxg", "/dev/nvgpu"].iter().any(|file| Path::new(file).exists());
    if found {
        Ok(())
    } else {
        Err(error!(NotFound, "no GPU: there is no /dev/nvidia0 or the like"))
    }
}
