"""The three routes, under every order of events."""

import random
from unittest.mock import Mock

import pytest

from condor_hooks.condor.ads import Ad
from condor_hooks.delivery import routes
from condor_hooks.delivery.situation import Situation
from condor_hooks.delivery.words import Effect, Event, State
from condor_hooks.protocol.publisher import Publisher
from condor_hooks.supervisor.courier import Courier
from condor_hooks.verdict.capabilities import Capabilities
from condor_hooks.verdict.words import OomLimit
from tests.helpers.observed import CRON, KILL, SEGV, TERM, oom, verdict

EXITED, EVICTED, NO_START = {"exit_code": 0}, {"stop_signal": TERM}, {"exec_errno": 2}
OWN_OOM = oom(OomLimit.OWN, signal=KILL, memory_mb=64)
NODE_OOM = oom(OomLimit.NODE, signal=KILL)
LOST = {"is_lost": True, "service": {"sender": CRON}}
ENDINGS = (
    EXITED, EVICTED, NO_START, OWN_OOM, OWN_OOM, NODE_OOM, LOST,
    {"exit_code": 137}, {"signal": SEGV}, {"signal": KILL, "requeue_on_kill": True},
    {**OWN_OOM, "observe_only": True}, {**OWN_OOM, "retry_memory_up_to_mb": 999},
    {**OWN_OOM, "on_oom": "continue"}, {"refusal": "no cgroup"},
)  # fmt: skip
USUAL = Capabilities(has_immediate_updates=True, has_service=True, starter_checks_oom=True)
CARRIED = USUAL._replace(has_service=False, is_carried=True, exit_can_hold=True)
PUBLISHES = "send_delayed log_event tell_service"
BY_STARTD = f"probe_shadow {PUBLISHES} send_essentials ask_startd"
BY_STARTER = "probe_shadow send_no_action log_event tell_service send_all"
FOR_POLICY = "send_action send_essentials probe_shadow"
BY_CARRIERS_EXIT = f"send_delayed log_event {FOR_POLICY}"


@pytest.mark.parametrize(
    ("known", "changes", "effects"),
    [
        (EXITED, {}, PUBLISHES),
        (EXITED, {"has_immediate_updates": False, "has_service": False}, "send_delayed"),
        (EXITED, {"lacks_output_file": True}, f"{PUBLISHES} send_essentials"),
        (EVICTED, {}, f"{PUBLISHES} send_essentials"),
        ({**EXITED, "unkillable": ("dd",), "is_pid_1": True}, {}, f"{PUBLISHES} send_all"),
        ({**OWN_OOM, "observe_only": True}, {}, f"{PUBLISHES} send_all"),
        (OWN_OOM, {}, f"{BY_STARTD} probe_shadow"),
        (OWN_OOM, {"expected_hold_code": 21}, f"{BY_STARTD} probe_shadow"),
        (OWN_OOM, {"expected_hold_code": 34}, f"{BY_STARTER} die_by_sigkill"),
        (OWN_OOM, {"startd_hears_late": True}, f"{BY_STARTER} die_by_sigkill"),
        (OWN_OOM, {"parallel_node": 1}, f"{BY_STARTER} die_by_sigkill"),
        (NODE_OOM, {"expected_hold_code": 34}, BY_STARTD),
        (EXITED, {"parallel_node": 1}, "tell_service"),
        ({"signal": SEGV}, {"parallel_node": 1}, f"{PUBLISHES} send_all"),
        (EXITED, {"parallel_node": 0, "other_nodes_class": "Crashed"}, "tell_service"),
        (OWN_OOM, CARRIED._asdict(), f"withhold_output probe_shadow {BY_CARRIERS_EXIT}"),
    ],
)
def test_the_effects_when_nothing_intervenes(known, changes, effects):
    situation = Situation(verdict(known), USUAL._replace(**changes))
    assert " ".join(routes.undisturbed(situation)) == effects


def _situations(count=400):
    chance, verdicts = random.Random(26), [verdict(known) for known in ENDINGS]
    flags = [name for name, value in Capabilities._field_defaults.items() if value is False]
    for _ in range(count):
        can = Capabilities(**{name: chance.random() < 0.5 for name in flags})._replace(
            expected_hold_code=chance.choice([None, None, 21, 34]),
            parallel_node=chance.choice([None] * 6 + [0, 1]),
        )
        if can.parallel_node is not None:
            can = can._replace(other_nodes_class=chance.choice(["", "Crashed", "OutOfMemory"]))
        yield Situation(chance.choice(verdicts), can)


def _walk(situation):
    """Every point that some order of events reaches: a state, and what has happened on the way.
    Any event may come in any state, which is more than HTCondor can do."""
    waiting, reached = [(routes.choose_route(situation), True, frozenset())], set()
    while waiting:
        if (point := waiting.pop()) in reached:
            continue
        reached.add(point)
        state, is_new, past = point
        events = [Event.ENTERED] if is_new else set(Event) - {Event.ENTERED}
        for event in events if state is not State.DONE else ():
            then, effects = routes.step(state, event, situation)
            assert Effect.DIE_BY_SIGKILL not in effects[:-1]
            assert not (Effect.LOG_EVENT in effects and Effect.LOG_EVENT in past)
            noted = {event} & {Event.STOP_SIGNAL}
            waiting.append((then, then is not state, past | noted | set(effects)))
    return [(state, past) for state, _, past in reached]


@pytest.fixture(scope="module")
def walks():
    return [(situation, _walk(situation)) for situation in _situations()]


