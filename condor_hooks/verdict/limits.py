"""The limits that show only in how a job has ended."""

from __future__ import annotations

import signal
from collections.abc import Iterator

from condor_hooks.verdict.conditions import ADDRESS_SPACE, CPU_TIME, FILE_SIZE, STACK, Reached
from condor_hooks.verdict.observations import LastLimits, Observations, Sender, ServiceReport
from condor_hooks.verdict.signalnames import SHELL_SIGNAL_BASE
from condor_hooks.verdict.words import Origin

# The limit counts clock ticks, but of a script's programs only the true time is known.
_SLACK_MS = 100


def _has_used(milliseconds: int | None, limit_s: int | None) -> bool:
    return limit_s is not None and (milliseconds or 0) + _SLACK_MS >= 950 * limit_s


def reached(
    seen: Observations, exit_code: int | None, died_of: int | None, sender: Sender | None
) -> Iterator[Reached]:
    """`died_of` and `sender` are the main process's. A script's limits are its programs' too."""
    limits = seen.supervisor.limits if seen.supervisor else LastLimits()
    service = seen.service or ServiceReport()
    # The kernel sends SIGXFSZ in the name of the process that writes.
    origins = (Origin.KERNEL, Origin.JOB) if died_of == signal.SIGXFSZ else (Origin.KERNEL,)
    if not (exit_code or died_of) or (sender and sender.origin not in origins):
        return
    faults = {process.signal for process in service.lost if process.sender is None}
    witnessed = {died_of} if died_of else faults
    signals = {*witnessed, (exit_code or 0) - SHELL_SIGNAL_BASE}
    memory = seen.supervisor.memory if seen.supervisor else None
    if signal.SIGXCPU in signals:
        is_proven = signal.SIGXCPU in faults or _has_used(limits.used_cpu_ms, limits.cpu_s)
        yield Reached(CPU_TIME, limits.cpu_s, is_proven)
    if signal.SIGKILL in signals and not service.lost and not (memory and memory.oom_kills):
        used_ms = limits.used_cpu_ms if died_of else limits.used_cpu_with_children_ms
        # Where the kernel is known to be the sender, the figure need only be plausible.
        if _has_used((used_ms or 0) * (2 if sender else 1), limits.hard_cpu_s):
            yield Reached(CPU_TIME, limits.hard_cpu_s, is_proven=bool(died_of))
    if signal.SIGXFSZ in signals:
        is_proven = signal.SIGXFSZ in faults or bool(died_of and limits.file_size is not None)
        yield Reached(FILE_SIZE, limits.file_size, is_proven)
    if signal.SIGSEGV in signals and (seen.stack_was_full or service.stack_was_full):
        yield Reached(STACK, limits.stack and limits.stack >> 10, is_proven=True)
    if seen.hint == "allocation-refused" and limits.address_space:
        yield Reached(ADDRESS_SPACE, limits.address_space >> 20)
