"""Chooses the advice for an explained job."""

from __future__ import annotations

from collections.abc import Callable

from condor_hooks.display.wording import duration, local_time
from condor_hooks.protocol import attributes
from condor_hooks.reading import expressions, hold_reasons
from condor_hooks.reading.holdkinds import HoldKind
from condor_hooks.reading.holds import Hold
from condor_hooks.reading.jobad import Status, printable
from condor_hooks.reading.runs import ENDED_BY_ITSELF, Standing
from condor_hooks.reading.streams import stream_file
from condor_hooks.verdict.advice import ADVICE, Advice, Change, Remedy, memory_change
from condor_hooks.verdict.causes import CAUSES
from condor_hooks.verdict.conditions import IDLE, STALLED, STARVED
from condor_hooks.verdict.hints import Fault
from condor_hooks.verdict.signalnames import fault_meaning
from condor_hooks.verdict.words import ExitClass, NextStep
from condor_hooks.why import holdfacts, holdwords, sizing
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.stderr import job_file

_NEARLY_FULL = 0.9
_SIGILL = 4
_CONDITIONS = {cause.word for cause in CAUSES if cause.condition}
_REMEDIES_OF_FAULTS = {Fault.NODE: Remedy.ELSEWHERE, Fault.SERVER: Remedy.UNCHANGED}
# A server or a node is no longer taken for the cause once the job has failed alike this often.
_FAILURES_ALIKE = {Remedy.UNCHANGED: 3, Remedy.ELSEWHERE: 2}
_NOTHING = Advice(Remedy.NONE, "Nothing.")


def _node(about: Explanation) -> str:
    return about.runs.node or "the node"


def _read(about: Explanation, attribute: str, text: str) -> Advice:
    if attribute == "Err":
        path = about.stderr.path if about.stderr else printable(stream_file(about.job, "Err"))
    else:
        path = job_file(about.job, attribute)
    if path:
        return Advice(Remedy.INSPECT, f"{text}:", file=path)
    if "Iwd" not in about.job:  # The ad comes from a log.
        return Advice(Remedy.INSPECT, f"{text}, which its submit file names.")
    line = "error = job.err" if attribute == "Err" else "log = job.log"
    return Advice(Remedy.INSPECT, f"{text}. This job kept none: add `{line}` to its submit file.")


def _raise_by_hand(about: Explanation, attribute: str, submit_command: str) -> Advice:
    """Without the old value there is no new one, and a bare release would not last."""
    if about.job.has_left:
        return Advice(Remedy.INSPECT, f"Raise its {submit_command}, and submit it again.")
    return Advice(Remedy.INSPECT, f"Raise its {attribute} with condor_qedit, then condor_release.")


def _more_memory(about: Explanation, caveat: str = "") -> Advice:
    had_mb, wanted_mb = sizing.memory_had_mb(about), sizing.next_memory_mb(about)
    if about.is_retried_with_more_memory:
        told = "Nothing: under retry_request_memory, HTCondor runs it again with more."
        return Advice(Remedy.NONE, told)
    if holdfacts.has_memory_retry(about.job) and about.is_held_for(HoldKind.MEMORY):
        caveat = f"{caveat} Its retry_request_memory has no larger size left.".lstrip()
    if not wanted_mb:
        return _raise_by_hand(about, "RequestMemory", "request_memory")
    requested = about.requested_mb or 0
    if not about.job.has_left and (requested >= wanted_mb or 0 < had_mb < requested):
        return Advice(Remedy.UNCHANGED, f"It already asks for more, {requested} MB.")
    return Advice(Remedy.CHANGE, caveat, memory_change(wanted_mb))


def _out_of_memory(about: Explanation) -> Advice:
    if coming := about.coming_retry_mb:
        return Advice(Remedy.NONE, f"Nothing: the submit node runs it again with {coming} MB.")
    _, step, mb = about.advice
    if step is NextStep.LESS_MEMORY:
        told = f"Make it need less memory, or ask the administrator for a {mb} MB slot."
        return Advice(Remedy.INSPECT, told)
    return _more_memory(about)


