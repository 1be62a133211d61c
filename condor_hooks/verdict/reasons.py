"""The words of ChirpExitReason: the fact, the figure and the next step."""

from __future__ import annotations

import math
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from condor_hooks.verdict import causes, rules
from condor_hooks.verdict.findings import Findings
from condor_hooks.verdict.nextrun import MemoryRetry
from condor_hooks.verdict.observations import LostProcess
from condor_hooks.verdict.signalnames import fault_meaning, signal_name
from condor_hooks.verdict.words import Action, ExitCause, ExitClass, OomLimit, Origin

_SHOWN_NAMES = 8
_SHOWN_LOST = 4
_WHY_STOPPED = {
    ExitCause.RUNTIME_LIMIT: "It had run for longer than its allowed duration.",
    ExitCause.HELD: "A periodic policy of the job or the submit node put it on hold.",
    ExitCause.REMOVED: "A periodic policy of the job or the submit node removed it.",
    ExitCause.SCHEDD_REQUEST: (
        "The submit node asked for that, as after condor_rm, condor_hold or condor_vacate_job."
    ),
    ExitCause.SHUTDOWN: "HTCondor on the node was being shut down or restarted.",
    ExitCause.DRAINED: "The node was being drained.",
    ExitCause.PREEMPTED: "The node's startd preempted it, by its policy or at a command.",
    None: "The job's event log says why.",
}
_ASK_ADMINISTRATOR = "Ask the node's administrator about it."


def processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count} processes"


def name_list(names: Iterable[str], shown: int = _SHOWN_NAMES) -> str:
    """Repeats are counted, and a long list is cut: "sleep x40, tail, and 3 more"."""
    counts = list(Counter(names).items())
    listed = [name if count == 1 else f"{name} x{count}" for name, count in counts[:shown]]
    rest = sum(count for _, count in counts[shown:])
    return ", ".join(listed) + (f", and {rest} more" if rest else "")


def lost_list(lost: tuple[LostProcess, ...], count: int) -> str:
    """The value of ChirpLost."""
    listed = [
        f"{name} ({signal_name(number)}{f' from {sender.description}' if sender else ''})"
        for name, number, sender in lost[:_SHOWN_LOST]
    ]
    return "; ".join(listed + [f"and {count - len(listed)} more"] * (count > len(listed)))


def _meaning(number: int, f: Findings) -> str:
    on_cpu = f" than this node's {f.slot.microarch}" if f.slot.microarch else ""
    return fault_meaning(number) + on_cpu * (number == signal.SIGILL)


def _fate(process: LostProcess, f: Findings) -> str:
    name, number, sender = process
    if sender:
        return f"{name} was killed by {signal_name(number)} from {sender.description}"
    return f"{name} died of {signal_name(number)} ({_meaning(number, f)})"


def _afterwards(f: Findings) -> str:
    if f.signal:
        return f"The job then died of {signal_name(f.signal)}."
    warning = ", but its output may be incomplete" if f.exit_code == 0 else ""
    return f"The job then exited with code {f.exit_code}{warning}."


def _out_of_memory(f: Findings, _action: Action) -> str:
    limit_mb, tmpfs_mb = f.slot.limit_mb, f.memory.tmpfs_mb
    limit = f" of {limit_mb} MB" if limit_mb else ""
    text = f"The job reached its memory limit{limit} and the kernel killed {f.oom.victim or 'it'}."
    if limit_mb and tmpfs_mb * 2 >= limit_mb:
        text += f" Files in tmpfs (such as /dev/shm) took {tmpfs_mb} MB of that limit."
    return text


def _more_memory(f: Findings, action: Action, retry: MemoryRetry | None) -> str:
    suggested = rules.suggested_memory_mb(ExitClass.OUT_OF_MEMORY, f)
    if suggested is None:
        return "Ask for more memory."
    if action is not Action.HOLD:
        return f"Ask for {suggested} MB next time."
    by_hand = f"Raise RequestMemory to {suggested} with condor_qedit, then condor_release."
    if retry is None:
        return by_hand
    if retry.is_at_cap:
        return f"It stays held, since automatic retries end at {retry.wanted_mb} MB. {by_hand}"
    if retry.largest_slot_mb is not None:
        return (
            f"It stays held, since no slot in the pool has {retry.wanted_mb} MB: "
            f"the largest has {retry.largest_slot_mb} MB."
        )
    return f"It runs again by itself, with {retry.wanted_mb} MB."


