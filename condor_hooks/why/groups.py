"""Jobs gathered into groups that one command can fix."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby

from condor_hooks.reading.holds import HoldKind
from condor_hooks.verdict.words import ExitClass
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.fixes import fix_for

_LISTED_IDS = 4


def _stretches(ids: Iterable[tuple[int, int]]) -> list[tuple[int, int, int]]:
    """Each stretch is a cluster, with the first and the last of some consecutive procs."""
    found: list[tuple[int, int, int]] = []
    for cluster, proc in sorted(set(ids)):
        if found and (found[-1][0], found[-1][2]) == (cluster, proc - 1):
            found[-1] = (cluster, found[-1][1], proc)
        else:
            found.append((cluster, proc, proc))
    return found


def _constraint(cluster: int, stretches: Sequence[tuple[int, int, int]]) -> str:
    tests = [f"ProcId >= {a} && ProcId <= {b}" for _, a, b in stretches if b - a > 2]
    rest = [str(n) for _, a, b in stretches if b - a <= 2 for n in range(a, b + 1)]
    if rest:
        tests.append(f"member(ProcId, {{{','.join(rest)}}})")
    return f"ClusterId == {cluster} && ({' || '.join(tests)})"


class Group:
    def __init__(self, members: Sequence[Explanation], schedd: Sequence[str]) -> None:
        self.members = members
        self.example = members[0]
        self._stretches = _stretches((member.job.cluster, member.job.proc) for member in members)
        self.fix = fix_for(self.example, schedd, self._selector())

    def _selector(self) -> list[str]:
        """Selects by number, since a constraint on the class could catch a job not shown."""
        if len(self.members) <= _LISTED_IDS or self._has_a_cluster_for_each_job():
            return [member.job.id for member in self.members]
        clusters = groupby(self._stretches, key=lambda stretch: stretch[0])
        return ["-constraint", " || ".join(_constraint(c, list(some)) for c, some in clusters)]

    def _has_a_cluster_for_each_job(self) -> bool:
        return len({cluster for cluster, _, _ in self._stretches}) == len(self.members)

    @property
    def ids(self) -> str:
        """Gives a short list such as "12.0-7, 12.9"."""
        shown = [
            f"{cluster}.{first}" + (f"-{last}" if last > first else "")
            for cluster, first, last in self._stretches[:_LISTED_IDS]
        ]
        return ", ".join(shown) + (", ..." if self._stretches[_LISTED_IDS:] else "")

    @property
    def needs_attention(self) -> bool:
        return self.example.needs_attention


def _likeness(about: Explanation) -> Hashable:
    job, hold = about.job, about.hold
    sizes: Hashable = None
    if about.exit_class == ExitClass.OUT_OF_MEMORY or about.is_held_for_memory or about.cause:
        sizes = (about.memory.suggested_mb, about.requested_mb, job.integer("MemoryProvisioned"))
    if hold and hold.kind in (HoldKind.DISK, HoldKind.RUN_TIME):
        limits = ("RequestDisk", "AllowedExecuteDuration", "AllowedJobDuration")
        sizes = tuple(map(job.expression, limits))
    hint = about.stderr and about.stderr.hint
    files = (job.text("Cmd"), job.text("JobSubmitFile")) if about.needs_attention else None
    ending = (about.exit_class, about.cause, about.exit_code, about.ending.signal)
    is_retried = about.is_retried_with_more_memory or bool(about.coming_retry_mb)
    held = (hold and hold.code, about.is_held_falsely, is_retried)
    return about.headline, job.status, ending, held, sizes, hint, files


def group_alike(explanations: Iterable[Explanation], schedd: Sequence[str] = ()) -> list[Group]:
    """Those that need attention come first, and among them the largest."""
    alike: dict[Hashable, list[Explanation]] = {}
    for about in explanations:
        alike.setdefault(_likeness(about), []).append(about)
    groups = [Group(members, schedd) for members in alike.values()]
    return sorted(groups, key=lambda group: (not group.needs_attention, -len(group.members)))