def _probably_out_of_memory(about: Explanation) -> Advice:
    stop = about.stop
    caveat = ""
    if not stop or stop.is_for_an_oom:
        caveat = "Without a verdict, the hold may or may not be the job's own fault."
    if about.died_at_its_memory_limit:
        caveat = "Memory is the likely cause."
    return _more_memory(about, caveat)


def _more_time(about: Explanation, hold: Hold) -> Advice:
    limit = holdfacts.time_limit(about.job, hold)
    if not limit:
        return holdwords.words_for(hold.reading).advice
    if not limit.seconds:
        return _raise_by_hand(about, limit.attribute, limit.submit_command)
    now = (expressions.size(about.job, limit.attribute) or 0) * limit.unit_s
    if not about.job.has_left and now > limit.seconds:
        return Advice(Remedy.UNCHANGED, "Its limit has already been raised.")
    wanted = sizing.next_seconds(about) // limit.unit_s
    unit = "s" if limit.unit_s == 1 else "min"
    return Advice(Remedy.CHANGE, "", Change(limit.attribute, limit.submit_command, wanted, unit))


def _more_disk(about: Explanation, _hold: Hold | None = None) -> Advice:
    if not (kb := sizing.next_disk_kb(about)):
        return _raise_by_hand(about, "RequestDisk", "request_disk")
    if not about.job.has_left and (expressions.size(about.job, "RequestDisk") or 0) >= kb:
        return Advice(Remedy.UNCHANGED, "It already asks for more disk.")
    return Advice(Remedy.CHANGE, "", Change("RequestDisk", "request_disk", kb, "KB"))


def _more_cpus(about: Explanation, _hold: Hold) -> Advice:
    if not (wanted := sizing.next_cpus(about)):
        return _raise_by_hand(about, "RequestCpus", "request_cpus")
    if not about.job.has_left and (about.use.cpus.requested or 0) >= wanted:
        return Advice(Remedy.UNCHANGED, "It already asks for more cores.")
    told = "Fewer threads would do as well as more cores."
    return Advice(Remedy.CHANGE, told, Change("RequestCpus", "request_cpus", wanted, "cores"))


def _outlasts_its_site(limit_s: int) -> Advice:
    return Advice(
        Remedy.INSPECT,
        f"Another run would be evicted too. Make it finish within {duration(limit_s)}, have it "
        "checkpoint, or ask the administrator how to get longer runs.",
    )


def _no_slot(about: Explanation) -> Advice:
    if about.meets_no_requirements and (due := about.job.time("DeferralTime")):
        told = f"It was to start at {local_time(due)}. Set a later DeferralTime with condor_qedit."
        return Advice(Remedy.INSPECT, told)
    lower = " and ".join(
        f"`{name.lower().replace('request', 'request_')} = {most}`"
        for name, most in about.too_large.items()
    )
    change = f"ask for at most {lower}" if lower else "relax its requirements"
    return Advice(Remedy.INSPECT, f"Unless more slots are to join the pool, {change}.")


def _circles(about: Explanation) -> Advice:
    return _read(
        about,
        "UserLog",
        "Each start loses its work. Have it checkpoint, give it less to do, or ask for nodes "
        "that do not evict it. To see why its runs end, read its event log",
    )


def _nodes_fault(about: Explanation) -> Advice:
    tell = f"Tell the administrator of {_node(about)}."
    if about.exit_class == ExitClass.NODE_OUT_OF_MEMORY or about.cause == STARVED:
        return Advice(Remedy.UNCHANGED, f"It needs no more memory. {tell}")
    if (stall := about.conditions.get(STALLED)) and stall.detail.startswith("/"):
        tell = f"{stall.detail} hung, which is not the job's fault. {tell}"
    return Advice(Remedy.ELSEWHERE, tell)


