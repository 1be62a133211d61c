"""How often a job's cgroup, and those around it, ran out of memory.

A job has two cgroups with the same limit: `job`, and inside it `main`, where it starts. The
`slot` is the one around `job`.
"""

from __future__ import annotations

import os
import select
import sys
import time
from contextlib import suppress

from condor_hooks.kernel import files, libc
from condor_hooks.kernel.cgroups import Cgroup


class Counts:
    """Open them before the job starts: v1 tells of an OOM only those who already listen.

    `fd` becomes ready, for the poll events in `events`, when a count may have moved.
    """

    fd: int
    events: int
    tells_of_every_kill: bool

    def __init__(self, main: Cgroup) -> None:
        self.inode = os.stat(main.parent.path).st_ino
        self.opened_at = time.monotonic()
        self.at_opening = self.read()

    def read(self) -> dict[str, int]:
        raise NotImplementedError

    def close(self) -> None:
        os.close(self.fd)


class CountsV2(Counts):
    events = select.POLLPRI
    tells_of_every_kill = True

    def __init__(self, main: Cgroup) -> None:
        self._main = main
        self.fd = os.open(main.parent.file("memory.events"), os.O_RDONLY)
        super().__init__(main)

    @staticmethod
    def _local(cgroup: Cgroup) -> int:
        return files.read_counters(cgroup.file("memory.events.local"))["oom"]

    def read(self) -> dict[str, int]:
        """`kills` in the job's tree; and how often each limit was the one that ran out.

        Kills are read first: the kernel counts a limit's OOM before the kill that it causes, so
        no kill is then seen without its cause.
        """
        os.pread(self.fd, 1, 0)  # re-arms the poll
        job = self._main.parent
        tree = files.read_counters(job.file("memory.events"))
        own, slot = self._local(job), self._local(job.parent)
        with suppress(FileNotFoundError):  # A pilot has moved out of it and removed it.
            own += self._local(self._main)
        return {"kills": tree["oom_kill"], "own": own, "slot": slot, "inner": tree["oom"] - own}


class CountsV1(Counts):
    """v1 has no OOM counter, only an eventfd that fires for a cgroup's OOM and for every
    ancestor's. A limit's own count is therefore its eventfd's less its parent's."""

    events = select.POLLIN
    tells_of_every_kill = False

    def __init__(self, main: Cgroup) -> None:
        self._main = main
        slot = main.parent.parent
        self._fds = [self._subscribe(one) for one in (main, slot, slot.parent)]
        self._fired = [0, 0, 0]
        self.fd = self._fds[0]
        super().__init__(main)

    @staticmethod
    def _subscribe(cgroup: Cgroup) -> int:
        event = libc.eventfd()
        control = os.open(cgroup.file("memory.oom_control"), os.O_RDONLY)
        try:
            files.write(cgroup.file("cgroup.event_control"), f"{event} {control}")
        finally:
            os.close(control)
        return event

    @staticmethod
    def _kills(cgroup: Cgroup) -> int:
        return files.read_counters(cgroup.file("memory.oom_control")).get("oom_kill", 0)

    def read(self) -> dict[str, int]:
        deeper = 0
        for cgroup in self._main.parent.tree():
            with suppress(OSError):  # The job has just removed it.
                deeper += self._kills(cgroup) if cgroup != self._main else 0
        kills = self._kills(self._main) + deeper
        # The kernel notifies parents first. Reading them last, we never see a child's
        # notification without its parent's, which would pass for the child's own OOM.
        for level, fd in enumerate(self._fds):
            with suppress(BlockingIOError):
                self._fired[level] += int.from_bytes(os.read(fd, 8), sys.byteorder)
        main, slot, above = self._fired
        counts = {"own": main - slot, "slot": slot - above, "parent": above, "inner": deeper}
        return {"kills": kills, **counts}

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)


def open_counts(main: Cgroup) -> Counts:
    return CountsV2(main) if main.version == 2 else CountsV1(main)