@pytest.fixture(scope="module")
def ends(walks):
    found = [(s, past) for s, points in walks for state, past in points if state is State.DONE]
    return [(s, past) for s, past in found if not s.other_node_has_worse_verdict()]


def test_every_row_is_reached(walks):
    reached = {state for _, points in walks for state, _ in points}
    assert reached == set(State)


def test_every_route_ends_if_only_deadlines_pass(walks):
    for situation, points in walks:
        for state in {state for state, _ in points}:
            for event in [Event.ENTERED, Event.DEADLINE] * 4:
                state, _ = routes.step(state, event, situation)
            assert state is State.DONE


def test_every_route_publishes(ends):
    assert all(past & {Effect.SEND_DELAYED, Effect.SEND_NO_ACTION} for _, past in ends)


def test_only_a_verified_oom_or_a_failed_start_is_held(ends):
    for situation, past in ends:
        found = situation.verdict
        if situation.schedd_may_hold() or (Effect.ASK_STARTD in past and situation.holds()):
            assert found.is_verified and found.exit_class in ("OutOfMemory", "StartFailed")
        if Effect.DIE_BY_SIGKILL in past:
            assert found.is_verified and found.findings.oom.kills


def test_a_hold_is_never_left_to_nobody_unless_a_vacate_has_come(ends):
    """After a vacate the schedd holds the idle job, on values that every route sends."""
    ways = {Effect.HOLD_AT_EXIT, Effect.DIE_BY_SIGKILL, Event.STOP_SIGNAL}
    owed = [past for s, past in ends if s.schedd_may_hold() and not s.can.is_carried]
    assert owed and all(past & ways for past in owed)


def test_no_killed_runs_sandbox_replaces_a_checkpoint(ends):
    at_risk = [past for s, past in ends if s.acts() and s.can.uploads_at_eviction]
    assert at_risk and all(Effect.WITHHOLD_OUTPUT in past for past in at_risk)


def test_a_finished_job_waits_for_nothing_and_asks_for_nothing(walks):
    harmless = {Effect.SEND_DELAYED, Effect.SEND_ESSENTIALS, Effect.SEND_ALL}
    harmless |= {Effect.LOG_EVENT, Effect.TELL_SERVICE}
    for situation, points in walks:
        if situation.verdict.findings.exit_code is not None and not situation.can.other_node_acts:
            assert {state for state, _ in points} == {State.BY_EXIT, State.DONE}
            assert all(past <= harmless for _, past in points)


def _after(situation, *events):
    done, to_come = [], iter(events)
    routes.follow(situation, done.append, lambda *_: next(to_come, Event.DEADLINE))
    return " ".join(done)


def test_while_the_service_is_down_the_starter_holds_at_once():
    done = _after(Situation(verdict(OWN_OOM), USUAL), Event.SHADOW_ANSWERS, Event.SERVICE_IS_AWAY)
    assert done == f"{BY_STARTD} send_all die_by_sigkill"


def test_the_request_is_withdrawn_while_the_shadow_is_away():
    away, back = Event.SHADOW_IS_AWAY, Event.SHADOW_ANSWERS
    events = (back, away, Event.TICK, away, back, Event.STOP_SIGNAL)
    done = _after(Situation(verdict(NODE_OOM), USUAL), *events)
    assert done == f"{BY_STARTD} withdraw probe_shadow send_delayed ask_startd"


def test_a_carried_hold_waits_for_the_shadow():
    events = (Event.SHADOW_IS_AWAY, Event.TICK, Event.SHADOW_ANSWERS)
    done = _after(Situation(verdict(OWN_OOM), CARRIED), *events)
    assert done == f"withhold_output probe_shadow probe_shadow {BY_CARRIERS_EXIT}"


def test_a_carried_hold_is_sent_again_if_the_shadow_died_meanwhile():
    events = (Event.SHADOW_ANSWERS, Event.SHADOW_IS_AWAY, Event.TICK, Event.SHADOW_ANSWERS)
    done = _after(Situation(verdict(OWN_OOM), CARRIED), *events)
    assert done == f"withhold_output probe_shadow {BY_CARRIERS_EXIT} send_delayed {FOR_POLICY}"


def test_the_supervisor_can_carry_out_every_effect():
    assert [effect for effect in Effect if not hasattr(Courier, effect)] == []


@pytest.mark.parametrize(
    ("in_queue", "guard", "updates"),
    [(5, 5, []), (None, 5, [5]), (5, None, [None]), (None, None, [])],
    ids=["sent-before-the-start", "shadow-was-away", "cgroup-was-lost", "never-guarded"],
)
def test_the_queue_is_told_of_a_guard_only_where_it_is_wrong(in_queue, guard, updates):
    context = Mock(job=Ad(), run=5, in_queue={"ChirpGuardedRun": in_queue} if in_queue else {})
    courier = Courier(context, Mock(), Mock())
    for _ in range(2):
        courier.take(verdict(EVICTED), {"ChirpGuardedRun": guard})
        courier.send_guard()
    sent = [call.args[0] for call in context.chirp.set_now.call_args_list]
    assert sent == [{"ChirpGuardedRun": value} for value in updates]


def test_a_changing_verdict_gets_five_immediate_updates_in_all():
    chirp = Mock(**{"get_from_shadow.return_value": Ad()})
    publisher = Publisher(chirp, 5, ["ChirpExitCause"], print)
    for known in EVICTED, OWN_OOM:
        publisher.take(verdict(known))
        publisher.send_essentials()
    ((sent,),) = (call.args for call in chirp.set_now.call_args_list)
    assert len(sent) == 5 and list(sent)[-1] == "ChirpExitRun"
