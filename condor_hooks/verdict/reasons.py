"""One line for each class: the fact, the figure and the next step."""

from __future__ import annotations

from condor_hooks.verdict import evidence as facts
from condor_hooks.verdict import rules
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.signalnames import fault_meaning, signal_name

_SHOWN_NAMES = 8


def processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count} processes"


def name_list(names: tuple[str, ...], shown: int = _SHOWN_NAMES) -> str:
    """Repeats are counted, and a long list is cut: "sleep x40, tail, and 3 more"."""
    counts: dict[str, int] = {}
    for name in names:
        counts[name] = counts.get(name, 0) + 1
    listed = [name if n == 1 else f"{name} x{n}" for name, n in list(counts.items())[:shown]]
    rest = sum(list(counts.values())[shown:])
    return ", ".join(listed) + (f", and {rest} more" if rest else "")


def _out_of_memory(e: Evidence, action: str) -> str:
    limit = f" of {e.limit_mb} MB" if e.limit_mb else ""
    text = f"The job reached its memory limit{limit} and the kernel killed {e.oom_victim or 'it'}."
    if e.limit_mb and e.tmpfs_mb * 2 >= e.limit_mb:
        text += f" Files in tmpfs (such as /dev/shm) took {e.tmpfs_mb} MB of that limit."
    suggested = rules.suggested_memory_mb(rules.OUT_OF_MEMORY, e)
    if suggested is None:
        return f"{text} Ask for more memory."
    if action == rules.HOLD:
        return f"{text} Raise RequestMemory to {suggested} with condor_qedit, then condor_release."
    return f"{text} Ask for {suggested} MB next time."


def _node_out_of_memory(e: Evidence, action: str) -> str:
    victim = e.oom_victim or "the job"
    killer = e.sender if e.sender and e.sender.origin == facts.FROM_OOM_DAEMON else e.oom_daemon
    if killer:
        text = f"The node ran short of memory and {killer.description} killed {victim}."
    else:
        whose = "The node, or a cgroup above the job,"
        if facts.NODE in e.oom_causes:
            whose = "The node"
        elif facts.PARENT in e.oom_causes:
            whose = "A cgroup above the job"
        text = f"{whose} ran out of memory and the kernel killed {victim}."
    if e.peak_mb is not None:
        allowed = f"of its {e.limit_mb} MB" if e.limit_mb else "and had no limit"
        text += f" The job used {e.peak_mb} MB {allowed}."
    return text if action == rules.REQUEUE else f"{text} Tell the node's administrator."


def _evicted(e: Evidence, _action: str) -> str:
    number = e.stop_signal or e.signal
    how = f" with {signal_name(number)}" if number else ""
    code = "" if e.exit_code is None else f"; it exited with code {e.exit_code}"
    return f"HTCondor stopped the job{how}{code}. The job's event log says why."


def _external_kill(e: Evidence, _action: str) -> str:
    killed = f"The job was killed by {signal_name(e.signal or 0)}"
    if e.sender:
        return f"{killed} from {e.sender.description}. Ask the node's administrator about it."
    memory = " The kernel killed nothing in it for memory." if e.oom_kills == 0 else ""
    return f"{killed} from an unknown sender.{memory} Ask the node's administrator about it."


def _crashed(e: Evidence, _action: str) -> str:
    if e.main_oom_cause == facts.INNER:
        return "The kernel killed the job at a memory limit that the job had set on itself."
    number = e.signal or 0
    meaning = fault_meaning(number)
    if e.sender and e.sender.origin == facts.FROM_JOB and not meaning:
        meaning = f"sent by its own process {e.sender.description}"
    cause = meaning or "sent by the kernel, as at a resource limit"
    return f"The job died of {signal_name(number)} ({cause}). Look at its stderr and core file."


def _strays(e: Evidence, _action: str) -> str:
    return (
        f"The job exited with code {e.exit_code} and left {processes(len(e.strays))} running: "
        f"{name_list(e.strays)}. Make the job wait for them or stop them."
    )


def _exited(e: Evidence, _action: str) -> str:
    return f"The job exited by itself with code {e.exit_code}."


def _start_failed(e: Evidence, _action: str) -> str:
    step = "Tell the node's administrator" if e.refusal else "Check the executable"
    return f"The job could not be started: {e.start_error}. {step}."


def _unknown(e: Evidence, _action: str) -> str:
    if e.refusal:
        return f"The job was not started on this node: {e.refusal}."
    return "The job is still running, or its supervisor was lost before it could give a verdict."


_WRITERS = {
    rules.OUT_OF_MEMORY: _out_of_memory,
    rules.NODE_OUT_OF_MEMORY: _node_out_of_memory,
    rules.EVICTED: _evicted,
    rules.EXTERNAL_KILL: _external_kill,
    rules.CRASHED: _crashed,
    rules.STRAY_PROCESSES: _strays,
    rules.EXITED: _exited,
    rules.START_FAILED: _start_failed,
    rules.UNKNOWN: _unknown,
}


def reason(exit_class: str, e: Evidence, action: str, capped: bool) -> str:
    sentences = [_WRITERS[exit_class](e, action)]
    if action == rules.REQUEUE:
        sentences.append("It goes back to the queue.")
    if capped:
        sentences.append(f"After {rules.MAX_REQUEUES} such requeues in a row it is not run again.")
    if e.oom_kills and exit_class not in (rules.OUT_OF_MEMORY, rules.NODE_OUT_OF_MEMORY):
        sentences.append(f"The kernel killed {processes(e.oom_kills)} of it for memory.")
    if e.unkillable:
        sentences.append(f"{processes(len(e.unkillable))} survived SIGKILL.")
    if e.escaped:
        sentences.append(f"{processes(e.escaped)} had to be put back into its cgroup.")
    return " ".join([*sentences, *e.notes])
