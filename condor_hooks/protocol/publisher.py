"""Writing a verdict into the job's ad, for the supervisor and for the node service."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from condor_hooks.condor.ads import Value, unparse
from condor_hooks.condor.chirp import Chirp, ChirpError
from condor_hooks.protocol import attributes
from condor_hooks.protocol.attributes import Role
from condor_hooks.verdict.decide import Verdict
from condor_hooks.verdict.words import Action

MOST_ESSENTIALS = 5  # Each immediate update is an event in the job's log.
_MOST_NEWS_AN_HOUR = 12
_Update = TypeVar("_Update")


class Publisher:
    """Its methods without arguments are named after the effects that they carry out."""

    def __init__(
        self, chirp: Chirp, run: int, stale: Iterable[str], warn: Callable[[str], None]
    ) -> None:
        """`stale` names the attributes in which an earlier run may have left a value."""
        self._chirp = chirp
        self._run = run
        self._stale = frozenset(stale)
        self._warn = warn
        self._values: dict[str, Value] = {}
        self._in_queue: dict[str, Value] = {}
        self._essentials_left = MOST_ESSENTIALS
        self._news_told: tuple[object, ...] = ()
        self._news_told_at: list[float] = []
        self.is_delayed = False  # The starter has taken the latest values.

    def take(self, verdict: Verdict, more: Mapping[str, Value] | None = None) -> None:
        """`more` has the attributes that the verdict does not give."""
        self._verdict = verdict
        values = {**attributes.of_verdict(verdict), **(more or {})}
        f = verdict.findings
        if f.supervisor.is_running and f.stop_signal is None:
            values = {attributes.RUN: None, **values}  # first, since it vouches for the others
        else:
            values[attributes.RUN] = self._run
        # An `undefined` that would clear nothing is left out.
        self._values = {
            name: value
            for name, value in values.items()
            if value is not None or name in self._values or name in self._stale
        }

    def log_event(self) -> None:
        self._try(self._chirp.log_event, self._verdict.event_text)

    def send_delayed(self) -> None:
        """Always everything: a shadow that dies forgets what it had been sent."""
        self.is_delayed = self._try(self._chirp.set_delayed, self._values)

    def send_no_action(self) -> None:
        self._try(self._chirp.set_delayed, {**self._values, attributes.ACTION: Action.NONE.value})

    def send_start(self) -> None:
        """Says only that the run is supervised."""
        of_verdict = {attributes.RUN, *attributes.of_verdict(self._verdict)}
        start = {name: value for name, value in self._values.items() if name not in of_verdict}
        self.is_delayed = self._try(self._chirp.set_delayed, start)

    def send_guard(self) -> None:
        """Or takes it back, if the job has started without its cgroup after all."""
        if self._values.get(attributes.GUARDED_RUN) or attributes.GUARDED_RUN in self._in_queue:
            self._set_now({attributes.GUARDED_RUN})

    def send_news(self) -> None:
        """At once, if the running job's conditions have changed."""
        news, now = self._verdict.news, time.monotonic()
        self._news_told_at = [at for at in self._news_told_at if now - at < 3600]
        if news == self._news_told or len(self._news_told_at) >= _MOST_NEWS_AN_HOUR:
            return
        self._news_told_at.append(now)
        wanted = {attributes.CLASS, attributes.REASON, *self._stale}
        wanted |= {r for r in attributes.TABLE if r.role is Role.NEWS and self._values.get(r) != 0}
        if self._verdict.findings.stall_percent:
            wanted.add(attributes.MEMORY_SUGGESTED)
        if self._set_now(wanted):
            self._news_told = news

    def send_essentials(self) -> None:
        """The other attributes follow as delayed values."""
        names = [name for name in attributes.ESSENTIALS if name in self._unsent()]
        names = names[: self._essentials_left]
        if self._set_now(names):
            self._essentials_left -= len(names)

    def send_action(self) -> None:
        self._set_now((attributes.ACTION, attributes.HOLD_SUBCODE))

    def send_all(self) -> None:
        """A shadow writes what it knows to the queue as it leaves, but an unkillable process can
        keep it from leaving."""
        unsent = self._unsent()
        others = [n for n in unsent if n not in attributes.ESSENTIALS]
        if not self._verdict.findings.supervisor.unkillable:
            with suppress(ChirpError):  # Then the shadow counts as knowing nothing.
                known = self._chirp.get_from_shadow(*others)
                for name in others:
                    if unparse(known.get(name)) == unparse(unsent[name]):
                        del unsent[name]
        self._set_now(unsent.keys() - {attributes.SAMPLED_AT})

    def _unsent(self) -> dict[str, Value]:
        return dict(item for item in self._values.items() if item not in self._in_queue.items())

    def _set_now(self, names: Iterable[str]) -> bool:
        wanted = set(names)
        values = {name: value for name, value in self._unsent().items() if name in wanted}
        if values and not self._try(self._chirp.set_now, values):
            return False
        self._in_queue.update(values)
        return True

    def _try(self, send: Callable[[_Update], None], update: _Update) -> bool:
        try:
            send(update)
        except ChirpError as error:
            self._warn(f"cannot update the job ad: {error}")
            return False
        return True