def _external_kill(about: Explanation) -> Advice:
    ask = ADVICE[NextStep.ASK_ADMINISTRATOR]
    if about.exit_code == 0:
        return Advice(Remedy.INSPECT, f"{ask.text} Check that its output is whole.")
    requeue = "With `+RequeueOnExternalKill = true` in its submit file, such a kill requeues it."
    return ask._replace(text=f"{ask.text} {requeue}")


def _waits(about: Explanation) -> Advice:
    idle = about.conditions.get(IDLE)
    if peers := sorted(hold_reasons.peers_in(idle.detail if idle else about.advice.account)):
        return Advice(Remedy.REPAIR, f"Check whether {' or '.join(peers)} is down.")
    if idle and hold_reasons.only_sleeps(idle.detail):
        return Advice(Remedy.INSPECT, "It was waiting only for a timer. Shorten its pause.")
    return ADVICE[NextStep.FIND_WAIT]


def _as_the_hold_says(about: Explanation, stop: Hold) -> Advice:
    node = about.runs.node or hold_reasons.slot_in(stop.reason).rpartition("@")[2]
    return holdwords.words_for(stop.reading, node).advice._replace(node=node)


def _stopped(about: Explanation) -> Advice:
    if about.job.status == Status.REMOVED and about.lost:
        told = "If it hung, the lost process is the likely cause. Repair what ended that process."
        return Advice(Remedy.REPAIR, told)
    if about.job.status == Status.REMOVED and not about.hold:
        return Advice(Remedy.ON_PURPOSE, "Nothing, if its removal was meant.")
    if about.hold:
        return _as_the_hold_says(about, about.hold)
    if about.job.has_left:
        return _read(about, "UserLog", "Read its event log")
    return Advice(Remedy.UNCHANGED)


def _start_failed(about: Explanation, _hold: Hold | None = None) -> Advice:
    script = job_file(about.job, about.job.command_attribute)
    if about.has_crlf_script:
        return Advice(Remedy.REPAIR, f"Convert {script or 'the script'} with dos2unix.")
    if about.hold and about.hold.reading.problem:
        return _as_the_hold_says(about, about.hold)
    return ADVICE[NextStep.REPAIR_EXECUTABLE]


def _failed(about: Explanation) -> Advice:
    stderr = about.stderr
    if about.cause == "gpu-fault":
        return Advice(Remedy.REPAIR, "Find the faulty GPU code, as with `compute-sanitizer`.")
    if stderr and (hint := stderr.hint):
        remedy = _REMEDIES_OF_FAULTS.get(hint.fault or Fault.JOB, Remedy.REPAIR)
        return Advice(remedy, hint.advice)
    if about.advice.step is NextStep.REBUILD or about.ending.signal == _SIGILL:
        return ADVICE[NextStep.REBUILD]
    if stderr and stderr.error:
        return Advice(Remedy.REPAIR, f"Repair the cause of its {stderr.error}.")
    if about.job.is_held:
        return Advice(Remedy.REPAIR, "Find in its stderr why it failed, and repair that.")
    return _read(about, "Err", "Read its stderr")


def _exited(about: Explanation) -> Advice:
    if not about.job.has_left:
        return _stopped(about)
    if about.exit_code == 0 and about.lost:
        told = "Check its output, and start its script with `set -e -o pipefail`."
        return Advice(Remedy.INSPECT, told)
    if not about.has_succeeded:
        return _failed(about)
    remarks, enough = sizing.misfits(about), about.memory.suggested_mb or 0
    if about.advice.step is NextStep.MORE_MEMORY and enough > (about.requested_mb or 0):
        remarks.insert(0, f"Jobs like it may run faster with `request_memory = {enough}`.")
    if about.exit_class == ExitClass.STRAY_PROCESSES:
        remarks.insert(0, ADVICE[NextStep.END_CHILDREN].text)
    return Advice(Remedy.NONE, " ".join(remarks) or "Nothing.")


