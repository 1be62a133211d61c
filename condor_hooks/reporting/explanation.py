"""What happened to one job, in plain words, and the evidence for it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from condor_hooks.reporting import jobad, runs
from condor_hooks.reporting.jobad import JobAd
from condor_hooks.reporting.runs import Runs
from condor_hooks.reporting.wording import counted
from condor_hooks.verdict import rules, timeline
from condor_hooks.verdict.signalnames import signal_name
from condor_hooks.verdict.words import ExitClass

ATTRIBUTES = (
    *runs.ATTRIBUTES,
    "Cmd", "Iwd", "Err", "UserLog", "JobSubmitFile", "DAGNodeName", "NumJobStarts",
    "ExitCode", "ExitSignal", "ExitBySignal", "RemoveReason", "VacateReason",
    "HoldReason", "HoldReasonCode", "HoldReasonSubCode",
    "RequestMemory", "MemoryProvisioned", "MemoryUsage", "ResidentSetSize", "ImageSize",
    "ChirpExitReason", "ChirpExitVerified", "ChirpExitAction", "ChirpIsolation",
    "ChirpMemoryLimitMB", "ChirpMemoryPeakMB", "ChirpMemorySuggestedMB", "ChirpMemoryTimeline",
    "ChirpOomKills", "ChirpOomVictim", "ChirpKillSignal", "ChirpKilledBy", "ChirpEscapedCount",
    "ChirpStrayCount", "ChirpStrays", "ChirpUnkillableCount", "ChirpUnkillable",
    "ChirpSupervisorError",
)  # fmt: skip

_HTCONDOR_RESOURCE_HOLD = 34
_MEMORY_SUBCODES = (None, 0, rules.MEMORY_HOLD_SUBCODE)
_SIGKILL = 9

_CLASS_HEADLINES = {
    ExitClass.OUT_OF_MEMORY: "ran out of the memory that it asked for",
    ExitClass.NODE_OUT_OF_MEMORY: "was killed because its node ran short of memory",
    ExitClass.EVICTED: "was stopped by HTCondor",
    ExitClass.EXTERNAL_KILL: "was killed from outside",
    ExitClass.CRASHED: "crashed",
    ExitClass.STRAY_PROCESSES: "exited and left processes running",
    ExitClass.EXITED: "exited by itself",
    ExitClass.START_FAILED: "could not be started",
    ExitClass.UNKNOWN: "was turned away by its node",
}
_STANDING_HEADLINES = {
    runs.RUNNING: "is still running",
    runs.LOST: "lost its supervisor, so there is no verdict",
    runs.STOPPED: _CLASS_HEADLINES[ExitClass.EVICTED],
    runs.UNSUPERVISED: "has no verdict for its last run",
    runs.NEVER_RAN: "has not run",
}


@dataclass(frozen=True)
class Memory:
    limit_mb: int | None = None
    peak_mb: int | None = None
    suggested_mb: int | None = None
    span_s: int = 0
    points_mb: tuple[int, ...] = ()


class Explanation:
    def __init__(self, job: JobAd) -> None:
        self.job = job
        self.runs = Runs(job)
        self.is_judged = self.runs.standing == runs.JUDGED
        self.exit_class = self.runs.exit_class
        self.is_verified = self.is_judged and job.flag("ChirpExitVerified")
        self.status = jobad.STATUS_NAMES.get(job.status, "in an unknown state")
        self.requested_mb = job.computed("RequestMemory")
        self.memory = self._memory()

    def _memory(self) -> Memory:
        job = self.job
        # Beside an old ChirpExitRun the figures are the old run's, even if a new one has begun.
        if not self.runs.is_supervised or self.runs.has_stale_verdict:
            return Memory()
        span, points = timeline.parse(job.text("ChirpMemoryTimeline"))
        return Memory(
            job.integer("ChirpMemoryLimitMB"),
            job.integer("ChirpMemoryPeakMB"),
            job.integer("ChirpMemorySuggestedMB") if self.is_judged else None,
            span,
            tuple(points[: timeline.MAX_POINTS]),
        )

    @property
    def program(self) -> str:
        return os.path.basename(self.job.text("Cmd"))

    @property
    def exit_code(self) -> int | None:
        """HTCondor's record, which in a job that has not completed may be an earlier run's."""
        job = self.job
        is_current = job.status == jobad.COMPLETED and not job.flag("ExitBySignal")
        return job.integer("ExitCode") if is_current else None

    @property
    def has_succeeded(self) -> bool:
        return self.exit_code == 0 and self.exit_class in (ExitClass.EXITED, None)

    @property
    def is_held_for_memory_by_htcondor(self) -> bool:
        job = self.job
        return (
            job.status == jobad.HELD
            and job.integer("HoldReasonCode") == _HTCONDOR_RESOURCE_HOLD
            and job.integer("HoldReasonSubCode") in _MEMORY_SUBCODES
        )

    @property
    def is_held_falsely(self) -> bool:
        """The same test as the submit node's automatic release."""
        was_guarded = self.runs.started and self.job.time("ChirpGuardedRun") == self.runs.started
        is_innocent = bool(was_guarded) and self.exit_class != ExitClass.OUT_OF_MEMORY
        return self.is_held_for_memory_by_htcondor and is_innocent

    @property
    def headline(self) -> str:
        """It follows "Job 12.0"."""
        if self.exit_class == ExitClass.EXITED and self.exit_code is not None:
            return f"failed with exit code {self.exit_code}" if self.exit_code else "succeeded"
        if self.is_judged and self.exit_class:
            return _CLASS_HEADLINES[self.exit_class]
        return _STANDING_HEADLINES[self.runs.standing]

    @property
    def account(self) -> list[str]:
        """What happened, and what cannot be known."""
        told = {
            runs.JUDGED: self._judged,
            runs.RUNNING: self._running,
            runs.LOST: self._lost,
            runs.STOPPED: self._stopped,
            runs.UNSUPERVISED: self._unsupervised,
            runs.NEVER_RAN: self._never_ran,
        }[self.runs.standing]()
        if self.is_held_falsely:
            told.append(
                "HTCondor held it for memory, but the supervisor guarded its limit and did not "
                "see it reached: the shortage was the node's or a parent cgroup's."
            )
        if self.runs.has_stale_verdict:
            stale = self.job.text("ChirpExitClass") or ExitClass.UNKNOWN
            told.append(f"The verdict in its ad ({stale}) is from an earlier run, not this one.")
        return told

    def _judged(self) -> list[str]:
        job = self.job
        told = [job.text("ChirpExitReason") or "The verdict gives no reason."]
        if self.exit_code == 128 + _SIGKILL and self.exit_class == ExitClass.EXITED:
            told.append(
                "Code 137 often means that a child process got SIGKILL."
                + (" It was not for memory." if job.integer("ChirpOomKills") == 0 else "")
            )
        if job.is_running:
            told.append("HTCondor has yet to end this run.")
        return told

    def _running(self) -> list[str]:
        if self.runs.is_supervised:
            return ["It is supervised, and gets its verdict when it ends."]
        return [
            "No supervisor has reported on this run. The first report can take some minutes to "
            "reach the queue; or the node runs jobs without condor-hooks."
        ]

    def _lost(self) -> list[str]:
        return [
            "A supervisor began this run, and its verdict never arrived. That happens when the "
            "node goes down or out of reach, when the supervisor is killed together with the job, "
            "or when a hold or an eviction drops the last update.",
            "Known: what it reported before that, and what HTCondor recorded. "
            "Not known: what ended the job, and its memory use after the last report.",
        ]

    def _stopped(self) -> list[str]:
        return [
            "HTCondor records that it ended this run itself. The supervisor gave no verdict, as "
            "after a hard kill, or a checkpoint that the job was meant to go on from."
        ]

    def _unsupervised(self) -> list[str]:
        return [
            "No supervisor reported on this run: it ran without condor-hooks, "
            "or ended before the first report reached the queue.",
            "Known: what HTCondor recorded. Not known: who sent a signal, whether a memory kill "
            "was for the job's limit or the node's shortage, and whether it left processes behind.",
        ]

    def _never_ran(self) -> list[str]:
        return ["It has not started on any node, so there is nothing to judge."]

    @property
    def evidence(self) -> dict[str, str]:
        facts = {
            **(self._verdict_evidence() if self.is_judged else {}),
            **self._memory_evidence(),
            **self._htcondor_evidence(),
        }
        if self.runs.is_supervised:
            facts["Isolation"] = self.job.text("ChirpIsolation")
            facts["Supervisor error"] = self.job.text("ChirpSupervisorError")
        return {label: fact for label, fact in facts.items() if fact}

    def _verdict_evidence(self) -> dict[str, str]:
        job = self.job
        proof = "verified" if self.is_verified else "inferred, not proven"
        facts = {"Verdict": f"{self.exit_class}, {proof}"}
        kills, victim = job.integer("ChirpOomKills"), job.text("ChirpOomVictim")
        if kills:
            facts["OOM kills"] = f"{kills}, first {victim}" if victim else str(kills)
        else:
            facts["OOM kills"] = "none" if kills == 0 else "not known"
        if number := job.integer("ChirpKillSignal"):
            facts["Signal"] = signal_name(number)
        facts["Killed by"] = job.text("ChirpKilledBy")
        for label, count, names in (
            ("Left running", "ChirpStrayCount", "ChirpStrays"),
            ("Survived SIGKILL", "ChirpUnkillableCount", "ChirpUnkillable"),
            ("Left the cgroup", "ChirpEscapedCount", ""),
        ):
            if number := job.integer(count):
                facts[label] = ": ".join(
                    filter(None, [counted(number, "process"), job.text(names)])
                )
        return facts

    def _memory_evidence(self) -> dict[str, str]:
        memory = self.memory
        peak = "peak" if self.is_judged else "peak last reported"
        figures = {peak: memory.peak_mb, "limit": memory.limit_mb, "request": self.requested_mb}
        if memory.peak_mb is None and self.runs.started:
            figures["HTCondor's polled usage"] = self.job.computed("MemoryUsage")
        known = (f"{name} {size} MB" for name, size in figures.items() if size is not None)
        return {"Memory": ", ".join(known)}

    def _htcondor_evidence(self) -> dict[str, str]:
        job = self.job
        facts = {}
        if self.exit_code is not None:
            facts["Exit code"] = str(self.exit_code)
        elif job.status == jobad.COMPLETED and not self.is_judged:
            number = job.integer("ExitSignal")
            facts["Signal"] = signal_name(number) if number else ""
        if job.status == jobad.HELD:
            code, subcode = job.integer("HoldReasonCode"), job.integer("HoldReasonSubCode")
            reason, ours = job.text("HoldReason"), job.text("ChirpExitReason")
            if self.is_judged and ours and ours in reason:
                reason = "for this verdict"
            facts["Hold"] = f"{reason} (code {code or 0}/{subcode or 0})".lstrip()
        elif job.status == jobad.REMOVED:
            facts["Removed"] = job.text("RemoveReason")
        elif job.status == jobad.IDLE and self.exit_class in (
            ExitClass.EVICTED,
            ExitClass.UNKNOWN,
            None,
        ):
            facts["Vacated"] = job.text("VacateReason")
        return facts
