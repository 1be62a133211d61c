"""What `retry` will do for each job. `why` chooses the remedy, and this module only checks that it
can be carried out without harm."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum

from condor_hooks.condor.ads import unparse
from condor_hooks.protocol import carrier
from condor_hooks.reading.jobad import JobAd
from condor_hooks.reading.slots import Offer
from condor_hooks.reading.streams import STREAMS
from condor_hooks.retry.description import WholeAd
from condor_hooks.retry.neighbours import Neighbours
from condor_hooks.verdict.advice import NEEDS_NO_REPAIR, Advice, Change, Remedy
from condor_hooks.why.advisor import advice_for
from condor_hooks.why.commands import workflow_tool
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.fixes import is_for_retry, why_its_ad_will_not_do
from condor_hooks.why.groups import group_alike
from condor_hooks.why.lookup import RETRY_OF, first_id

_SUBMITTED_ON_HOLD = 15
_SEARCHED_BYTES = 1 << 18
_READS_ITS_AD = re.compile(rb"_CONDOR_JOB_AD|\.job\.ad|get_job_attr")


class Action(str, Enum):
    RELEASE = "release"
    QUEUE = "queue"
    FINISH = "finish"  # An interrupted `retry` has queued the job, and not released it.
    LEAVE = "leave"


@dataclass(frozen=True)
class Step:
    about: Explanation
    action: Action
    trouble: str  # It describes the job's group, as `why` does.
    note: str = ""  # Whole sentences on why the job is left, or is not run quite as advised.
    change: Change | None = None
    avoided_node: str = ""
    edits: Mapping[str, str] = field(default_factory=dict)
    # For a job that is left: whether the advice of `why` is to be shown too.
    follows_why: bool = False

    @property
    def job(self) -> JobAd:
        return self.about.job


def is_unfinished(job: JobAd) -> bool:
    is_new = job.is_held and job.integer("HoldReasonCode") == _SUBMITTED_ON_HOLD
    return is_new and RETRY_OF in job


def _whose_matter(about: Explanation) -> str:
    job = about.job
    if tool := workflow_tool(job):
        return f"It is for {tool} to run it again."
    if dag := job.integer("DAGManJobId"):
        return f"It is a node of a DAG, and `condor-hooks why {dag}` tells how to resume that."
    if about.was_stopped_on_purpose:
        return "Someone stopped it on purpose."
    return why_its_ad_will_not_do(job)


def _reads_its_number(ad: WholeAd) -> bool:
    program = os.path.join(ad.text("Iwd"), ad.text(carrier.CMD) or ad.text("Cmd"))
    text = os.fsencode(ad.text("Arguments") or ad.text("Args"))
    if os.path.isfile(program):
        with suppress(OSError), open(program, "rb") as file:
            text += file.read(_SEARCHED_BYTES)
    return b"procid" in text.lower() and bool(_READS_ITS_AD.search(text))


# Beyond the kinds that `why` knows of, these jobs cannot be queued again from their ads either.
_OBSTACLES: Sequence[tuple[Callable[[WholeAd], bool], str]] = (
    (lambda ad: not os.path.isdir(ad.text("Iwd")), "Its folder is not on this machine."),
    (_reads_its_number, "It seems to read ProcId from its ad, and a new job would have another."),
)


@dataclass(frozen=True)
class Planner:
    user: str
    takes_all: bool
    ads: Mapping[str, WholeAd]
    neighbours: Neighbours
    offers_for: Callable[[WholeAd], Sequence[Offer]]

    def steps(self, jobs: Sequence[Explanation]) -> Iterator[Step]:
        for group in group_alike(jobs):
            # `why` advises one size for the whole group.
            largest = advice_for(group.example).change
            for about in group.members:
                advice = advice_for(about)
                if advice.change and largest and advice.change.attribute == largest.attribute:
                    advice = advice._replace(change=largest)
                yield self._step(Step(about, Action.LEAVE, group.description), advice)

    def _obstacle(self, job: JobAd) -> str:
        if other := self.neighbours.successor(job):
            return f"Cluster {other.cluster} has since taken over its work or its output file."
        if not (ad := self.ads.get(job.id)):
            return "Its ad is no longer in the history."
        found = (reason for applies, reason in _OBSTACLES if job.has_left and applies(ad))
        return next((f"{reason} Submit it again yourself." for reason in found), "")

    def _step(self, left: Step, advice: Advice) -> Step:
        about, job = left.about, left.job
        if job.owner != self.user:
            return replace(left, note=f"It belongs to {job.owner}.")
        if is_unfinished(job):
            return replace(left, action=Action.FINISH, trouble="was queued by an interrupted retry")
        if job.is_dagman or not is_for_retry(about):
            return replace(left, note=_whose_matter(about), follows_why=True)
        if obstacle := self._obstacle(job):
            return replace(left, note=obstacle)
        # A job that exited with 0 has succeeded for HTCondor, whatever it left behind or lost.
        is_forced = self.takes_all and not (job.has_left and about.exit_code == 0)
        if advice.remedy not in NEEDS_NO_REPAIR and not is_forced:
            return replace(left, follows_why=True)
        step = replace(left, action=Action.QUEUE if job.has_left else Action.RELEASE)
        if advice.change:
            step = self._raised(step, advice.change)
        elif advice.remedy is Remedy.ELSEWHERE:
            step = self._elsewhere(step, advice.node)
        return self._with_its_own_files(step) if step.action is Action.QUEUE else step

    def _raised(self, step: Step, change: Change) -> Step:
        job = step.job
        sizes = (offer.sizes.get(change.attribute, 0) for offer in self._offers(job))
        most = max(sizes, default=0)
        provisioned = job.integer(f"{change.attribute.removeprefix('Request')}Provisioned")
        had = provisioned or job.integer(change.attribute) or 0
        # If even the job's last slot is not there, the pool's slots come and go, as pilots do.
        if 0 < most < change.value and most >= had:
            note = f"No slot offers more than {most} {change.unit}."
            if most == had:
                if self.takes_all:
                    return replace(step, note=note)
                note += " It had that much, so make it need less."
                return replace(step, action=Action.LEAVE, note=note)
            step, change = replace(step, note=note), change._replace(value=most)
        name, value = job.edit_for(change.attribute, change.value)
        return replace(step, change=change, edits={name: value})

    def _elsewhere(self, step: Step, node: str) -> Step:
        job = step.job
        if {offer.node.lower() for offer in self._offers(job)} == {node.lower()}:
            return replace(step, note=f"No node but {node} would take it.")
        ad = self.ads[job.id]
        old = ad.with_its_numbers("Requirements") if job.has_left else ad.expression("Requirements")
        edits = {"Requirements": f"({old}) && TARGET.Machine != {unparse(node)}"}
        return replace(step, avoided_node=node, edits=edits)

    def _offers(self, job: JobAd) -> Sequence[Offer]:
        return self.offers_for(self.ads[job.id])

    def _with_its_own_files(self, step: Step) -> Step:
        job = step.job
        ad, ending = self.ads[job.id], f".retry-{first_id(job)}"
        shared = [name for name in STREAMS if self.neighbours.shares(job, ad, name)]
        if not shared:
            return step
        edits = {name: f'{ad.with_its_numbers(name)[:-1]}{ending}"' for name in shared}
        note = "Other jobs have the same stdout or stderr, so its own gets the ending .retry-ID."
        return replace(step, edits={**step.edits, **edits}, note=f"{step.note} {note}".lstrip())
