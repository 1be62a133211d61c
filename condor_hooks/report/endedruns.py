"""One ended run, with the facts that a report counts."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cache

from condor_hooks.protocol import attributes
from condor_hooks.reading import hold_reasons
from condor_hooks.reading.endings import UNRECORDED, Ending, Outcome
from condor_hooks.reading.holdkinds import HoldKind
from condor_hooks.reading.jobad import JobAd
from condor_hooks.verdict.signalnames import fault_meaning
from condor_hooks.verdict.words import ExitClass

# An eviction is the pool's own decision, and so it is no trouble.
TROUBLED_CLASSES = tuple(c for c in ExitClass if c not in (ExitClass.EXITED, ExitClass.EVICTED))
TROUBLED_OUTCOMES = (Outcome.FAILED, Outcome.SIGNAL, Outcome.HELD)
FAST_FAILURE_S = 30

_SIGILL = 4
_LOST_CONTACT = (1002, 1007, 1008)


class NodeSymptom(str, Enum):
    """A kind of trouble that can gather on one node. Each value is a pattern's `kind`."""

    MEMORY = "node-memory"
    CRASHES = "node-crashes"
    START_FAILURES = "node-start-failures"
    NO_VERDICTS = "node-no-verdicts"
    FAST_FAILURES = "node-fast-failures"
    FAILURES = "node-failures"
    KILLS = "node-kills"
    HOLDS = "node-holds"


_SYMPTOMS_OF_CLASSES: dict[str | None, NodeSymptom] = {
    ExitClass.NODE_OUT_OF_MEMORY: NodeSymptom.MEMORY,
    ExitClass.CRASHED: NodeSymptom.CRASHES,
    ExitClass.START_FAILED: NodeSymptom.START_FAILURES,
    ExitClass.UNKNOWN: NodeSymptom.NO_VERDICTS,
}
_OUR_HOLDS: dict[str | None, HoldKind] = {
    ExitClass.OUT_OF_MEMORY: HoldKind.MEMORY,
    ExitClass.START_FAILED: HoldKind.START,
}


# There is one object for each kind, so that the counters can hash it by its identity.
@dataclass(frozen=True, eq=False)
class EndingKind:
    exit_class: str | None
    outcome: Outcome
    # The label is the class, or HTCondor's outcome where that says more.
    label: str
    is_trouble: bool
    was_removed_by_policy: bool

    def __reduce__(self) -> tuple[object, ...]:
        return _kind, (self.exit_class, self.outcome, self.was_removed_by_policy)


@cache
def _kind(exit_class: str | None, outcome: Outcome, was_removed_by_policy: bool) -> EndingKind:
    is_trouble = (
        exit_class in TROUBLED_CLASSES or outcome in TROUBLED_OUTCOMES or was_removed_by_policy
    )
    label = exit_class or outcome.value
    if exit_class == ExitClass.EVICTED and outcome != Outcome.HELD and not was_removed_by_policy:
        is_trouble = False
    elif exit_class in (ExitClass.EXITED, ExitClass.EVICTED) and outcome != Outcome.UNRECORDED:
        label = outcome.value
    return EndingKind(exit_class, outcome, label, is_trouble, was_removed_by_policy)


def kind_of(exit_class: str | None, ending: Ending = UNRECORDED) -> EndingKind:
    if ending.hold and ending.hold.kind == HoldKind.REQUESTED:
        return _kind(exit_class, Outcome.VACATED, False)
    return _kind(exit_class, ending.outcome, ending.removal is not None)


def cores_of(job: JobAd) -> int:
    return job.integer("CpusProvisioned") or job.integer("RequestCpus") or 1


@dataclass
class EndedRun:
    job: JobAd
    kind: EndingKind
    ending: Ending
    node: str
    started: int | None
    # ChirpExitHistory records neither of these for an earlier run.
    ended: int | None = None
    seconds: int | None = None

    @property
    def core_seconds(self) -> int:
        if not self.seconds or not self.node:
            return 0
        return self.seconds * cores_of(self.job)

    @property
    def is_an_unexplained_kill(self) -> bool:
        signal = self.ending.signal
        return self.kind.exit_class is None and signal is not None and not fault_meaning(signal)

    @property
    def hold_kind(self) -> HoldKind | None:
        if not (hold := self.ending.hold):
            return None
        # Our holds bear the code of the startd's policy or, for a carried job, of the job's own.
        is_ours = hold.is_ours or hold.kind == HoldKind.NODE_POLICY
        return _OUR_HOLDS.get(self.kind.exit_class, hold.kind) if is_ours else hold.kind

    @property
    def was_stopped_for_memory(self) -> bool:
        stop = self.ending.hold or self.ending.removal
        return stop is not None and stop.kind == HoldKind.MEMORY

    @property
    def lacks_a_cause(self) -> bool:
        """Tells whether HTCondor's record leaves open what a verdict would have settled."""
        ending = self.ending
        is_lost = ending.vacate is not None and ending.vacate.code in _LOST_CONTACT
        is_open = (
            self.is_an_unexplained_kill or is_lost or (ending.hold and ending.hold.is_for_an_oom)
        )
        return self.kind.exit_class is None and bool(is_open or ending.signal_behind_a_shell)

    @property
    def symptoms(self) -> list[NodeSymptom]:
        """Applies to a run that ended in trouble."""
        exit_class, ending = self.kind.exit_class, self.ending
        if exit_class == ExitClass.STRAY_PROCESSES and ending.has_failed:
            exit_class = ExitClass.EXITED
        found = []
        if exit_class in _SYMPTOMS_OF_CLASSES:
            found.append(_SYMPTOMS_OF_CLASSES[exit_class])
        elif ending.removal or exit_class not in (ExitClass.EXITED, ExitClass.EVICTED, None):
            return []
        elif ending.hold:
            is_start = ending.hold.kind in (HoldKind.START, HoldKind.CONTAINER)
            found.append(NodeSymptom.START_FAILURES if is_start else NodeSymptom.HOLDS)
        elif ending.signal:
            found.append(NodeSymptom.KILLS if self.is_an_unexplained_kill else NodeSymptom.CRASHES)
        else:
            found.append(NodeSymptom.FAILURES)
        if self.seconds is not None and self.seconds <= FAST_FAILURE_S:
            found.append(NodeSymptom.FAST_FAILURES)
        return found


def program_that_died_of_sigill(job: JobAd, ending: Ending, is_judged: bool) -> str:
    """Gives "" if none did. Without ChirpLost, the program is the job's own."""
    for name, signal in hold_reasons.lost_in(job.text(attributes.LOST)) if is_judged else ():
        if signal == "SIGILL":
            return name
    signals = (ending.signal, ending.signal_behind_a_shell)
    if _SIGILL in signals or (is_judged and job.integer(attributes.KILL_SIGNAL) == _SIGILL):
        return job.program or "a program"
    return ""
