"""ChirpExitHistory: "Class host 2026-01-31T09:30:00Z" for each run, oldest first, joined by "; ".

The time is the run's start. It also identifies the run, so that a verdict replaces the `Unknown`
with which its run began.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from condor_hooks.verdict.words import ExitClass

KEPT_RUNS = 10
_HOST_CHARACTERS = 48  # Ten entries must fit into one chirp value. config.d/execute.conf agrees.

Entry = tuple[str, str, str]  # class, host and start time


def parse(history: str) -> list[Entry]:
    rows = (entry.split() for entry in history.split(";"))
    return [(row[0], row[1], row[2]) for row in rows if len(row) == 3]


def short_host(host: str) -> str:
    return "".join(host.replace(";", "").split())[:_HOST_CHARACTERS] or "unknown"


def _stamp(run: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run))


def _joined(entries: tuple[Entry, ...]) -> str:
    return "; ".join(" ".join(entry) for entry in entries[-KEPT_RUNS:])


class History(NamedTuple):
    """A job's earlier runs, and the host and start time of the current one."""

    earlier: tuple[Entry, ...] = ()
    host: str = "unknown"
    started: str = _stamp(0)

    @classmethod
    def read(cls, stored: str, host: str, run: int) -> History:
        earlier = tuple(entry for entry in parse(stored) if entry[2] != _stamp(run))
        return cls(earlier, short_host(host), _stamp(run))

    def __str__(self) -> str:
        return _joined(self.earlier)

    def with_class(self, run: int, exit_class: ExitClass) -> History:
        """For an earlier run that has no verdict."""
        unjudged = (ExitClass.UNKNOWN, _stamp(run))
        earlier = (
            (exit_class if (name, at) == unjudged else name, host, at)
            for name, host, at in self.earlier
        )
        return self._replace(earlier=tuple(earlier))

    def ending_with(self, exit_class: ExitClass) -> str:
        return _joined((*self.earlier, (exit_class, self.host, self.started)))

    def in_a_row(self, *classes: ExitClass) -> int:
        """How many of the runs just before this one ended in one of these classes."""
        others = (n for n, entry in enumerate(reversed(self.earlier)) if entry[0] not in classes)
        return next(others, len(self.earlier))
