"""Processes that outlive their job and SIGKILL."""

from __future__ import annotations

import logging
import signal
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from condor_hooks.condor.ads import Value
from condor_hooks.kernel import procfs, signals
from condor_hooks.kernel.blocked import find_hung_mount
from condor_hooks.kernel.cgroups import MB
from condor_hooks.service.slots.cgrouptree import CgroupTree
from condor_hooks.verdict.reasons import name_list

_DYING_S = 5.0  # Until then a process is only slow to die.
_MOST_SEARCHES = 8

log = logging.getLogger(__name__)


@dataclass
class _Leftover:
    since: float
    searched: bool = False
    mount: str = ""


class Unkillables:
    def __init__(self, tree: CgroupTree) -> None:
        self._tree = tree
        self._watched: dict[procfs.Identity, _Leftover] = {}
        self._searches = threading.Semaphore(_MOST_SEARCHES)
        self.attributes = self._describe([])
        self.take(pid for cgroup in tree.quarantine() for pid in cgroup.pids())

    def take(self, pids: Iterable[int]) -> None:
        """Kill these, and move them at once: the slot's next job may start within the second."""
        for pid in set(pids):
            signals.send(pid, signal.SIGKILL)
            process = procfs.process(pid)
            if process and process.alive:
                self._tree.move_out_of_the_way(pid)
                self._watched.setdefault(process.identity, _Leftover(time.monotonic()))

    def review(self) -> None:
        stuck = []
        for identity, leftover in list(self._watched.items()):
            process = procfs.process(identity[0])
            if not process or not procfs.is_alive(identity):
                del self._watched[identity]
            elif time.monotonic() - leftover.since > _DYING_S and not procfs.is_running(
                process.pid
            ):
                # An init that waits for a stuck member is no second problem.
                thread = procfs.stuck_thread(process.pid)
                if thread or not process.exiting:
                    self._search(thread or process.pid, leftover)
                    stuck.append((process, thread or process.pid, leftover))
        attributes = self._describe(stuck)
        if attributes["CondorHooksUnkillable"] != self.attributes["CondorHooksUnkillable"]:
            log.warning("unkillable: %r", attributes["CondorHooksUnkillable"] or "none any more")
        self.attributes = attributes

    def _search(self, thread: int, leftover: _Leftover) -> None:
        def search() -> None:
            try:
                leftover.mount = find_hung_mount(thread)
            finally:
                self._searches.release()

        if not leftover.searched and self._searches.acquire(blocking=False):
            leftover.searched = True
            searcher = threading.Thread(target=search, daemon=True)
            searcher.start()
            searcher.join(0.5)

    @staticmethod
    def _describe(stuck: list[tuple[procfs.Process, int, _Leftover]]) -> dict[str, Value]:
        pinned, names = 0, []
        for process, thread, leftover in stuck:
            try:
                pinned += psutil.Process(process.pid).memory_info().rss
            except psutil.Error:
                continue
            where = f" on {leftover.mount}" if leftover.mount else ""
            waits_in = procfs.wait_channel(thread) or "an unknown place"
            names.append(f"{process.name} (waits in {waits_in}{where})")
        return {
            "CondorHooksUnkillableCount": len(names),
            "CondorHooksUnkillable": name_list(names),
            "CondorHooksUnkillableMemoryMB": -(-pinned // MB),
        }
