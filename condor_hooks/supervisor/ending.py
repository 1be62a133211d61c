"""Ending as the job did."""

from __future__ import annotations

import os
import resource
import signal
import time
from contextlib import suppress
from typing import NoReturn

from condor_hooks.isolation.job import Job
from condor_hooks.kernel import libc, signals
from condor_hooks.kernel.forks import fork
from condor_hooks.protocol import requests
from condor_hooks.verdict.observations import Slot

_STARTER_LOOKS_WITHIN_S = 60
_OWN_MB = 8  # The supervisor has at least this much.


def hand_over_core_file(job: Job) -> None:
    """The starter returns a core file only if it is named `core` or after the wrapper's PID,
    which a wrapper in the starter's PID namespace does not know."""
    if job.status is not None and os.WIFSIGNALED(job.status) and os.WCOREDUMP(job.status):
        name = "core" if os.getpid() == 1 else f"core.{os.getpid()}"
        with suppress(OSError):  # The node names core files in another way.
            if not os.path.lexists(name):
                os.rename(f"core.{job.inner_pid}", name)


def write_status(status: int, status_file: str) -> None:
    """PID 1 cannot die by its own signal, so the starter reads its wait status from a file."""
    if status_file:
        with suppress(OSError):  # The file is in the sandbox, which the job can make read-only.
            os.chmod(status_file, 0o600)
        with suppress(OSError), open(status_file, "w") as file:  # The starter reports a failure.
            file.write(f"Exited: {status:d}\n")


def exit_with(status: int, status_file: str = "") -> NoReturn:
    """End with this wait status."""
    write_status(status, status_file)
    if status == signal.SIGKILL:
        die_by_sigkill()  # The starter's OOM check goes by the real status.
    if os.WIFSIGNALED(status):
        libc.prctl(libc.PR_SET_DUMPABLE, 0)  # Python's core file would replace the job's.
        signals.die_by(os.WTERMSIG(status))
        os._exit(128 + os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def die_by_sigkill() -> NoReturn:
    """For real, even as PID 1, which only the kernel can kill: at its hard limit of CPU time."""
    signals.die_by(signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CPU, (0, 0))
    while True:
        pass


def fill_slot(slot: Slot) -> None:
    """Without STARTER_ALWAYS_HOLD_ON_OOM, the starter holds only a job that it finds at 90% of the
    slot's memory, and requeues any other without end. It looks once we are dead, and the job's
    memory is long free. So a child keeps what the job had, until the starter kills it."""
    megabytes = slot.limit_mb or 0
    if slot.room_mb and slot.memory_mb:  # The starter counts that room as the job's.
        megabytes = max(megabytes, (slot.memory_mb + slot.room_mb) * 9 // 10 - _OWN_MB)
    with suppress(OSError):
        os.posix_fallocate(os.memfd_create("condor-hooks"), 0, megabytes << 20)
        fork(lambda: time.sleep(_STARTER_LOOKS_WITHIN_S))


def make_starter_give_up(error_file: str, why: str) -> None:
    """Have the job requeued without the policy's help; a plain exit would complete it.

    The starter looks for this file as the user `condor`, so the sandbox must be opened to it. The
    job will not run there, so what is inside can be closed to everyone else instead.
    """
    sandbox = os.path.dirname(error_file)
    for entry in os.scandir(sandbox):
        if not entry.is_symlink() and entry.stat().st_uid == os.getuid():
            os.chmod(entry, 0o700)
    with open(error_file, "w") as file:
        file.write(f"condor-hooks did not start the job: {why}\n")
    os.chmod(error_file, 0o644)
    os.chmod(sandbox, 0o711)


def forward_signals_until_exit(job: Job, slot: Slot) -> int:
    """The least that keeps a job whole after our own code has failed; returns a wait status."""
    everything = signal.valid_signals()
    job.collect()
    while job.status is None:
        received = signal.sigtimedwait(everything, 0.5)
        if received and received.si_signo not in (signal.SIGCHLD, *requests.NOTICES):
            signals.send(job.pid, received.si_signo)
        job.collect()
    hand_over_core_file(job)
    if job.cgroup:
        oom, is_own = job.cgroup.has_kills_in_slot(), job.cgroup.has_run_out()
        job.cgroup.release()
        if oom:
            if is_own and os.getpid() != 1:  # PID 1 would take the child with it.
                fill_slot(slot)
            return signal.SIGKILL  # HTCondor's own check then deals with the OOM.
    return job.status
