"""Counting a stream of jobs in memory that does not grow with their number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from condor_hooks.reporting import runs
from condor_hooks.reporting.jobad import JobAd
from condor_hooks.reporting.killers import Killer, killer_name
from condor_hooks.reporting.wording import utc_stamp
from condor_hooks.verdict.words import ExitClass

ATTRIBUTES = (
    *runs.ATTRIBUTES,
    "ChirpKilledBy", "ChirpKillSignal", "ChirpUnkillableCount",
    "ChirpMemoryLimitMB", "ChirpMemoryPeakMB", "ChirpMemorySuggestedMB",
)  # fmt: skip

# An eviction is the pool's own decision, and so no trouble.
TROUBLES = tuple(
    name for name in tuple(ExitClass) if name not in (ExitClass.EXITED, ExitClass.EVICTED)
)

_FINISHED = (ExitClass.EXITED, ExitClass.STRAY_PROCESSES)
_LONGEST_NAME = 100
_ROOMY_LIMIT_MB = 2048
_SMALL_SHARE = 0.25


class ByClass:
    """The runs of one node, user or day."""

    __slots__ = ("example", "runs")

    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()
        self.example: dict[str, str] = {}

    def count(self, exit_class: str, job_id: str) -> None:
        self.runs[exit_class] += 1
        if exit_class not in self.example and exit_class in TROUBLES:
            self.example[exit_class] = job_id

    @property
    def total(self) -> int:
        return sum(self.runs.values())

    @property
    def weight(self) -> int:
        return self.total - self.runs[ExitClass.EXITED] - self.runs[ExitClass.EVICTED]

    def absorb(self, other: ByClass) -> None:
        self.runs.update(other.runs)


class Node(ByClass):
    __slots__ = ("unkillable", "unkillable_example")

    def __init__(self) -> None:
        super().__init__()
        self.unkillable = 0  # jobs that left such a process
        self.unkillable_example = ""

    @property
    def weight(self) -> int:
        return super().weight + self.unkillable


class User(ByClass):
    __slots__ = ("jobs", "needed_mb", "roomy_jobs", "roomy_mb", "short_jobs", "suggested_mb")

    def __init__(self) -> None:
        super().__init__()
        self.jobs = 0
        self.short_jobs = 0  # with an OOM of their own in any run
        self.needed_mb = 0  # enough for each of those that later finished
        self.suggested_mb = 0  # the next try for those that did not
        self.roomy_jobs = 0  # finished with most of a large limit unused
        self.roomy_mb = 0  # enough for each of those


class _Row(Protocol):
    @property
    def weight(self) -> int: ...

    def absorb(self: Row, other: Row) -> None: ...


Row = TypeVar("Row", bound=_Row)


class Table(Generic[Row]):
    """Rows by name. In a pool of pilots every job may have a node of its own, so when the table
    is full the half with the least trouble is merged into `others`."""

    def __init__(self, new_row: Callable[[], Row], capacity: int) -> None:
        self._new_row = new_row
        self._capacity = capacity
        self.rows: dict[str, Row] = {}
        self.others = new_row()
        self.has_overflowed = False

    def __getitem__(self, name: str) -> Row:
        name = name[:_LONGEST_NAME]
        row = self.rows.get(name)
        if row is None:
            if len(self.rows) >= self._capacity:
                self._make_room()
            row = self.rows[name] = self._new_row()
        return row

    def _make_room(self) -> None:
        for name, _ in self.ranked()[self._capacity // 2 :]:
            self.others.absorb(self.rows.pop(name))
        self.has_overflowed = True

    def ranked(self) -> list[tuple[str, Row]]:
        return sorted(self.rows.items(), key=lambda item: (-item[1].weight, item[0]))


class Tally:
    def __init__(self, since: int | None = None) -> None:
        self._since = since
        self._since_stamp = utc_stamp(since) if since else ""
        self.standings: Counter[str] = Counter()
        self.jobs: Counter[str] = Counter()  # by the class of the last run
        self.runs: Counter[str] = Counter()
        self.first: int | None = None
        self.last: int | None = None
        self.nodes = Table(Node, 40_000)
        self.users = Table(User, 10_000)
        self.days = Table(ByClass, 4_000)
        self.killers = Table(Killer, 200)

    def add(self, job: JobAd) -> None:
        ended = job.ended
        if self._since and ended and ended < self._since:
            return
        if ended:
            self.first = min(ended, self.first or ended)
            self.last = max(ended, self.last or ended)
        story = runs.Runs(job)
        self.standings[story.standing] += 1
        if story.exit_class:
            self.jobs[story.exit_class] += 1
        # An earlier run's end is not recorded, so its start has to do.
        counted = [run for run in story.earlier if run.stamp >= self._since_stamp]
        counted += story.ended[len(story.earlier) :]
        if not counted:
            return
        job_id, user = job.id, self.users[job.owner]
        user.jobs += 1
        for exit_class, node, stamp in counted:
            self.runs[exit_class] += 1
            user.count(exit_class, job_id)
            self.nodes[node].count(exit_class, job_id)
            self.days[stamp[:10]].count(exit_class, job_id)
        was_short = any(run.exit_class == ExitClass.OUT_OF_MEMORY for run in counted)
        user.short_jobs += was_short
        if story.standing == runs.JUDGED:
            self._add_killer(job, counted[-1], ended)
            self._add_memory(job, counted[-1], user, was_short)
            if job.integer("ChirpUnkillableCount"):
                row = self.nodes[counted[-1].node]
                row.unkillable += 1
                row.unkillable_example = job_id

    def _add_killer(self, job: JobAd, run: runs.Run, ended: int | None) -> None:
        if run.exit_class not in (ExitClass.EXTERNAL_KILL, ExitClass.NODE_OUT_OF_MEMORY):
            return
        sender = job.text("ChirpKilledBy")
        if sender or run.exit_class == ExitClass.EXTERNAL_KILL:
            killer = self.killers[killer_name(sender)]
            killer.add(job.id, run.node, job.integer("ChirpKillSignal"), ended)

    @staticmethod
    def _add_memory(job: JobAd, run: runs.Run, user: User, was_short: bool) -> None:
        suggested = job.integer("ChirpMemorySuggestedMB") or 0
        if run.exit_class == ExitClass.OUT_OF_MEMORY:
            user.suggested_mb = max(user.suggested_mb, suggested)
        elif run.exit_class in _FINISHED and was_short:
            # The limit under which it finished: a sampled peak may have missed the spike.
            user.needed_mb = max(user.needed_mb, job.integer("ChirpMemoryLimitMB") or suggested)
        elif run.exit_class in _FINISHED:
            limit, peak = job.integer("ChirpMemoryLimitMB") or 0, job.integer("ChirpMemoryPeakMB")
            if limit >= _ROOMY_LIMIT_MB and peak is not None and peak < _SMALL_SHARE * limit:
                user.roomy_jobs += 1
                user.roomy_mb = max(user.roomy_mb, suggested)
