"""A cluster's jobs, gathered into groups that one command can fix."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from condor_hooks.reporting import jobad
from condor_hooks.reporting.explanation import Explanation
from condor_hooks.reporting.fixes import fix_for
from condor_hooks.verdict.words import ExitClass

_LISTED_IDS = 4


def _stretches(numbers: Iterable[int]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for number in sorted(numbers):
        if found and found[-1][1] == number - 1:
            found[-1] = (found[-1][0], number)
        else:
            found.append((number, number))
    return found


class Group:
    def __init__(self, members: Sequence[Explanation], schedd: Sequence[str]) -> None:
        self.members = members
        self.example = members[0]
        self._cluster = self.example.job.cluster
        self._stretches = _stretches(member.job.proc for member in members)
        self.fix = fix_for(self.example, schedd, self._selector())

    def _selector(self) -> list[str]:
        """By number: a constraint on the class could catch a job that was not shown."""
        if len(self.members) <= _LISTED_IDS:
            return [member.job.id for member in self.members]
        tests = [f"ProcId >= {a} && ProcId <= {b}" for a, b in self._stretches if b - a > 2]
        rest = [str(n) for a, b in self._stretches if b - a <= 2 for n in range(a, b + 1)]
        if rest:
            tests.append(f"member(ProcId, {{{','.join(rest)}}})")
        return ["-constraint", f"ClusterId == {self._cluster} && ({' || '.join(tests)})"]

    @property
    def ids(self) -> str:
        """Such as "12.0-7, 12.9"."""
        shown = [
            f"{self._cluster}.{first}" + (f"-{last}" if last > first else "")
            for first, last in self._stretches[:_LISTED_IDS]
        ]
        return ", ".join(shown) + (", ..." if self._stretches[_LISTED_IDS:] else "")

    @property
    def needs_attention(self) -> bool:
        about = self.example
        is_under_way = about.exit_class is None and about.job.status in (jobad.IDLE, jobad.RUNNING)
        return not about.has_succeeded and not is_under_way


def _likeness(about: Explanation) -> Hashable:
    job = about.job
    sizes = None
    if about.exit_class == ExitClass.OUT_OF_MEMORY or about.is_held_for_memory_by_htcondor:
        sizes = (about.memory.suggested_mb, about.requested_mb, job.integer("MemoryProvisioned"))
    hold = job.integer("HoldReasonCode") if job.status == jobad.HELD else None
    return about.headline, job.status, about.exit_code, hold, about.is_held_falsely, sizes


def group_alike(explanations: Iterable[Explanation], schedd: Sequence[str] = ()) -> list[Group]:
    """Those that need attention come first, the largest first."""
    alike: dict[Hashable, list[Explanation]] = {}
    for about in explanations:
        alike.setdefault(_likeness(about), []).append(about)
    groups = [Group(members, schedd) for members in alike.values()]
    return sorted(groups, key=lambda group: (not group.needs_attention, -len(group.members)))
