"""Carrying out a route's effects, and turning what HTCondor does meanwhile into its events."""

from __future__ import annotations

import time
from contextlib import suppress

from condor_hooks.condor.ads import Value
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.delivery import routes
from condor_hooks.delivery.situation import Situation
from condor_hooks.delivery.words import Event, State
from condor_hooks.protocol import attributes
from condor_hooks.protocol.jobcontext import JobContext
from condor_hooks.protocol.publisher import Publisher
from condor_hooks.supervisor import ending, heldoutput, partialoutput
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.supervisor.starter import Starter
from condor_hooks.verdict.words import Action

_TICK_S = 2.0


class Courier(Publisher):
    def __init__(self, context: JobContext, starter: Starter, service: ServiceLink) -> None:
        stale = (name for name in attributes.TABLE if name in context.job and not name.is_kept)
        super().__init__(context.chirp, context.run, [*stale, *context.in_queue], context.warn)
        self._in_queue.update(context.in_queue)
        self._context = context
        self._starter = starter
        self._service = service
        self._state, self._deadline = State.DONE, 0.0
        self._stop_is_pending = False
        self.was_stopped = False  # after the job's end

    def deliver(self, situation: Situation, is_stopped: bool) -> None:
        """Returns at the route's end. `is_stopped` tells of a signal that came after the job's."""
        self._situation, self._stop_is_pending = situation, is_stopped
        routes.follow(situation, lambda effect: getattr(self, effect)(), self._next_event)
        if situation.acts() and not self.is_delayed:
            self._warn(f"{self._verdict.exit_class}: {self._verdict.reason}")

    def _next_event(self, state: State, answer: Event | None) -> Event:
        if state is not self._state:
            self._state = state
            self._deadline = time.monotonic() + routes.deadline_s(state, self._situation)
        left = self._deadline - time.monotonic()
        wait_s = 0 if answer else min(max(left, 0), _TICK_S)
        if self._starter.is_gone():
            return Event.DEADLINE
        if self._stop_is_pending or self._starter.wait_for_stop(wait_s):
            self._stop_is_pending, self.was_stopped = False, True
            return Event.STOP_SIGNAL
        return answer or (Event.TICK if left > 0 else Event.DEADLINE)

    def probe_shadow(self) -> Event:
        is_away = self._context.can_update_now and self._chirp.shadow_is_away()
        return Event.SHADOW_IS_AWAY if is_away else Event.SHADOW_ANSWERS

    def return_output(self) -> None:
        heldoutput.send_back(self._context)

    def withhold_output(self) -> None:
        if partialoutput.can_withhold(self._context):
            partialoutput.withhold(self._context)

    def send_no_action(self) -> None:
        """A carried job's own policy reads the action, and no startd does."""
        self.send_delayed() if self._situation.can.is_carried else super().send_no_action()

    def tell_service(self) -> None:
        self._service.tell_verdict(self._verdict)

    def ask_startd(self) -> Event:
        if self._service.ask_startd_for(self._verdict.action, self._verdict):
            return Event.ACKNOWLEDGED
        return Event.SERVICE_IS_AWAY if self.is_delayed else Event.NOBODY_HEARS

    def withdraw(self) -> None:
        self._set_delayed(attributes.RUN, None)
        self._service.ask_startd_for(Action.NONE, self._verdict)

    def hold_at_exit(self) -> None:
        self._set_delayed(attributes.HOLDS_AT_EXIT, True)

    def report_silence(self) -> None:
        seconds = routes.deadline_s(State.AWAITING_STARTD, self._situation)
        error = f"the startd did not {self._verdict.action} the job in {seconds} s"
        self._warn(f"{error}; has a later config file replaced PREEMPT or WANT_HOLD?")
        self._values[attributes.SUPERVISOR_ERROR] = error
        self.send_delayed()

    def fill_slot(self) -> None:
        ending.fill_slot(self._verdict.findings.slot)

    def die_by_sigkill(self) -> None:
        if not self._context.can_update_now:  # The starter's hold drops the verdict.
            self._warn(f"{self._verdict.exit_class}: {self._verdict.reason}")
        ending.die_by_sigkill()

    def _set_delayed(self, name: str, value: Value) -> None:
        with suppress(ChirpError):  # The verdict's own update has failed too, and has said so.
            self._chirp.set_delayed({name: value})
