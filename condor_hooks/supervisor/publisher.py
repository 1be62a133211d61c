"""Putting a run's state and verdict into the job ad.

Until the job has been told to stop, every update is a delayed one. An immediate update blocks the
starter for as long as the schedd takes to answer, and a blocked starter cannot signal its job.
"""

from __future__ import annotations

from condor_hooks.condor import vacates
from condor_hooks.condor.chirp import Chirp, ChirpError
from condor_hooks.supervisor.context import Context
from condor_hooks.verdict import rules
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.history import History
from condor_hooks.verdict.verdict import Verdict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from condor_hooks.condor.ads import Value


class Publisher:
    def __init__(self, context: Context, chirp: Chirp) -> None:
        self._context = context
        self._chirp = chirp
        job = context.job
        wish = "WantRemoteUpdates" if "WantRemoteUpdates" in job else "WantIOProxy"
        self.can_update_now = job.flag(wish)
        self.history = History(
            job.text("ChirpExitHistory"), context.machine.text("Machine"), context.run
        )
        # A checkpoint that requeues the job, or a hard kill, leaves the run without a verdict.
        # The schedd deletes its VacateReasonCode before the next, so we compare its counts.
        self._vacates = vacates.deliberate_count(job)
        self._starts = job.integer("NumJobStarts") or 0
        no_run_between = self._starts == (job.integer("ChirpEarlierStarts") or 0) + 1
        if no_run_between and self._vacates > (job.integer("ChirpEarlierVacates") or 0):
            self.history.settle(job.integer("ChirpSupervisedRun") or 0, rules.EVICTED)
        self._latest: dict[str, Value] = {}
        self._about_run: dict[str, Value] = {}
        self._in_queue: dict[str, Value] = {}
        self._ever_set: set[str] = set()
        self._warned: set[str] = set()

    def _warn(self, error: ChirpError) -> None:
        if str(error) not in self._warned:
            self._warned.add(str(error))
            self._context.warn(f"cannot update the job ad: {error}")

    def _worth_sending(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Leaves out each `undefined` that would clear nothing."""
        self._ever_set.update(name for name, value in values.items() if value is not None)
        job = self._context.job
        return {n: value for n, value in values.items() if n in self._ever_set or n in job}

    def later(self, values: Mapping[str, Value]) -> bool:
        self._latest.update(values)
        try:
            self._chirp.set_delayed(self._worth_sending(values))
        except ChirpError as error:
            self._warn(error)
            return False
        return True

    def repeat(self, news: Mapping[str, Value]) -> None:
        """Everything so far, since a shadow that dies forgets what it has not passed on."""
        self.later({**self._latest, **news})

    def now(self, values: Mapping[str, Value]) -> bool:
        if not self.can_update_now:
            return False
        news = {
            name: value
            for name, value in self._worth_sending(values).items()
            if name not in self._in_queue or self._in_queue[name] != value
        }
        try:
            self._chirp.set_now(news)
        except ChirpError as error:
            self._warn(error)
            return False
        self._in_queue.update(news)
        return True

    def start(self, isolation: str, limit_mb: int | None, guarded: bool, error: str) -> None:
        """Publish `Unknown`, and clear what the last run left."""
        running = Verdict(Evidence(limit_mb=limit_mb), rules.Wishes(), self.history)
        self._about_run = {
            "ChirpIsolation": isolation,
            "ChirpSupervisorError": error or None,
            "ChirpGuardedRun": self._context.run if guarded else None,
            "ChirpSupervisedRun": self._context.run,
            "ChirpEarlierStarts": self._starts or None,
            "ChirpEarlierVacates": self._vacates or None,
        }
        self.later({"ChirpExitRun": None, **running.attributes(), **self._about_run})

    def verdict_values(self, verdict: Verdict) -> dict[str, Value]:
        """ChirpExitRun comes last: policy acts on it, and must then find the rest in place."""
        return {**self._about_run, **verdict.attributes(), "ChirpExitRun": self._context.run}

    def introduction(self) -> dict[str, Value]:
        """What the node service needs in order to publish in our place."""
        context = self._context
        return {
            **self._chirp.port_and_cookie,
            "CanUpdateNow": self.can_update_now,
            "Job": context.job.text("GlobalJobId"),
            "Run": context.run,
            "History": str(self.history),
            "Machine": context.machine.text("Machine"),
            "Memory": context.machine.integer("Memory"),
        }

    def log_event(self, verdict: Verdict) -> None:
        if self.can_update_now:
            try:
                self._chirp.log_event(verdict.event_text)
            except ChirpError as error:
                self._warn(error)
