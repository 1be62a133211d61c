"""The job's memory while it runs: how much it uses, and whether the kernel has killed for it."""

from __future__ import annotations

import posix as os

from condor_hooks.kernel import oomcounts, procfs
from condor_hooks.kernel.cgroups import MB
from condor_hooks.supervisor.jobcgroup import JobCgroup
from condor_hooks.verdict.oomledger import OomLedger
from condor_hooks.verdict.timeline import Timeline

# A job that streams files at its limit raises an event every 10 ms; we look this often at most.
EVENT_PAUSE_S = 0.25
_FIRST_INTERVAL_S = 0.05
_LONGEST_INTERVAL_S = 2.0


class MemoryWatch:
    def __init__(self, cgroup: JobCgroup, counts: oomcounts.Counts, track_processes: bool) -> None:
        self.cgroup = cgroup
        self.ledger = OomLedger(cgroup.slot_is_ours)
        self.ledger.restart(counts.at_opening)
        self.timeline = Timeline()
        self.tmpfs_mb = 0
        self.vanished_victim = ""
        self.counts: oomcounts.Counts | None = counts
        self.next_look = self.listen_from = 0.0
        self._began = counts.opened_at
        self._track_processes = track_processes
        self._sizes: dict[int, tuple[int, str]] = {}

    def _close(self) -> None:
        if self.counts:
            self.counts.close()
        self.counts = None

    def look(self, now: float, on_event: bool = False, at_end: bool = False) -> None:
        age = now - self._began
        interval = min(max(age / 4, _FIRST_INTERVAL_S), _LONGEST_INTERVAL_S)
        if on_event:
            self.listen_from = now + EVENT_PAUSE_S
            interval = min(interval, EVENT_PAUSE_S)  # on v1 the kill itself raises no event
        self.next_look = now + interval
        # Before the counts: a kill is counted before its victim goes.
        vanished = self._largest_vanished() if self._track_processes else ""
        try:
            would_know = self.counts and self.counts.tells_of_every_kill and now >= self.listen_from
            quiet = would_know and not (at_end or self._track_processes)
            self._sample(age, 0 if quiet else self._count_kills(now))
        except (OSError, KeyError):
            # Something has deleted the cgroup. That is no OOM, and the node service restores it.
            self._close()
        if self.ledger.kills:
            self.vanished_victim = self.vanished_victim or vanished

    def _count_kills(self, now: float) -> int:
        if self.counts and os.stat(self.cgroup.job.path).st_ino != self.counts.inode:
            self._close()
        if self.counts is None:
            self.counts = oomcounts.open_counts(self.cgroup.main)
            self.ledger.restart(self.counts.at_opening)
        return self.ledger.observe(self.counts.read(), now)

    def _sample(self, age: float, new_kills: int) -> None:
        used, in_tmpfs = self.cgroup.job.memory_use()
        # The kernel batches these statistics, so that their sum can overshoot the limit.
        used_mb = -(-used // MB)
        self.timeline.add(age, min(used_mb, self.cgroup.limit_mb or used_mb))
        if new_kills:
            self.tmpfs_mb = max(self.tmpfs_mb, in_tmpfs // MB)

    def _largest_vanished(self) -> str:
        """Where a victim's own parent reaps it, the best guess is the largest that has gone.
        It can still be there at the look that counts its kill."""
        found = (procfs.process(pid) for pid in self.cgroup.job.all_pids())
        sizes = {p.pid: (p.resident_pages, p.name) for p in found if p and not p.exiting}
        gone = [size for pid, size in self._sizes.items() if pid not in sizes]
        self._sizes = sizes
        return max(gone, default=(0, ""))[1]
