"""Finds the jobs that `why` was asked about."""

from __future__ import annotations

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from condor_hooks.display.wording import counted
from condor_hooks.errors import UserError
from condor_hooks.protocol import attributes
from condor_hooks.reading.files import Files
from condor_hooks.reading.grouping import grouped
from condor_hooks.reading.jobad import JobAd, owned_by
from condor_hooks.reading.jobid import JobId
from condor_hooks.reading.runs import IS_IN_TROUBLE, MANY_STARTS
from condor_hooks.reading.sources import local_history
from condor_hooks.why.explanation import ATTRIBUTES, Explanation

if TYPE_CHECKING:
    from condor_hooks.reading.schedd import Schedd

# `retry` gives a job that it queues the ID of the first job in its line.
RETRY_OF = "CondorHooksRetryOf"
# `why` keeps each job in memory, at about 3 kB.
MOST_JOBS_OF_A_FILE = 50_000

_TROUBLED_IN_THE_QUEUE = (
    f"JobStatus == 5 || {IS_IN_TROUBLE}"
    f" || NumJobStarts >= {MANY_STARTS} || NumShadowExceptions >= {MANY_STARTS}"
)
_TROUBLED_AT_ITS_END = (
    f"JobStatus == 3 || ExitCode =!= 0 || ExitBySignal =?= true || {attributes.LOST_COUNT} > 0"
    f' || ({attributes.CLASS} ?: "Exited") != "Exited"'
)
_IS_A_RETRY = f"isString({RETRY_OF})"
_FIRST_CLUSTER = f'int(split({RETRY_OF}, ".")[0])'


def first_id(job: JobAd) -> str:
    return job.text(RETRY_OF) or job.id


def _latest_of_each_line(jobs: Iterable[Explanation]) -> list[Explanation]:
    """A line has one owner, so that nobody can hide another's job by naming it."""
    lines = grouped(jobs, lambda about: (about.job.owner, first_id(about.job))).values()
    for *earlier, latest in lines:
        latest.earlier_jobs = tuple(earlier)
    return [line[-1] for line in lines]


def _is_wanted(about: Explanation, wanted: Callable[[JobAd], bool]) -> bool:
    return any(wanted(each.job) for each in (*about.earlier_jobs, about))


def explained(ads: Iterable[JobAd], jobs_by_file: Counter[str] | None = None) -> list[Explanation]:
    """Of a job's ads, the one that tells of the latest event is the job, and the rest are runs.
    A job that `retry` queued stands for those that it replaces."""
    explanations = []
    for _, alike in sorted(grouped(ads, lambda ad: ad.numbers).items()):
        job = max(reversed(alike), key=_recency)
        epochs = [ad for ad in alike if ad.is_epoch and ad.global_id == job.global_id]
        is_alone = jobs_by_file is not None and jobs_by_file[job.origin] == 1
        explanations.append(Explanation(job, epochs, is_alone))
    return _latest_of_each_line(explanations)


def _recency(ad: JobAd) -> tuple[bool, bool, int]:
    """A job's own ad knows more than its log does, and both know more than an epoch ad."""
    return not ad.is_epoch, "Iwd" in ad, ad.time("EnteredCurrentStatus") or 0


def _count_hidden(ads: Iterable[JobAd]) -> int:
    """A log does not record the GlobalJobId exactly, so its jobs are compared only with each
    other."""
    with_one_id = grouped(ads, lambda ad: (ad.id, "Iwd" in ad)).values()
    return sum(len({ad.global_id for ad in alike}) - 1 for alike in with_one_id)


def in_files(
    files: Files, fits: Callable[[JobAd], bool], most: int | None = None
) -> list[Explanation]:
    found = []
    jobs_by_file: Counter[str] = Counter()
    for ad in files.all_jobs(ATTRIBUTES):
        jobs_by_file[ad.origin] += not ad.is_epoch
        if fits(ad):
            # Most names and values recur from job to job, so one copy of each will do.
            ad.expressions = {sys.intern(k): sys.intern(v) for k, v in ad.expressions.items()}
            found.append(ad)
        if most and len(found) > most:
            raise UserError(
                f"{files.title} has more than {most:,} jobs; name a job or a cluster, add --since, "
                "or use `condor-hooks report`"
            )
    if hidden := _count_hidden(found):
        files.notes.append(f"Left out {counted(hidden, 'job')} whose ID a later job also has.")
    return explained(found, jobs_by_file)


def _by_id_in_files(files: Files, wanted: JobId) -> tuple[list[Explanation], list[Explanation]]:
    """Takes a DAG's nodes in the same pass, since a pipe can be read only once."""

    def is_a_node(ad: JobAd) -> bool:
        return ad.integer("DAGManJobId") == wanted.cluster

    found = in_files(files, lambda ad: wanted.matches(ad) or is_a_node(ad) or RETRY_OF in ad)
    jobs = [about for about in found if _is_wanted(about, wanted.matches)]
    return jobs, [about for about in found if is_a_node(about.job)]


