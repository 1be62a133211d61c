"""The class of an ending, and what is done about it."""

from __future__ import annotations

from condor_hooks.verdict import evidence as facts
from condor_hooks.verdict import timeline
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.signalnames import is_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

OUT_OF_MEMORY = "OutOfMemory"
NODE_OUT_OF_MEMORY = "NodeOutOfMemory"
EVICTED = "Evicted"
EXTERNAL_KILL = "ExternalKill"
CRASHED = "Crashed"
STRAY_PROCESSES = "StrayProcesses"
EXITED = "Exited"
START_FAILED = "StartFailed"
UNKNOWN = "Unknown"

HOLD = "hold"
REQUEUE = "requeue"
NO_ACTION = "none"

MAX_REQUEUES = 5
MAX_REFUSALS = 9  # to start a job without its memory limit; then it is StartFailed
MEMORY_HOLD_SUBCODE = 102

SAMPLED_ENOUGH_S = 60  # a shorter run's samples can miss its peak altogether
_SHORTAGES = {facts.PARENT, facts.NODE, facts.OUTSIDE}


def _origin(e: Evidence) -> str:
    return e.sender.origin if e.sender else ""


def _killed_from_outside(e: Evidence) -> bool:
    if e.signal is None or e.main_oom_cause == facts.INNER:
        return False
    return _origin(e) == facts.FROM_OUTSIDE if e.sender else not is_fault(e.signal)


def _short_of_memory(e: Evidence) -> bool:
    by_daemon = _origin(e) == facts.FROM_OOM_DAEMON or bool(e.oom_daemon and not e.survives_oom)
    return by_daemon or bool(e.fatal_oom_causes & _SHORTAGES)


# First match wins. Memory leads, since a script can lose its worker and still exit 0.
RULES: tuple[tuple[str, Callable[[Evidence], bool]], ...] = (
    (OUT_OF_MEMORY, lambda e: facts.OWN in e.fatal_oom_causes),
    (NODE_OUT_OF_MEMORY, _short_of_memory),
    (EVICTED, lambda e: e.stop_signal is not None or _origin(e) == facts.FROM_HTCONDOR),
    (EXTERNAL_KILL, _killed_from_outside),
    (CRASHED, lambda e: e.signal is not None),
    (STRAY_PROCESSES, lambda e: e.exit_code is not None and bool(e.strays)),
    (EXITED, lambda e: e.exit_code is not None),
    (START_FAILED, lambda e: bool(e.start_error)),
)
CLASSES = (*(name for name, _ in RULES), UNKNOWN)


def classify(e: Evidence) -> str:
    return next((name for name, fits in RULES if fits(e)), UNKNOWN)


def is_verified(exit_class: str, e: Evidence) -> bool:
    if exit_class == EXTERNAL_KILL:
        return e.sender is not None
    if exit_class == EVICTED:
        return e.stop_proven
    return exit_class != UNKNOWN


class Wishes:
    """What the submitter and the site want done."""

    def __init__(
        self, hold_on_oom: bool = True, requeue_on_kill: bool = False, act: bool = True
    ) -> None:
        self.hold_on_oom = hold_on_oom
        self.requeue_on_kill = requeue_on_kill
        self.act = act


def wanted_action(exit_class: str, e: Evidence, wishes: Wishes) -> str:
    """Before the cap on requeues."""
    if e.stop_signal is not None or e.supervisor_lost:
        return NO_ACTION  # The run's fate is already settled.
    if exit_class == START_FAILED:
        return HOLD  # as HTCondor would have, had no wrapper been in the way
    if e.refusal:
        return REQUEUE
    if not wishes.act:
        return NO_ACTION
    if exit_class == OUT_OF_MEMORY and wishes.hold_on_oom:
        return HOLD
    if exit_class == NODE_OUT_OF_MEMORY or (exit_class == EXTERNAL_KILL and wishes.requeue_on_kill):
        return REQUEUE
    return NO_ACTION


def suggested_memory_mb(exit_class: str, e: Evidence) -> int | None:
    """After an OOM the need is unknown, so double; otherwise the peak and a fifth."""
    if exit_class == OUT_OF_MEMORY:
        base = e.request_mb or e.limit_mb
        return 2 * base if base else None
    if e.peak_mb is None:
        return None
    enough = max(1, -(-e.peak_mb * 12 // 320)) * 32
    finished = exit_class in (EXITED, STRAY_PROCESSES) and not e.oom_kills
    span, points = timeline.parse(e.timeline)
    # Neither a run that was cut short nor a handful of samples shows that less would do.
    proven = finished and span * len(points) >= SAMPLED_ENOUGH_S
    return enough if proven else max(enough, e.request_mb or 0)
