"""The contract: each class, which wins, what is done about it, and what the ad says."""

import signal

import pytest
from condor_hooks.verdict.evidence import Evidence, Sender
from condor_hooks.verdict.verdict import Verdict
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.verdict import evidence as facts
from condor_hooks.verdict import reasons, rules, signalnames
from condor_hooks.verdict.history import History

KILL, TERM, SEGV = int(signal.SIGKILL), int(signal.SIGTERM), int(signal.SIGSEGV)
CRON = Sender(facts.FROM_OUTSIDE, "cleanup.sh (pid 7, root)")
ITSELF = Sender(facts.FROM_JOB, "job.sh (pid 8, alice)")
STARTER = Sender(facts.FROM_HTCONDOR, "condor_starter")
KERNEL = Sender(facts.FROM_KERNEL, "the kernel")
OOMD = Sender(facts.FROM_OOM_DAEMON, "systemd-oomd")


def oom(*causes, main="", **more):
    kills = {"oom_kills": len(causes), "oom_causes": frozenset(causes), "main_oom_cause": main}
    return {**kills, **more}


OWN_OOM = oom(facts.OWN, main=facts.OWN, signal=KILL, limit_mb=100, request_mb=100, peak_mb=61)
NODE_OOM = oom(facts.NODE, main=facts.NODE, signal=KILL, limit_mb=400, peak_mb=45)


def verdict(known, earlier=(), **wishes):
    stored = "; ".join(f"{name} node1 run{n}" for n, name in enumerate(earlier))
    return Verdict(Evidence(**known), rules.Wishes(**wishes), History(stored, "node1", 0))


@pytest.mark.parametrize(
    ("known", "exit_class", "verified", "action"),
    [
        (OWN_OOM, "OutOfMemory", True, "hold"),
        (NODE_OOM, "NodeOutOfMemory", True, "requeue"),
        (oom(facts.PARENT, signal=KILL), "NodeOutOfMemory", True, "requeue"),
        (oom(facts.OUTSIDE, signal=KILL), "NodeOutOfMemory", True, "requeue"),
        ({"signal": KILL, "sender": OOMD}, "NodeOutOfMemory", True, "requeue"),
        ({"exit_code": 1, "oom_daemon": OOMD}, "NodeOutOfMemory", True, "requeue"),
        ({"stop_signal": TERM, "signal": TERM}, "Evicted", True, "none"),
        ({"stop_signal": TERM, "exit_code": 0}, "Evicted", True, "none"),
        ({"stop_signal": TERM, "stop_proven": False}, "Evicted", False, "none"),
        ({"signal": KILL, "sender": STARTER}, "Evicted", True, "none"),
        ({"signal": TERM, "sender": CRON}, "ExternalKill", True, "none"),
        ({"signal": SEGV, "sender": CRON}, "ExternalKill", True, "none"),
        ({"signal": KILL, "oom_kills": 0}, "ExternalKill", False, "none"),
        ({"signal": SEGV}, "Crashed", True, "none"),
        ({"signal": int(signal.SIGABRT)}, "Crashed", True, "none"),
        ({"signal": KILL, "sender": ITSELF}, "Crashed", True, "none"),
        ({"signal": KILL, "sender": KERNEL}, "Crashed", True, "none"),
        (oom(facts.INNER, main=facts.INNER, signal=KILL), "Crashed", True, "none"),
        ({"exit_code": 0, "strays": ("sleep",)}, "StrayProcesses", True, "none"),
        ({"exit_code": 0}, "Exited", True, "none"),
        ({"exit_code": 137, "oom_kills": 0, "peak_mb": 99, "limit_mb": 99}, "Exited", True, "none"),
        (oom(facts.INNER, exit_code=0), "Exited", True, "none"),
        ({"start_error": "job.sh: no such file", "start_errno": 2}, "StartFailed", True, "hold"),
        ({}, "Unknown", False, "none"),
        ({"supervisor_lost": True}, "Unknown", False, "none"),
        ({"refusal": "no cgroup"}, "Unknown", False, "requeue"),
    ],
)
def test_class_proof_and_action(known, exit_class, verified, action):
    ad = verdict(known).attributes()
    found = ad["ChirpExitClass"], ad["ChirpExitVerified"], ad["ChirpExitAction"]
    assert found == (exit_class, verified, action)


def test_each_class_wins_over_all_that_follow_it_in_the_contract():
    layers = [
        ("StartFailed", {"start_error": "gone"}),
        ("Exited", {"exit_code": 0}),
        ("StrayProcesses", {"strays": ("sleep",)}),
        ("Crashed", {"signal": SEGV}),
        ("ExternalKill", {"sender": CRON}),
        ("Evicted", {"stop_signal": TERM}),
        ("NodeOutOfMemory", oom(facts.NODE)),
        ("OutOfMemory", oom(facts.NODE, facts.OWN)),
    ]
    known = {}
    for exit_class, more in layers:
        known.update(more)
        assert verdict(known).exit_class == exit_class
    assert list(rules.CLASSES) == [*(name for name, _ in reversed(layers)), "Unknown"]


