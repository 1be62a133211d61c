"""The words of ChirpExitReason: the fact, the figure and the next step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from condor_hooks.verdict import rules
from condor_hooks.verdict.findings import Findings
from condor_hooks.verdict.signalnames import fault_meaning, signal_name
from condor_hooks.verdict.words import Action, ExitClass, OomLimit, Origin

_SHOWN_NAMES = 8
_ASK_ADMINISTRATOR = "Ask the node's administrator about it."


def processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count} processes"


def name_list(names: Iterable[str], shown: int = _SHOWN_NAMES) -> str:
    """Repeats are counted, and a long list is cut: "sleep x40, tail, and 3 more"."""
    counts = list(Counter(names).items())
    listed = [name if count == 1 else f"{name} x{count}" for name, count in counts[:shown]]
    rest = sum(count for _, count in counts[shown:])
    return ", ".join(listed) + (f", and {rest} more" if rest else "")


def _out_of_memory(f: Findings, action: Action) -> str:
    limit_mb, tmpfs_mb = f.slot.limit_mb, f.memory.tmpfs_mb
    limit = f" of {limit_mb} MB" if limit_mb else ""
    text = f"The job reached its memory limit{limit} and the kernel killed {f.oom.victim or 'it'}."
    if limit_mb and tmpfs_mb * 2 >= limit_mb:
        text += f" Files in tmpfs (such as /dev/shm) took {tmpfs_mb} MB of that limit."
    suggested = rules.suggested_memory_mb(ExitClass.OUT_OF_MEMORY, f)
    if suggested is None:
        return f"{text} Ask for more memory."
    if action is Action.HOLD:
        return f"{text} Raise RequestMemory to {suggested} with condor_qedit, then condor_release."
    return f"{text} Ask for {suggested} MB next time."


def _node_out_of_memory(f: Findings, action: Action) -> str:
    victim = f.oom.victim or "the job"
    if f.oom.daemon:
        text = f"The node ran short of memory and {f.oom.daemon.description} killed {victim}."
    else:
        whose = "The node, or a cgroup above the job,"
        if OomLimit.NODE in f.oom.limits:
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
    return f"HTCondor stopped the job{how}{code}. The job's event log says why."


def _external_kill(f: Findings, _action: Action) -> str:
    killed = f"The job was killed by {signal_name(f.signal or 0)}"
    if f.sender:
        return f"{killed} from {f.sender.description}. {_ASK_ADMINISTRATOR}"
    memory = " The kernel killed nothing in it for memory." if f.oom.kills == 0 else ""
    return f"{killed} from an unknown sender.{memory} {_ASK_ADMINISTRATOR}"


def _crashed(f: Findings, _action: Action) -> str:
    if f.oom.main_limit is OomLimit.INNER:
        return "The kernel killed the job at a memory limit that the job had set on itself."
    number = f.signal or 0
    meaning = fault_meaning(number)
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
    return f"The job exited by itself with code {f.exit_code}."


def _start_failed(f: Findings, _action: Action) -> str:
    refusal = f.supervisor.refusal
    step = "Tell the node's administrator" if refusal else "Check the executable"
    return f"The job could not be started: {refusal or f.supervisor.exec_error}. {step}."


def _unknown(f: Findings, _action: Action) -> str:
    if f.supervisor.refusal:
        return f"The job was not started on this node: {f.supervisor.refusal}."
    return "The job is still running, or its supervisor was lost before it could give a verdict."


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


def _other_facts(exit_class: ExitClass, f: Findings) -> Iterator[str]:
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
    if f.service.error and (f.signal or f.oom.kills):
        yield f"The sender and the kernel log were not checked: {f.service.error}."
    if f.service.blind_spots and (f.signal or f.oom.kills):
        yield f"Not checked: {f.service.blind_spots}."


def reason(exit_class: ExitClass, f: Findings, action: Action, requeues_are_used_up: bool) -> str:
    sentences = [_FIRST_SENTENCES[exit_class](f, action)]
    if action is Action.REQUEUE:
        sentences.append("It goes back to the queue.")
    if requeues_are_used_up:
        sentences.append(f"After {rules.MAX_REQUEUES} such requeues in a row it is not run again.")
    return " ".join([*sentences, *_other_facts(exit_class, f), *_doubts(f)])
