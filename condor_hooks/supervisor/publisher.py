"""Putting a run's state and verdict into the job ad.

An immediate update blocks the starter until the schedd has answered, and a blocked starter cannot
signal its job. Each attribute in it is also an event in the job's log. So we make one only where
HTCondor would drop the delayed update, or where a running job is in trouble.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TypeVar

from condor_hooks.agreements import attributes
from condor_hooks.agreements.jobcontext import JobContext
from condor_hooks.condor.ads import Value
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.verdict.decide import Verdict

_MOST_URGENT_UPDATES = 12
_TROUBLES = (
    "ChirpExitClass", "ChirpExitReason", "ChirpLostCount", "ChirpLost", "ChirpStalledSince",
    "ChirpStalledOn", "ChirpMemoryStallPercent", "ChirpSupervisedRun",
)  # fmt: skip
_Update = TypeVar("_Update")


class Publisher:
    def __init__(
        self, context: JobContext, isolation: str, is_guarded: bool, avoid_node_for_s: int
    ) -> None:
        self._context = context
        self._avoid_node_for_s = avoid_node_for_s
        self._can_update_now = attributes.can_update_now(context.job)
        self._about_run: dict[str, Value] = {
            "ChirpIsolation": isolation,
            "ChirpSupervisorError": "; ".join(context.warnings) or None,
            "ChirpGuardedRun": context.run if is_guarded else None,
            "ChirpSupervisedRun": context.run,
            **attributes.earlier_counts(context.job),
        }
        self._latest: dict[str, Value] = {}
        self._in_queue: dict[str, Value] = {}
        self._urgent_updates = 0

    def publish_progress(self, running: Verdict, is_urgent: bool = False) -> None:
        """This also clears what the last run left."""
        self._update({attributes.RUN: None, **attributes.of_verdict(running), **self._about_run})
        self.repeat()
        if is_urgent and self._urgent_updates < _MOST_URGENT_UPDATES:
            self._urgent_updates += 1
            of_last_run = (name for name in self._latest if name in self._context.job)
            remedy = ["ChirpMemorySuggestedMB"] if running.findings.stall_percent else []
            wanted = {*_TROUBLES, *remedy, *of_last_run}
            self._set_now({name: value for name, value in self._unsent().items() if name in wanted})

    def publish_verdict(self, verdict: Verdict, is_final: bool) -> bool:
        """As a delayed update. Returns whether the starter has taken it."""
        context = self._context
        if is_final and self._can_update_now:
            # This comes first, since the shadow leaves once the policy has acted.
            self._try(context.chirp.log_event, verdict.event_text)
        self._update(
            {
                **self._about_run,
                **attributes.of_verdict(verdict),
                **attributes.for_next_run(verdict, context.job, self._avoid_node_for_s),
                attributes.RUN: context.run,
            }
        )
        return self.repeat()

    def publish_error(self, error: str) -> None:
        self._try(self._context.chirp.set_delayed, {"ChirpSupervisorError": error})

    def repeat(self) -> bool:
        """Send everything as a delayed update. A shadow that dies forgets what it had been sent."""
        return self._try(self._context.chirp.set_delayed, self._latest)

    def _update(self, values: Mapping[str, Value]) -> None:
        """An `undefined` that would clear nothing is left out."""
        self._latest = {
            name: value
            for name, value in values.items()
            if value is not None or name in self._latest or name in self._context.job
        }

    def send_now(self, shadow_will_leave: bool = True) -> bool:
        """Returns whether nothing can be dropped any more."""
        news = self._unsent()
        if news and shadow_will_leave and self._can_update_now:
            news = attributes.unknown_to_shadow(self._context.chirp, news)
        return self._set_now(news)

    def send_now_unless_delivered(self) -> None:
        """For a job that has been stopped while its verdict waited for the starter's update."""
        if self._can_update_now:
            with suppress(ChirpError):  # The shadow has already left.
                known = self._context.chirp.get_from_shadow(attributes.RUN)
                if known.integer(attributes.RUN) != self._context.run:
                    self.send_now()

    def _unsent(self) -> dict[str, Value]:
        return dict(item for item in self._latest.items() if item not in self._in_queue.items())

    def _set_now(self, news: Mapping[str, Value]) -> bool:
        if not self._can_update_now or (news and not self._try(self._context.chirp.set_now, news)):
            return False
        self._in_queue.update(news)
        return True

    def _try(self, send: Callable[[_Update], None], update: _Update) -> bool:
        try:
            send(update)
        except ChirpError as error:
            self._context.warn(f"cannot update the job ad: {error}")
            return False
        return True
