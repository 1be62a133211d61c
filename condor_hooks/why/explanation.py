"""What is known about one job, and its headline."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType

from condor_hooks.display.wording import duration
from condor_hooks.protocol import attributes
from condor_hooks.reading import gpus, holds, runs, streams, usage
from condor_hooks.reading.advice import Advised, advice_in
from condor_hooks.reading.endings import Outcome
from condor_hooks.reading.gpus import GpuUse, gpu_use
from condor_hooks.reading.holdkinds import (
    LIMITS,
    OUT_OF_RESOURCES,
    POLICIES,
    REFUSED_STARTS,
    HoldKind,
)
from condor_hooks.reading.holds import Hold
from condor_hooks.reading.jobad import STATUS_NAMES, JobAd, Status
from condor_hooks.reading.runs import EarlierRun, Runs, Standing
from condor_hooks.verdict import timeline
from condor_hooks.verdict.conditions import IDLE, STARVED, Condition
from condor_hooks.verdict.hints import Fault
from condor_hooks.verdict.rules import MEMORY_CLASSES
from condor_hooks.verdict.words import Action, ExitClass, NextStep
from condor_hooks.why import commands, holdfacts, record, savedwork
from condor_hooks.why.evictions import Eviction, eviction_of, limit_s
from condor_hooks.why.stderr import Stderr, read_stderr

ATTRIBUTES = (
    *runs.ATTRIBUTES,
    *holdfacts.ATTRIBUTES,
    *usage.ATTRIBUTES,
    *commands.ATTRIBUTES,
    *streams.ATTRIBUTES,
    "GlobalJobId", "UserLog", "JobBatchName", "IsNoopJob", "ImageSize",
    "CondorHooksRetryOf", "QDate", "Args", "Arguments",
    "DAGNodeName", "DAGManJobId", "DAG_NodesFailed", "DAG_NodesFutile",
    "JobMaterializeDigestFile", "TotalSubmitProcs",
    "SUBMIT_Iwd", "InteractiveJob", "DeferralTime",
    "AutoClusterId", "CondorHooksNotCarried", *gpus.ATTRIBUTES,
    "MachineAttrCondorHooksGuardsEveryJob0", *savedwork.ATTRIBUTES, *attributes.TABLE,
)  # fmt: skip

_SIGKILL = 9

CLASS_HEADLINES: dict[str, str] = {
    ExitClass.OUT_OF_MEMORY: "ran out of the memory that it asked for",
    ExitClass.NODE_OUT_OF_MEMORY: "was killed because its node ran short of memory",
    ExitClass.EVICTED: "was stopped by HTCondor",
    ExitClass.EXTERNAL_KILL: "was killed from outside",
    ExitClass.CRASHED: "crashed",
    ExitClass.STRAY_PROCESSES: "exited and left processes running",
    ExitClass.EXITED: "exited",
    ExitClass.START_FAILED: "could not be started",
    ExitClass.UNKNOWN: "was turned away by its node",
}
_STANDING_HEADLINES = {
    Standing.RUNNING: "is still running",
    Standing.LOST: "lost its supervisor, so there is no verdict",
    Standing.STOPPED: CLASS_HEADLINES[ExitClass.EVICTED],
    Standing.UNSUPERVISED: "has no verdict for its last run",
    Standing.NEVER_RAN: "has not run",
}
# A verdict of these classes is itself the reason for a hold of these kinds.
_EXPLAINED_HOLDS = (HoldKind.MEMORY, HoldKind.NODE_POLICY, HoldKind.START, HoldKind.OTHER)
_FAULTS: dict[str | None, Fault] = {
    ExitClass.OUT_OF_MEMORY: Fault.JOB,
    ExitClass.NODE_OUT_OF_MEMORY: Fault.NODE,
}
_BEFORE_THE_PROGRAM = (HoldKind.INPUT, HoldKind.PATH, HoldKind.START)
_VAGUE_STOPS = (*POLICIES, HoldKind.REQUESTED, HoldKind.OTHER)
# With these, a verdict says no more than HTCondor's own record does.
_UNTELLING_CLASSES = (None, ExitClass.EVICTED, ExitClass.UNKNOWN)
# With these, the exit code tells whether the job has done its work.
_PLAIN_CLASSES = (None, *runs.ENDED_BY_ITSELF)
FAILURES = (
    ExitClass.OUT_OF_MEMORY,
    ExitClass.NODE_OUT_OF_MEMORY,
    ExitClass.EXTERNAL_KILL,
    ExitClass.CRASHED,
)


@dataclass(frozen=True)
class Memory:
    limit_mb: int | None = None
    peak_mb: int | None = None
    suggested_mb: int | None = None
    span_s: int = 0
    points_mb: tuple[int, ...] = ()
    stall_percent: int | None = None


class Explanation:
    # `why` keeps 50,000 of these, and a dict of so many names takes 1.5 kB. For the same reason,
    # a property that needs no I/O is worked out anew each time. Only a cached one fills __dict__.
    __slots__ = (
        "__dict__", "_is_alone_in_its_log", "advice", "busy_threads", "cause", "earlier_jobs",
        "ending", "epochs", "exit_class", "hold", "is_judged", "is_verified", "job", "lost",
        "lost_count", "oom_kills", "recorded_runs", "removal", "requested_mb", "runs", "seconds",
        "status",
    )  # fmt: skip

    # For an idle job, why/waiting.py sets these two from the pool's slots. The first has each
    # request that no slot can meet, with what the nearest slot offers.
    too_large: Mapping[str, int] = MappingProxyType({})
    meets_no_requirements = False

    def __init__(
        self, job: JobAd, epochs: Iterable[JobAd] = (), is_alone_in_its_log: bool = False
    ) -> None:
        self.job = job
        # `retry` queued this job in place of these, the oldest of which comes first.
        self.earlier_jobs: Sequence[Explanation] = ()
        self._is_alone_in_its_log = is_alone_in_its_log
        self.runs = Runs(job)
        self.set_epochs(epochs)
        self.seconds = self.runs.seconds(job.ended)
        self.ending = self.runs.ending
        self.hold = self.ending.hold
        self.is_judged = self.runs.standing == Standing.JUDGED
        self.exit_class = self.runs.exit_class
        self.removal = self.ending.removal if self.exit_class in _UNTELLING_CLASSES else None
        self.is_verified = self.is_judged and job.flag(attributes.VERIFIED)
        self.cause = job.text(attributes.CAUSE) if self.is_judged else ""
        if self.cause == IDLE and self.exit_class in runs.ENDED_BY_ITSELF:
            self.cause = ""
        self.status = STATUS_NAMES.get(job.status, "in an unknown state")
        self.requested_mb = usage.requested_mb(job)
        self.lost_count = job.integer(attributes.LOST_COUNT) if self.runs.is_current else None
        self.lost = job.text(attributes.LOST) if self.runs.is_current else ""
        self.oom_kills = job.integer(attributes.OOM_KILLS) if self.runs.is_current else None
        self.busy_threads = job.integer(attributes.BUSY_THREADS) if self.runs.is_current else None
        self.advice = (
            advice_in(job, self.exit_class) if self.is_judged and self.exit_class else Advised()
        )

    def set_epochs(self, epochs: Iterable[JobAd]) -> None:
        self.epochs = tuple(epochs)
        # These are the earlier runs of which an event log or the epoch history has a whole record.
        self.recorded_runs: Sequence[Explanation] = tuple(
            Explanation(run)
            for run in self.epochs
            if run.time("JobCurrentStartDate") not in (None, self.runs.started)
        )

    @property
    def conditions(self) -> dict[str, Condition]:
        return self.runs.conditions

    @property
    def memory(self) -> Memory:
        job = self.job
        # Beside an old ChirpExitRun the figures are the old run's, even if a new one has begun.
        if not self.runs.is_current:
            return Memory()
        span, points = timeline.parse(job.text(attributes.TIMELINE))
        # Earlier releases wrote a peak of 0 for a run that was too short to be sampled.
        peak = job.integer(attributes.MEMORY_PEAK) or None
        is_founded = self.is_judged and (peak or self.exit_class == ExitClass.OUT_OF_MEMORY)
        return Memory(
            job.integer(attributes.MEMORY_LIMIT),
            peak,
            job.integer(attributes.MEMORY_SUGGESTED) if is_founded else None,
            span,
            tuple(points[: timeline.MAX_POINTS]),
            job.integer(attributes.STALL_PERCENT) or None,
        )

    @property
    def exit_code(self) -> int | None:
        return self.ending.exit_code

    @property
    def stop(self) -> Hold | None:
        """The hold, or the policy's removal, that the job has ended in."""
        return self.hold or self.removal

    def is_held_for(self, *kinds: HoldKind) -> bool:
        return self.hold is not None and self.hold.kind in kinds

    @property
    def was_stopped_on_purpose(self) -> bool:
        """Tells whether someone held or removed the job by hand."""
        if self.job.status == Status.REMOVED:
            removal = holds.forced_removal(self.job)
            return removal is None or removal.is_by_hand
        return self.hold is not None and self.hold.is_by_hand

    @property
    def use(self) -> usage.Use:
        return usage.use_of(self.job, self.runs, self.seconds)

    @property
    def arguments(self) -> str:
        return self.job.text("Arguments") or self.job.text("Args")

    @property
    def faulty_file(self) -> str:
        """The file or URL that the job's hold or removal is about."""
        return self.stop.reading.file if self.stop else ""

    @property
    def gpus(self) -> GpuUse | None:
        is_running = self.job.is_running and self.runs.started
        seconds = self.runs.seconds(int(time.time())) if is_running else self.seconds
        return gpu_use(self.job, seconds)

    @property
    def gpus_idle_since(self) -> int | None:
        """Since when the running job has kept a core busy, and has left its GPUs idle."""
        since = self.job.time(attributes.GPU_IDLE_SINCE) or 0
        return since if self.job.is_running and since >= (self.runs.started or since + 1) else None

    @property
    def left_its_gpus_unused(self) -> bool:
        return self.gpus is not None and self.gpus.needed == 0

    @property
    def lost_a_process_at_its_memory_limit(self) -> bool:
        """Tells whether stderr has the traces of a kill, and the figures point to memory."""
        is_possible = self.oom_kills != 0 and self.exit_class in _PLAIN_CLASSES
        if not (is_possible and self.ending.has_failed and self.use.memory_mb.is_at_its_limit):
            return False
        return bool(self.stderr and self.stderr.hint and self.stderr.hint.can_follow_a_kill)

    @property
    def died_at_its_memory_limit(self) -> bool:
        """Applies where nothing else explains a removal or a kill."""
        if self.lost_a_process_at_its_memory_limit:
            return True
        ending = self.ending
        if self.exit_class not in _UNTELLING_CLASSES or self.cause == STARVED:
            return False
        is_killed = _SIGKILL in (ending.signal, ending.signal_behind_a_shell)
        is_stopped = (
            self.stop.kind in _VAGUE_STOPS if self.stop else self.job.status == Status.REMOVED
        )
        return (is_killed or is_stopped) and self.use.memory_mb.is_at_its_limit

    @property
    def ran_out_of(self) -> HoldKind | None:
        is_starved = self.advice.step is NextStep.MORE_MEMORY and not self.has_succeeded
        if (
            self.exit_class == ExitClass.OUT_OF_MEMORY
            or is_starved
            or self.died_at_its_memory_limit
        ):
            return HoldKind.MEMORY
        kind = self.stop.kind if self.stop and not self.is_held_falsely else None
        if kind in LIMITS:
            return kind
        return HoldKind.DISK if self.advice.step is NextStep.MORE_DISK else None

    @property
    def is_the_nodes_fault(self) -> bool:
        """Tells whether the verdict has a cause that lies with the node, such as a failed GPU."""
        is_blamed = bool(self.cause) and self.advice.step is NextStep.TELL_ADMINISTRATOR
        return is_blamed and not self.has_succeeded

    @property
    def fault(self) -> Fault | None:
        if self.exit_class in _FAULTS:
            return _FAULTS[self.exit_class]
        if self.is_held_falsely or self.is_the_nodes_fault:
            return Fault.NODE
        if self.lost_a_process_at_its_memory_limit or self.cause == "gpu-fault":
            return Fault.JOB
        said = self.stop.reading.fault if self.stop and not self.stop.is_for_an_oom else None
        hint = self.stderr and self.stderr.hint
        # A job that a server or a node has failed is then held for the output that it lacks.
        return hint.fault if hint and self.ending.has_failed else said

    @property
    def was_skipped(self) -> bool:
        job = self.job
        return "IsNoopJob" in job and job.status == Status.COMPLETED and not self.runs.started

    @property
    def goes_round_in_circles(self) -> bool:
        """A class such as OutOfMemory says better why the job is to run again."""
        if self.job.has_left or self.job.is_held:
            return False
        is_unexplained = self.exit_class in (*_UNTELLING_CLASSES, *runs.ENDED_BY_ITSELF)
        is_unexplained &= not (self.conditions or self.lost or self.ending.has_failed)
        return is_unexplained and bool(self.runs.needless_starts or self.eviction_limit_s)

    @property
    def never_executed(self) -> bool:
        """Tells whether the last run ended before the job's program had started."""
        ended_by = self.hold or self.ending.vacate
        if self.runs.is_supervised or not ended_by:
            return False
        return ended_by.kind in _BEFORE_THE_PROGRAM or ended_by.code in REFUSED_STARTS

    @property
    def stderr(self) -> Stderr | None:
        has_not_executed = self.is_held_for(*_BEFORE_THE_PROGRAM) or self.never_executed
        if self.has_succeeded or not self.runs.started or self.job.is_running or has_not_executed:
            return None
        return self._stderr_as_read

    @cached_property
    def _stderr_as_read(self) -> Stderr | None:
        return read_stderr(self.job, self._is_alone_in_its_log)

    @property
    def evictions(self) -> list[Eviction]:
        found = (eviction_of(run.job, run.runs) for run in (*self.recorded_runs, self))
        return list(filter(None, found))

    @property
    def eviction_limit_s(self) -> int | None:
        """The time after which the job's runs are evicted, while that still matters."""
        return None if self.job.status == Status.COMPLETED else limit_s(self.evictions)

    @property
    def outlasted_limit_s(self) -> int | None:
        """The same, if it is what keeps the job from finishing."""
        is_stuck = self.is_held_for(HoldKind.RESTARTS) or self.goes_round_in_circles
        return self.eviction_limit_s if is_stuck else None

    @property
    def earlier_runs(self) -> list[tuple[EarlierRun, str]]:
        """Each comes with a label: its class, or else what HTCondor recorded of its ending."""
        found = {run.started: (run, run.exit_class) for run in self.runs.earlier}
        for about in self.recorded_runs:
            started = about.runs.started or 0
            run = EarlierRun(about.exit_class or ExitClass.UNKNOWN, about.runs.node, started)
            if about.is_judged or started not in found:
                headline = about._last_runs_headline + record.error_of_the_node(about.ending)
                found[started] = run, about.exit_class or headline
        return [found[started] for started in sorted(found)]

    @property
    def has_succeeded(self) -> bool:
        is_clean = self.exit_class in _PLAIN_CLASSES and not self.lost
        return self.ending.outcome == Outcome.SUCCEEDED and is_clean

    @property
    def awaits_its_time(self) -> bool:
        """Until then, no slot matches a job with a deferral_time or a cron schedule."""
        due = self.job.time("DeferralTime")
        return "DeferralTime" in self.job and (due is None or due > time.time())

    @property
    def matches_no_slot(self) -> bool:
        return bool(self.too_large or self.meets_no_requirements)

    @property
    def needs_attention(self) -> bool:
        if self.matches_no_slot or self.goes_round_in_circles or self.was_skipped:
            return not self.was_skipped
        if self.job.is_running and not self.is_judged:
            return bool(self.lost or self.oom_kills or self.conditions)
        is_waiting = self.job.status == Status.IDLE and self.exit_class is None
        return not self.has_succeeded and not (is_waiting and not self.ending.has_failed)

    @property
    def ran_until_stopped(self) -> bool:
        """Tells whether HTCondor stopped the last run, and the job can still go on."""
        is_vacated = self.exit_class is None and self.ending.outcome == Outcome.VACATED
        is_stopped = self.exit_class == ExitClass.EVICTED or (is_vacated and self.runs.started)
        return bool(is_stopped) and self.job.status in (Status.IDLE, Status.HELD)

    @property
    def is_held_falsely(self) -> bool:
        """This is the same test as the submit node's automatic release."""
        if not self.hold or (self.hold.kind, self.hold.code) != (HoldKind.MEMORY, OUT_OF_RESOURCES):
            return False
        was_guarded = self.runs.is_named_by(attributes.GUARDED_RUN)
        return was_guarded and self.exit_class != ExitClass.OUT_OF_MEMORY

    @property
    def retry_steps(self) -> list[tuple[int, int]]:
        return holdfacts.retry_steps(self.job, self.epochs)

    @property
    def coming_retry_mb(self) -> int | None:
        """The size with which CONDOR_HOOKS_RETRY_MEMORY_UP_TO is about to run the job again."""
        if self.exit_class != ExitClass.OUT_OF_MEMORY or self.is_held_for(HoldKind.REQUESTED):
            return None
        raised_to = self.job.integer(attributes.RETRY_MEMORY)
        is_overruled = raised_to and (self.requested_mb or 0) < raised_to and self.hold
        if is_overruled and ("CondorHooksFirstRequestMemory" in self.job or self.job.is_carried):
            return None  # by condor_qedit
        is_awaited = self.advice.step is NextStep.AWAIT_RETRY and not self.job.has_left
        return self.advice.mb if is_awaited else None

    @property
    def is_retried_with_more_memory(self) -> bool:
        """Tells whether the schedd has raised the request, or is about to."""
        job = self.job
        if job.status == Status.IDLE and not self.hold:
            # Without retry_request_memory, a run that was vacated for memory would have been held.
            vacate = holds.last_vacate(job)
            return vacate is not None and vacate.is_for_an_oom
        if not job.is_running or not holdfacts.has_memory_retry(job):
            return False
        largest = holdfacts.largest_memory_retry_mb(job)
        has_more = largest is None or largest > (self.requested_mb or 0)
        return has_more and job.text(attributes.ACTION) == Action.HOLD

    @property
    def has_crlf_script(self) -> bool:
        if self.is_judged and self.exit_class == ExitClass.START_FAILED:
            return holdfacts.has_crlf_script(self.job, self.job.text(attributes.REASON))
        reason = self.hold.reason if self.hold and self.hold.kind == HoldKind.START else ""
        return holdfacts.has_crlf_script(self.job, reason)

    @property
    def is_led_by_its_hold(self) -> bool:
        """The latest event leads, unless the hold only acts on the verdict."""
        if not self.hold or self.runs.standing == Standing.LOST:
            return False
        # Without a cgroup, the supervisor has seen less than the starter.
        is_blind = self.exit_class not in MEMORY_CLASSES and self.oom_kills is None
        if not self.is_judged or (is_blind and self.job.is_carried and self.hold.is_for_an_oom):
            return True
        is_policy = self.hold.by_code in (HoldKind.JOB_POLICY, HoldKind.SITE_POLICY)
        if self.exit_class in (ExitClass.OUT_OF_MEMORY, ExitClass.START_FAILED) and is_policy:
            return False
        is_explained = self.exit_class in (*FAILURES, ExitClass.START_FAILED)
        return not (is_explained and self.hold.kind in _EXPLAINED_HOLDS)

    @property
    def headline(self) -> str:
        """The headline follows "Job 12.0"."""
        if self.matches_no_slot:
            return "matches no slot"
        if limit := self.outlasted_limit_s:
            evicted = f"was evicted after {duration(limit)}"
            return f"{evicted}, probably at the site's limit" + ", and then held" * bool(self.hold)
        if self.goes_round_in_circles:
            return "keeps being evicted or restarted"
        if self.has_succeeded and self.gpus and self.left_its_gpus_unused:
            return f"succeeded, but left its GPU{'s' * (self.gpus.requested > 1)} unused"
        return self._last_runs_headline + ", at its memory limit" * self.died_at_its_memory_limit

    @property
    def _last_runs_headline(self) -> str:
        if self.hold and self.is_led_by_its_hold:
            return record.stop_headline(self.job, self.hold)
        if self.removal:
            return record.stop_headline(self.job, self.removal, is_a_hold=False)
        if self.was_skipped:
            return "was skipped by noop_job"
        if self.is_judged and self.exit_class:
            return self._verdict_headline(self.exit_class)
        if self.runs.standing == Standing.RUNNING and self.needs_attention:
            clauses = (record.CONDITIONS[kind].clause for kind in self.conditions)
            return f"is running, but {next(clauses, 'has lost a process')}"
        is_htcondors_alone = self.runs.standing in (Standing.UNSUPERVISED, Standing.NEVER_RAN)
        recorded = record.headline(self.job, self.ending) if is_htcondors_alone else ""
        return recorded or _STANDING_HEADLINES[self.runs.standing]

    def _verdict_headline(self, exit_class: str) -> str:
        code = self.exit_code
        if exit_class == ExitClass.EXTERNAL_KILL and code is not None:
            return f"had a process killed from outside, and exited with code {code}"
        if exit_class not in runs.ENDED_BY_ITSELF or code is None:
            return CLASS_HEADLINES[exit_class]
        strays = ", and left processes running" * (exit_class == ExitClass.STRAY_PROCESSES)
        if self.ending.has_failed:
            return record.exit_clause(self.ending) + strays
        return "exited with code 0, but lost a process" if self.lost else f"succeeded{strays}"
