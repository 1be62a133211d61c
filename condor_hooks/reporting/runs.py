"""A job's runs, and whether the verdict in its ad describes the last of them."""

from __future__ import annotations

import calendar
import re
from typing import NamedTuple

from condor_hooks.condor import vacates
from condor_hooks.reporting.jobad import JobAd
from condor_hooks.reporting.wording import utc_stamp
from condor_hooks.verdict import history
from condor_hooks.verdict.words import ExitClass

# How much is known about the last run.
JUDGED = "judged"
RUNNING = "running"
LOST = "lost"  # a supervisor began it and gave no verdict
STOPPED = "stopped"  # the same, and HTCondor records that it ended the run itself
UNSUPERVISED = "unsupervised"  # no word from a supervisor
NEVER_RAN = "never ran"

ATTRIBUTES = (
    "ClusterId", "ProcId", "Owner", "User", "JobStatus", "RemoteHost", "LastRemoteHost",
    "JobCurrentStartDate", "CompletionDate", "LastVacateTime", "EnteredCurrentStatus",
    "ChirpExitClass", "ChirpExitRun", "ChirpSupervisedRun", "ChirpGuardedRun", "ChirpExitHistory",
    "VacateReasonCode",
)  # fmt: skip

_STAMP = re.compile(
    r"(2[01]\d\d)-(0[1-9]|1[0-2])-([0-2]\d|3[01])T([01]\d|2[0-3]):([0-5]\d):([0-5]\d)Z", re.A
)


class Run(NamedTuple):
    exit_class: str
    node: str
    stamp: str  # its start

    @property
    def started(self) -> int:
        return calendar.timegm(tuple(map(int, re.findall(r"\d+", self.stamp))))


def _known_class(name: str) -> str:
    return name if name in tuple(ExitClass) else ExitClass.UNKNOWN


class Runs:
    """An ad keeps its attributes from run to run, so each counts only if it names the last."""

    def __init__(self, job: JobAd) -> None:
        self.started = started = job.time("JobCurrentStartDate")
        stamp = utc_stamp(started) if started else ""
        recorded = [
            Run(_known_class(name), node, at)
            for name, node, at in history.parse(job.text("ChirpExitHistory"))
            if _STAMP.fullmatch(at)
        ]
        self.earlier = [run for run in recorded if run.stamp != stamp]
        node = next((run.node for run in recorded if run.stamp == stamp), "")
        judged_run = job.time("ChirpExitRun")
        is_judged = started is not None and judged_run == started
        self.has_stale_verdict = judged_run is not None and not is_judged
        self.is_supervised = (
            is_judged
            or bool(node)
            or (
                started is not None
                and started in (job.time("ChirpSupervisedRun"), job.time("ChirpGuardedRun"))
            )
        )
        self.node = node or job.node

        self.exit_class: str | None = None  # of the last run, if it was supervised and has ended
        if is_judged:
            self.standing, self.exit_class = JUDGED, _known_class(job.text("ChirpExitClass"))
        elif job.is_running:
            self.standing = RUNNING
        elif self.is_supervised and job.integer("VacateReasonCode") in vacates.DELIBERATE:
            self.standing, self.exit_class = STOPPED, ExitClass.EVICTED
        elif self.is_supervised:
            self.standing, self.exit_class = LOST, ExitClass.UNKNOWN
        else:
            self.standing = UNSUPERVISED if started or recorded else NEVER_RAN

        self.ended = list(self.earlier)
        if self.exit_class:
            self.ended.append(Run(self.exit_class, self.node or "unknown", stamp))
