"""The words of ChirpExitReason: the fact, the figure and the next step."""

from __future__ import annotations

import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from condor_hooks.verdict import causes, rules
from condor_hooks.verdict.conditions import GPUS_UNUSED
from condor_hooks.verdict.findings import Findings
from condor_hooks.verdict.observations import LostProcess
from condor_hooks.verdict.signalnames import SHELL_SIGNAL_BASE, fault_meaning, signal_name
from condor_hooks.verdict.words import ExitClass, OomLimit, Origin

_SHOWN_NAMES = 8
_SHOWN_LOST = 4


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


def _out_of_memory(f: Findings) -> str:
    limit_mb, tmpfs_mb = f.slot.limit_mb, f.memory.tmpfs_mb
    limit = f" of {limit_mb} MB" if limit_mb else ""
    text = f"The job reached its memory limit{limit} and the kernel killed {f.oom.victim or 'it'}."
    if limit_mb and tmpfs_mb * 2 >= limit_mb:
        text += f" Files in tmpfs (such as /dev/shm) took {tmpfs_mb} MB of that limit."
    return text


def _node_out_of_memory(f: Findings) -> str:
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
    return text


def _evicted(f: Findings) -> str:
    number = f.stop_signal or f.signal
    how = f" with {signal_name(number)}" if number else ""
    code = "" if f.exit_code is None else f"; it exited with code {f.exit_code}"
    return f"HTCondor stopped the job{how}{code}."


def _external_kill(f: Findings) -> str:
    if f.killed_process and not rules.main_was_killed_from_outside(f):
        return f"The job's process {_fate(f.killed_process, f)}. {_afterwards(f)}"
    killed = f"The job was killed by {signal_name(f.signal or 0)}"
    if f.sender:
        return f"{killed} from {f.sender.description}."
    memory = " The kernel killed nothing in it for memory." if f.oom.kills == 0 else ""
    return f"{killed} from an unknown sender.{memory}"


def _crashed(f: Findings) -> str:
    if f.oom.main_limit is OomLimit.INNER:
        return "The kernel killed the job at a memory limit that the job had set on itself."
    if f.crashed_process and not f.signal:
        return f"The job's process {_fate(f.crashed_process, f)}. {_afterwards(f)}"
    number = f.signal or 0
    meaning = _meaning(number, f)
    if f.sender and f.sender.origin is Origin.JOB and not meaning:
        meaning = f"sent by its own process {f.sender.description}"
    cause = meaning or "sent by the kernel, as at a resource limit"
    return f"The job died of {signal_name(number)} ({cause})."


def _strays(f: Findings) -> str:
    strays = f.supervisor.strays or ()
    return (
        f"The job exited with code {f.exit_code} and left {processes(len(strays))} running: "
        f"{name_list(strays)}."
    )


def _exited(f: Findings) -> str:
    service = f.service
    was_disturbed = service.lost_count or service.outside_sender or service.may_have_missed_a_death
    is_in_doubt = rules.unseen_signal(f) or was_disturbed
    return f"The job exited {'' if is_in_doubt else 'by itself '}with code {f.exit_code}."


def _start_failed(f: Findings) -> str:
    return f"The job could not be started: {f.supervisor.refusal or f.supervisor.exec_error}."


def _unknown(f: Findings) -> str:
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


def _utc(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))


def _sentence(cause: causes.Cause, f: Findings) -> str:
    condition = f.conditions.get(cause.condition)
    if condition is None:
        return cause.sentence
    return cause.sentence.format(
        since=_utc(condition.since),
        detail=condition.detail,
        amount=round(condition.amount or 0),
        of_amount=""
        if condition.amount is None
        else f" of {condition.amount:.0f} {cause.unit}".rstrip(),
        disk_mb=f.slot.disk_mb,
        stall_percent=f.stall_percent,
    )


