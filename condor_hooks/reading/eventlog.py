"""Turns a job event log into the ads that a history would hold for the same jobs."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from enum import IntEnum
from typing import Any

from condor_hooks.reading.bindings import errors_of
from condor_hooks.reading.expressions import check_terms
from condor_hooks.reading.jobad import JobAd, Status
from condor_hooks.reading.limits import DEEPEST_NESTING, Damage

Event = Mapping[str, Any]


class _Type(IntEnum):
    SUBMIT = 0
    EXECUTE = 1
    EVICTED = 4
    TERMINATED = 5
    IMAGE_SIZE = 6
    SHADOW_EXCEPTION = 7
    GENERIC = 8
    ABORTED = 9
    HELD = 12
    RELEASED = 13
    POST_SCRIPT = 16
    REMOTE_ERROR = 21
    RECONNECT_FAILED = 24
    ATTRIBUTE_UPDATE = 33
    FILE_TRANSFER = 40


# A job's own ad has no such attribute. It carries the result of the node's POST script.
POST_SCRIPT_FAILURE = "DAGPostScriptFailure"

_INPUT_STARTED, _OUTPUT_STARTED = 2, 5
_SHADOW_EXCEPTION_CODE, _RECONNECT_FAILED_CODE = 1002, 1008
_LONGEST_GENERIC_TEXT = 1023
_RUN_MARKERS = ("chirpexitrun", "chirpguardedrun", "chirpsupervisedrun")
_OF_ONE_RUN = (
    *_RUN_MARKERS,
    "ExitCode", "ExitSignal", "ExitBySignal", "ToE", "MemoryUsage", "RemoteHost", "LastVacateTime",
    "VacateReason", "VacateReasonCode", "VacateReasonSubCode",
)  # fmt: skip
_HOLD = ("HoldReason", "HoldReasonCode", "HoldReasonSubCode")
_RESOURCES = {
    "Memory": "MemoryProvisioned", "Cpus": "CpusProvisioned", "Disk": "DiskProvisioned",
    "RequestMemory": "RequestMemory", "RequestCpus": "RequestCpus", "RequestDisk": "RequestDisk",
    "MemoryUsage": "MemoryUsage", "DiskUsage": "DiskUsage",
}  # fmt: skip

_EVENT_START = re.compile(r"^\d{3} \(\d+\.-?\d+\.-?\d+\) ", re.M)
_UPDATE_EVENT = re.compile(
    r"^033( \(.*?\) \S+ \S+ )(?:Setting|Changing) job attribute (\w+) "
    r'(?:from (?:"(?:[^"\\\n]|\\.)*"|.*?) )?to (.*)',
    re.M,
)
_LINE_WITH_AN_EXPRESSION = re.compile(rf"^[ \t]*(?:\w+ = |\[).{{{DEEPEST_NESTING},}}", re.M)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_UPDATE = re.compile(r"(Chirp\w+) = (.*)")
_VERDICT = re.compile(r"condor-hooks: (\w+): (.*)")
_HOST = re.compile(r"alias=([^&>]+)|$")
_ADDRESS = re.compile(r"<\[?([^?>]*?)\]?:\d+[?>]|$")


def _as_generic_event(update: re.Match[str]) -> str:
    """JobEventLog loses the name and the value of most attribute updates, and the verdict is made
    of those. It keeps the text of a generic event whole."""
    return f"008{update[1]}" + f"{update[2]} = {update[3]}"[:_LONGEST_GENERIC_TEXT]


def text_events(chunks: Iterable[str], name: str, damage: Damage) -> Iterator[Event]:
    """JobEventLog reads only plain files, and silently stops at an event that is cut off."""
    import htcondor2  # The other formats do without this import, which takes 100 ms.

    expected = found = 0
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".log") as copy:
        for chunk in chunks:
            for line in _LINE_WITH_AN_EXPRESSION.findall(chunk):
                check_terms(_STRING.sub("text", line), f"an expression in {name}")
            # The library finds the end of an event only if no space follows its three dots.
            chunk = "\n".join(line.rstrip() for line in chunk.split("\n"))
            expected += len(_EVENT_START.findall(chunk))
            copy.write(_UPDATE_EVENT.sub(_as_generic_event, chunk).replace("\0", "?"))
        copy.write("\n")
        copy.flush()
        with htcondor2.JobEventLog(copy.name) as log:
            events = log.events(stop_after=0)
            for _ in range(expected):
                try:
                    event = next(events)
                except StopIteration:
                    break
                except errors_of(htcondor2):
                    continue  # The library goes on at the next event, and the count shows the loss.
                found += 1
                yield event
    if found < expected:
        damage.found(f"{name} is cut off or damaged: {found} of its {expected} events can be read")


def _time(event: Event) -> int | None:
    """JobEvent.timestamp takes a time in UTC for a local one."""
    text = re.sub(r"\.\d+", "", str(event.get("EventTime"))).replace("Z", "+00:00")
    try:
        return int(datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError):
        return None


def _host(address: object) -> str:
    """An address is like <10.0.0.7:9618?alias=node7>."""
    matches = (pattern.search(str(address)) for pattern in (_HOST, _ADDRESS))
    return next((match[1] for match in matches if match and match[1]), "")


class _Job:
    """Applies a job's events to its ad, as the schedd and the shadow would have."""

    def __init__(self, cluster: int, proc: int) -> None:
        self.ad = JobAd({})
        self.ad.set(ClusterId=cluster, ProcId=proc, JobStatus=Status.IDLE.value)
        self.earlier_runs: list[JobAd] = []
        self._last_run: JobAd | None = None
        self._now: int | None = None

    def apply(self, kind: int, event: Event) -> None:
        self._now = _time(event)
        if handler := _HANDLERS.get(kind):
            handler(self, event)

    def _enter(self, status: Status) -> None:
        ad = self.ad
        ad.set(LastJobStatus=ad.status, JobStatus=status.value, EnteredCurrentStatus=self._now)

    def _begin_run(self) -> None:
        ad = self.ad
        if ad.is_running:
            return
        if ad.time("JobCurrentStartDate"):
            run = self._last_run or JobAd(dict(ad.expressions))
            run.is_epoch = True
            self.earlier_runs.append(run)
        self._last_run = None
        ad.drop([*_OF_ONE_RUN, *(name for name in ad.expressions if name.startswith("chirp"))])
        self._enter(Status.RUNNING)
        ad.set(JobCurrentStartDate=self._now)

    def _vacate(self, reason: object = None, code: object = None, subcode: object = None) -> None:
        if self.ad.is_running:
            self._enter(Status.IDLE)
            self.ad.set(LastVacateTime=self._now)
        if reason or code:
            self.ad.set(VacateReason=reason, VacateReasonCode=code, VacateReasonSubCode=subcode)

    def _copy_resources(self, event: Event) -> None:
        self.ad.set(**{name: event[key] for key, name in _RESOURCES.items() if key in event})

    def _copy_exit(self, event: Event) -> None:
        self.ad.set(
            ExitBySignal=not event.get("TerminatedNormally"),
            ExitCode=event.get("ReturnValue"),
            ExitSignal=event.get("TerminatedBySignal"),
            ToE={"How": "OF_ITS_OWN_ACCORD", "When": self._now},
        )

    def submit(self, event: Event) -> None:
        self.ad.set(QDate=self._now, EnteredCurrentStatus=self._now)
        self.ad.set(GlobalJobId=f"{_host(event.get('SubmitHost'))}#{self.ad.id}#{self._now}")
        notes = str(event.get("LogNotes", "")).strip()
        structured = event.get("StructuredNotes")
        if isinstance(structured, Mapping) and "DAGNodeName" in structured:
            self.ad.set(DAGNodeName=structured["DAGNodeName"])
        elif notes.startswith("DAG Node: "):
            self.ad.set(DAGNodeName=notes.removeprefix("DAG Node: "))

    def file_transfer(self, event: Event) -> None:
        if event.get("Type") == _INPUT_STARTED:
            self._begin_run()
            self.ad.set(RemoteHost=_host(event.get("Host")))
        elif event.get("Type") == _OUTPUT_STARTED:
            self.ad.set(JobCurrentStartTransferOutputDate=self._now)

    def execute(self, event: Event) -> None:
        ad = self.ad
        has_executed = (ad.time("JobCurrentStartExecutingDate") or 0) >= (
            ad.time("JobCurrentStartDate") or 1
        )
        if has_executed:
            self._vacate()  # A run can end without an event, as when the schedd is killed.
        self._begin_run()
        slot = str(event.get("SlotName", ""))
        host = slot if "@" in slot else _host(event.get("ExecuteHost"))
        ad.set(JobCurrentStartExecutingDate=self._now, RemoteHost=host)
        if isinstance(properties := event.get("ExecuteProps"), Mapping):
            self._copy_resources(properties)

    def image_size(self, event: Event) -> None:
        self._copy_resources(event)

    def remote_error(self, event: Event) -> None:
        if not self.ad.node:
            self.ad.set(RemoteHost=event.get("ExecuteHost"))

    def evicted(self, event: Event) -> None:
        self._copy_resources(event)
        self._vacate(event.get("Reason"), event.get("ReasonCode"), event.get("ReasonSubCode"))
        if event.get("TerminatedAndRequeued"):
            self._copy_exit(event)

    def shadow_exception(self, event: Event) -> None:
        self._vacate(event.get("Message"), _SHADOW_EXCEPTION_CODE)

    def reconnect_failed(self, event: Event) -> None:
        self._vacate(event.get("Reason"), _RECONNECT_FAILED_CODE)

    def terminated(self, event: Event) -> None:
        self._copy_resources(event)
        self._copy_exit(event)
        self._enter(Status.COMPLETED)
        self.ad.set(CompletionDate=self._now)

    def held(self, event: Event) -> None:
        self._vacate()
        self._enter(Status.HELD)
        self.ad.set(**{name: event.get(name) for name in _HOLD})
        self._last_run = self._last_run or JobAd(dict(self.ad.expressions))

    def _leave_hold(self, status: Status) -> None:
        if self.ad.status == Status.HELD:
            self.ad.set(**{f"Last{name}": self.ad.get(name) for name in _HOLD})
            self.ad.drop(_HOLD)
        self._enter(status)

    def released(self, _event: Event) -> None:
        self._leave_hold(Status.IDLE)

    def aborted(self, event: Event) -> None:
        self._vacate()
        self._leave_hold(Status.REMOVED)
        self.ad.set(RemoveReason=event.get("Reason"))

    def post_script(self, event: Event) -> None:
        failure = f"died of signal {event.get('TerminatedBySignal')}"
        if event.get("TerminatedNormally"):
            code = event.get("ReturnValue")
            failure = f"exited with code {code}" if code else ""
        self.ad.set(**{POST_SCRIPT_FAILURE: failure})
        if "DAGNodeName" in event:
            self.ad.set(DAGNodeName=event["DAGNodeName"])

    def generic(self, event: Event) -> None:
        text = str(event.get("Info", "")).strip()
        if verdict := _VERDICT.fullmatch(text):
            # A DAG's log has this event, and none of the attribute updates.
            self.ad.set(ChirpExitClass=verdict[1], ChirpExitReason=verdict[2])
            self._update("ChirpExitRun", "")
        elif update := _UPDATE.fullmatch(text):
            self._update(update[1], update[2])

    def attribute_update(self, event: Event) -> None:
        if (name := str(event.get("Attribute"))).startswith("Chirp"):
            self._update(name, str(event.get("Value")))

    def _update(self, name: str, expression: str) -> None:
        """The supervisor names a run by the shadow's start, which the log does not record. The log
        shows by its order which run an update belongs to, and it lists the earlier runs itself."""
        started = self.ad.time("JobCurrentStartDate")
        self.ad.set(ChirpSupervisedRun=started)
        if name.lower() in _RUN_MARKERS:
            self.ad.set(**{name: None if expression == "undefined" else started})
        elif name != "ChirpExitHistory":
            self.ad.expressions[name.lower()] = expression


_HANDLERS = {kind.value: getattr(_Job, kind.name.lower()) for kind in _Type}


def job_ads(events: Iterable[Event]) -> Iterator[JobAd]:
    """Yields, for each job, an epoch ad for each earlier run and then the job's own ad."""
    jobs: dict[tuple[int, int], _Job] = {}
    for event in events:
        kind, cluster, proc = (event.get(key) for key in ("EventTypeNumber", "Cluster", "Proc"))
        if not (isinstance(kind, int) and isinstance(cluster, int) and isinstance(proc, int)):
            continue
        # Events that concern a whole cluster, or the log itself, belong to no job.
        if cluster <= 0 or proc < 0 or kind not in _HANDLERS:
            continue
        # A log that outlives its schedd's spool can have two jobs with one ID.
        if kind == _Type.SUBMIT and (cluster, proc) in jobs:
            older = jobs.pop((cluster, proc))
            yield from (*older.earlier_runs, older.ad)
        if (cluster, proc) not in jobs:
            jobs[cluster, proc] = _Job(cluster, proc)
        jobs[cluster, proc].apply(kind, event)
    for job in jobs.values():
        yield from (*job.earlier_runs, job.ad)
