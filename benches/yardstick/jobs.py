"""Builds a benchmark for each MPI, launches it under each library, and reads its times."""

import os
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
WITH_UCC = ["--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"]
Cell = tuple[str, int]
Launch = tuple[list[str], dict[str, str]]


def install_peers() -> Path:
    return Path(subprocess.check_output([HERE / "peers"], text=True).strip())


def build(peers: Path, work: Path, program: Path = HERE / "collbench.c") -> None:
    for mpi in ("ompi", "mpich"):
        root = peers / mpi
        subprocess.run(["cc", "-O3", f"-I{root}/include", program, "-o", work / mpi, f"-L{root}/lib",
                        f"-Wl,-rpath,{root}/lib,--enable-new-dtags", "-lmpi", "-lm"], check=True)


def launches(layout: str, peers: Path, work: Path, lib: Path | None, under: str | None = None) -> dict[str, Launch]:
    ranks = "8" if layout == "crowded" else "2"
    env = {"PATH": f"{peers}/ompi/bin:{os.environ['PATH']}", "UCX_NET_DEVICES": "lo", "OMPI_MCA_pml": "ob1",
           "OMPI_MCA_btl": "self,sm", "OMPI_MCA_osc": "sm", "OMPI_ALLOW_RUN_AS_ROOT": "1",
           "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    mpirun = ["mpirun", "-n", ranks, "--bind-to", "core"]
    ucc = WITH_UCC
    if layout == "crowded":
        mpirun = ["mpirun", "-n", ranks, "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    if layout == "hosts":
        mpirun = [str(HERE / "on-hosts"), "2,2"]
    if layout in ("ucx", "tcp"):
        ucc = [*WITH_UCC, "-x", "UCC_TLS=self,ucp"]
    if layout == "tcp":
        env |= {"UCX_TLS": "tcp,self", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    bench = str(work / "ompi")
    found: dict[str, Launch] = {}
    if lib:
        found["this"] = [*mpirun, *ucc, "-x", f"LD_PRELOAD={lib}", bench], env
    found["ucc"] = [*mpirun, *ucc, bench], env
    if layout != "ucx":
        found["ompi"] = [*mpirun, bench], env
    if layout in ("host", "ucx", "tcp"):
        over_ucx = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
        found["ompi-ucx"] = [*mpirun, *over_ucx, bench], env
    if layout == "host":
        found["mpich"] = ([f"{peers}/mpich/bin/mpiexec", "-iface", "lo", "-n", ranks, "-bind-to", "core",
                           str(work / "mpich")], {"UCX_TLS": "sm,self", "UCX_NET_DEVICES": "lo"})
    if layout in ("host", "crowded"):
        intel = {"PATH": f"{peers}/impi/bin:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{peers}/impi/lib",
                 "I_MPI_ROOT": f"{peers}/impi", "I_MPI_FABRICS": "shm", "I_MPI_HYDRA_IFACE": "lo"}
        if layout == "crowded":
            intel |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1", "I_MPI_PIN": "0"}
        found["intel"] = [f"{peers}/impi/bin/mpiexec", "-n", ranks, str(work / "mpich")], intel
    if lib and under:
        if under not in found:
            sys.exit(f"layout {layout} has no peer {under}")
        (*launcher, program), env = found[under]
        found["this"] = [*launcher, "env", f"LD_PRELOAD={lib}", program], env
    return found


def time_once(name: str, launch: Launch, bench_args: list[str]) -> dict[Cell, float]:
    command, env = launch
    with subprocess.Popen([*command, *bench_args], env=os.environ | env, text=True, stdin=subprocess.DEVNULL,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as job:
        try:
            out, err = job.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            sys.exit(f"{name}: no answer in 300 s")
    if job.returncode:
        sys.exit(f"{err[-2000:]}\n{name}: exit status {job.returncode}")
    rows = (line.split(",") for line in out.splitlines() if line.count(",") == 2)
    return {(collective, int(size)): float(us) for collective, size, us in rows if size.isdigit()}
