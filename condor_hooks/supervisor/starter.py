"""The starter as the supervisor's parent: what its signals mean, and how long the job has."""

from __future__ import annotations

import os
import signal

from condor_hooks.condor import updatead
from condor_hooks.condor.ads import Ad
from condor_hooks.kernel import signals
from condor_hooks.kernel.libc import SignalInfo
from condor_hooks.protocol.jobcontext import JobContext
from condor_hooks.supervisor.background import start_thread
from condor_hooks.supervisor.parents import Meaning, Parent

_DEFAULT_VACATE_S = 600


def _checkpoint_status(job: Ad) -> int | None:
    """The wait status after which the starter starts the job again, within the same run."""
    if not (job.flag("WantCheckpointSignal") or job.flag("WantFTOnCheckpoint")):
        return None
    if job.flag("SuccessCheckpointExitBySignal"):
        return job.integer("SuccessCheckpointExitSignal") or 0
    return (job.integer("SuccessCheckpointExitCode") or 0) << 8


class Starter(Parent):
    unwatched_signals = frozenset()
    can_evict = True

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._pid = context.starter_pid  # It is 0 inside the starter's PID namespace.
        job = context.job
        soft, remove, hold = (
            signals.number_of(job.get(name)) or signal.SIGTERM
            for name in ("KillSig", "RemoveKillSig", "HoldKillSig")
        )
        self._stop_signals = {soft, remove, hold}
        self._checkpoint_signal = None
        if job.flag("WantCheckpointSignal"):
            self._checkpoint_signal = signals.number_of(job.get("CheckpointSig")) or soft
        self.checkpoint_status = _checkpoint_status(job)
        self._grace_s: float | None = None
        self._has_asked_for_grace = False

    def is_gone(self) -> bool:
        """Whoever kills HTCondor's systemd unit misses a job in the node service's cgroups.

        Rejected: PR_SET_PDEATHSIG. A starter dies as the user `condor`, who may not signal us.
        """
        return os.getppid() != self._pid

    def meaning_of(self, received: SignalInfo) -> Meaning:
        number = received.number
        # Inside the starter's PID namespace every outside sender is PID 0.
        is_starter = received.sender_pid == self._pid and (self._pid or received.sender_uid == 0)
        if number == signal.SIGCONT or not is_starter:
            return super().meaning_of(received)
        if number == self._checkpoint_signal and not self._slot_is_being_vacated(number):
            return Meaning.CHECKPOINT
        return Meaning.STOP if self._pid or number in self._stop_signals else Meaning.FOREIGN

    def _slot_is_being_vacated(self, number: int) -> bool:
        """By default one signal serves for both checkpoints and evictions."""
        if number not in self._stop_signals:
            return False
        path = self._context.variable("_CONDOR_JOB_AD")
        slot = updatead.load(self._context.sandbox)
        ticket = Ad.load(path).expression("ToE")
        return slot.text("State") == "Preempting" or "DEACTIVATE_CLAIM" in ticket.upper()

    def wait_for_stop(self, seconds: float) -> bool:
        """Once the job has ended. The wait can be shorter, and true means that the starter has
        asked us to stop or has gone."""
        info = signal.sigtimedwait(signal.valid_signals() - {signal.SIGCHLD}, seconds)
        if info and info.si_code <= 0:
            meaning = self.meaning_of(
                SignalInfo(info.si_signo, info.si_code, info.si_pid, info.si_uid)
            )
            may_be_stop = meaning is Meaning.CHECKPOINT and info.si_signo in self._stop_signals
            return meaning is Meaning.STOP or may_be_stop
        return self.is_gone()

    def grace_s(self) -> float | None:
        if not self._has_asked_for_grace:
            self._has_asked_for_grace = True
            start_thread(self._look_up_grace)  # It may take a process.
        return self._grace_s

    def _look_up_grace(self) -> None:
        """Less than the starter allows: after its hard kill no files would be sent back."""
        jobs = "JobMaxVacateTime" if "JobMaxVacateTime" in self._context.job else "KillSigTimeout"
        values = self._context.values(["MY.MachineMaxVacateTime", f"TARGET.{jobs}"]).values()
        limits = [value for value in values if isinstance(value, (int, float))]
        allowed = min(limits, default=_DEFAULT_VACATE_S)
        self._grace_s = allowed - min(allowed / 4, 15)
