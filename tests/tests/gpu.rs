//! The shipped GPU plug-ins, on stand-ins for the CUDA driver and NCCL.

use plenum_cuda_sys::{cuda, nccl};
use plenum_tests::{
    Install, Trace, build_for_gpu, cuda_toolkit, in_repository, output_of, stand_in_path, the_cores,
};
use std::fs;
use std::process::Command;

fn build(install: &Install, goals: &[&str]) -> Option<std::path::PathBuf> {
    build_for_gpu(&[goals, &[&format!("PREFIX={}", install.prefix.display())]].concat())
}

/// Runs a group of the bundle's script, which checks each case's transports.
fn run_group(group: &str) -> Option<()> {
    let install = Install::plenum()?;
    let programs = build(&install, &["all"])?;
    let _cores = the_cores();
    let mut script = Command::new(in_repository("tests/gpu/run"));
    script.arg(group).env("GPU_PROGRAMS", &programs).env("STAND_INS", programs.join("standin"));
    let output = output_of(&mut script);
    assert!(output.contains("\nok ") && output.contains(" 0 failed, 0 left out"), "{output}");
    Some(())
}

macro_rules! groups {
    ($($test:ident: $group:literal,)*) => {$(
        #[test]
        fn $test() {
            run_group($group);
        }
    )*};
}

groups! {
    the_stand_ins_are_strict: "stand-ins",
    gpu_memory_is_staged_over_the_host_transports: "staged",
    collectives_run_over_cuda_ipc: "cuda",
    collectives_run_over_nccl: "nccl",
    callers_may_use_any_gpu_thread_and_stream: "callers",
    faults_are_named_and_free_the_streams: "faults",
    the_tools_work_on_gpu_memory: "tools",
}

#[test]
fn the_ptx_matches_its_source_and_assembles() {
    if cuda_toolkit().is_some() {
        output_of(Command::new(in_repository("tl-cuda/kernels/compile")).arg("--check"));
    }
}

#[test]
fn the_bindings_match_the_headers() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("bindings.cpp");
    fs::write(&source, cuda::assertions() + &nccl::assertions()).unwrap();
    build_for_gpu(&["check-bindings", &format!("ASSERTIONS={}", source.display())]);
}

#[test]
fn the_bundle_runs_where_it_is_unpacked() {
    let Some(install) = Install::plenum() else { return };
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("bundle.tar.gz");
    let Some(programs) = build(&install, &["bundle", &format!("BUNDLE={}", archive.display())])
    else {
        return;
    };
    output_of(Command::new("tar").arg("xf").arg(&archive).current_dir(&folder));
    let _cores = the_cores();
    let mut script = Command::new(folder.path().join("plenum-gpu/run"));
    script.env_clear().env("PATH", "/usr/bin:/bin").env("STAND_INS", programs.join("standin"));
    let output = output_of(script.arg("timing"));
    assert!(output.contains("\n6 passed, 0 failed"), "{output}");
}

/// The GPU is chosen after `MPI_Init`. With `mixed`, one rank's destination is on the host.
#[test]
fn open_mpi_runs_on_gpu_buffers() {
    let Some((install, mpi)) = Install::plenum().zip(Install::reference()) else { return };
    let compiler = format!("MPICC={}/bin/mpicc", mpi.prefix.display());
    let Some(programs) = build(&install, &["stand-ins", "mpi", &compiler]) else { return };
    let _cores = the_cores();
    for (tls, argument, transports) in [
        ("all", None, &["cuda", "shm"][..]),
        ("^cuda", None, &["nccl", "shm"]),
        ("ucp,nccl", None, &["nccl", "ucp"]),
        ("all", Some("mixed"), &["shm"]),
    ] {
        let mut job = Command::new("timeout");
        job.arg("60").arg(mpi.prefix.join("bin/mpirun")).args([
            "--allow-run-as-root",
            "--oversubscribe",
            "-n",
            "3",
        ]);
        // Open MPI's own CUDA support needs far more of the driver than the stand-in has.
        for (name, value) in [
            ("coll_ucc_enable", "1"),
            ("coll_ucc_priority", "100"),
            ("accelerator", "null"),
            ("pml", "ob1"),
            ("btl", "self,sm"),
            ("osc", "sm"),
        ] {
            job.args(["--mca", name, value]);
        }
        job.args(["-x", &format!("LD_PRELOAD={}", install.library().display())]);
        job.arg(programs.join("gpu-mpi")).args(argument).env("LD_LIBRARY_PATH", stand_in_path());
        job.envs([("UCC_TLS", tls), ("UCC_GPU", "yes"), ("UCC_COLL_TRACE", "info")]);
        job.envs([("UCX_NET_DEVICES", "lo"), ("UCX_MODULES", "^cuda")]);
        let mut trace = Trace::default();
        trace.read(&output_of(&mut job));
        trace.assert_transports(transports);
        trace.assert_collectives(&[
            "allreduce",
            "alltoall",
            "alltoallv",
            "allgather",
            "bcast",
            "reduce_scatter",
        ]);
    }
}

#[test]
fn info_says_why_a_plug_in_is_off() {
    let Some(install) = Install::plenum() else { return };
    let Some(programs) = build_for_gpu(&["stand-ins"]) else { return };
    let info = |path: &str, version: &str| {
        let mut info = Command::new(install.prefix.join("bin/plenum"));
        output_of(info.arg("info").envs([
            ("LD_LIBRARY_PATH", path),
            ("UCC_GPU", "yes"),
            ("STANDIN_VERSION", version),
        ]))
    };
    let ready = info(&stand_in_path(), "13000");
    assert!(ready.contains("ready: CUDA 13.0") && ready.contains("ready: NCCL 2.22"), "{ready}");
    let too_old = info(&programs.join("standin").to_string_lossy(), "11080");
    assert!(too_old.contains("cannot run: the driver is for CUDA 11.8"), "{too_old}");
}