@pytest.mark.parametrize(
    ("known", "exit_class"),
    [
        (oom(facts.OWN, exit_code=0), "Exited"),
        (oom(facts.NODE, exit_code=3), "Exited"),
        ({"oom_daemon": OOMD, "exit_code": 0}, "Exited"),
        (oom(facts.OWN, main=facts.OWN, signal=KILL), "OutOfMemory"),
        (oom(facts.OWN, facts.NODE, main=facts.NODE, signal=KILL), "NodeOutOfMemory"),
    ],
)
def test_under_continue_the_class_follows_the_main_process(known, exit_class):
    assert verdict({**known, "survives_oom": True}).exit_class == exit_class


@pytest.mark.parametrize(
    ("known", "wishes", "action", "subcode"),
    [
        (OWN_OOM, {}, "hold", 102),
        (OWN_OOM, {"hold_on_oom": False}, "none", None),
        (OWN_OOM, {"act": False}, "none", None),
        ({**OWN_OOM, "stop_signal": TERM}, {}, "none", None),
        ({**OWN_OOM, "supervisor_lost": True}, {}, "none", None),
        (NODE_OOM, {"act": False}, "none", None),
        ({"signal": KILL}, {"requeue_on_kill": True}, "requeue", None),
        ({"signal": SEGV}, {"requeue_on_kill": True}, "none", None),
        ({"start_error": "denied", "start_errno": 13}, {"act": False}, "hold", 13),
    ],
)
def test_wishes(known, wishes, action, subcode):
    given_verdict = verdict(known, **wishes)
    assert (given_verdict.action, given_verdict.hold_subcode) == (action, subcode)


@pytest.mark.parametrize("known", [NODE_OOM, {"signal": KILL}])
@pytest.mark.parametrize(
    ("earlier", "action"),
    [
        (["NodeOutOfMemory"] * 4, "requeue"),
        (["NodeOutOfMemory"] * 5, "none"),
        (["NodeOutOfMemory", "ExternalKill"] * 3, "none"),
        (["NodeOutOfMemory"] * 5 + ["Evicted"], "requeue"),
    ],
)
def test_requeues_stop_after_five_in_a_row(known, earlier, action):
    given_verdict = verdict(known, earlier, requeue_on_kill=True)
    assert given_verdict.action == action
    assert ("goes back to the queue" in given_verdict.reason) == (action == "requeue")
    assert ("not run again" in given_verdict.reason) == (action == "none")


@pytest.mark.parametrize(
    ("known", "megabytes"),
    [
        (OWN_OOM, 200),
        ({**OWN_OOM, "request_mb": None, "limit_mb": 300}, 600),
        ({"exit_code": 0, "peak_mb": 1000, "request_mb": 8000, "timeline": "32:9,1000"}, 1216),
        ({"exit_code": 0, "peak_mb": 1000, "request_mb": 8000, "timeline": "1:9,1000"}, 8000),
        ({"exit_code": 0, "peak_mb": 0}, 32),
        ({"exit_code": 0}, None),
        ({"signal": SEGV, "peak_mb": 10, "request_mb": 8000}, 8000),
        (oom(facts.INNER, exit_code=0, peak_mb=10, request_mb=8000), 8000),
    ],
)
def test_suggested_memory(known, megabytes):
    assert verdict(known).attributes()["ChirpMemorySuggestedMB"] == megabytes


@given(st.integers(1, 10**7))
def test_a_suggestion_is_the_peak_and_a_fifth_rounded_up_to_32(peak):
    suggested = rules.suggested_memory_mb("Exited", Evidence(peak_mb=peak))
    assert suggested % 32 == 0
    assert 6 * peak <= 5 * suggested < 6 * peak + 5 * 32


