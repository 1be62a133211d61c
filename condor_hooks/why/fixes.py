"""The next step for a job, and the command that takes it."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from condor_hooks.display.wording import duration
from condor_hooks.reading import expressions
from condor_hooks.reading.holds import Hold, HoldKind
from condor_hooks.reading.jobad import HAS_LEFT_THE_QUEUE, Status
from condor_hooks.reading.runs import Standing
from condor_hooks.verdict import rules
from condor_hooks.verdict.hints import ILLEGAL_INSTRUCTION_ADVICE
from condor_hooks.verdict.signalnames import fault_meaning
from condor_hooks.verdict.words import ExitClass
from condor_hooks.why import holdfacts
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.stderr import job_file

SUBMIT_FILE_PLACEHOLDER = "SUBMIT_FILE"

_NEARLY_FULL = 0.9
_WORTH_SAVING_MB = 1024
_SIGILL = 4
_SETTLE_THE_HOLD = "Once the reason for the hold is settled,"
# Each of these comes before "release it" or "submit it again".
_BEFORE_ANOTHER_RUN = {
    HoldKind.REQUESTED: "When it is to run,",
    HoldKind.INPUT: "Make its input readable, or correct transfer_input_files, and then",
    HoldKind.OUTPUT: "See that its output has a place to go, with room in it, and then",
    HoldKind.TRANSFER_SIZE: "Make its files smaller, or ask for a higher limit, and then",
    HoldKind.PATH: "Create the file or folder that the hold names, or repair its mode, and then",
    HoldKind.CONTAINER: "Check that the image exists and that the node can read it, and then",
    HoldKind.CREDENTIAL: "Renew its credential, or show the hold to the administrator, and then",
    HoldKind.NODE_SCRIPT: "Show the hold to the administrator, and then",
}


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
        self._is_held = about.job.status == Status.HELD
        self._has_left = about.job.status in HAS_LEFT_THE_QUEUE

    def _tool(self, name: str, *arguments: str) -> str:
        return shlex.join([name, *self._schedd, *self._jobs, *arguments])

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

    def _raise(self, advice: str, attribute: str, submit_command: str, value: int) -> Fix:
        """Raises one of the job's limits, in the queue if it is still there."""
        if self._has_left:
            return self._run_again(f"{advice} and", f"{submit_command} = {value}")
        edit = self._tool("condor_qedit", attribute, str(value))
        if self._is_held:
            return Fix(f"{advice} and release it:", f"{edit} && {self._tool('condor_release')}")
        return Fix(f"{advice} before it runs again:", edit)

    def _read(self, attribute: str, advice: str) -> Fix:
        stderr = self._about.stderr if attribute == "Err" else None
        if path := stderr.path if stderr else job_file(self._job, attribute):
            return Fix(f"{advice}:", shlex.join(["tail", "-n", "40", path]))
        if "Iwd" not in self._job:
            return Fix(f"{advice}, which its submit file names.")  # The ad comes from a log.
        line = "error = job.err" if attribute == "Err" else "log = job.log"
        return Fix(f"{advice}. This job kept none: add `{line}` to its submit file.")

    def _more_memory(self, had_mb: int | None, wanted_mb: int | None, caveat: str = "") -> Fix:
        if self._about.is_retried_with_more_memory:
            return Fix("Nothing: under retry_request_memory, HTCondor runs it again with more.")
        if holdfacts.has_memory_retry(self._job) and self._about.is_held_for_memory:
            caveat += "Its retry_request_memory has no larger size left. "
        if not wanted_mb:
            return self._run_again("Raise its memory request, and")
        requested = self._about.requested_mb or 0
        if not self._has_left and (requested >= wanted_mb or (had_mb and requested > had_mb)):
            return self._run_again(f"It already asks for more, {requested} MB, so")
        advice = f"{caveat}Ask for {wanted_mb} MB"
        return self._raise(advice, "RequestMemory", "request_memory", wanted_mb)

    def _out_of_memory(self) -> Fix:
        if coming := self._about.coming_retry_mb:
            return Fix(f"Nothing: the submit node runs it again with {coming} MB.")
        if too_large := holdfacts.lacks_a_slot_of_mb(self._job):
            return Fix(
                f"Make it need less memory, or ask the administrator for a {too_large} MB slot."
            )
        had = self._job.integer("MemoryProvisioned")
        wanted = self._about.memory.suggested_mb
        return self._more_memory(had, wanted or (had and 2 * had))

    def _unverified_memory_hold(self) -> Fix:
        had = self._job.integer("MemoryProvisioned") or self._about.requested_mb
        caveat = "Without a verdict, the hold may or may not be the job's own fault. "
        return self._more_memory(had, had and 2 * had, caveat)

    def _more_time(self, hold: Hold) -> Fix:
        command, attribute, had = holdfacts.time_limit(self._job, hold)
        if not had:
            return self._run_again(f"Raise its {command}, and")
        if not self._has_left and (expressions.size(self._job, attribute) or 0) > had:
            return self._run_again("Its limit has already been raised, so")
        # The schedd checks the limit only now and then, so the run may have been longer.
        wanted = 2 * max(had, self._about.runs.seconds(self._job.ended) or 0)
        advice = f"Allow it more time, such as {duration(wanted)},"
        return self._raise(advice, attribute, command, wanted)

    def _more_disk(self) -> Fix:
        sizes = ("RequestDisk", "DiskProvisioned", "DiskUsage")
        had_kb = max(expressions.size(self._job, name) or 0 for name in sizes)
        if not had_kb:
            return self._run_again("Raise its request_disk, and")
        advice = f"Ask for {2 * had_kb:,} KB of disk"
        return self._raise(advice, "RequestDisk", "request_disk", 2 * had_kb)

    def _tell_the_administrator(self, advice: str) -> Fix:
        node = self._about.runs.node or "the node"
        return self._run_again(f"{advice} Tell the administrator of {node}, and")

    def _node_out_of_memory(self) -> Fix:
        return self._tell_the_administrator("It needs no more memory.")

    def _external_kill(self) -> Fix:
        if self._about.exit_code == 0:
            advice = (
                "Show this to the node's administrator. Check the output, and if it is incomplete,"
            )
            return self._run_again(advice)
        advice = "Show this to the node's administrator, and"
        if self._has_left:
            advice = "Show this to the node's administrator. To have such a kill requeue the job,"
        return self._run_again(advice, "+RequeueOnExternalKill = true")

    def _stopped(self) -> Fix:
        if self._job.status == Status.REMOVED and self._about.lost:
            return self._run_again(
                "If it hung, the lost process is the likely cause. Settle that, and"
            )
        if self._job.status == Status.REMOVED:
            return Fix("Nothing, if its removal was meant.")
        if self._has_left:
            return self._read("UserLog", "Read its event log")
        return self._run_again(_SETTLE_THE_HOLD)

    def _strays(self) -> Fix:
        return Fix("End the job's script with `wait`, or have it stop what it started.")

    def _start_failed(self) -> Fix:
        script = job_file(self._job, "Cmd")
        if not self._about.has_crlf_script:
            return self._run_again(f"Repair {script or 'the executable'}, then")
        again = self._run_again("Convert the script's line ends, and")
        if not script or not again.command:
            return self._run_again("Convert the script with dos2unix, and")
        convert = shlex.join(["sed", "-i", r"s/\r$//", script])
        return Fix(again.advice, f"{convert} && {again.command}")

    def _failed(self) -> Fix:
        about = self._about
        if self._job.is_dagman:
            words = ["condor-hooks", "why", self._job.id, *self._schedd]
            return Fix(
                "Ask which node failed:", shlex.join(filter(None, [*words, self._job.origin]))
            )
        if about.stderr and about.stderr.hint:
            return self._run_again(f"{about.stderr.hint.advice} Then")
        if about.cause == "illegal-instruction" or about.ending.signal == _SIGILL:
            return self._run_again(f"{ILLEGAL_INSTRUCTION_ADVICE} Then")
        if self._is_held:
            return self._run_again("Find in its stderr why it failed, and repair that. Then")
        return self._read("Err", "Read its stderr")

    def _exited(self) -> Fix:
        about = self._about
        if not self._has_left:
            return self._run_again(_SETTLE_THE_HOLD)
        if about.exit_code == 0 and about.lost:
            return Fix("Check its output, and start its script with `set -e -o pipefail`.")
        if not about.has_succeeded:
            return self._failed()
        enough, requested = about.memory.suggested_mb, about.requested_mb or 0
        is_sure = about.memory.span_s * len(about.memory.points_mb) >= rules.SAMPLED_ENOUGH_S
        if is_sure and enough and requested >= max(2 * enough, enough + _WORTH_SAVING_MB):
            return Fix(f"Nothing. Jobs like it may start sooner with `request_memory = {enough}`.")
        has_swapped = (about.memory.peak_mb or 0) > (about.memory.limit_mb or math.inf)
        if (about.memory.stall_percent or has_swapped) and enough and enough > requested:
            return Fix(f"Nothing. Jobs like it may run faster with `request_memory = {enough}`.")
        return Fix("Nothing.")

    def _running(self) -> Fix:
        about, memory = self._about, self._about.memory
        move = self._tool("condor_vacate_job")
        if about.stall:
            node = about.runs.node or "the node"
            return Fix(f"Tell the administrator of {node}. To have it start over:", move)
        if about.lost:
            return Fix("See whether it still makes progress. If not, have it start over:", move)
        if memory.stall_percent:
            return Fix("Nothing yet, but it is slowed by its memory limit.")
        if memory.limit_mb and (memory.peak_mb or 0) >= _NEARLY_FULL * memory.limit_mb:
            return Fix("Nothing yet, but it has come close to its memory limit.")
        return Fix("Nothing yet.")

    def _never_ran(self) -> Fix:
        if self._job.status == Status.IDLE:
            words = ["condor_q", *self._schedd, "-better-analyze", self._job.id]
            return Fix("Ask why it is waiting:", shlex.join(words))
        return self._run_again(_SETTLE_THE_HOLD) if self._is_held else Fix("Nothing.")

    def _no_verdict(self) -> Fix:
        about, signal = self._about, self._about.ending.signal
        if about.is_held_for_memory or about.is_retried_with_more_memory:
            return self._unverified_memory_hold()
        if about.exit_code is not None or (signal and fault_meaning(signal)):
            return self._exited()
        if signal and about.exit_class is None:
            node = about.runs.node or "the node"
            return self._run_again(f"Ask the administrator of {node} what killed it, and")
        return self._stopped()

    def _slow_death(self) -> Fix | None:
        """These causes explain an ending of any class, also a hold at a run-time limit."""
        about = self._about
        if about.has_succeeded:
            return None
        if about.cause == "memory-starved":
            return self._out_of_memory()
        if about.cause == "hung-mount":
            mount = about.stall.on if about.stall and about.stall.is_on_a_mount else "A mount"
            return self._tell_the_administrator(f"{mount} hung, which is not the job's fault.")
        if about.cause == "disk-full":
            return self._run_again(
                "If it wrote more than it asked for, raise request_disk; otherwise tell the node's "
                "administrator. Then"
            )
        if about.cause == "runtime-limit" and not about.hold and self._has_left:
            return self._run_again("Ask for more run time, or give it less to do, and")
        return None

    def _held(self, hold: Hold) -> Fix | None:
        """Gives None where the verdict says better what another run needs."""
        about = self._about
        if hold.kind == HoldKind.RUN_TIME:
            return self._more_time(hold)
        if hold.kind == HoldKind.DISK:
            return self._more_disk()
        if hold.kind == HoldKind.START:
            return self._start_failed()
        if hold.kind == HoldKind.MEMORY:
            return self._unverified_memory_hold()
        file = holdfacts.missing_file(hold)
        if hold.kind == HoldKind.INPUT and file:
            return self._run_again(f"Put {file} in place, and")
        can_follow_a_failure = file or hold.kind in (HoldKind.JOB_POLICY, HoldKind.SITE_POLICY)
        is_beside_the_point = can_follow_a_failure or hold.kind == HoldKind.REQUESTED
        if is_beside_the_point and about.exit_class not in (
            ExitClass.EXITED,
            ExitClass.EVICTED,
            None,
        ):
            return None
        if can_follow_a_failure and about.ending.has_failed:
            return self._failed()
        if hold.kind == HoldKind.OUTPUT and file:
            if about.exit_code is None:
                return self._run_again(
                    f"Read its stderr for why it did not write {file}, and repair that. Then"
                )
            return self._run_again(f"Have it write {file}, or correct transfer_output_files. Then")
        return self._run_again(_BEFORE_ANOTHER_RUN.get(hold.kind, _SETTLE_THE_HOLD))

    def fix(self) -> Fix:
        about = self._about
        if about.is_held_falsely:
            return self._run_again("It needs no more memory, so")
        found = self._slow_death()
        if not found and about.hold and about.is_led_by_its_hold:
            found = self._held(about.hold)
        by_outcome: dict[str, Callable[[], Fix]] = {
            ExitClass.OUT_OF_MEMORY: self._out_of_memory,
            ExitClass.NODE_OUT_OF_MEMORY: self._node_out_of_memory,
            ExitClass.EVICTED: self._stopped,
            ExitClass.EXTERNAL_KILL: self._external_kill,
            ExitClass.CRASHED: self._failed,
            ExitClass.STRAY_PROCESSES: self._strays,
            ExitClass.EXITED: self._exited,
            ExitClass.START_FAILED: self._start_failed,
            Standing.RUNNING: self._running,
            Standing.NEVER_RAN: self._never_ran,
        }
        return found or by_outcome.get(about.exit_class or about.runs.standing, self._no_verdict)()


def fix_for(about: Explanation, schedd: Sequence[str] = (), jobs: Sequence[str] = ()) -> Fix:
    """`schedd` and `jobs` are arguments for HTCondor's tools. By default they name this job."""
    return _Advisor(about, schedd, jobs or [about.job.id]).fix()