def _other_facts(exit_class: ExitClass, f: Findings) -> Iterator[str]:
    if f.service.gpu_error:
        yield f.service.gpu_error.sentence
    number, sender = f.service.outside_signal, f.service.outside_sender
    if number and sender and exit_class in (ExitClass.EXITED, ExitClass.STRAY_PROCESSES):
        yield f"Shortly before, it had got {signal_name(number)} from {sender.description}."
    named = rules.fatal_signal(exit_class, f) in f.service.lost or f.oom.daemon
    if f.service.lost and not named:
        yield f"The job's process {_fate(f.service.lost[0], f)}."
    if f.service.lost_count > 1:
        yield f"The job lost {processes(f.service.lost_count)} in all."
    if f.oom.kills and exit_class not in rules.MEMORY_CLASSES:
        yield f"The kernel killed {processes(f.oom.kills)} of the job for memory."
    if script := f.supervisor.trapping_script:
        yield (
            f"The job's script {script} trapped the signal, and was still waiting for its programs "
            'as the grace period ran out. Set +SignalTarget = "all" to signal those too.'
        )
    if f.supervisor.unkillable:
        yield f"{processes(len(f.supervisor.unkillable))} survived SIGKILL."
        if f.supervisor.is_pid_1:
            yield "In the starter's PID namespace, the job stays Running until those have died."
    if f.service.escaped:
        yield f"{processes(f.service.escaped)} had to be put back into the job's cgroup."
    if cpus := f.crowded_cpus:
        cores = "1 core" if cpus == 1 else f"{cpus} cores"
        yield f"The job typically had {f.usage.busy_threads} busy threads on {cores}."
    if unused := f.conditions.get(GPUS_UNUSED):
        since = _utc(unused.since)
        yield f"The job has kept a core busy since {since}, while its GPUs did nothing."
    if f.usage.swap_mb and f.peak_mb:
        yield f"Of the job's peak of {f.peak_mb} MB, up to {f.usage.swap_mb} MB were in swap."
    if f.supervisor_was_lost and f.signal:
        yield "The job's supervisor was killed with it."


def _as_a_shell_says(number: int, f: Findings) -> str:
    meaning = f" ({_meaning(number, f)})" if fault_meaning(number) else ""
    return (
        f"A shell exits with that code after {signal_name(number)}{meaning} has ended its program"
    )


def _doubts(f: Findings) -> Iterator[str]:
    if f.oom.is_guess:
        yield "The main process died of SIGKILL just then, but may have been killed by another."
    number = rules.unseen_signal(f) if f.stop_signal is None and not f.service.lost else None
    if f.exit_code == SHELL_SIGNAL_BASE + signal.SIGPIPE:
        yield f"{_as_a_shell_says(signal.SIGPIPE, f)}."  # The service keeps no record of those.
    elif number:
        yield (
            f"{_as_a_shell_says(number, f)}, which only a node service that has watched the whole "
            "run can see."
        )
    if f.may_be_unseen_oom:
        yield "The job had no cgroup of its own, so a kill for memory could not be seen."
    if f.service.has_lost_evidence:
        yield "The kernel dropped events, so a process of the job may have been killed unseen."
    if f.service.error and (f.signal or f.oom.kills or number):
        yield f"The sender and the kernel log were not checked: {f.service.error}."
    if f.service.blind_spots and (f.signal or f.oom.kills or number):
        yield f"Not checked: {f.service.blind_spots}."


def account(e: causes.Ending, parallel_node: int | None) -> str:
    """What happened. Unlike the advice, this stays true whatever becomes of the job."""
    exit_class, f, _ = e
    sentences = [
        *([f"Node {parallel_node}:"] if parallel_node else []),
        _FIRST_SENTENCES[exit_class](f),
        *(_sentence(cause, f) for cause in causes.worth_saying(e)),
        *_other_facts(exit_class, f),
        *_doubts(f),
    ]
    return " ".join(sentences)
