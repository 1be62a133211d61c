"""ChirpExitHistory: "Class host 2026-01-31T09:30:00Z" for each run, oldest first, joined by "; ".

The time is the run's start. It also names the run, so that a verdict replaces the `Unknown` that
its run began with.
"""

from __future__ import annotations

import time

from condor_hooks.verdict.rules import UNKNOWN

KEPT_RUNS = 10
_HOST_CHARACTERS = 48  # ten entries must fit into one chirp value


def parse(history: str) -> list[tuple[str, str, str]]:
    rows = (entry.split() for entry in history.split(";"))
    return [(row[0], row[1], row[2]) for row in rows if len(row) == 3]


def _stamp(run: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run))


def _joined(entries: list[tuple[str, str, str]]) -> str:
    return "; ".join(" ".join(entry) for entry in entries[-KEPT_RUNS:])


class History:
    def __init__(self, stored: str, host: str, run: int) -> None:
        self._host = "".join(host.replace(";", "").split())[:_HOST_CHARACTERS] or "unknown"
        self._time = _stamp(run)
        self._earlier = [entry for entry in parse(stored) if entry[2] != self._time]

    def __str__(self) -> str:
        """The earlier runs alone."""
        return _joined(self._earlier)

    def correct(self, entries: str) -> None:
        """Take in what is known of earlier runs whose verdicts never reached the job's ad."""
        by_time = {entry[2]: entry for entry in (*self._earlier, *parse(entries))}
        self._earlier = [by_time[at] for at in sorted(by_time) if at != self._time]

    def settle(self, run: int, exit_class: str) -> None:
        """Give a class to an earlier run that has an entry but no verdict."""
        self._earlier = [
            (exit_class if (name, at) == (UNKNOWN, _stamp(run)) else name, host, at)
            for name, host, at in self._earlier
        ]

    def ending_with(self, exit_class: str) -> str:
        return _joined([*self._earlier, (exit_class, self._host, self._time)])

    def in_a_row(self, *classes: str) -> int:
        """How many of the runs just before this one ended in one of these classes."""
        others = (n for n, entry in enumerate(reversed(self._earlier)) if entry[0] not in classes)
        return next(others, len(self._earlier))
