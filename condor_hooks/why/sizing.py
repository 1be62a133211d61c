"""What jobs like these should request, from what these used."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from condor_hooks.reading.holdkinds import HoldKind
from condor_hooks.reading.usage import Amount
from condor_hooks.verdict import rules
from condor_hooks.verdict.findings import crowds
from condor_hooks.why.explanation import Explanation

_FEWEST_JOBS = 2
_MARGIN = 1.2
# A job that keeps its cores busy shows a little more than their number.
_SPARE_CORE = 0.25
# Without request_disk, a job asks for no more than its input.
_SPARE_KB = 64 << 10


def _with_a_margin(used: float, smallest_step: int) -> int:
    wanted = math.ceil(used * _MARGIN)
    step = max(smallest_step, 1 << max(0, wanted.bit_length() - 4))
    return max(1, -(-wanted // step)) * step


class Resource(NamedTuple):
    # This is the field of `Use`.
    name: str
    kind: HoldKind
    enough_for: Callable[[float], int]
    line: Callable[[int], str]
    slack: float = 0


RESOURCES = (
    Resource(
        "memory_mb",
        HoldKind.MEMORY,
        lambda mb: _with_a_margin(mb, 32),
        lambda mb: f"request_memory = {mb}MB",
    ),
    Resource(
        "cpus",
        HoldKind.CPUS,
        lambda cores: max(1, math.ceil(cores - _SPARE_CORE)),
        lambda cores: f"request_cpus = {cores}",
        _SPARE_CORE,
    ),
    Resource(
        "disk_kb",
        HoldKind.DISK,
        lambda kb: _with_a_margin(kb, 1024),
        lambda kb: f"request_disk = {-(-kb // 1024)}MB",
    ),
)


@dataclass(frozen=True)
class Spread:
    requested: int | None
    least: float | None
    median: float | None
    most: float | None
    measured: int
    ran_out: int
    # Enough of the jobs have run to their end, and for long enough, to show that less would do.
    may_shrink: bool
    suggested: int


@dataclass(frozen=True)
class Sizing:
    # This is the submit file, the program or the DAG node, where one is known.
    name: str
    jobs: int
    spreads: dict[str, Spread]
    fitted: int
    ran_out: int

    @property
    def lines(self) -> list[str]:
        return [r.line(self.spreads[r.name].suggested) for r in RESOURCES if r.name in self.spreads]


def _ran_for_long(about: Explanation) -> bool:
    return (about.seconds or 0) >= rules.SAMPLED_ENOUGH_S


def _amount(about: Explanation, resource: Resource) -> Amount:
    amount: Amount = getattr(about.use, resource.name)
    # The clock's whole seconds and the start-up distort the average of a short run.
    is_distorted = resource.kind == HoldKind.CPUS and not _ran_for_long(about)
    return amount._replace(used=None) if is_distorted else amount


def _spread(jobs: Sequence[Explanation], resource: Resource) -> Spread | None:
    amounts = [(about, _amount(about, resource)) for about in jobs]
    used = [amount.used for _, amount in amounts if amount.used is not None]
    short = [amount for about, amount in amounts if about.ran_out_of == resource.kind]
    requested = max((amount.requested or 0 for _, amount in amounts), default=0)
    # A run that was cut short shows only the least that the job needs.
    whole = sum(
        about.has_succeeded and _ran_for_long(about) and amount.used is not None
        for about, amount in amounts
    )
    may_shrink = whole >= max(_FEWEST_JOBS, len(jobs) / 2)
    needs = [2 * (amount.reserved or 0) for amount in short]
    needs += [resource.enough_for(max(used)) if used else 0, 0 if may_shrink else requested]
    if not max(needs):
        return None
    low, middle, high = (f(used) if used else None for f in (min, statistics.median, max))
    return Spread(
        requested or None, low, middle, high, len(used), len(short), may_shrink, max(needs)
    )


def _sizing(name: str, jobs: Sequence[Explanation]) -> Sizing:
    spreads = {r.name: spread for r in RESOURCES if (spread := _spread(jobs, r))}

    def would_fit(about: Explanation) -> bool:
        used = [(_amount(about, r).used, r) for r in RESOURCES if r.name in spreads]
        fits = [n <= spreads[r.name].suggested + r.slack for n, r in used if n is not None]
        return bool(fits) and all(fits) and not about.ran_out_of

    ran_out = sum(bool(about.ran_out_of) for about in jobs)
    return Sizing(name, len(jobs), spreads, sum(map(would_fit, jobs)), ran_out)


def _is_telling(jobs: Sequence[Explanation]) -> bool:
    return len(jobs) >= _FEWEST_JOBS and any(a.has_succeeded or a.ran_out_of for a in jobs)


def _name(about: Explanation, submit_files: Mapping[str, str]) -> str:
    node = about.job.text("DAGNodeName")
    return submit_files.get(node) or about.job.text("JobSubmitFile") or about.program or node


def sizings(jobs: Iterable[Explanation], submit_files: Mapping[str, str]) -> list[Sizing]:
    """Gives one for each kind of job, the commonest first. `submit_files` is by DAG node."""
    named = [
        (_name(about, submit_files), about)
        for about in jobs
        if not about.job.is_dagman and not about.was_skipped
    ]
    uses = Counter(name for name, _ in named)
    kinds: dict[tuple[str, str, str], list[Explanation]] = {}
    for name, about in named:
        # A script that makes a submit file for each job numbers them.
        kind = name if uses[name] > 1 else re.sub(r"\d+", "*", name)
        kinds.setdefault((kind, about.job.command, about.job.owner), []).append(about)
    found = [_sizing(key[0], alike) for key, alike in kinds.items() if _is_telling(alike)]
    known = [sizing for sizing in found if sizing.fitted + sizing.ran_out >= _FEWEST_JOBS]
    return sorted((sizing for sizing in known if sizing.spreads), key=lambda sizing: -sizing.jobs)


def misfits(about: Explanation) -> list[str]:
    """Tells which of one job's requests for cores and disk is far from its use."""
    _, cores, disk = RESOURCES
    (_, cpus, busy), (_, kb, used_kb) = _amount(about, cores), _amount(about, disk)
    if about.job.is_running:
        busy = about.use.cpus.used
    told = []
    if crowds(about.busy_threads, cpus) or (cpus and (busy or 0) > cpus * _MARGIN + _SPARE_CORE):
        line = cores.line(max(about.busy_threads or 0, cores.enough_for(busy or 0)))
        told.append(f"It crowds its cores: ask for `{line}`, or have it start fewer threads.")
    elif cpus and busy is not None and about.has_succeeded and 2 * cores.enough_for(busy) <= cpus:
        line = cores.line(cores.enough_for(busy))
        told.append(f"On average it left most of its cores idle: `{line}` may do.")
    if kb and used_kb and used_kb > kb + _SPARE_KB:
        told.append(f"It outgrew its disk: ask for `{disk.line(disk.enough_for(used_kb))}`.")
    return told
