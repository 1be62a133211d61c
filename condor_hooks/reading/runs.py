"""A job's runs, and whether the verdict in its ad describes the last of them."""

from __future__ import annotations

import calendar
import re
import time
from dataclasses import dataclass
from enum import Enum

from condor_hooks.condor import vacates
from condor_hooks.display.wording import utc_stamp
from condor_hooks.protocol import attributes, carrier
from condor_hooks.protocol.runs import class_without_verdict
from condor_hooks.reading import endings
from condor_hooks.reading.jobad import JobAd, Status
from condor_hooks.verdict import history
from condor_hooks.verdict.conditions import IDLE, Condition
from condor_hooks.verdict.words import ExitClass

_CRON_SCHEDULE = ("CronMinute", "CronHour", "CronDayOfMonth", "CronMonth", "CronDayOfWeek")
ATTRIBUTES = (
    *endings.ATTRIBUTES,
    "ClusterId", "ProcId", "Owner", "User", "JobStatus", "JobUniverse", "Cmd", carrier.CMD,
    "RemoteHost", "LastRemoteHost", "JobCurrentStartDate", "JobCurrentStartExecutingDate",
    "CompletionDate", "LastVacateTime", "EnteredCurrentStatus", "CondorHooksTrial",
    "NumJobStarts", "NumShadowExceptions", "NumVacatesByReason", "NumHoldsByReason",
    *_CRON_SCHEDULE,
    attributes.CLASS, attributes.RUN, attributes.SUPERVISED_RUN, attributes.GUARDED_RUN,
    attributes.HISTORY, attributes.EARLIER_STARTS, attributes.EARLIER_VACATES,
    *(name for names in attributes.OF_CONDITIONS.values() for name in names),
)  # fmt: skip

# A job that has started this often is taken to be going round in circles.
MANY_STARTS = 5
# This constraint finds the running jobs that have news.
IS_IN_TROUBLE = " || ".join(
    [f"{since} > 0" for since, _ in attributes.OF_CONDITIONS.values()]
    + [f"{attributes.LOST_COUNT} > 0", f"{attributes.OOM_KILLS} > 0"]
)

ENDED_BY_ITSELF = (ExitClass.EXITED, ExitClass.STRAY_PROCESSES)

_START_REPORTS = (attributes.SUPERVISED_RUN, attributes.GUARDED_RUN)
_CLASSES = {name.value: name for name in ExitClass}
_STAMP = re.compile(
    r"(2[01]\d\d)-(0[1-9]|1[0-2])-([0-2]\d|3[01])T([01]\d|2[0-3]):([0-5]\d):([0-5]\d)Z", re.A
)


class Standing(str, Enum):
    """How much is known about the last run."""

    JUDGED = "judged"
    RUNNING = "running"
    # A supervisor began the run and gave no verdict.
    LOST = "lost"
    # A supervisor began the run, and HTCondor records that it ended the run itself.
    STOPPED = "stopped"
    # A supervisor began the run, and a hold dropped the update that carried its verdict.
    DROPPED = "dropped"
    UNSUPERVISED = "unsupervised"
    NEVER_RAN = "never ran"


@dataclass(frozen=True)
class EarlierRun:
    """An entry of ChirpExitHistory."""

    exit_class: str
    node: str
    started: int


class Runs:
    """An ad keeps its attributes from run to run, so each counts only if it names the last run."""

    def __init__(self, job: JobAd) -> None:
        self._job = job
        self.started = job.time("JobCurrentStartDate")
        self.ending = endings.ending_of(job)
        self.earlier: list[EarlierRun] = []
        node = self._read_history()
        self.node = node or job.node
        is_judged = self.is_named_by(attributes.RUN)
        self.has_stale_verdict = not is_judged and job.time(attributes.RUN) is not None
        self.is_supervised = is_judged or bool(node) or any(map(self.is_named_by, _START_REPORTS))
        # The class is that of the last run, if that run was supervised and has ended.
        self.standing, self.exit_class = self._standing(is_judged)
        # HTCondor leaves an exit code of 0 in the ad of a job that it has killed.
        was_stopped = self.exit_class == ExitClass.EVICTED and job.status != Status.COMPLETED
        if was_stopped and self.ending.exit_code == 0:
            self.ending = endings.ending_of(job, was_stopped=True)

    def _read_history(self) -> str:
        """Collects the earlier runs, and returns the node of the last run's own entry."""
        entries = self._job.text(attributes.HISTORY)
        if not entries:
            return ""
        last_stamp = utc_stamp(self.started) if self.started else ""
        last_node = ""
        for name, node, stamp in history.parse(entries):
            if stamp == last_stamp:
                last_node = node
            elif fields := _STAMP.fullmatch(stamp):
                started = calendar.timegm(tuple(map(int, fields.groups())))
                self.earlier.append(
                    EarlierRun(_CLASSES.get(name, ExitClass.UNKNOWN), node, started)
                )
        return last_node

    def is_named_by(self, attribute: str) -> bool:
        """Tells whether an attribute such as ChirpExitRun has the last run's start."""
        return self.started is not None and self._job.time(attribute) == self.started

    def _standing(self, is_judged: bool) -> tuple[Standing, str | None]:
        job = self._job
        if is_judged:
            return Standing.JUDGED, _CLASSES.get(job.text(attributes.CLASS), ExitClass.UNKNOWN)
        if job.is_running:
            return Standing.RUNNING, None
        if not self.is_supervised:
            has_run = self.started or self.earlier or job.is_listed
            return Standing.UNSUPERVISED if has_run else Standing.NEVER_RAN, None
        if (exit_class := class_without_verdict(job)) is not ExitClass.UNKNOWN:
            return Standing.STOPPED, exit_class
        # A memory hold without a verdict means that the kernel killed the supervisor too.
        if self.ending.hold and not self.ending.hold.is_for_an_oom:
            return Standing.DROPPED, None
        return Standing.LOST, ExitClass.UNKNOWN

    @property
    def is_current(self) -> bool:
        """Tells whether the supervisor's figures in the ad are those of the last run."""
        return self.is_supervised and not self.has_stale_verdict

    @property
    def conditions(self) -> dict[str, Condition]:
        """Those that the last run is in, or ended in."""
        job, found = self._job, {}
        for kind, (since, detail) in attributes.OF_CONDITIONS.items():
            if self.started and (began := job.time(since) or 0) >= self.started:
                until = time.time() if job.is_running else job.ended or began
                found[kind] = Condition(kind, began, max(began, until), job.text(detail))
        if self.exit_class in ENDED_BY_ITSELF:
            found.pop(IDLE, None)  # Release 0.4.0 kept it for a job that had paused and gone on.
        return found

    @property
    def needless_starts(self) -> int:
        """Gives the number of starts that did not follow a checkpoint, or 0 if they are few."""
        job = self._job
        counted = (job.integer("NumJobStarts") or 0, job.integer("NumShadowExceptions") or 0)
        starts = max(*counted, len(self.earlier) + 1)
        if starts < MANY_STARTS or any(field in job for field in _CRON_SCHEDULE):
            return 0  # A cron schedule starts its job again and again.
        starts -= vacates.checkpoint_count(job)
        return starts if starts >= MANY_STARTS else 0

    def seconds(self, ended: int | None) -> int | None:
        """Gives the last run's length, without the transfer of its input."""
        if not self.started or not ended:
            return None
        began = max(self.started, self._job.time("JobCurrentStartExecutingDate") or 0)
        return ended - began if ended >= began else None
