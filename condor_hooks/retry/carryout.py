"""Carries out a plan, in an order that lets a later `retry` go on from any interruption."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from condor_hooks.condor.ads import unparse
from condor_hooks.reading.eventlog import RETRY_NOTE
from condor_hooks.reading.grouping import grouped
from condor_hooks.reading.streams import STREAMS, stream_file
from condor_hooks.retry.description import WholeAd, describe
from condor_hooks.retry.plan import Action, Step
from condor_hooks.retry.queue import Queue
from condor_hooks.retry.survey import Plan
from condor_hooks.why.lookup import RETRY_OF, first_id

# condor_submit searches its macros one by one, so its time grows with the square of the jobs.
_JOBS_IN_A_CLUSTER = 1000
# These say what a job runs. A site's transform that wraps the program, or adds to the arguments or
# the environment, has already done so in the ad that is copied.
_WORK = ("Cmd", "TransferExecutable", "Args", "Arguments", "Env", "Environment", "TransferInput")
# The schedd counts the hold with which a job is submitted, and a job's policy may act on the count.
_NEVER_HELD = {"NumHolds": "undefined", "NumHoldsByReason": "undefined"}

JobNumbers = tuple[int, int]


@dataclass
class Done:
    """Both are by the ID of the job that had failed."""

    new_ids: dict[str, JobNumbers] = field(default_factory=dict)
    kept_files: dict[str, list[str]] = field(default_factory=dict)


def _keep(ad: WholeAd, path: str) -> str:
    """Copies the file, since `why` must still find it if `retry` is interrupted."""
    kept = f"{path}.{ad.id}.run{ad.integer('NumJobStarts') or 1}"
    if not os.path.exists(kept):
        shutil.copy2(path, f"{kept}.part")
        os.replace(f"{kept}.part", kept)
    return kept


def _keep_streams(step: Step, ad: WholeAd) -> list[str]:
    paths = dict.fromkeys(stream_file(ad, name) for name in STREAMS if name not in step.edits)
    return [_keep(ad, path) for path in paths if os.path.isfile(path) and os.path.getsize(path)]


def _successor(step: Step, ad: WholeAd) -> dict[str, str]:
    first = first_id(step.job)
    # The submit event has the note, so that an event log can be followed too.
    marks = {RETRY_OF: unparse(first), "SubmitEventNotes": unparse(RETRY_NOTE + first)}
    return {**ad.as_submitted(), **step.edits, **marks}


def _release(queue: Queue, edits: Mapping[JobNumbers, Mapping[str, str]]) -> None:
    for shared, jobs in grouped(edits, lambda job: tuple(edits[job].items())).items():
        queue.release(jobs, dict(shared))


def _finish(queue: Queue, originals: Mapping[JobNumbers, WholeAd | None]) -> None:
    """The schedd has transformed these new jobs a second time, which is why they are on hold."""
    queued = queue.whole_ads(list(originals))

    def undoing(job: JobNumbers) -> dict[str, str]:
        old, new = originals[job], queued.get(f"{job[0]}.{job[1]}")
        if not old or not new:
            return {}
        wanted = {name: old.with_its_numbers(name) for name in _WORK}
        return {name: value for name, value in wanted.items() if value != new.expression(name)}

    _release(queue, {job: _NEVER_HELD | undoing(job) for job in originals})


def _original(step: Step, ads: Mapping[str, WholeAd]) -> WholeAd | None:
    earlier = step.about.earlier_jobs
    return ads.get(earlier[-1].job.id) if earlier else None


def _clusters(steps: Sequence[Step]) -> Iterable[Sequence[Step]]:
    """The jobs of two clusters stay apart, since some attributes cannot differ within one."""
    in_order = sorted(steps, key=lambda step: step.job.numbers)
    for some in grouped(in_order, lambda step: step.job.cluster).values():
        for start in range(0, len(some), _JOBS_IN_A_CLUSTER):
            yield some[start : start + _JOBS_IN_A_CLUSTER]


def carry_out(plan: Plan, queue: Queue) -> Done:
    ads, done = plan.ads, Done()
    steps = {action: [step for step in plan.steps if step.action is action] for action in Action}
    for step in (*steps[Action.RELEASE], *steps[Action.QUEUE]):
        done.kept_files[step.job.id] = _keep_streams(step, ads[step.job.id])
    _release(queue, {step.job.numbers: step.edits for step in steps[Action.RELEASE]})
    _finish(queue, {step.job.numbers: _original(step, ads) for step in steps[Action.FINISH]})
    for some in _clusters(steps[Action.QUEUE]):
        old = [ads[step.job.id] for step in some]
        cluster = queue.submit(describe(list(map(_successor, some, old))))
        done.new_ids.update((ad.id, (cluster, proc)) for proc, ad in enumerate(old))
        _finish(queue, {(cluster, proc): ad for proc, ad in enumerate(old)})
    return done
