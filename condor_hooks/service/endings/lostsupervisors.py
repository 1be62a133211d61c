"""The verdict on a job whose supervisor was killed with it."""

from __future__ import annotations

import json
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from condor_hooks.agreements import attributes, requests
from condor_hooks.condor.ads import Ad, format_ad
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.kernel import procfs
from condor_hooks.service.endings import starterport
from condor_hooks.service.endings.exitgate import ExitGate, News
from condor_hooks.service.endings.outcomes import Outcomes
from condor_hooks.service.endings.reports import Reports
from condor_hooks.service.slots.jobs import JobRecord, JobStore
from condor_hooks.verdict.decide import Verdict, decide
from condor_hooks.verdict.history import History
from condor_hooks.verdict.observations import (
    Observations,
    Policy,
    ServiceReport,
    Slot,
    StarterReport,
)
from condor_hooks.verdict.words import ExitClass, OomPolicy

FORMAT = 1
_MOST_REMEMBERED = 1000
_LATEST_RUN = 2**34  # A job can send any number, and a larger one would be no date.
_MOST_AT_ONCE = 64  # One `pkill` can end every job on the node.

log = logging.getLogger(__name__)


class RecentRuns:
    """ChirpExitHistory entries that we gave, for each job's next run on this node.

    Where the schedd shares our condor_master, a restart ends the shadow before it can hear of them.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._entries: dict[str, str] = dict(json.loads(path.read_text())["runs"])
        except (OSError, ValueError, KeyError, TypeError):
            self._entries = {}  # as after a boot

    def get(self, uid: int, job_name: str) -> str:
        return self._entries.get(f"{uid} {job_name}", "")

    def put(self, uid: int, job_name: str, entry: str) -> None:
        self._entries[f"{uid} {job_name}"] = entry
        self._entries = dict(list(self._entries.items())[-_MOST_REMEMBERED:])
        draft = self._path.with_suffix(".new")
        try:
            with open(os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "w") as file:
                json.dump({"format": FORMAT, "runs": self._entries}, file)
            draft.replace(self._path)
        except OSError as error:
            log.warning("a restart would forget how a run ended: %s", error)


@dataclass
class _Watched:
    job: JobRecord  # as it was then
    introduction: Ad  # the supervisor's "started" request
    has_verdict: bool = False


def _job_name(introduction: Ad) -> str:
    return introduction.text("Job")[:200]


def verdict_on(introduction: Ad, report: ServiceReport) -> Verdict | None:
    """None if the kernel's records do not tell an eviction from a kill."""
    run = introduction.integer("Run") or 0
    if not 0 < run < _LATEST_RUN:
        return None
    slot = Slot(introduction.integer("Memory"), introduction.integer("LimitMB"))
    continues = introduction.text("OomPolicy") == OomPolicy.CONTINUE
    verdict = decide(
        Observations(service=report, starter=StarterReport(signal.SIGKILL.value), slot=slot),
        Policy(OomPolicy.CONTINUE if continues else OomPolicy.HOLD),
        History.read(introduction.text("History"), introduction.text("Machine"), run),
    )
    return None if verdict.exit_class is ExitClass.UNKNOWN else verdict


class LostSupervisors:
    def __init__(
        self, gate: ExitGate, jobs: JobStore, reports: Reports, outcomes: Outcomes, state: Path
    ) -> None:
        self._outcomes = outcomes
        self._gate = gate
        self._jobs = jobs
        self._reports = reports
        self._recent = RecentRuns(state / "recent-runs.json")
        self._watched: dict[int, _Watched] = {}  # by the supervisor's idle thread
        self._publishing: set[int] = set()
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)
        self.blind_spots: list[str] = []

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    @property
    def may_owe_verdicts(self) -> bool:
        return bool(self._watched or self._publishing)

    def watch(self, job: JobRecord, introduction: Ad) -> str:
        """Returns our history entry for the job's last run, or ""."""
        threads = procfs.threads(job.supervisor[0])  # in the order of their birth
        is_new = all(watched.job.supervisor != job.supervisor for watched in self._watched.values())
        if is_new and introduction.flag("HasIdleThread") and len(threads) > 1:
            self._watched[threads[1]] = _Watched(job, introduction)
            self._gate.watch(threads[1])
        return self._recent.get(job.uid, _job_name(introduction))

    def note_verdict(self, job: JobRecord) -> None:
        """The supervisor has given its own, which knows more than ours would."""
        for watched in self._watched.values():
            watched.has_verdict |= watched.job.supervisor == job.supervisor

    def on_news_from_gate(self) -> None:
        for news, thread in self._gate.news():
            watched = self._watched.pop(thread, None)
            # The latest attempt counts, since a job can make its own supervisor untraceable.
            has_failed = news is News.UNTRACEABLE
            self.blind_spots = ["the node service cannot trace supervisors"] * has_failed
            if news is News.KILLED and not (watched and self._judge(thread, watched)):
                self._gate.release(thread)

    def _judge(self, thread: int, watched: _Watched) -> bool:
        """Returns whether a verdict is on its way, after which the gate will be released."""
        job, introduction = self._jobs.of_starter(watched.job.starter), watched.introduction
        if watched.has_verdict or job is None:
            return False
        verdict = verdict_on(introduction, self._reports.on(job, signal.SIGKILL))
        if verdict is None:
            return False
        self._recent.put(job.uid, _job_name(introduction), verdict.history.rpartition("; ")[2])
        summary = requests.summary(verdict, _job_name(introduction), introduction.text("User"))
        self._outcomes.note(job, Ad(format_ad(summary)), is_final=True)
        self._publishing.add(thread)
        self._threads.submit(self._publish, thread, watched, verdict)
        return True

    def _publish(self, thread: int, watched: _Watched, verdict: Verdict) -> None:
        told = watched.introduction
        try:
            chirp = starterport.chirp_of(watched.job.starter, told)
            run = told.integer("Run") or 0
            attributes.publish_for_lost_supervisor(chirp, verdict, run, told.flag("CanUpdateNow"))
            self._outcomes.sickness.wait_for_answer(watched.job.starter)
        except (ChirpError, OSError) as error:
            log.warning("%s in %s: %s", verdict.exit_class, watched.job.slot_name, error)
        finally:
            self._gate.release(thread)
            self._publishing.discard(thread)