def _node_out_of_memory(f: Findings, action: Action) -> str:
    victim = f.oom.victim or "the job"
    if f.oom.daemon:
        text = f"The node ran short of memory and {f.oom.daemon.description} killed {victim}."
    else:
        whose = "The node, or a cgroup above the job,"
        if f.service.oom_was_confined:
            whose = "The NUMA nodes that a cpuset or memory policy allows, not the whole node,"
        elif OomLimit.NODE in f.oom.limits:
            whose = "The node"
        elif OomLimit.PARENT in f.oom.limits:
            whose = "A cgroup above the job"
        text = f"{whose} ran out of memory and the kernel killed {victim}."
    if f.peak_mb is not None:
        allowed = f"of its {f.slot.limit_mb} MB" if f.slot.limit_mb else "and had no limit"
        text += f" The job used {f.peak_mb} MB {allowed}."
    return text if action is Action.REQUEUE else f"{text} Tell the node's administrator."


def _evicted(f: Findings, _action: Action) -> str:
    number = f.stop_signal or f.signal
    how = f" with {signal_name(number)}" if number else ""
    code = "" if f.exit_code is None else f"; it exited with code {f.exit_code}"
    cause = causes.why_stopped(f)
    why = _WHY_STOPPED[cause]
    if cause is ExitCause.PREEMPTED and f.stop.has_successor:
        why = "The node's startd preempted it for another job."
    return f"HTCondor stopped the job{how}{code}. {why}"


def _external_kill(f: Findings, _action: Action) -> str:
    if f.killed_process and not rules.main_was_killed_from_outside(f):
        return (
            f"The job's process {_fate(f.killed_process, f)}. {_afterwards(f)} {_ASK_ADMINISTRATOR}"
        )
    killed = f"The job was killed by {signal_name(f.signal or 0)}"
    if f.sender:
        return f"{killed} from {f.sender.description}. {_ASK_ADMINISTRATOR}"
    memory = " The kernel killed nothing in it for memory." if f.oom.kills == 0 else ""
    return f"{killed} from an unknown sender.{memory} {_ASK_ADMINISTRATOR}"


def _crashed(f: Findings, _action: Action) -> str:
    if f.oom.main_limit is OomLimit.INNER:
        return "The kernel killed the job at a memory limit that the job had set on itself."
    if f.crashed_process and not f.signal:
        return (
            f"The job's process {_fate(f.crashed_process, f)}. {_afterwards(f)} Look at its stderr."
        )
    number = f.signal or 0
    meaning = _meaning(number, f)
    if f.sender and f.sender.origin is Origin.JOB and not meaning:
        meaning = f"sent by its own process {f.sender.description}"
    cause = meaning or "sent by the kernel, as at a resource limit"
    return f"The job died of {signal_name(number)} ({cause}). Look at its stderr and core file."


def _strays(f: Findings, _action: Action) -> str:
    strays = f.supervisor.strays
    return (
        f"The job exited with code {f.exit_code} and left {processes(len(strays))} running: "
        f"{name_list(strays)}. Make the job wait for them or stop them."
    )


def _exited(f: Findings, _action: Action) -> str:
    is_in_doubt = rules.unseen_signal(f) or f.service.lost_count
    return f"The job exited {'' if is_in_doubt else 'by itself '}with code {f.exit_code}."


def _start_failed(f: Findings, _action: Action) -> str:
    refusal = f.supervisor.refusal
    step = "Tell the node's administrator" if refusal else "Check the executable"
    return f"The job could not be started: {refusal or f.supervisor.exec_error}. {step}."


def _unknown(f: Findings, _action: Action) -> str:
    if f.supervisor.refusal:
        return f"The job was not started on this node: {f.supervisor.refusal}."
    return "The job is running." if f.supervisor.is_running else "How the job ended is not known."


