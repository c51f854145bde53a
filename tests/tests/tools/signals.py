"""Checks that `plenum run` treats signals as if it had become its command. A shell cannot tell a signal from a status."""

import os
import pty
import signal
import subprocess
import sys

RUN = ["plenum", "run", "--"]
# Prints its id, and then the number of each signal and of its sender, until SIGUSR2.
LISTENER = """
import os, signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGTSTP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.getpid(), flush=True)
while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGUSR2:
    print(got.si_signo, got.si_pid, flush=True)
raise SystemExit(42)
"""
LISTEN = [*RUN, sys.executable, "-c", LISTENER]


def it_dies_as_the_command_does() -> None:
    for number in signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE:
        job = subprocess.run([*RUN, "sh", "-c", f"ulimit -c 0; kill -{int(number)} $$"], check=False)
        assert job.returncode == -number, (number, job)
    assert not os.listdir(".cache/plenum")


def signals_are_passed_on_and_a_stop_shows() -> None:
    job = subprocess.Popen(LISTEN, stdout=subprocess.PIPE, text=True, process_group=0)
    assert job.stdout and job.stdout.readline()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGTSTP:
        job.send_signal(number)
        assert job.stdout.readline() == f"{int(number)} {job.pid}\n"
    assert os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    job.send_signal(signal.SIGCONT)
    job.send_signal(signal.SIGUSR2)
    assert job.wait() == 42


def ctrl_c_arrives_once() -> None:
    pid, terminal = pty.fork()
    if pid == 0:
        os.execvp(LISTEN[0], LISTEN)
    with open(terminal, encoding="utf-8") as lines:
        lines.readline()
        # Stopped, it cannot send a copy so early that the kernel would merge the two.
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        os.write(terminal, b"\x03")
        assert lines.readline().endswith("2 0\n")
        os.kill(pid, signal.SIGCONT)
        os.kill(pid, signal.SIGUSR1)
        assert lines.readline() == f"{int(signal.SIGUSR1)} {pid}\n"
        os.kill(pid, signal.SIGUSR2)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 42


def the_command_dies_when_it_is_killed() -> None:
    job = subprocess.Popen(LISTEN, stdout=subprocess.PIPE)
    assert job.stdout and job.stdout.readline()
    job.kill()
    job.communicate(timeout=10)


def masks_and_ignored_signals_are_inherited() -> None:
    show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    for start in ["env"], ["env", "--ignore-signal=HUP,PIPE,CHLD", "--block-signal=USR1"]:
        assert subprocess.check_output([*start, *RUN, *show]) == subprocess.check_output([*start, *show])


it_dies_as_the_command_does()
signals_are_passed_on_and_a_stop_shows()
ctrl_c_arrives_once()
the_command_dies_when_it_is_killed()
masks_and_ignored_signals_are_inherited()
