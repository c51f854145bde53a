//! The stand-ins for the CUDA driver and NCCL, in `tests/gpu`.

use crate::left_out;
use crate::process::{attempt, in_repository, output_of};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

/// The folder of the CUDA and NCCL headers and of the PTX compiler, which are fetched once.
pub fn cuda_toolkit() -> Option<PathBuf> {
    let (fetched, output) = attempt(&mut Command::new(in_repository("tests/gpu/toolkit")));
    if !fetched {
        left_out(&format!("no CUDA headers: {}", output.trim_end()));
    }
    output.lines().next().filter(|_| fetched).map(PathBuf::from)
}

/// Builds `goals` of the GPU tests' Makefile, and gives the folder that they are in.
pub fn build_for_gpu(goals: &[&str]) -> Option<PathBuf> {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _alone = BUILDING.lock();
    cuda_toolkit()?;
    output_of(
        Command::new("make").args(["-s", "-j2", "-C"]).arg(in_repository("tests/gpu")).args(goals),
    );
    in_repository("target/gpu").canonicalize().ok()
}

/// An `LD_LIBRARY_PATH` that leads to the stand-ins, once they are built.
pub fn stand_in_path() -> String {
    format!("{0}:{0}/nccl", in_repository("target/gpu/standin").display())
}
