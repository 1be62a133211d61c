"""A finished report: what the terminal, the page and the JSON all show."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from condor_hooks.reporting import runs
from condor_hooks.reporting.killers import Killer
from condor_hooks.reporting.patterns import find_patterns, headline_patterns
from condor_hooks.reporting.tally import TROUBLES, ByClass, Tally
from condor_hooks.reporting.wording import counted, local_time, percent, utc_stamp
from condor_hooks.verdict.signalnames import signal_name
from condor_hooks.verdict.words import ExitClass

_WITHOUT_A_CLASS = {
    runs.UNSUPERVISED: "without a supervisor",
    runs.RUNNING: "still running",
    runs.NEVER_RAN: "never started",
}


@dataclass(frozen=True)
class Section:
    title: str
    headers: tuple[str, ...]
    numeric: tuple[int, ...]  # the columns of figures
    rows: list[tuple[str, ...]]
    footnote: str = ""


def _by_class(row: ByClass) -> dict[str, int]:
    return {name: row.runs[name] for name in tuple(ExitClass) if row.runs[name]}


def _troubles_in_words(row: ByClass) -> str:
    return ", ".join(f"{name} {n:,}" for name, n in row.runs.most_common() if name in TROUBLES)


def _signals(killer: Killer) -> dict[str, int]:
    return {signal_name(number): count for number, count in killer.signals.most_common()}


class Summary:
    def __init__(self, tally: Tally, source: str, notes: Sequence[str], top: int) -> None:
        self.tally = tally
        self.source = source
        self.top = top
        self.total_jobs = sum(tally.standings.values())
        self.total_runs = sum(tally.runs.values())
        self.all_patterns = find_patterns(tally)
        self.patterns = headline_patterns(self.all_patterns)
        self.nodes = tally.nodes.ranked()
        self.users = tally.users.ranked()
        self.killers = tally.killers.ranked()
        self.notes = list(notes)
        for noun, table in (
            ("nodes", tally.nodes),
            ("users", tally.users),
            ("killers", tally.killers),
        ):
            if table.has_overflowed:
                self.notes.append(
                    f"There were too many {noun} to follow each; their figures are lower bounds."
                )

    @property
    def overview(self) -> list[str]:
        tally = self.tally
        span = ""
        if tally.first and tally.last:
            zone = time.strftime("%Z", time.localtime(tally.last))
            span = f", from {local_time(tally.first)} to {local_time(tally.last)} {zone}"
        lines = [f"{counted(self.total_jobs, 'job')} in {self.source}{span}."]
        rest = [
            f"{tally.standings[s]:,} {t}" for s, t in _WITHOUT_A_CLASS.items() if tally.standings[s]
        ]
        if rest:
            lines.append(f"Jobs with no class: {', '.join(rest)}.")
        return lines + self.notes

    @property
    def patterns_footnote(self) -> str:
        if not self.all_patterns:
            return "Nothing stands out."
        hidden = len(self.all_patterns) - len(self.patterns)
        return f"And {hidden:,} more of these kinds, which --json lists." if hidden else ""

    def _more(self, count: int) -> str:
        return f"And {count - self.top:,} more; see --top." if count > self.top else ""

    def _classes_section(self) -> Section:
        tally = self.tally
        rows: list[tuple[str, ...]] = [
            (name, f"{count:,}", percent(count, self.total_runs), f"{tally.jobs[name]:,}")
            for name, count in tally.runs.most_common()
        ]
        return Section(
            "By class", ("Class", "Runs", "Share", "As a job's last run"), (1, 2, 3), rows
        )

    def _troubles_section(self, noun: str, ranked: Sequence[tuple[str, ByClass]]) -> Section:
        troubled = [(name, row) for name, row in ranked if any(row.runs[c] for c in TROUBLES)]
        rows: list[tuple[str, ...]] = []
        for name, row in troubled[: self.top]:
            share = percent(sum(row.runs[c] for c in TROUBLES), row.total)
            rows.append((name, f"{row.total:,}", share, _troubles_in_words(row)))
        headers = (noun.capitalize(), "Runs", "Trouble", "Of which")
        return Section(f"By {noun}", headers, (1, 2), rows, self._more(len(troubled)))

    def _killers_section(self) -> Section:
        rows: list[tuple[str, ...]] = [
            (
                name,
                f"{killer.jobs:,}",
                f"{len(killer.nodes):,}",
                ", ".join(_signals(killer)),
                local_time(killer.last) if killer.last else "",
            )
            for name, killer in self.killers[: self.top]
        ]
        headers = ("Killer", "Jobs", "Nodes", "Signals", "Last seen")
        return Section("By killer", headers, (1, 2), rows, self._more(len(self.killers)))

    @property
    def sections(self) -> dict[str, Section]:
        sections = {
            "class": self._classes_section(),
            "node": self._troubles_section("node", self.nodes),
            "user": self._troubles_section("user", self.users),
            "killer": self._killers_section(),
        }
        return {key: section for key, section in sections.items() if section.rows}

    def as_json(self) -> dict[str, Any]:
        """Whole, whatever `top` is."""
        tally = self.tally
        return {
            "source": self.source,
            "jobs": self.total_jobs,
            "runs": self.total_runs,
            "first": utc_stamp(tally.first) if tally.first else None,
            "last": utc_stamp(tally.last) if tally.last else None,
            "standings": dict(sorted(tally.standings.items())),
            "notes": self.notes,
            "patterns": [asdict(pattern) for pattern in self.all_patterns],
            "classes": {
                c: {"runs": tally.runs[c], "jobs": tally.jobs[c]} for c in tuple(ExitClass)
            },
            "nodes": {name: _by_class(row) for name, row in self.nodes},
            "users": {name: _by_class(row) for name, row in self.users},
            "days": {day: _by_class(row) for day, row in sorted(tally.days.rows.items()) if day},
            "killers": {
                name: {
                    "jobs": killer.jobs,
                    "nodes": sorted(killer.nodes),
                    "signals": _signals(killer),
                    "first": utc_stamp(killer.first) if killer.first else None,
                    "last": utc_stamp(killer.last) if killer.last else None,
                }
                for name, killer in self.killers
            },
        }
