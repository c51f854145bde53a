"""Builds one of the C programs beside this file, and runs it as the ranks of one host."""

import os
import re
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The same choices on every machine, and no transport but the one that is meant.
SETTINGS = {"UCC_TLS": "self,shm", "UCC_CROWDED": "no", "UCC_CONFIG_FILE": ""}
SECONDS_PER_JOB = 1800
DUMP = re.compile(r"Client Request: (\S+) (\d+)$.*?^totals: (\d+)", re.MULTILINE | re.DOTALL)


def environment_with(settings: dict[str, str]) -> dict[str, str]:
    """The environment of a rank, which has none of the user's settings."""
    return {name: value for name, value in os.environ.items() if "UCC_" not in name} | SETTINGS | settings


def callgrind(profile: Path) -> tuple[str, ...]:
    """The command that a counted rank runs behind."""
    return ("valgrind", "-q", "--tool=callgrind", "--collect-atstart=no", "--combine-dumps=yes", "--dump-instr=yes",
            "--compress-strings=no", "--compress-pos=no", f"--callgrind-out-file={profile}")


def samples_in(profile: Path) -> dict[str, list[float]]:
    """The instructions of a call in each dump, by the dump's label."""
    samples: dict[str, list[float]] = {}
    for label, batch, total in DUMP.findall(profile.read_text()):
        samples.setdefault(label, []).append(int(total) / int(batch))
    return samples


class Program:
    """The program `name`, linked with `library`. Its files are in the empty folder `work`."""

    def __init__(self, name: str, library: Path, work: Path) -> None:
        self.work = work
        (work / "libucc.so.1").symlink_to(library)
        include, source = HERE.parent / "capi/include", HERE / f"{name}.c"
        subprocess.run(["cc", "-O2", "-Wall", "-I", include, source, library, "-o", work / "rank"], check=True)

    def run(self, size: int, arguments: list[str], settings: dict[str, str], wrapper: tuple[str, ...] = ()) -> str:
        """Runs the ranks together, rank 0 behind `wrapper`, and gives their output. If one fails, all are ended."""
        environment = environment_with(settings | {"LD_LIBRARY_PATH": str(self.work)})
        memory, output = self.work / "memory", self.work / "output"
        memory.write_text("")
        output.write_text("")
        commands = [[str(self.work / "rank"), str(memory), str(rank), str(size), *arguments] for rank in range(size)]
        commands[0][:0] = wrapper
        ranks: list[subprocess.Popen[bytes]] = []
        deadline = time.monotonic() + SECONDS_PER_JOB
        try:
            with output.open("a") as end:
                ranks.extend(subprocess.Popen(command, env=environment, stdout=end) for command in commands)
            while (statuses := {rank.poll() for rank in ranks}) != {0}:
                if statuses - {0, None} or time.monotonic() > deadline:
                    raise ChildProcessError(f"a rank failed or hung\n{output.read_text()[-1000:]}")
                time.sleep(0.05)
        finally:
            for rank in ranks:
                rank.kill()
        return output.read_text()

    def count(
        self, size: int, arguments: list[str], settings: dict[str, str], keep: Path | None = None
    ) -> dict[str, list[float]]:
        """Runs rank 0 under callgrind. Gives the samples in its profile."""
        profile = (keep or self.work) / f"callgrind.{size}"
        self.run(size, arguments, settings, callgrind(profile))
        return samples_in(profile)
