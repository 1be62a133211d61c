"""The rows of a report's tables, and a table that holds a bounded number of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from condor_hooks.report.endedruns import Kind, Symptom
from condor_hooks.verdict.words import ExitClass

_LONGEST_NAME = 100


class RunCounts:
    """The runs of one node, user, day or hour."""

    def __init__(self) -> None:
        self.kinds: defaultdict[Kind, int] = defaultdict(int)
        self.troubles = 0
        self.lost_core_seconds = 0

    @property
    def total(self) -> int:
        return sum(self.kinds.values())

    @property
    def weight(self) -> int:
        return self.troubles

    @property
    def by_class(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for kind, count in self.kinds.items():
            if kind.exit_class:
                counts[kind.exit_class] += count
        return Counter({name: counts[name] for name in ExitClass if counts[name]})

    def by_label(self, only_troubles: bool = False) -> Counter[str]:
        counts: Counter[str] = Counter()
        for kind, count in self.kinds.items():
            if kind.is_trouble or not only_troubles:
                counts[kind.label] += count
        return counts

    def absorb(self, other: RunCounts) -> None:
        for kind, count in other.kinds.items():
            self.kinds[kind] += count
        self.troubles += other.troubles
        self.lost_core_seconds += other.lost_core_seconds


class Cases:
    """The runs that share one fact, such as a hold's reason or a signal."""

    def __init__(self) -> None:
        self.weight = 0
        self.lost_core_seconds = 0
        self.example = ""

    def add(self, job_id: str, core_seconds: int = 0) -> None:
        self.weight += 1
        self.lost_core_seconds += core_seconds
        self.example = self.example or job_id

    def absorb(self, other: Cases) -> None:
        self.weight += other.weight
        self.lost_core_seconds += other.lost_core_seconds


class Node(RunCounts):
    def __init__(self) -> None:
        super().__init__()
        self.runs_by_user: defaultdict[str, int] = defaultdict(int)
        self.symptoms_by_user: dict[Symptom, Counter[str]] = {}
        self.examples: dict[str, str] = {}
        self.unkillable = 0  # This counts the jobs that left such a process.

    @property
    def weight(self) -> int:
        return self.troubles + self.unkillable


class User(RunCounts):
    def __init__(self) -> None:
        super().__init__()
        self.symptoms: Counter[Symptom] = Counter()
        self.examples: dict[str, str] = {}
        self.jobs = 0
        # These jobs reached their memory limit in some run, or were held for memory.
        self.short_jobs = 0
        self.has_unverified_holds = False
        # This much is enough for each of the short jobs that later finished.
        self.needed_mb = 0
        # This is the next size to try for the short jobs that did not finish.
        self.suggested_mb = 0
        # These jobs finished with most of a large limit unused, and `roomy_mb` covers each.
        self.roomy_jobs = 0
        self.roomy_mb = 0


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
