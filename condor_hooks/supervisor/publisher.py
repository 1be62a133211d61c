"""Putting a run's state and verdict into the job ad."""

from __future__ import annotations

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

# Every immediate update is a transaction in the schedd and a line in the job's event log. At the
# start we spend them only on what must be in the queue if the supervisor is killed at once.
_NEEDED_IF_LOST = ("ChirpExitClass", "ChirpExitHistory", "ChirpGuardedRun")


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
        try:
            self._chirp.set_delayed(self._worth_sending(values))
        except ChirpError as error:
            self._warn(error)
            return False
        return True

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
        values: dict[str, Value] = {
            "ChirpExitRun": None,
            **running.attributes(),
            "ChirpIsolation": isolation,
            "ChirpSupervisorError": error or None,
            "ChirpGuardedRun": self._context.run if guarded else None,
            "ChirpSupervisedRun": self._context.run,
        }
        self.later(values)
        job = self._context.job
        self.now(
            {
                name: value
                for name, value in values.items()
                if name in _NEEDED_IF_LOST or (name in job and job.get(name) != value)
            }
        )

    def verdict_values(self, verdict: Verdict, isolation: str | None) -> dict[str, Value]:
        """ChirpExitRun comes last: policy acts on it, and must then find the rest in place."""
        values: dict[str, Value] = dict(verdict.attributes())
        if isolation:
            values["ChirpIsolation"] = isolation
        return {**values, "ChirpExitRun": self._context.run}

    def log_event(self, verdict: Verdict) -> None:
        if self.can_update_now:
            try:
                self._chirp.log_event(f"condor-hooks: {verdict.exit_class}: {verdict.reason}")
            except ChirpError as error:
                self._warn(error)
