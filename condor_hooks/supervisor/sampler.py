"""Sampling the job while it runs, on one clock and in a thread of its own."""

from __future__ import annotations

import math
import threading
import time
from contextlib import suppress

from condor_hooks.isolation.job import Job
from condor_hooks.kernel import blocked, procfs
from condor_hooks.kernel.cgroups import MB
from condor_hooks.supervisor.background import Look, start_thread
from condor_hooks.supervisor.scratchdisk import ScratchDisk
from condor_hooks.verdict.observations import Usage
from condor_hooks.verdict.timeline import Timeline
from condor_hooks.verdict.troubles import FULL_BYTES, Blocked, Sample, Troubles

_FIRST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.05, 2.0
_FASTEST_WRITER = 2000 * MB  # in a second. The next sample comes before it could fill the disk.
_SHORTEST_INTERVAL_S = 0.01
# Only some samples look at the processes, which costs much more.
_FIRST_WALK_S, _LONGEST_BETWEEN_WALKS_S = 0.25, 10.0
_SHARE_FOR_WALKS = 0.003  # of a core
_MOST_BLOCKED = 16


class Sampler:
    def __init__(self, job: Job, sandbox: str, long_s: float, timeline: str = "") -> None:
        """`timeline` is the memory's from before a self-checkpoint."""
        self._job = job
        self._began = job.cgroup.counts.opened_at if job.cgroup else time.monotonic()
        self._began_at = time.time() - self._age()
        self._timeline = Timeline(timeline)
        self._troubles = Troubles(long_s)
        self._between_walks_s = min(max(long_s / 10, 1), _LONGEST_BETWEEN_WALKS_S)
        self._next_walk = _FIRST_WALK_S
        self._disk = Look(ScratchDisk(sandbox).look)
        self._processes = Look(self._walk)
        self._hung_mount = Look(lambda: blocked.find_hung_mount(self._first_blocked))
        self._first_blocked = 0
        self._job_has_ended = threading.Event()
        self._thread: threading.Thread | None = None
        self.usage = Usage(timeline=timeline)

    def start(self) -> None:
        self._thread = start_thread(self._run)

    def finish(self) -> Usage:
        """After one more sample, since a job can fill the disk and fail between two."""
        self._job_has_ended.set()
        if self._thread:
            self._thread.join(2)
        return self.usage

    def _age(self) -> float:
        return time.monotonic() - self._began

    def _run(self) -> None:
        while not self._job_has_ended.wait(self._take_sample()):
            pass
        self._next_walk = math.inf
        self._take_sample()

    def _take_sample(self) -> float:
        """Returns the seconds until the next."""
        age = self._age()
        sample = self._with_memory(Sample(self._began_at + age))
        if sample.memory_mb is not None:
            self._timeline.add(age, sample.memory_mb + sample.swap_mb)
        if disk := self._disk():
            sample = sample._replace(free_disk=disk[0], sandbox_mb=disk[1])
        if age >= self._next_walk and (walked := self._processes()):
            sample = sample._replace(cpu_s=walked.cpu_s, blocked=self._with_mount(walked.blocked))
        self.usage = Usage(
            sampled_at=sample.at,
            sampled_s=age,
            timeline=str(self._timeline),
            swap_mb=max(self.usage.swap_mb, sample.swap_mb),
            troubles=self._troubles.take_in(sample),
        )
        interval = min(max(age / 4, _FIRST_INTERVAL_S), _LONGEST_INTERVAL_S)
        if (sample.free_disk or 0) > FULL_BYTES:
            until_full = (sample.free_disk or 0) / _FASTEST_WRITER
            return min(interval, max(until_full, _SHORTEST_INTERVAL_S))
        return interval

    def _with_memory(self, sample: Sample) -> Sample:
        cgroup = self._job.cgroup
        with suppress(OSError):  # The cgroup has been removed, and the node service restores it.
            # Without anonymous memory the job has gone, and there is nothing to measure.
            if cgroup and ((use := cgroup.job.memory_use()).anonymous or use.swap):
                # The kernel batches these statistics, so their sum can overshoot the limit.
                resident_mb = -(-use.unreclaimable // MB)
                filled_mb = (use.unreclaimable + use.cache) / MB
                return sample._replace(
                    memory_mb=min(resident_mb, cgroup.limit_mb or resident_mb),
                    swap_mb=use.swap // MB,
                    filled_share=filled_mb / (cgroup.limit_mb or math.inf),
                    major_faults=use.major_faults,
                    refaults=use.refaults,
                    memory_wait_s=use.stalled_s,
                )
        return sample

    def _walk(self) -> Sample:
        age, spent_before = self._age(), time.thread_time()
        processes = self._job.processes()
        threads = [thread for one in processes for thread in blocked.blocked_threads(one.pid)]
        found = Sample(
            at=0,
            cpu_s=sum(one.cpu_s for one in processes),
            blocked=tuple(
                Blocked(t, *blocked.progress(t), procfs.wait_channel(t) or "an unknown place")
                for t in threads[:_MOST_BLOCKED]
            ),
        )
        affordable = (time.thread_time() - spent_before) / _SHARE_FOR_WALKS
        self._next_walk = age + min(age / 2, max(self._between_walks_s, affordable))
        return found

    def _with_mount(self, threads: tuple[Blocked, ...]) -> tuple[Blocked, ...]:
        """For a thread that was blocked in the last walk too. This look can well hang."""
        is_the_same = threads and threads[0].thread == self._first_blocked
        self._first_blocked = threads[0].thread if threads else 0
        if is_the_same and (mount := self._hung_mount()):
            return (threads[0]._replace(waits_on=mount), *threads[1:])
        return threads