def _ask_schedd(schedd: Schedd, constraint: str, is_one_job: bool) -> list[Explanation]:
    # The queue comes first, so that a job that leaves it meanwhile is still found.
    ads = list(schedd.queue(constraint, ATTRIBUTES))
    if len(ads) == 1 and ads[0].is_running and ads[0].node:
        schedd.refresh(ads[0])
    if not (is_one_job and ads):
        ads += schedd.recent_history(constraint, ATTRIBUTES, 1 if is_one_job else -1)
    return explained(ads)


def in_clusters(
    schedd: Schedd, clusters: Iterable[int], wanted: Callable[[JobAd], bool]
) -> list[Explanation]:
    """Gives the wanted jobs of these clusters, each followed to the latest job in its line."""
    asked = set(clusters)
    listed = f"{{{','.join(map(str, sorted(asked)))}}}"
    constraint = f"member(ClusterId, {listed}) || member({_FIRST_CLUSTER}, {listed})"
    found = _ask_schedd(schedd, constraint, is_one_job=False)
    jobs = [about for about in found if _is_wanted(about, wanted)]
    firsts = (first_id(about.job).partition(".")[0] for about in jobs)
    missing = {int(first) for first in firsts if first.isdecimal()} - asked
    return in_clusters(schedd, asked | missing, wanted) if missing else jobs


def _by_id_in_the_schedd(schedd: Schedd, wanted: JobId) -> list[Explanation]:
    if wanted.proc is not None:
        # The history's search ends at its first match, so a job without retries is found quickly.
        is_its_retry = f'{RETRY_OF} =?= "{wanted.cluster}.{wanted.proc}"'
        jobs = _ask_schedd(schedd, f"{wanted.constraint} || {is_its_retry}", is_one_job=True)
        if not any(RETRY_OF in about.job for about in jobs):
            return jobs
    return in_clusters(schedd, [wanted.cluster], wanted.matches)


def by_id(source: Files | Schedd, wanted: JobId) -> tuple[list[Explanation], list[Explanation]]:
    """Gives the jobs with that ID and, if it is DAGMan's, the jobs of the DAG's nodes."""
    if isinstance(source, Files):
        jobs, nodes = _by_id_in_files(source, wanted)
        if not jobs:
            raise UserError(f"there is no {wanted} in {source.title}")
        return jobs, nodes
    jobs, nodes = _by_id_in_the_schedd(source, wanted), []
    if jobs and jobs[0].job.is_dagman:
        nodes = _ask_schedd(source, f"DAGManJobId == {wanted.cluster}", is_one_job=False)
    if not jobs and (files := local_history(source)):
        jobs, nodes = _by_id_in_files(files, wanted)
    if not jobs:
        raise UserError(
            f"{source.title} has no {wanted} in its queue or recent history; "
            "try another schedd with -name, or a saved history with --file"
        )
    return jobs, nodes


def by_batch(source: Files | Schedd, name: str) -> list[Explanation]:
    if isinstance(source, Files):
        jobs = in_files(source, lambda ad: ad.text("JobBatchName") == name, MOST_JOBS_OF_A_FILE)
    else:
        # JSON escapes a string as the ClassAd parser needs it.
        constraint = f"JobBatchName =?= {json.dumps(name, ensure_ascii=False)}"
        jobs = _ask_schedd(source, constraint, is_one_job=False)
    if not (jobs := [about for about in jobs if not about.job.is_a_trial]):
        raise UserError(f"{source.title} has no job with the batch name '{name}'")
    return jobs


def troubled(schedd: Schedd, user: str, since: int) -> list[Explanation]:
    """Gives a user's held and stalled jobs, and those that have failed lately and have
    not been mended by a retry."""
    mine = owned_by(user)
    failed = f"EnteredCurrentStatus >= {since} && ({_TROUBLED_AT_ITS_END} || {_IS_A_RETRY})"
    # A spooled job stays in the queue after its end, as does one with leave_in_queue.
    queued = f"{_TROUBLED_IN_THE_QUEUE} || {_IS_A_RETRY} || (JobStatus == 4 && {failed})"
    ads = list(schedd.queue(f"{mine} && ({queued})", ATTRIBUTES))
    ads += schedd.recent_history(f"{mine} && {failed}", ATTRIBUTES, since=since)
    found = explained(ad for ad in ads if not ad.is_a_trial)
    return [about for about in found if about.needs_attention and not _was_dismissed(about)]


def _was_dismissed(about: Explanation) -> bool:
    """Someone who removes a job that is not in trouble needs no explanation of that."""
    was_in_trouble = about.conditions or about.lost or about.died_at_its_memory_limit
    return about.ending.is_a_removal_by_hand and not was_in_trouble
