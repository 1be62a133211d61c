"""The rules for ChirpExitCause."""

from __future__ import annotations

import signal

from condor_hooks.verdict.findings import Findings
from condor_hooks.verdict.words import ExitCause, ExitClass

_DURATION_HOLD_CODES = (46, 47)  # JobDurationExceeded and JobExecuteExceeded
_DISK_EXPLAINS_FOR_S = 60  # A job needs time to clean up and fail.
_FAULTS: dict[int | None, ExitCause] = {
    signal.SIGILL: ExitCause.ILLEGAL_INSTRUCTION,
    signal.SIGSEGV: ExitCause.SEGFAULT,
    signal.SIGBUS: ExitCause.BUS_ERROR,
    signal.SIGABRT: ExitCause.ABORT,
    signal.SIGFPE: ExitCause.ARITHMETIC_FAULT,
}
# The node ends these runs for reasons of its own, whatever state the job is in.
_NODES_CHOICE = (ExitCause.SHUTDOWN, ExitCause.DRAINED, ExitCause.PREEMPTED)


def why_stopped(f: Findings) -> ExitCause | None:
    """condor_rm, condor_hold and condor_vacate_job all reach the node as the same request."""
    stop = f.stop
    if stop.hold_code in _DURATION_HOLD_CODES:
        return ExitCause.RUNTIME_LIMIT
    if stop.hold_code or stop.is_removed:
        return ExitCause.HELD if stop.hold_code else ExitCause.REMOVED
    if stop.schedd_has_asked:
        return (
            ExitCause.RUNTIME_LIMIT if stop.is_past_allowed_duration else ExitCause.SCHEDD_REQUEST
        )
    if f.service.startd_is_shutting_down:
        return ExitCause.SHUTDOWN
    if stop.schedd_has_asked is False:
        return ExitCause.DRAINED if stop.is_draining else ExitCause.PREEMPTED
    return ExitCause.RUNTIME_LIMIT if stop.is_past_allowed_duration else None


def _why_slow(f: Findings) -> ExitCause | None:
    if f.stall:
        return ExitCause.HUNG_MOUNT if f.stall.waits_on.startswith("/") else ExitCause.STALLED
    return ExitCause.MEMORY_STARVED if f.stall_percent else None


def exit_cause(exit_class: ExitClass, f: Findings, fatal_signal: int | None) -> ExitCause | None:
    if exit_class is ExitClass.NODE_OUT_OF_MEMORY:
        confined = ExitCause.CPUSET_OOM if f.service.oom_was_confined else None
        return ExitCause.OOM_DAEMON if f.oom.daemon else confined
    if exit_class is ExitClass.EVICTED:
        stopped = why_stopped(f)
        return stopped if stopped in _NODES_CHOICE else _why_slow(f) or stopped
    if exit_class is ExitClass.EXTERNAL_KILL:
        return _why_slow(f)
    has_crashed = exit_class is ExitClass.CRASHED
    if not has_crashed and not (f.exit_code and exit_class is not ExitClass.OUT_OF_MEMORY):
        return None
    fault = _FAULTS.get(fatal_signal) if has_crashed else None
    was_full = f.full_disk and f.full_disk.seconds_ago <= _DISK_EXPLAINS_FOR_S
    if was_full and fault is not ExitCause.ILLEGAL_INSTRUCTION:
        return ExitCause.DISK_FULL
    return fault or _why_slow(f)
