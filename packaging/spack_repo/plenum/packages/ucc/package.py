"""Plenum under the reference's name and version, so that `openmpi fabrics=ucc` takes it unpatched."""

from pathlib import Path

from spack.package import EnvironmentModifications, Executable, depends_on, variant, version
from spack_repo.builtin.build_systems.generic import Package

ARCHIVE = Path(__file__).resolve().parents[5] / "target/dist/plenum-0.1.0.tar.gz"


class Ucc(Package):  # type: ignore[misc]
    """Plenum, a collective communication library with the UCC interface, and its MPI layer."""

    version("1.8.0", url=ARCHIVE.as_uri())

    variant("cuda", default=False, description="Build the plug-in for NVIDIA GPUs")
    variant("nccl", default=False, when="+cuda", description="Build the NCCL plug-in")

    depends_on("c", type="build")
    depends_on("gmake", type="build")
    depends_on("rust@1.89:", type="build")
    depends_on("ucx@1.13:")
    depends_on("nccl", when="+nccl")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # The plug-ins open UCX and NCCL at run time, by the run paths that Spack's wrapper adds.
        env.set("RUSTFLAGS", "-C linker=cc")

    def install(self, spec: object, prefix: str) -> None:
        plugins = ["ucp", *(name for name in ("cuda", "nccl") if self.spec.satisfies(f"+{name}"))]
        make = Executable("make")
        make("install", f"PREFIX={prefix}", f"PLUGINS={' '.join(plugins)}", "CARGO_FLAGS=--frozen")
