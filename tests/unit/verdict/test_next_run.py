"""More memory and another node: the verdict's part, and the config's."""

import time

import classad2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.condor.ads import Ad
from condor_hooks.protocol import runs
from condor_hooks.verdict import nextrun
from condor_hooks.verdict.history import History
from condor_hooks.verdict.observations import PoolReport
from condor_hooks.verdict.words import OomLimit, OomPolicy
from tests.helpers import observed
from tests.helpers.htcondor import evaluate
from tests.helpers.nodes import as_ad, configured, value_of
from tests.helpers.observed import CRON, KILL, SEGV, oom

SLOT = {"memory_mb": 64, "limit_mb": 64}
OWN_OOM = {**SLOT, **oom(OomLimit.OWN), "signal": KILL}


def pool(lacks_mb=None, nodes="ab"):
    return PoolReport(lacks_mb, frozenset(nodes))


@pytest.mark.parametrize(
    ("cap", "slots", "granted", "words"),
    [
        (0, pool(), None, "killed it. Raise RequestMemory to 128 with condor_qedit"),
        (1000, pool(), 128, "It runs again by itself, with 128 MB."),
        (1000, None, 128, "It runs again by itself, with 128 MB."),
        (100, pool(), 100, "It runs again by itself, with 100 MB."),
        (64, pool(), None, "It stays held, since automatic retries end at 64 MB. Raise"),
        (1000, pool(128), None, "It stays held, since no slot in the pool has 128 MB."),
    ],
)
def test_the_reason_says_what_becomes_of_the_job(cap, slots, granted, words):
    verdict = observed.verdict(
        {**OWN_OOM, "retry_memory_up_to_mb": cap, "pool": slots, "avoids_nodes": True}
    )
    assert (verdict.action, verdict.retry_mb) == ("requeue" if granted else "hold", granted)
    assert words in verdict.reason
    assert verdict.avoided_nodes == ()


def test_a_retry_is_a_hold_where_the_starter_would_hold_a_requeued_job_anyway():
    verdict = observed.verdict(
        {**OWN_OOM, "retry_memory_up_to_mb": 1000, "starter_holds_any_oom": True}
    )
    assert (verdict.action, verdict.hold_subcode, verdict.retry_mb) == ("hold", 102, 128)


@pytest.mark.parametrize(
    "death",
    [
        {"exit_code": 137},
        {"signal": SEGV},
        {"signal": KILL, "service": {"sender": CRON}, "requeue_on_kill": True},
        {"signal": KILL, **oom(OomLimit.OUTSIDE)},
        {**OWN_OOM, "on_oom": OomPolicy.CONTINUE},  # only a guess
        {**OWN_OOM, "on_oom": OomPolicy.REPORT},
        {**OWN_OOM, "observe_only": True},
    ],
)
def test_no_other_death_raises_the_request(death):
    verdict = observed.verdict({**SLOT, **death, "retry_memory_up_to_mb": 1000})
    assert runs.for_next_run(verdict, Ad(), 0) == {}


def test_the_steps_add_up():
    verdict = observed.verdict({**OWN_OOM, "retry_memory_up_to_mb": 1000})
    assert runs.for_next_run(verdict, Ad('ChirpRetryMemorySteps = "32>64"'), 0) == {
        "ChirpRetryMemoryMB": 128,
        "ChirpRetryMemorySteps": "32>64,64>128",
    }


@pytest.mark.parametrize(
    ("earlier", "nodes", "avoided"),
    [
        ("", "ab", "a"),
        ("", "a", ""),
        ("", None, "a"),
        ("ExternalKill b 1", "abc", "ab"),
        ("ExternalKill b 1", "ab", "a"),
        ("NodeOutOfMemory b 1; Evicted c 2", "abcd", "a"),
    ],
)
def test_the_nodes_to_avoid(earlier, nodes, avoided):
    slots = nodes and pool(nodes=nodes)
    assert nextrun.nodes_to_avoid(History.read(earlier, "a", 9), slots) == tuple(avoided)


@given(st.lists(st.sampled_from("abcd"), max_size=5), st.sets(st.sampled_from("abcd"), min_size=1))
def test_some_node_is_always_left(failed_on, nodes):
    earlier = "; ".join(f"ExternalKill {node} {n}" for n, node in enumerate(failed_on))
    avoided = nextrun.nodes_to_avoid(History.read(earlier, "a", 9), pool(nodes={"a", *nodes}))
    assert {"a", *nodes} - set(avoided)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    knobs = "CONDOR_HOOKS_STEP_BACK_FOR = 600"
    return configured(tmp_path_factory.mktemp("site"), knobs, service=True)


@pytest.mark.parametrize(
    ("nodes", "for_s", "starts"),
    [("x,long", 600, False), ("x,long", -1, True), ("x", 600, True), (None, 600, True)],
)
def test_a_node_refuses_a_job_that_avoids_it_for_a_while(config, nodes, for_s, starts):
    name = "worker." * 10
    nodes = nodes and nodes.replace("long", History.read("", name, 0).host)
    job = {"ChirpAvoidNodes": nodes, "ChirpAvoidNodesUntil": int(time.time()) + for_s}
    assert value_of(config, "STARTD", "START", job, Machine=name) is starts


@pytest.mark.parametrize(("sick_for_s", "starts"), [(None, True), (5, False), (700, True)])
def test_a_sick_node_steps_back_for_a_while(config, sick_for_s, starts):
    since = sick_for_s and int(time.time()) - sick_for_s
    assert value_of(config, "STARTD", "START", CondorHooksSickSince=since) is starts


def test_by_default_a_sick_node_takes_jobs(tmp_path):
    config = configured(tmp_path, service=True)
    since = int(time.time()) - 5
    assert value_of(config, "STARTD", "START", CondorHooksSickSince=since) is True


HELD = {
    "HoldReasonCode": 21,
    "ChirpExitClass": "OutOfMemory",
    "ChirpExitVerified": True,
    "ChirpExitRun": 5,
    "JobCurrentStartDate": 5,
    "MemoryProvisioned": 64,
    "ChirpRetryMemoryMB": 128,
    "RequestMemory": 128,
}


@pytest.mark.parametrize(
    "other",
    [
        {},
        {"HoldReasonCode": 1},
        {"ChirpExitClass": "StartFailed"},
        {"ChirpExitVerified": False},
        {"ChirpExitRun": 4},
        {"MemoryProvisioned": 128},
        {"ChirpRetryMemoryMB": None},
        {"RequestMemory": 64},
    ],
)
def test_only_a_job_that_will_get_more_is_released(config, other):
    job = as_ad({**HELD, **other})
    job["Release"] = classad2.ExprTree(config["SCHEDD"]["SYSTEM_PERIODIC_RELEASE_CondorHooksRetry"])
    assert evaluate("Release", job, as_ad({})) is (not other)
