"""Why jobs do not start: no slot is large enough for them, or their factory has paused."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from condor_hooks.display.wording import counted
from condor_hooks.reading import expressions, hold_reasons, slots
from condor_hooks.reading.grouping import grouped
from condor_hooks.reading.jobad import JobAd, Status
from condor_hooks.why.commands import Fix
from condor_hooks.why.explanation import Explanation

if TYPE_CHECKING:
    from condor_hooks.reading.schedd import Schedd

# These are the vanilla, java, parallel and vm universes. The others never match a slot.
_UNIVERSES_WITH_SLOTS = (5, 10, 11, 13)
# Each kind of job costs a query of the schedd and one of the collector.
_MOST_KINDS = 10
_FACTORY_ATTRIBUTES = (
    "ClusterId", "JobMaterializePaused", "JobMaterializePauseReason", "JobMaterializeNextProcId",
    "TotalSubmitProcs",
)  # fmt: skip
_INVALID, _HELD = -1, 1  # values of JobMaterializePaused


class PausedFactory(NamedTuple):
    cluster: int
    account: str
    fix: Fix


def _requests(job: JobAd) -> dict[str, int]:
    names = (f"Request{resource}" for resource in slots.RESOURCES)
    return {name: size for name in names if (size := expressions.size(job, name))}


def compare_with_slots(jobs: Iterable[Explanation], schedd: Schedd) -> None:
    """Sets `too_large` and `meets_no_requirements` of the jobs that are idle."""
    idle = (one for one in jobs if one.job.status == Status.IDLE and not one.awaits_its_time)
    seeking = (about for about in idle if about.job.integer("JobUniverse") in _UNIVERSES_WITH_SLOTS)
    kinds = grouped(seeking, lambda about: (about.job.cluster, about.job.integer("AutoClusterId")))
    for alike in list(kinds.values())[:_MOST_KINDS]:
        whole = schedd.whole_ad(alike[0].job)
        if whole is None or (offers := schedd.offers(whole)) is None:
            continue
        for about in alike:
            about.too_large = slots.too_large(_requests(about.job), offers)
            about.meets_no_requirements = not offers


def _paused(cluster: JobAd, schedd: Sequence[str]) -> PausedFactory:
    made = counted(cluster.integer("JobMaterializeNextProcId") or 0, "job")
    planned = f" of {total:,}" if (total := cluster.integer("TotalSubmitProcs")) else ""
    reason = " ".join(cluster.text("JobMaterializePauseReason").split()).rstrip(".")
    account = f"The factory of cluster {cluster.cluster} has paused after {made}{planned}"
    is_held = cluster.integer("JobMaterializePaused") == _HELD
    if is_held and not hold_reasons.is_a_failed_materialization(reason):
        account += ", because the cluster was held"
        release = shlex.join(["condor_release", *schedd, str(cluster.cluster)])
        fix = Fix("To have it go on, release the cluster with all its held jobs:", release)
    else:
        fix = Fix("It will make no more jobs. Correct the submit file, and submit the other items.")
    return PausedFactory(cluster.cluster, f"{account}: {reason}." if reason else f"{account}.", fix)


def paused_factories(schedd: Schedd, constraint: str) -> list[PausedFactory]:
    return [
        _paused(cluster, schedd.arguments)
        for cluster in schedd.factories(constraint, _FACTORY_ATTRIBUTES)
        if cluster.real("JobMaterializePaused") in (_INVALID, _HELD)
    ]


def abandoned_factory(
    schedd: Schedd, cluster: int, jobs: Sequence[Explanation]
) -> list[PausedFactory]:
    """The schedd deletes a factory that fails while none of its jobs is in the queue."""
    lines = ((*about.earlier_jobs, about) for about in jobs)
    own = [about.job for line in lines for about in line if about.job.cluster == cluster]
    if not own or not all(job.has_left and "JobMaterializeDigestFile" in job for job in own):
        return []
    made, planned = 1 + max(job.proc for job in own), own[0].integer("TotalSubmitProcs") or 0
    if made >= planned or schedd.factories(f"ClusterId == {cluster}", _FACTORY_ATTRIBUTES):
        return []
    account = f"The factory of cluster {cluster} ended after {counted(made, 'job')} of {planned:,}."
    told = (
        "Unless the cluster was removed on purpose, read in its event log why materialization "
        "paused. Correct that, and submit the other items."
    )
    return [PausedFactory(cluster, account, Fix(told))]
