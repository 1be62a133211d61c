"""The limits other than memory that a process can run into."""

from __future__ import annotations

import os
import resource
import time
from itertools import islice

from condor_hooks.kernel import cgroups, files, procfs
from condor_hooks.kernel.procfs import Process

_NEARLY_ALL = 0.9
_DESCRIPTORS_TRIED = 32


def limit(pid: int, which: int, is_hard: bool = False) -> int | None:
    """None if there is none, or it cannot be read. A zombie still has its limits."""
    try:
        value = resource.prlimit(pid, which)[is_hard]
    except OSError:
        return None
    return value if value >= 0 else None


def counted_cpu_ms(pid: int) -> int | None:
    """The time that RLIMIT_CPU goes by: the clock ticks at which the process was running. /proc
    gives its true time, and on a busy virtual machine the two are far apart."""
    try:
        return int(1000 * time.clock_gettime(~pid << 3))  # CPUCLOCK_PROF in linux/posix-timers.h
    except OSError:
        return None


def open_files_reached(process: Process) -> int | None:
    """The kernel gives out the lowest free number, so the highest ones are tried first, and then
    some across the range. One may be free, since a program closes what it could not use."""
    most = limit(process.pid, resource.RLIMIT_NOFILE) or 0
    tried = [most - 1, *range(most - 2, -1, -(most // _DESCRIPTORS_TRIED + 1))]
    free = (fd for fd in tried if not os.path.lexists(f"/proc/{process.pid}/fd/{fd}"))
    return most if most and len(list(islice(free, 2))) < 2 else None


def address_space_reached(process: Process) -> int | None:
    """In MB."""
    if not (most := limit(process.pid, resource.RLIMIT_AS)):
        return None
    peak = int(procfs.status(process.pid).get("VmPeak", "0").split()[0]) << 10
    return most >> 20 if peak >= _NEARLY_ALL * most else None


def users_processes_reached(processes: list[Process]) -> int | None:
    """The limit counts the user's threads on the whole node, so only a low one is looked into.
    Some that filled it will have ended since, ours among them."""
    limits = filter(None, (limit(one.pid, resource.RLIMIT_NPROC) for one in processes))
    most, uid = min(limits, default=0), os.getuid()
    if not uid or not 0 < most <= 4 * sum(one.threads for one in processes) + 64:
        return None
    threads = sum(one.threads for one in procfs.processes_of_user(uid))
    return most if threads >= int(_NEARLY_ALL * most) else None


class RefusedForks:
    """At a cgroup's pids.max. Before Linux 6.12 they are counted where the process is, and from
    then on where the limit is, so this reads every cgroup from the process's up."""

    def __init__(self, pid: int) -> None:
        tree = cgroups.hierarchy("pids")
        cgroup = tree.cgroup_of(pid) if tree else None
        self._chain = []
        while tree and cgroup and cgroup != tree.top:
            self._chain.append(cgroup)
            cgroup = cgroup.parent
        self._counts = self._read()

    def _read(self) -> list[str]:
        paths = (cgroup.file("pids.events") for cgroup in self._chain)
        return [files.read_or_empty(f"{p}.local") or files.read_or_empty(p) for p in paths]

    def since_last_time(self) -> tuple[int | None, cgroups.Cgroup] | None:
        """The lowest limit above the process, and the cgroup that has counted a refusal."""
        before, self._counts = self._counts, self._read()
        for cgroup, earlier, count in zip(self._chain, before, self._counts):
            if count not in (earlier, "", "max 0\n"):
                limits = (files.read_or_empty(one.file("pids.max")).strip() for one in self._chain)
                return min((int(one) for one in limits if one.isdecimal()), default=None), cgroup
        return None