_FIRST_SENTENCES = {
    ExitClass.OUT_OF_MEMORY: _out_of_memory,
    ExitClass.NODE_OUT_OF_MEMORY: _node_out_of_memory,
    ExitClass.EVICTED: _evicted,
    ExitClass.EXTERNAL_KILL: _external_kill,
    ExitClass.CRASHED: _crashed,
    ExitClass.STRAY_PROCESSES: _strays,
    ExitClass.EXITED: _exited,
    ExitClass.START_FAILED: _start_failed,
    ExitClass.UNKNOWN: _unknown,
}


def _slow_troubles(exit_class: ExitClass, f: Findings) -> Iterator[str]:
    if f.stall:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(f.stall.since))
        what = "the mount" if f.stall.waits_on.startswith("/") else "the kernel, in"
        yield f"It has made no progress since {since}, waiting on {what} {f.stall.waits_on}."
    if f.full_disk:
        used, asked = f.full_disk.used_mb, f.slot.disk_mb
        yield f"The scratch disk became full when the job had {used} MB on it."
        if asked is not None and used > asked:
            yield f"That is more than the {asked} MB that it asked for: raise request_disk."
        elif asked is not None:
            yield f"That is within the {asked} MB that it asked for: tell the node's administrator."
    if f.memory.swap_mb and f.peak_mb:
        yield f"Of its peak of {f.peak_mb} MB, up to {f.memory.swap_mb} MB were in swap."
    if f.stall_percent:
        yield f"It waited for memory {f.stall_percent}% of the time."
    is_short = (f.stall_percent and f.memory.stalled_at_limit) or (f.peak_mb or 0) > (
        f.slot.limit_mb or math.inf
    )
    if is_short and exit_class is not ExitClass.OUT_OF_MEMORY:
        yield f"Ask for {rules.suggested_memory_mb(exit_class, f)} MB next time."


def _other_facts(exit_class: ExitClass, f: Findings) -> Iterator[str]:
    named = rules.fatal_signal(exit_class, f) in f.service.lost or f.oom.daemon
    if f.service.lost and not named:
        yield f"Its process {_fate(f.service.lost[0], f)}."
    if f.service.lost_count > 1:
        yield f"It lost {processes(f.service.lost_count)} in all."
    if f.oom.kills and exit_class not in rules.MEMORY_CLASSES:
        yield f"The kernel killed {processes(f.oom.kills)} of it for memory."
    if f.supervisor.unkillable:
        yield f"{processes(len(f.supervisor.unkillable))} survived SIGKILL."
        if f.supervisor.is_pid_1:
            yield "In the starter's PID namespace, the job stays Running until those have died."
    if f.service.escaped:
        yield f"{processes(f.service.escaped)} had to be put back into its cgroup."
    if f.supervisor_was_lost and f.signal:
        yield "Its supervisor was killed with it."


def _doubts(f: Findings) -> Iterator[str]:
    if f.oom.is_guess:
        yield "The main process died of SIGKILL just then, but may have been killed by another."
    number = rules.unseen_signal(f) if f.stop_signal is None and not f.service.lost else None
    if number:
        yield (
            f"A shell exits with that code after {signal_name(number)} has ended its program, "
            "which only a node service that has watched the whole run can see."
        )
    if f.service.error and (f.signal or f.oom.kills or number):
        yield f"The sender and the kernel log were not checked: {f.service.error}."
    if f.service.blind_spots and (f.signal or f.oom.kills or number):
        yield f"Not checked: {f.service.blind_spots}."


def reason(
    exit_class: ExitClass,
    f: Findings,
    action: Action,
    requeues_are_used_up: bool,
    retry: MemoryRetry | None,
) -> str:
    sentences = [_FIRST_SENTENCES[exit_class](f, action)]
    if exit_class is ExitClass.OUT_OF_MEMORY:
        sentences.append(_more_memory(f, action, retry))
    if action is Action.REQUEUE:
        sentences.append("It goes back to the queue.")
    if requeues_are_used_up:
        sentences.append(f"After {rules.MAX_REQUEUES} such requeues in a row it is not run again.")
    return " ".join(
        [*sentences, *_other_facts(exit_class, f), *_slow_troubles(exit_class, f), *_doubts(f)]
    )
