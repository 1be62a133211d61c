"""The next step for a job, and the command that takes it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from condor_hooks.reporting import jobad, runs
from condor_hooks.reporting.explanation import Explanation
from condor_hooks.verdict import rules
from condor_hooks.verdict.words import ExitClass

SUBMIT_FILE_PLACEHOLDER = "SUBMIT_FILE"

_NEARLY_FULL = 0.9
_WORTH_SAVING_MB = 1024


@dataclass(frozen=True)
class Fix:
    advice: str
    command: str | None = None


class _Advisor:
    def __init__(self, about: Explanation, schedd: Sequence[str], jobs: Sequence[str]) -> None:
        self._about = about
        self._job = about.job
        self._schedd = schedd
        self._jobs = jobs
        self._is_held = about.job.status == jobad.HELD
        self._has_left = about.job.status in (jobad.COMPLETED, jobad.REMOVED)

    def _tool(self, name: str, *arguments: str) -> str:
        return shlex.join([name, *self._schedd, *self._jobs, *arguments])

    def _file(self, attribute: str) -> str:
        path = self._job.text(attribute)
        if path in ("", os.devnull):
            return ""
        # The "." keeps a relative name from passing for an option.
        return os.path.join(self._job.text("Iwd") or ".", path)

    def _run_again(self, advice: str, setting: str = "") -> Fix:
        if self._is_held:
            return Fix(f"{advice} release it:", self._tool("condor_release"))
        if not self._has_left:
            return Fix("Nothing: HTCondor will run it again.")
        if node := self._job.text("DAGNodeName"):
            change = f" with `{setting}` in its submit file" if setting else ""
            return Fix(f"{advice} run its DAG again (node {node}){change}.")
        file = self._job.text("JobSubmitFile") or SUBMIT_FILE_PLACEHOLDER
        file = f"./{file}" if file.startswith("-") else file
        words = ["condor_submit", *self._schedd, *(["-append", setting] if setting else []), file]
        return Fix(f"{advice} submit it again:", shlex.join(words))

    def _read(self, attribute: str, advice: str) -> Fix:
        path = self._file(attribute)
        if path:
            return Fix(f"{advice}:", shlex.join(["tail", "-n", "40", path]))
        line = "error = job.err" if attribute == "Err" else "log = job.log"
        return Fix(f"{advice}. This job kept none: add `{line}` to its submit file.")

    def _more_memory(self, had_mb: int | None, wanted_mb: int | None, caveat: str = "") -> Fix:
        if not wanted_mb:
            return self._run_again("Raise its memory request, and")
        if self._has_left:
            advice = f"{caveat}Ask for {wanted_mb} MB and"
            return self._run_again(advice, f"request_memory = {wanted_mb}")
        requested = self._about.requested_mb or 0
        if requested >= wanted_mb or (had_mb and requested > had_mb):
            return self._run_again(f"It already asks for more, {requested} MB, so")
        edit = self._tool("condor_qedit", "RequestMemory", str(wanted_mb))
        if self._is_held:
            release = self._tool("condor_release")
            return Fix(f"{caveat}Ask for {wanted_mb} MB and release it:", f"{edit} && {release}")
        return Fix(f"Ask for {wanted_mb} MB before it runs again:", edit)

    def _out_of_memory(self) -> Fix:
        had = self._job.integer("MemoryProvisioned")
        return self._more_memory(had, self._about.memory.suggested_mb)

    def _node_out_of_memory(self) -> Fix:
        node = self._about.runs.node or "the node"
        return self._run_again(f"It needs no more memory. Tell the administrator of {node}, and")

    def _external_kill(self) -> Fix:
        advice = "Show this to the node's administrator, and"
        if self._has_left:
            advice = "Show this to the node's administrator. To have such a kill requeue the job,"
        return self._run_again(advice, "+RequeueOnExternalKill = true")

    def _evicted(self) -> Fix:
        if self._job.status == jobad.REMOVED:
            return Fix("Nothing, if its removal was meant.")
        if self._has_left:
            return self._read("UserLog", "Read its event log")
        return self._run_again("Once the reason for the hold is settled,")

    def _strays(self) -> Fix:
        return Fix("End the job's script with `wait`, or have it stop what it started.")

    def _start_failed(self) -> Fix:
        return self._run_again(f"Repair {self._job.text('Cmd') or 'the executable'}, then")

    def _failed(self) -> Fix:
        return self._read("Err", "Read its stderr")

    def _exited(self) -> Fix:
        about = self._about
        if not self._has_left:
            return self._run_again("Once the reason for the hold is settled,")
        if not about.has_succeeded:
            return self._failed()
        enough, requested = about.memory.suggested_mb, about.requested_mb or 0
        is_sure = about.memory.span_s * len(about.memory.points_mb) >= rules.SAMPLED_ENOUGH_S
        if is_sure and enough and requested >= max(2 * enough, enough + _WORTH_SAVING_MB):
            return Fix(f"Nothing. Jobs like it may start sooner with `request_memory = {enough}`.")
        return Fix("Nothing.")

    def _running(self) -> Fix:
        memory = self._about.memory
        if memory.limit_mb and (memory.peak_mb or 0) >= _NEARLY_FULL * memory.limit_mb:
            return Fix("Nothing yet, but it has come close to its memory limit.")
        return Fix("Nothing yet.")

    def _never_ran(self) -> Fix:
        if self._job.status == jobad.IDLE:
            words = ["condor_q", *self._schedd, "-better-analyze", self._job.id]
            return Fix("Ask why it is waiting:", shlex.join(words))
        if self._is_held:
            return self._run_again("Once the reason for the hold is settled,")
        return Fix("Nothing.")

    def _no_verdict(self) -> Fix:
        about = self._about
        if about.is_held_for_memory_by_htcondor:
            had = self._job.integer("MemoryProvisioned") or about.requested_mb
            caveat = "Without a verdict, the hold may or may not be the job's own fault. "
            return self._more_memory(had, had and 2 * had, caveat)
        if not self._has_left:
            return self._run_again("Once the reason for the hold is settled,")
        if about.exit_code is not None:
            return self._exited()
        return self._read("UserLog", "Read its event log")

    def fix(self) -> Fix:
        about = self._about
        if about.is_held_falsely:
            return self._run_again("It needs no more memory, so")
        by_outcome: dict[str | None, Callable[[], Fix]] = {
            ExitClass.OUT_OF_MEMORY: self._out_of_memory,
            ExitClass.NODE_OUT_OF_MEMORY: self._node_out_of_memory,
            ExitClass.EVICTED: self._evicted,
            ExitClass.EXTERNAL_KILL: self._external_kill,
            ExitClass.CRASHED: self._failed,
            ExitClass.STRAY_PROCESSES: self._strays,
            ExitClass.EXITED: self._exited,
            ExitClass.START_FAILED: self._start_failed,
            runs.RUNNING: self._running,
            runs.NEVER_RAN: self._never_ran,
        }
        return by_outcome.get(about.exit_class or about.runs.standing, self._no_verdict)()


def fix_for(about: Explanation, schedd: Sequence[str] = (), jobs: Sequence[str] = ()) -> Fix:
    """`schedd` and `jobs` are arguments for HTCondor's tools; by default, this job alone."""
    return _Advisor(about, schedd, jobs or [about.job.id]).fix()
