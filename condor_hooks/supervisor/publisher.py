"""Putting a run's state and verdict into the job ad.

An immediate update blocks the starter until the schedd has answered, and a blocked starter cannot
signal its job. So a running job gets one only when it is in trouble, and only a few.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from condor_hooks.agreements import attributes
from condor_hooks.agreements.jobcontext import JobContext
from condor_hooks.condor.ads import Value
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.verdict.decide import Verdict

_MOST_URGENT_UPDATES = 12
_Update = TypeVar("_Update")


class Publisher:
    def __init__(self, context: JobContext, isolation: str, is_guarded: bool) -> None:
        self._context = context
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
            self.send_now()

    def publish_verdict(self, verdict: Verdict, is_final: bool) -> tuple[bool, bool]:
        """Returns whether the starter has taken the verdict, and whether the queue has it."""
        if is_final and self._can_update_now:
            # This comes first, since the shadow leaves once the policy has acted.
            self._try(self._context.chirp.log_event, verdict.event_text)
        values = attributes.of_verdict(verdict)
        self._update({**self._about_run, **values, attributes.RUN: self._context.run})
        return self.repeat(), verdict.needs_immediate_update and self.send_now()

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

    def send_now(self) -> bool:
        """Returns whether the queue has everything."""
        news = dict(item for item in self._latest.items() if item not in self._in_queue.items())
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