@pytest.mark.parametrize(
    ("known", "phrases"),
    [
        ({**OWN_OOM, "oom_victim": "sim"}, ["of 100 MB", "killed sim", "to 200", "condor_release"]),
        ({**OWN_OOM, "tmpfs_mb": 90}, ["tmpfs", "90 MB"]),
        (NODE_OOM, ["The node ran out", "45 MB of its 400 MB"]),
        (oom(facts.PARENT, signal=KILL), ["A cgroup above the job"]),
        (oom(facts.OUTSIDE, signal=KILL), ["The node, or a cgroup above"]),
        ({"signal": KILL, "sender": OOMD}, ["systemd-oomd"]),
        ({"stop_signal": TERM, "exit_code": 3}, ["SIGTERM", "code 3"]),
        ({"signal": TERM, "sender": CRON}, ["SIGTERM", CRON.description]),
        ({"signal": KILL, "oom_kills": 0}, ["unknown sender", "killed nothing in it for memory"]),
        ({"signal": SEGV}, ["SIGSEGV", "invalid memory access"]),
        ({"signal": TERM, "sender": ITSELF}, ["its own process job.sh"]),
        ({"exit_code": 0, "strays": ("a", "a", "b")}, ["3 processes", "a x2, b"]),
        ({"exit_code": 0, "unkillable": ("dd",), "escaped": 2}, ["1 process survived", "2 proc"]),
        (oom(facts.INNER, exit_code=0), ["killed 1 process of it for memory"]),
        ({"exit_code": 0, "notes": ("A note.",)}, ["code 0. A note."]),
    ],
)
def test_reason_gives_fact_and_figure(known, phrases):
    reason = verdict(known).reason
    assert [phrase for phrase in phrases if phrase not in reason] == []


def test_reason_claims_nothing_that_was_not_seen():
    assert "memory" not in verdict({"signal": KILL, "oom_kills": None}).reason
    assert "tmpfs" not in verdict({**OWN_OOM, "tmpfs_mb": 3}).reason
    assert "condor_release" not in verdict(OWN_OOM, hold_on_oom=False).reason


def test_an_oom_at_an_unknown_limit_suggests_no_figure():
    """As when a command under `condor-hooks run` lowers the limit of the cgroup it starts in."""
    assert "None" not in verdict(oom(facts.OWN, signal=KILL)).reason


def test_attributes_of_an_own_oom():
    ad = verdict({**OWN_OOM, "oom_victim": "sim", "sender": KERNEL}).attributes()
    wanted = {
        "ChirpMemoryLimitMB": 100,
        "ChirpMemoryPeakMB": 100,
        "ChirpOomKills": 1,
        "ChirpOomVictim": "sim",
        "ChirpKillSignal": 9,
        "ChirpKilledBy": None,
        "ChirpStrayCount": 0,
        "ChirpStrays": None,
        "ChirpUnkillableCount": 0,
        "ChirpUnkillable": None,
        "ChirpEscapedCount": 0,
        "ChirpExitHistory": "OutOfMemory node1 1970-01-01T00:00:00Z",
    }
    assert {name: ad[name] for name in wanted} == wanted


def test_strays_are_listed_whatever_the_class():
    ad = verdict({"signal": TERM, "sender": CRON, "strays": ("tail",)}).attributes()
    assert (ad["ChirpStrays"], ad["ChirpKilledBy"]) == ("tail", CRON.description)


def test_a_long_list_of_names_is_cut_and_still_adds_up():
    assert reasons.name_list(("a", "b", "a", "c", "d", "d"), shown=2) == "a x2, b, and 3 more"


CAUSES = st.sampled_from([facts.OWN, facts.INNER, facts.PARENT, facts.NODE, facts.OUTSIDE])


@st.composite
def any_evidence(draw):
    causes = draw(st.lists(CAUSES, max_size=2))
    ending = draw(st.sampled_from(["signal", "exit_code", ""]))
    return {
        **oom(*causes, main=draw(st.sampled_from(["", *causes]))),
        **({ending: draw(st.integers(1, 64))} if ending else {}),
        "sender": draw(st.sampled_from([None, CRON, ITSELF, STARTER, KERNEL, OOMD])),
        "stop_signal": draw(st.sampled_from([None, TERM])),
        "survives_oom": draw(st.booleans()),
        "peak_mb": draw(st.none() | st.integers(0, 200)),
        "limit_mb": 100,
    }


@given(any_evidence(), st.booleans())
def test_only_a_kill_at_the_jobs_own_limit_is_held_and_every_run_clears_the_last(known, requeue):
    given_verdict = verdict(known, requeue_on_kill=requeue)
    if given_verdict.action == "hold":
        assert facts.OWN in known["oom_causes"]
    if facts.OWN in known["oom_causes"] and not known["survives_oom"]:
        assert given_verdict.exit_class == "OutOfMemory"
    assert "None" not in given_verdict.reason
    assert given_verdict.attributes().keys() == verdict({}).attributes().keys()


def test_a_misspelt_fact_is_refused():
    with pytest.raises(TypeError, match="oom_kill"):
        Evidence(oom_kill=1)


def test_signal_names_are_the_systems():
    assert all(signal.Signals[signalnames.signal_name(n)] == n for n in range(1, 32))
    assert [signalnames.signal_name(n) for n in (0, 40)] == ["signal 0", "signal 40"]


def test_a_job_that_no_node_would_start_is_held_in_the_end():
    ended = verdict({"refusal": "no cgroup", "start_error": "no cgroup"})
    assert (ended.exit_class, ended.action) == ("StartFailed", "hold")
    assert ended.reason.endswith("no cgroup. Tell the node's administrator.")
