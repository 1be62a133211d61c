"""The starter as the supervisor's surroundings: what its signals mean, and how long we have."""

from __future__ import annotations

import posix as os

from condor_hooks.condor.ads import Ad
from condor_hooks.kernel import files, signals
from condor_hooks.kernel.signals import signal
from condor_hooks.supervisor import supervision
from condor_hooks.supervisor.context import Context
from condor_hooks.supervisor.supervision import Supervision

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_DEFAULT_VACATE_S = 600


class Starter(supervision.Surroundings):
    unwatched_signals = frozenset()

    def __init__(
        self,
        context: Context,
        on_stop: Callable[[Supervision], None],
        on_tick: Callable[[Supervision], None],
    ) -> None:
        self._context = context
        self._on_stop = on_stop
        self._on_tick = on_tick
        self._pid = context.starter_pid
        job = context.job
        soft, remove, hold = (
            signals.number_of(job.get(name)) or int(signal.SIGTERM)
            for name in ("KillSig", "RemoveKillSig", "HoldKillSig")
        )
        self._stop_signals = {soft, remove, hold}
        self._checkpoint_signal = None
        if job.flag("WantCheckpointSignal"):
            self._checkpoint_signal = signals.number_of(job.get("CheckpointSig")) or soft

    @property
    def is_visible(self) -> bool:
        """Inside the starter's PID namespace, every outside sender is PID 0."""
        return self._pid != 0

    @property
    def checkpoint_signal_also_stops(self) -> bool:
        return self._checkpoint_signal in self._stop_signals

    def is_gone(self) -> bool:
        """Whoever kills HTCondor's systemd unit misses a job in the node service's cgroups.

        Rejected: PR_SET_PDEATHSIG. A starter dies as the user `condor`, who may not signal us.
        """
        return os.getppid() != self._pid

    def meaning_of(self, number: int, sender_pid: int, sender_uid: int) -> str:
        if number == signal.SIGCONT:
            return supervision.NOT_OURS  # The end of a suspension reaches the whole tree.
        if sender_pid != self._pid or (not self.is_visible and sender_uid != 0):
            return supervision.FOREIGN
        if number == self._checkpoint_signal and not self._slot_is_being_vacated(number):
            return supervision.CHECKPOINT
        if self.is_visible or number in self._stop_signals:
            return supervision.STOP
        return supervision.FOREIGN

    def _slot_is_being_vacated(self, number: int) -> bool:
        """By default one signal serves for both checkpoints and evictions."""
        if number not in self._stop_signals:
            return False
        path = self._context.variable("_CONDOR_JOB_AD")
        sandbox = files.dirname(path)
        is_nested = files.is_folder(f"{sandbox}/../htcondor")  # by STARTER_NESTED_SCRATCH
        slot = Ad.load(f"{sandbox}{'/../htcondor' if is_nested else ''}/.update.ad")
        ticket = Ad.load(path).expression("ToE")
        return slot.text("State") == "Preempting" or "DEACTIVATE_CLAIM" in ticket.upper()

    def is_checkpoint(self, status: int | None, after_signal: bool) -> bool:
        """Whether the starter will answer this wait status by running the job again."""
        job = self._context.job
        if job.flag("SuccessCheckpointExitBySignal"):
            promised = job.integer("SuccessCheckpointExitSignal") or 0
        else:
            promised = (job.integer("SuccessCheckpointExitCode") or 0) << 8
        return status == promised and (after_signal or job.flag("WantFTOnCheckpoint"))

    def grace_s(self) -> float:
        """Less than the starter allows: after its hard kill no files would be sent back."""
        job, machine = self._context.job, self._context.machine
        limits = []
        for name, my, target in (
            ("MachineMaxVacateTime", machine, job),
            ("JobMaxVacateTime" if "JobMaxVacateTime" in job else "KillSigTimeout", job, machine),
        ):
            value = my.get(name)
            if value is None and name in my:
                value = self._context.evaluate(name, my, target)
            if isinstance(value, (int, float)):
                limits.append(value)
        allowed = min(limits, default=_DEFAULT_VACATE_S)
        return allowed - min(allowed / 4, 15)

    def on_stop(self, supervision: Supervision) -> None:
        self._on_stop(supervision)

    def on_tick(self, supervision: Supervision) -> None:
        self._on_tick(supervision)
