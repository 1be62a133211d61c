"""The verdict on a job whose supervisor was killed with it."""

from __future__ import annotations

import json
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from condor_hooks.condor.ads import Ad, Value, format_ad
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.kernel import procfs
from condor_hooks.service import exitgate, starterport
from condor_hooks.service.exitgate import ExitGate
from condor_hooks.service.jobs import NodeJob
from condor_hooks.service.witness import Witness
from condor_hooks.supervisor import nodelink
from condor_hooks.verdict import rules
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.history import History
from condor_hooks.verdict.verdict import Verdict

FORMAT = 1
_MOST_REMEMBERED = 1000
_LATEST_RUN = 2**34  # A job can send any number, and a larger one would be no date.
_MOST_AT_ONCE = 64  # One `pkill` can end every job on the node.
_UNTRACEABLE = "the node service cannot trace supervisors"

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
    job: NodeJob
    introduction: Ad  # the supervisor's "started" request
    has_verdict: bool = False


def _job_name(introduction: Ad) -> str:
    return introduction.text("Job")[:200]


def verdict_on(introduction: Ad, known: dict[str, Value]) -> Verdict | None:
    """None if the kernel's records do not tell an eviction from a kill."""
    evidence = Evidence(
        supervisor_lost=True,
        signal=int(signal.SIGKILL),
        request_mb=introduction.integer("Memory"),
        limit_mb=introduction.integer("LimitMB"),
        notes=("Its supervisor was killed with it.",),
    )
    nodelink.merge_into(evidence, Ad(format_ad(known)))
    run = introduction.integer("Run") or 0
    if not (evidence.sender or evidence.oom_causes) or not 0 < run < _LATEST_RUN:
        return None
    history = History(introduction.text("History"), introduction.text("Machine"), run)
    return Verdict(evidence, rules.Wishes(), history)


def attributes_of(verdict: Verdict, introduction: Ad) -> dict[str, Value]:
    """The memory figures that we lack stay as the supervisor last published them. Anything else
    that is undefined is sent only where an earlier run can have left a value."""
    ran_before = bool(introduction.text("History"))
    values: dict[str, Value] = {
        name: value
        for name, value in verdict.attributes().items()
        if value is not None or (ran_before and not name.startswith("ChirpMemory"))
    }
    return {**values, "ChirpExitRun": introduction.integer("Run")}


class LostSupervisors:
    def __init__(self, gate: ExitGate, witness: Witness, state: Path) -> None:
        self._gate = gate
        self._witness = witness
        self._recent = RecentRuns(state / "recent-runs.json")
        self._watched: dict[int, _Watched] = {}  # by the supervisor's idle thread
        self._publishing: set[int] = set()
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    @property
    def may_owe_verdicts(self) -> bool:
        return bool(self._watched or self._publishing)

    def watch(self, job: NodeJob, introduction: Ad) -> str:
        """Returns our history entry for the job's last run, or ""."""
        threads = procfs.threads(job.supervisor[0])  # in the order of their birth
        is_new = all(watched.job is not job for watched in self._watched.values())
        if is_new and introduction.flag("HasIdleThread") and len(threads) > 1:
            self._watched[threads[1]] = _Watched(job, introduction)
            self._gate.watch(threads[1])
        return self._recent.get(job.uid, _job_name(introduction))

    def note_verdict(self, job: NodeJob) -> None:
        """The supervisor has given its own, which knows more than ours would."""
        for watched in self._watched.values():
            watched.has_verdict |= watched.job is job

    def on_news_from_gate(self) -> None:
        for word, thread in self._gate.news():
            watched = self._watched.pop(thread, None)
            # The latest attempt counts, since a job can make its own supervisor untraceable.
            others = [gap for gap in self._witness.blind if gap != _UNTRACEABLE]
            self._witness.blind = others + [_UNTRACEABLE] * (word == exitgate.UNTRACEABLE)
            if word == exitgate.KILLED and not (watched and self._judge(thread, watched)):
                self._gate.release(thread)

    def _judge(self, thread: int, watched: _Watched) -> bool:
        """Returns whether a verdict is on its way, after which the gate will be released."""
        if watched.has_verdict:
            return False
        self._witness.catch_up()
        job, introduction = watched.job, watched.introduction
        verdict = verdict_on(introduction, self._witness.testimony(job, signal.SIGKILL))
        if verdict is None:
            return False
        values = attributes_of(verdict, introduction)
        entry = str(values["ChirpExitHistory"]).rpartition("; ")[2]
        self._recent.put(job.uid, _job_name(introduction), entry)
        self._publishing.add(thread)
        self._threads.submit(self._publish, thread, watched, verdict, values)
        return True

    def _publish(
        self, thread: int, watched: _Watched, verdict: Verdict, values: dict[str, Value]
    ) -> None:
        try:
            chirp = starterport.chirp_of(watched.job.starter, watched.introduction)
            chirp.set_delayed(values)
            if watched.introduction.flag("CanUpdateNow"):
                chirp.set_now(values)
                chirp.log_event(verdict.event_text)
        except (ChirpError, OSError) as error:
            log.warning("%s in %s: %s", verdict.exit_class, watched.job.slot_name, error)
        finally:
            self._gate.release(thread)
            self._publishing.discard(thread)
