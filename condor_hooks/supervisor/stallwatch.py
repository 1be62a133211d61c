"""Noticing a job that makes no progress because a thread of it waits for a file system or device.

A job that sleeps, or waits for the network, is in an ordinary sleep and is never called stalled.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from condor_hooks.kernel import blocked, files, procfs
from condor_hooks.verdict.observations import Stall

_IDLE_SHARE = 0.02  # of a core. A script may keep a heartbeat going beside its stalled program.
_MOST_WAKES_A_SECOND = 2  # An NFS client wakes the waiting thread for each retry.
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 1.0, 30.0


class _Waiter(NamedTuple):
    since: float
    transfers: str
    wakes: int


def _waiter(thread: int, now: float) -> _Waiter:
    transfers = files.read_or_empty(f"/proc/{thread}/task/{thread}/io")
    return _Waiter(now, transfers, int(procfs.status(thread).get("voluntary_ctxt_switches", 0)))


class StallWatch:
    def __init__(self, processes: Callable[[], list[procfs.Process]], after_s: float) -> None:
        self._processes = processes
        self._after_s = after_s
        self._interval = min(max(after_s / 10, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
        self._cpu_s = 0.0
        self._waiters: dict[int, _Waiter] = {}
        self.stall: Stall | None = None

    def run(self) -> None:
        """For a thread of its own, since a look at a blocked process can block too."""
        while self._after_s:
            time.sleep(self._interval)
            self.look(time.time())

    def look(self, now: float) -> None:
        processes = self._processes()
        cpu_before, self._cpu_s = self._cpu_s, sum(process.cpu_s for process in processes)
        is_idle = self._cpu_s - cpu_before <= _IDLE_SHARE * self._interval + 0.01  # one clock tick
        threads = [t for one in processes if is_idle for t in blocked.blocked_threads(one.pid)]
        self._waiters = {thread: self._continued(thread, now) for thread in threads}
        thread = min(threads, key=lambda one: self._waiters[one].since, default=None)
        if thread is None or now - self._waiters[thread].since < self._after_s:
            self.stall = None
        elif self.stall is None:
            since = int(self._waiters[thread].since)
            self.stall = Stall(since, procfs.wait_channel(thread) or "an unknown place")
            if mount := blocked.find_hung_mount(thread):
                self.stall = Stall(since, mount)

    def _continued(self, thread: int, now: float) -> _Waiter:
        """A thread that reads or writes slowly is found waiting at every look, but gets on."""
        found, earlier = _waiter(thread, now), self._waiters.get(thread)
        if earlier is None or found.transfers != earlier.transfers:
            return found
        has_slept = found.wakes - earlier.wakes <= _MOST_WAKES_A_SECOND * self._interval
        return found._replace(since=earlier.since) if has_slept else found