def _running(about: Explanation) -> Advice:
    memory = about.memory
    if STALLED in about.conditions:
        return Advice(Remedy.RESTART, f"Tell the administrator of {_node(about)}.")
    if (idle := about.conditions.get(IDLE)) and hold_reasons.only_sleeps(idle.detail):
        return Advice(Remedy.NONE, "Nothing, if it is meant to sleep: it waits only for a timer.")
    if about.conditions:
        return _waits(about)._replace(remedy=Remedy.RESTART)
    told = "Nothing yet."
    if about.lost or about.oom_kills:
        told = "Nothing yet, since it has not been seen to hang. Check its output at the end."
    elif memory.stall_percent:
        told = "Nothing yet, but it is slowed by its lack of memory."
    elif memory.limit_mb and (memory.peak_mb or 0) >= _NEARLY_FULL * memory.limit_mb:
        told = "Nothing yet, but it has come close to its memory limit."
    return Advice(Remedy.NONE, " ".join([told, *sizing.misfits(about)]))


def _never_ran(about: Explanation) -> Advice:
    if about.job.status == Status.IDLE:
        awaited = "the time at which it is to start" if about.awaits_its_time else "a slot"
        return Advice(Remedy.NONE, f"It is waiting for {awaited}.")
    return _stopped(about) if about.hold or about.job.status == Status.REMOVED else _NOTHING


def _without_a_verdict(about: Explanation) -> Advice:
    signal = about.ending.signal
    if about.is_held_for(HoldKind.MEMORY) or about.is_retried_with_more_memory:
        return _probably_out_of_memory(about)
    if about.exit_code is not None or (signal and fault_meaning(signal)):
        return _exited(about)
    if signal and about.exit_class is None:
        return Advice(Remedy.REPAIR, f"Ask the administrator of {_node(about)} what killed it.")
    return _stopped(about)


# For these steps the ad knows more than the node did. Any other is advised as its row says.
_BY_STEP: dict[NextStep, Callable[[Explanation], Advice]] = {
    NextStep.MORE_MEMORY: _out_of_memory,
    NextStep.LESS_MEMORY: _out_of_memory,
    NextStep.AWAIT_RETRY: _out_of_memory,
    NextStep.MORE_DISK: _more_disk,
    NextStep.MORE_TIME: lambda _: ADVICE[NextStep.MORE_TIME]._replace(remedy=Remedy.INSPECT),
    NextStep.FIND_WAIT: _waits,
    NextStep.TELL_ADMINISTRATOR: _nodes_fault,
    NextStep.ASK_ADMINISTRATOR: _external_kill,
    NextStep.READ_STDERR: _failed,
    NextStep.REBUILD: _failed,
    NextStep.READ_EVENT_LOG: _stopped,
    NextStep.REPAIR_EXECUTABLE: _start_failed,
}
_BY_HOLD: dict[HoldKind, Callable[[Explanation, Hold], Advice]] = {
    HoldKind.RUN_TIME: _more_time,
    HoldKind.DISK: _more_disk,
    HoldKind.CPUS: _more_cpus,
    HoldKind.START: _start_failed,
    HoldKind.MEMORY: lambda about, _: _probably_out_of_memory(about),
}


def _as_the_verdict_says(about: Explanation) -> Advice:
    step = about.advice.step
    # Crowded cores and leftover processes do not explain a failure.
    is_stepless = step in (NextStep.NONE, NextStep.MORE_CPUS, NextStep.END_CHILDREN)
    if about.exit_class in ENDED_BY_ITSELF and (
        is_stepless or about.exit_code == 0 or about.has_succeeded
    ):
        return _exited(about)
    if is_stepless:
        return _without_a_verdict(about)
    return _BY_STEP[step](about) if step in _BY_STEP else ADVICE[step]


