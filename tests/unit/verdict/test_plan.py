"""Every route by which a verdict leaves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.supervisor.executor import SupervisorsExecutor
from condor_hooks.verdict.plan import Do, Means, plan
from condor_hooks.verdict.recipes import expected_hold_code
from condor_hooks.verdict.words import OomLimit
from tests.helpers.observed import CRON, KILL, SEGV, TERM, oom, verdict

EXITED, RUNNING = {"exit_code": 0}, {"is_running": True}
OWN_OOM = oom(OomLimit.OWN, signal=KILL, memory_mb=64)
NODE_OOM = oom(OomLimit.NODE, signal=KILL)
BARE = Means(startd_kills=True, starter_checks_oom=True, update_interval_s=40, awaits_update=True)
USUAL = Means(True, True, startd_kills=True, starter_checks_oom=True)
MANAGED = USUAL._replace(starter_checks_oom=False)
NODE_0, NODE_1 = (USUAL._replace(parallel_node=n) for n in (0, 1))
CARRIED = Means(True, is_carried=True, exit_can_hold=True, starter_checks_oom=True)
BEGINS = "await_shadow:2400 log_event send_delayed tell_service"
ASKS = f"{BEGINS} send_now ask_startd await_stop:120"
ASKS_BRIEFLY = "ask_startd:30 give_up_if_unasked"
HOLDS = f"{BEGINS} send_now {ASKS_BRIEFLY} await_stop:120"
BY_STARTER = "log_event send_no_action tell_service send_now die_by_sigkill"
GIVES_UP = "report_silence:120 die_by_sigkill"


def route(known, means):
    steps = plan(verdict(known), means)
    return " ".join(f"{do}:{seconds:g}" if seconds else do for do, seconds in steps)


@pytest.mark.parametrize(
    ("known", "means", "steps"),
    [
        (RUNNING, USUAL, "send_delayed send_news"),
        (RUNNING, BARE, "send_delayed"),
        ({**RUNNING, "stop_signal": TERM}, USUAL, "send_delayed send_now tell_service"),
        (EXITED, BARE, "send_delayed"),
        (EXITED, USUAL, "log_event send_delayed tell_service"),
        (EXITED, USUAL._replace(lacks_output_file=True), "log_event send_delayed send_now tell_service"),
        ({"stop_signal": TERM}, USUAL, "log_event send_delayed send_now tell_service"),
        ({**OWN_OOM, "observe_only": True}, USUAL, "log_event send_delayed send_now tell_service"),
        ({**EXITED, "unkillable": ("dd",)}, USUAL, "log_event send_delayed tell_service"),
        ({**EXITED, "unkillable": ("dd",), "is_pid_1": True}, USUAL, "log_event send_delayed send_all_now tell_service"),
        ({"is_lost": True, "service": {"sender": CRON}}, Means(True), "log_event send_delayed send_now"),
        # Holds
        (OWN_OOM, USUAL, f"{HOLDS} await_kill:120 {GIVES_UP}"),
        (OWN_OOM, USUAL._replace(expected_hold_code=21), f"{ASKS} await_kill:120 {GIVES_UP}"),
        (OWN_OOM, USUAL._replace(startd_kills=False), f"{HOLDS} {GIVES_UP}"),
        (OWN_OOM, MANAGED, f"{BEGINS} send_now ask_startd:300 await_stop:120 await_kill:120 report_silence:120"),
        (OWN_OOM, USUAL._replace(has_immediate_updates=False), f"send_delayed tell_service {ASKS_BRIEFLY} await_stop:120 await_kill:120 {GIVES_UP}"),
        (OWN_OOM, BARE._replace(starter_needs_full_slot=True), "send_delayed await_stop:60 await_stop:60 await_kill:120 report_silence:120 fill_slot die_by_sigkill"),
        (OWN_OOM, USUAL._replace(awaits_update=True, update_interval_s=10), f"{BEGINS} await_stop:30 send_now {ASKS_BRIEFLY} await_stop:90 await_kill:120 {GIVES_UP}"),
        (OWN_OOM, USUAL._replace(expected_hold_code=34), f"await_shadow:2400 {BY_STARTER}"),
        (OWN_OOM, USUAL._replace(expected_hold_code=34, can_return_output=True), f"await_shadow:2400 return_output {BY_STARTER}"),
        (OWN_OOM, MANAGED._replace(expected_hold_code=34, startd_kills=False), f"{BEGINS} send_now ask_startd:300 await_stop:120 report_silence:120"),
        # Requeues
        (NODE_OOM, USUAL._replace(expected_hold_code=34, starter_needs_full_slot=True), f"{ASKS} {GIVES_UP}"),
        (NODE_OOM, USUAL._replace(uploads_at_eviction=True), f"{ASKS} await_kill:120 {GIVES_UP}"),
        ({**OWN_OOM, "retry_memory_up_to_mb": 999}, USUAL._replace(expected_hold_code=34), f"{ASKS} {GIVES_UP}"),
        ({"signal": KILL, "requeue_on_kill": True}, USUAL, f"{BEGINS} send_now ask_startd:300 await_stop:120 report_silence:120"),
        # A carried supervisor
        (RUNNING, CARRIED, "send_delayed send_guard send_news"),
        (EXITED, CARRIED, "log_event send_delayed"),
        ({"signal": KILL}, CARRIED, "log_event send_delayed send_now"),
        (OWN_OOM, CARRIED, "withhold_output log_event send_delayed send_now"),
        (OWN_OOM, CARRIED._replace(has_immediate_updates=False), "withhold_output send_delayed"),
        (OWN_OOM, CARRIED._replace(expected_hold_code=34), "log_event send_delayed send_now die_by_sigkill"),
        (OWN_OOM, CARRIED._replace(exit_can_hold=False, starter_needs_full_slot=True), "log_event send_delayed send_now fill_slot die_by_sigkill"),
        (NODE_OOM, CARRIED, "withhold_output log_event send_delayed send_now"),
        # The parallel universe
        (RUNNING, NODE_0, "send_start send_news"),
        (RUNNING, NODE_1, ""),
        (EXITED, NODE_1, "tell_service"),
        ({"stop_signal": TERM}, NODE_1, "tell_service"),
        ({"signal": SEGV}, NODE_1, "log_event send_delayed send_now tell_service"),
        (OWN_OOM, NODE_1, f"await_shadow:2400 {BY_STARTER}"),
        (OWN_OOM, NODE_1._replace(expected_hold_code=21), f"{ASKS} await_kill:120 {GIVES_UP}"),
        (EXITED, NODE_0._replace(other_nodes_class="Crashed"), "tell_service"),
        (EXITED, NODE_0._replace(other_nodes_class="OutOfMemory", other_node_acts=True), "tell_service await_other_node:120"),
        (OWN_OOM, NODE_0._replace(other_nodes_class="Crashed"), f"{HOLDS} await_kill:120 {GIVES_UP}"),
    ],
)  # fmt: skip
def test_the_route(known, means, steps):
    assert route(known, means) == steps


ANY_MEANS = st.fixed_dictionaries(
    {name: st.booleans() for name, default in Means._field_defaults.items() if default is False}
).map(lambda flags: Means(**flags))


@given(st.sampled_from([EXITED, RUNNING, OWN_OOM, NODE_OOM, {"stop_signal": TERM}]), ANY_MEANS)
def test_every_plan_publishes_and_only_a_dead_job_is_waited_for(known, means):
    steps = [step.do for step in plan(verdict(known), means)]
    assert Do.SEND_DELAYED in steps
    assert Do.DIE_BY_SIGKILL not in steps[:-1]
    assert (Do.AWAIT_STOP in steps) == (known in (OWN_OOM, NODE_OOM) and not means.is_carried)


def test_the_executor_knows_every_step():
    assert [do for do in Do if not hasattr(SupervisorsExecutor, do)] == []


@pytest.mark.parametrize(
    ("expressions", "code"),
    [
        (["HoldReasonCode == 34 && NumJobStarts < 3"], 34),
        (["ifThenElse(lastholdreasoncode =?= 34, 2048, 1024)"], 34),
        (["NumHoldsByReason.JobOutOfResources < 3"], 34),
        (['regexp("gone over", HoldReason)'], 34),
        (["member(HoldReasonCode, {21, 34})"], 21),
        (["HoldReasonCode == 21 && HoldReasonSubCode == 102"], 21),
        (["HoldReasonCode == 13 && NumJobStarts < 340", "RequestCpus == 34"], None),
    ],
)
def test_the_code_that_a_recipe_expects(expressions, code):
    assert expected_hold_code(expressions) == code
