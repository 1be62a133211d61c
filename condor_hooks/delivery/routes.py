"""The three routes by which a verdict reaches the queue. docs/architecture.md explains them.

HTCondor forces their shape:
- Delayed chirp values reach the shadow with the starter's periodic update, at a suspension, and
  with its report of the job's end. A hold by the startd or the starter drops them.
- An immediate update always arrives, but each attribute in it is an event in the job's log.
- A hold is lost if it comes while the shadow is away.
- Once a vacate has begun, neither the starter nor the startd can be trusted to hold the job. So
  the verdict of a hold includes ChirpHoldNumber, on which the schedd holds a job that is idle.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from condor_hooks.delivery.situation import Situation
from condor_hooks.delivery.words import Effect, Event, State
from condor_hooks.verdict.words import ExitClass

_KILL_WAIT_S = 30  # KILL is true within 10 s, and by default the startd evaluates it every 5 s.


class Row(NamedTuple):
    """The first row that fits wins. An event for which no row fits changes nothing."""

    state: State
    event: Event
    then: State | None = None  # None stays in the state.
    effects: tuple[Effect, ...] = ()
    only_if: Callable[[Situation], bool] = lambda _: True


_PUBLISH = (Effect.SEND_DELAYED, Effect.LOG_EVENT, Effect.TELL_SERVICE)
_PUBLISH_NOW = (*_PUBLISH, Effect.SEND_ESSENTIALS)

# fmt: off
BY_STARTD = (
    Row(State.BY_STARTD, Event.ENTERED, effects=(Effect.PROBE_SHADOW,)),
    Row(State.BY_STARTD, Event.TICK, effects=(Effect.PROBE_SHADOW,)),
    Row(State.BY_STARTD, Event.SHADOW_ANSWERS, State.AWAITING_STARTD,
        (Effect.RETURN_OUTPUT, *_PUBLISH_NOW)),
    Row(State.BY_STARTD, Event.STOP_SIGNAL, State.AWAITING_KILL, _PUBLISH_NOW),
    Row(State.BY_STARTD, Event.DEADLINE, State.STARTD_IS_SILENT, _PUBLISH),

    # The request is repeated, since a new service or a new shadow would not know of it.
    Row(State.AWAITING_STARTD, Event.ENTERED, effects=(Effect.ASK_STARTD,)),
    Row(State.AWAITING_STARTD, Event.TICK, effects=(Effect.PROBE_SHADOW,)),
    Row(State.AWAITING_STARTD, Event.SHADOW_ANSWERS,
        effects=(Effect.SEND_DELAYED, Effect.ASK_STARTD)),
    Row(State.AWAITING_STARTD, Event.SHADOW_IS_AWAY, State.WITHDRAWN, (Effect.WITHDRAW,)),
    Row(State.AWAITING_STARTD, Event.STOP_SIGNAL, State.AWAITING_KILL),
    Row(State.AWAITING_STARTD, Event.SERVICE_IS_AWAY, State.HANDING_OVER,
        only_if=Situation.starter_can_hold),
    Row(State.AWAITING_STARTD, Event.NOBODY_HEARS, State.STARTD_IS_SILENT),
    Row(State.AWAITING_STARTD, Event.DEADLINE, State.STARTD_IS_SILENT, (Effect.REPORT_SILENCE,)),

    Row(State.WITHDRAWN, Event.TICK, effects=(Effect.PROBE_SHADOW,)),
    Row(State.WITHDRAWN, Event.SHADOW_ANSWERS, State.AWAITING_STARTD, (Effect.SEND_DELAYED,)),
    Row(State.WITHDRAWN, Event.STOP_SIGNAL, State.AWAITING_KILL, (Effect.SEND_DELAYED,)),
    Row(State.WITHDRAWN, Event.DEADLINE, State.STARTD_IS_SILENT, (Effect.SEND_DELAYED,)),

    # The stop signal may be a vacate's. A shadow that has left shows that it was our hold's.
    # A starter with files to upload would then wait for that shadow, unless the startd kills it.
    Row(State.AWAITING_KILL, Event.ENTERED, effects=(Effect.PROBE_SHADOW,),
        only_if=Situation.must_outlast_vacate),
    Row(State.AWAITING_KILL, Event.ENTERED, State.DONE),
    Row(State.AWAITING_KILL, Event.TICK, effects=(Effect.PROBE_SHADOW,)),
    Row(State.AWAITING_KILL, Event.SHADOW_ANSWERS, effects=(Effect.ASK_STARTD,)),
    Row(State.AWAITING_KILL, Event.SHADOW_IS_AWAY, State.DONE,
        only_if=lambda s: not s.can.uploads_at_eviction),
    Row(State.AWAITING_KILL, Event.SERVICE_IS_AWAY, State.DONE, (Effect.WITHHOLD_OUTPUT,)),
    Row(State.AWAITING_KILL, Event.NOBODY_HEARS, State.DONE, (Effect.WITHHOLD_OUTPUT,)),
    Row(State.AWAITING_KILL, Event.DEADLINE, State.DONE, (Effect.WITHHOLD_OUTPUT,)),

    Row(State.STARTD_IS_SILENT, Event.ENTERED, State.HANDING_OVER,
        only_if=Situation.starter_can_act),
    Row(State.STARTD_IS_SILENT, Event.ENTERED, State.DONE,
        (Effect.WITHHOLD_OUTPUT, Effect.HOLD_AT_EXIT)),
)

_FOR_STARTER = (Effect.RETURN_OUTPUT, Effect.SEND_NO_ACTION, Effect.LOG_EVENT, Effect.TELL_SERVICE)

BY_STARTER = (
    Row(State.BY_STARTER, Event.ENTERED, effects=(Effect.PROBE_SHADOW,)),
    Row(State.BY_STARTER, Event.TICK, effects=(Effect.PROBE_SHADOW,)),
    Row(State.BY_STARTER, Event.SHADOW_ANSWERS, State.HANDING_OVER, _FOR_STARTER),
    Row(State.BY_STARTER, Event.STOP_SIGNAL, State.HANDING_OVER, _FOR_STARTER),
    Row(State.BY_STARTER, Event.DEADLINE, State.HANDING_OVER, _FOR_STARTER),

    # A vacate can come up to the last moment, and would upload the killed run's files.
    Row(State.HANDING_OVER, Event.ENTERED, State.DONE,
        (Effect.SEND_ALL, Effect.FILL_SLOT, Effect.WITHHOLD_OUTPUT, Effect.DIE_BY_SIGKILL)),
)

_FOR_POLICY = (Effect.SEND_ACTION, Effect.SEND_ESSENTIALS, Effect.PROBE_SHADOW)

BY_EXIT = (
    Row(State.BY_EXIT, Event.ENTERED, State.AWAITING_OTHER_NODE, (Effect.TELL_SERVICE,),
        only_if=Situation.must_await_other_node),
    Row(State.BY_EXIT, Event.ENTERED, State.DONE, (Effect.TELL_SERVICE,),
        only_if=Situation.other_node_has_worse_verdict),
    Row(State.BY_EXIT, Event.ENTERED, State.AWAITING_SHADOW, (Effect.WITHHOLD_OUTPUT,),
        only_if=Situation.acts),
    Row(State.BY_EXIT, Event.ENTERED, State.DONE, (*_PUBLISH, Effect.SEND_ALL),
        only_if=Situation.loses_delayed_values),
    Row(State.BY_EXIT, Event.ENTERED, State.DONE, _PUBLISH_NOW,
        only_if=Situation.shadow_may_leave_first),
    Row(State.BY_EXIT, Event.ENTERED, State.DONE, _PUBLISH),

    # The shadow evaluates a carried job's policy, which acts only on a verdict that it has.
    Row(State.AWAITING_SHADOW, Event.ENTERED, effects=(Effect.PROBE_SHADOW,)),
    Row(State.AWAITING_SHADOW, Event.TICK, effects=(Effect.PROBE_SHADOW,)),
    Row(State.AWAITING_SHADOW, Event.SHADOW_ANSWERS, State.CONFIRMING, _PUBLISH),
    Row(State.AWAITING_SHADOW, Event.STOP_SIGNAL, State.DONE, _PUBLISH_NOW),
    Row(State.AWAITING_SHADOW, Event.DEADLINE, State.DONE, _PUBLISH_NOW),

    # That shadow can die at any moment, and its successor knows only what has reached the queue.
    Row(State.CONFIRMING, Event.ENTERED, effects=_FOR_POLICY),
    Row(State.CONFIRMING, Event.TICK, effects=(Effect.SEND_DELAYED, *_FOR_POLICY)),
    Row(State.CONFIRMING, Event.SHADOW_ANSWERS, State.DONE),
    Row(State.CONFIRMING, Event.STOP_SIGNAL, State.DONE),
    Row(State.CONFIRMING, Event.DEADLINE, State.DONE),

    Row(State.AWAITING_OTHER_NODE, Event.STOP_SIGNAL, State.DONE),
    Row(State.AWAITING_OTHER_NODE, Event.DEADLINE, State.DONE),
)

# An effect is left out where the job or the node has no use for it.
_ONLY_IF: dict[Effect, Callable[[Situation], bool]] = {
    Effect.LOG_EVENT: lambda s: s.can.has_immediate_updates,
    Effect.SEND_ESSENTIALS: lambda s: s.can.has_immediate_updates,
    Effect.SEND_ACTION: lambda s: s.can.has_immediate_updates,
    Effect.SEND_ALL: lambda s: s.can.has_immediate_updates,
    Effect.TELL_SERVICE: lambda s: s.can.has_service,
    Effect.HOLD_AT_EXIT: Situation.schedd_may_hold,
    Effect.WITHHOLD_OUTPUT: lambda s: s.can.is_carried or s.can.uploads_at_eviction,
    Effect.RETURN_OUTPUT:
        lambda s: s.can.can_return_output and s.verdict.exit_class is ExitClass.OUT_OF_MEMORY,
    Effect.FILL_SLOT:
        lambda s: s.can.starter_needs_full_slot and s.verdict.exit_class is ExitClass.OUT_OF_MEMORY,
}
# fmt: on


def choose_route(situation: Situation) -> State:
    if not situation.acts() or situation.other_node_has_worse_verdict():
        return State.BY_EXIT
    if situation.starter_should_act():
        return State.BY_STARTER
    return State.BY_EXIT if situation.can.is_carried else State.BY_STARTD


def deadline_s(state: State, situation: Situation) -> float:
    """The time from the entry into a state to its DEADLINE."""
    can = situation.can
    # Without a prompt service, only the starter's periodic update can take a request to the startd.
    is_prompt = can.has_service and not can.startd_hears_late and situation.starter_can_act()
    return {
        State.BY_STARTD: can.lease_s,
        State.BY_STARTER: can.lease_s,
        State.WITHDRAWN: can.lease_s,
        State.AWAITING_SHADOW: can.lease_s,
        State.CONFIRMING: can.lease_s,
        State.AWAITING_STARTD: can.policy_wait_s + (0 if is_prompt else can.update_interval_s),
        State.AWAITING_KILL: _KILL_WAIT_S,
        State.AWAITING_OTHER_NODE: can.policy_wait_s,
    }.get(state, 0)


def step(state: State, event: Event, situation: Situation) -> tuple[State, list[Effect]]:
    for row in (*BY_STARTD, *BY_STARTER, *BY_EXIT):
        if (row.state, row.event) == (state, event) and row.only_if(situation):
            wanted = [one for one in row.effects if one not in _ONLY_IF or _ONLY_IF[one](situation)]
            return row.then or state, wanted
    return state, []


def follow(
    situation: Situation,
    carry_out: Callable[[Effect], Event | None],
    next_event: Callable[[State, Event | None], Event],
) -> None:
    """Take a verdict to the end of its route. `next_event` is given the last effect's answer."""
    state, event = choose_route(situation), Event.ENTERED
    while state is not State.DONE:
        earlier, (state, effects) = state, step(state, event, situation)
        answers = [None, *map(carry_out, effects)]
        event = next_event(state, answers[-1]) if state is earlier else Event.ENTERED


def undisturbed(situation: Situation) -> list[Effect]:
    """The effects if everyone answers, and the startd acts at once. For `condor-hooks replay`."""
    done: list[Effect] = []
    events = {
        State.BY_STARTD: Event.SHADOW_ANSWERS,
        State.BY_STARTER: Event.SHADOW_ANSWERS,
        State.AWAITING_SHADOW: Event.SHADOW_ANSWERS,
        State.CONFIRMING: Event.SHADOW_ANSWERS,
        State.AWAITING_STARTD: Event.STOP_SIGNAL,
    }
    follow(situation, done.append, lambda state, _: events.get(state, Event.DEADLINE))
    return done
