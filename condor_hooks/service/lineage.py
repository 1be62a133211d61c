"""Who descends from whom, remembered for a while after they have gone."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import psutil

from condor_hooks.kernel import files, procfs
from condor_hooks.service import procevents

if TYPE_CHECKING:
    from condor_hooks.service.jobs import NodeJob

_REMEMBER_S = 10.0
_MOST_REMEMBERED = 40_000
_DEEPEST = 64  # a process that forks and exits for ever would otherwise keep every ancestor


class Kin:
    """A process, with its parent at birth: being orphaned does not take it out of its job."""

    __slots__ = ("alive", "depth", "job", "name", "parent", "pid", "uid", "unit")

    def __init__(self, pid: int, parent: Kin | None) -> None:
        self.pid = pid
        self.parent = parent if parent and parent.depth < _DEEPEST else None
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.name: str = parent.name if parent else ""
        self.uid: int | None = parent.uid if parent else None
        self.unit: str = parent.unit if parent else ""
        self.job: NodeJob | None = parent.job if parent else None
        self.alive = True

    def ancestors(self) -> Iterator[Kin]:
        kin = self.parent
        while kin:
            yield kin
            kin = kin.parent

    def refresh(self) -> None:
        """Note what only a living process can tell."""
        if self.alive:
            self.name = files.read_or_empty(f"/proc/{self.pid}/comm")[:-1] or self.name
            self.unit = unit_in(files.read_or_empty(f"/proc/{self.pid}/cgroup")) or self.unit


def unit_in(cgroups: str) -> str:
    """The systemd unit that a /proc/PID/cgroup names."""
    for line in cgroups.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        units = [part for part in path.split("/") if part.endswith((".service", ".scope"))]
        if controllers in ("", "name=systemd") and units:
            return units[-1]
    return ""


def real_uid(pid: int) -> int | None:
    try:
        return psutil.Process(pid).uids().real
    except psutil.Error:
        return None


class Lineage:
    def __init__(self) -> None:
        self._by_id: dict[int, Kin] = {}  # threads' IDs lead to their process
        self._gone: deque[tuple[float, int, Kin]] = deque()
        self.needs_rescan = False

    def get(self, thread: int) -> Kin | None:
        return self._by_id.get(thread)

    def rescan(self) -> None:
        """Start afresh from /proc; the caller then says again which processes are in which job."""
        self._by_id.clear()
        self._gone.clear()
        for process in sorted(procfs.all_processes(), key=lambda one: (one.started, one.pid)):
            self.add(process)
        self.needs_rescan = False

    def add(self, process: procfs.Process) -> Kin:
        kin = Kin(process.pid, self._by_id.get(process.parent))
        kin.name, kin.uid, kin.job = process.name, real_uid(process.pid), None
        for thread in procfs.threads(process.pid) if process.threads > 1 else ():
            self._by_id[thread] = kin
        self._by_id[process.pid] = kin
        return kin

    def take_in(self, events: Iterable[tuple[int, ...]]) -> None:
        known, now = self._by_id, time.monotonic()
        for kind, first, second, third, fourth in events:
            if kind == procevents.FORK:
                self._on_fork(second, third, fourth)
            elif kind == procevents.LOST:
                self.needs_rescan = True
            elif (kin := known.get(second)) is None:
                continue
            elif kind == procevents.EXIT:
                self._on_exit(kin, first, now)
            elif kind == procevents.UID:
                kin.uid = third
            elif kind == procevents.EXEC and kin.parent and kin.parent.name == "systemd":
                kin.refresh()  # Now, since a timer's whole unit may be gone when we are asked.

    def _on_fork(self, parent: int, thread: int, process: int) -> None:
        if thread != process:
            if process in self._by_id:
                self._by_id[thread] = self._by_id[process]
            return
        kin = self._by_id[process] = Kin(process, self._by_id.get(parent))
        if kin.job:
            kin.job.members.add(process)

    def _on_exit(self, kin: Kin, thread: int, now: float) -> None:
        if thread == kin.pid:
            kin.alive = False
            if kin.job:
                kin.job.members.discard(thread)
        self._gone.append((now, thread, kin))

    def forget_the_long_gone(self) -> None:
        limit = time.monotonic() - _REMEMBER_S
        while self._gone and (self._gone[0][0] < limit or len(self._gone) > _MOST_REMEMBERED):
            _, thread, kin = self._gone.popleft()
            if self._by_id.get(thread) is kin:
                del self._by_id[thread]
