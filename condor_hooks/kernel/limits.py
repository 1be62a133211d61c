"""The limits other than memory that a process can run into."""

from __future__ import annotations

import os
import resource
from contextlib import suppress

from condor_hooks.kernel import cgroups, files, procfs
from condor_hooks.kernel.procfs import Process

_NEARLY_ALL = 0.9


def limit(pid: int, which: int, is_hard: bool = False) -> int | None:
    """None if there is none, or it cannot be read. A zombie still has its limits."""
    try:
        value = resource.prlimit(pid, which)[is_hard]
    except OSError:
        return None
    return value if value >= 0 else None


def open_files_reached(process: Process, status: dict[str, str]) -> int | None:
    most = limit(process.pid, resource.RLIMIT_NOFILE)
    with suppress(OSError):  # It has gone.
        if most and int(status.get("FDSize", 0)) >= most:
            return most if len(os.listdir(f"/proc/{process.pid}/fd")) >= most - 1 else None
    return None


def address_space_reached(process: Process, status: dict[str, str]) -> int | None:
    """In MB."""
    most = limit(process.pid, resource.RLIMIT_AS)
    peak = int(status.get("VmPeak", "0").split()[0]) << 10
    return most >> 20 if most and peak >= _NEARLY_ALL * most else None


def users_processes_reached(processes: list[Process]) -> int | None:
    """The limit counts the user's threads on the whole node, so only a low one is looked into.
    Some that filled it will have ended since, ours among them."""
    limits = filter(None, (limit(one.pid, resource.RLIMIT_NPROC) for one in processes))
    most, uid = min(limits, default=0), os.getuid()
    if not uid or not 0 < most <= 4 * sum(one.threads for one in processes) + 64:
        return None
    own = (one for one in procfs.all_processes() if procfs.real_uid(one.pid) == uid)
    return most if sum(one.threads for one in own) >= int(_NEARLY_ALL * most) else None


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
