"""Noticing that the scratch disk is full, although a job that fails of it may clean up at once."""

from __future__ import annotations

import itertools
import os
import time
from contextlib import suppress

from condor_hooks.kernel.cgroups import MB
from condor_hooks.verdict.observations import FullDisk

_FASTEST_WRITER = 2000 * MB  # in a second. The next look comes before it could fill the disk.
_SHORTEST_INTERVAL_S, _WHILE_FULL_S, _LONGEST_INTERVAL_S = 0.01, 1.0, 10.0
_FULL = MB  # A file system refuses writes a little before its last block.
_ALMOST_FULL = 64 * MB
_MOST_FILES_MEASURED = 100_000


def _size_of(folder: str) -> int:
    paths = (f"{top}/{name}" for top, _, names in os.walk(folder) for name in names)
    size = 0
    for path in itertools.islice(paths, _MOST_FILES_MEASURED):
        with suppress(OSError):
            size += os.lstat(path).st_blocks * 512
    return size


class DiskWatch:
    def __init__(self, sandbox: str) -> None:
        self._sandbox = sandbox
        self._full_at: float | None = None
        self._used = 0
        self._last_free: int | None = None
        self._measure_below = 0

    def report(self) -> FullDisk | None:
        if self._full_at is None:
            return None
        return FullDisk(time.monotonic() - self._full_at, -(-self._used // MB))

    def run(self) -> None:
        """For a thread of its own, since the file system may hang."""
        with suppress(OSError):  # There is no sandbox.
            while (disk := os.statvfs(self._sandbox)).f_blocks:
                has_inodes = disk.f_favail or not disk.f_files
                time.sleep(self.look(disk.f_bavail * disk.f_frsize if has_inodes else 0))

    def look(self, free: int) -> float:
        """Returns the seconds until the next look."""
        last, self._last_free = self._last_free, free
        # At this pace the disk will be full, and perhaps emptied again, before the next look.
        is_full = free <= _FULL or free < min((last or 0) - free, _ALMOST_FULL)
        if is_full:
            self._full_at = time.monotonic()
        # The job's files may be gone a moment after that, so they are also measured on the way.
        if last is None or free > 4 * self._measure_below:
            self._measure_below = free // 2
        if free < self._measure_below or (is_full and (last is None or last > _FULL)):
            self._measure_below = free // 2
            self._used = max(self._used, _size_of(self._sandbox))
        if free <= _FULL:
            return _WHILE_FULL_S
        return min(max(free / _FASTEST_WRITER, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