def _held(about: Explanation, hold: Hold) -> Advice:
    if hold.kind in _BY_HOLD:
        return _BY_HOLD[hold.kind](about, hold)
    lacks_an_output = holdwords.lacks_an_output(hold.reading)
    is_by_a_policy = hold.by_code in (HoldKind.JOB_POLICY, HoldKind.SITE_POLICY)
    can_follow_a_failure = lacks_an_output or is_by_a_policy
    has_a_telling_verdict = about.exit_class not in (*ENDED_BY_ITSELF, ExitClass.EVICTED, None)
    if has_a_telling_verdict and (can_follow_a_failure or hold.kind == HoldKind.REQUESTED):
        return _as_the_verdict_says(about)
    has_a_hint = about.stderr and about.stderr.hint
    if (can_follow_a_failure and about.ending.has_failed) or (lacks_an_output and has_a_hint):
        return _failed(about)
    if lacks_an_output and about.exit_code is None:
        file = hold.reading.file or "its output"
        told = f"Read its stderr for why it did not write {file}, and repair that."
        return Advice(Remedy.REPAIR, told)
    return _as_the_hold_says(about, hold)


_BY_STANDING = {
    Standing.JUDGED: _as_the_verdict_says,
    Standing.STOPPED: _stopped,
    Standing.RUNNING: _running,
    Standing.NEVER_RAN: _never_ran,
}


def _chosen(about: Explanation) -> Advice:
    if about.matches_no_slot:
        return _no_slot(about)
    if about.is_held_falsely:
        return Advice(Remedy.UNCHANGED, "It needs no more memory.")
    # A failed GPU or a hung mount explains any ending, also a hold at a run-time limit.
    if about.is_the_nodes_fault or (
        about.cause in _CONDITIONS and about.advice.step is not NextStep.NONE
    ):
        return _as_the_verdict_says(about)
    if about.died_at_its_memory_limit:
        return _probably_out_of_memory(about)
    if limit_s := about.outlasted_limit_s:
        return _outlasts_its_site(limit_s)
    if about.stop and (about.removal or about.is_led_by_its_hold):
        return _held(about, about.stop)
    if about.goes_round_in_circles and not about.is_retried_with_more_memory:
        return _circles(about)
    return _BY_STANDING.get(about.runs.standing, _without_a_verdict)(about)


def _failures_alike(about: Explanation) -> int:
    """Counts the job, and those in whose place `retry` queued it, if they failed in its way."""

    def failure(job: Explanation) -> tuple[str, str]:
        return job.headline, job.job.text(attributes.HINT) or job.cause

    return 1 + sum(failure(earlier) == failure(about) for earlier in about.earlier_jobs)


def advice_for(about: Explanation) -> Advice:
    advice = _chosen(about)
    if about.is_judged and about.job.is_running and advice.remedy is not Remedy.NONE:
        # HTCondor may yet hold the job, requeue it or let it leave.
        return Advice(Remedy.NONE, "Nothing yet. Ask again once HTCondor has ended this run.")
    is_going_on = not about.job.has_left and not about.job.is_held
    if is_going_on and advice.remedy in (Remedy.UNCHANGED, Remedy.ELSEWHERE):
        return Advice(Remedy.NONE, "Nothing: HTCondor will run it again.")
    most = _FAILURES_ALIKE.get(advice.remedy)
    if most and about.job.has_left and (failures := _failures_alike(about)) >= most:
        told = f"It has failed in this way {failures} times, so check the job itself, and the "
        return Advice(Remedy.REPAIR, f"{told}names of the servers and files that it uses.")
    if advice.remedy is not Remedy.ELSEWHERE:
        return advice._replace(node="")
    node = advice.node or about.runs.node
    return advice._replace(node=node) if node else advice._replace(remedy=Remedy.UNCHANGED)
