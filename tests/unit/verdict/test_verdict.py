"""The contract: each class, which wins, what is done about it, and what the ad says."""

import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.verdict import reasons, rules, signalnames
from condor_hooks.verdict.observations import LostProcess, SupervisorReport
from condor_hooks.verdict.words import ExitClass, OomLimit, OomPolicy
from tests.helpers.observed import (
    CRON,
    ITSELF,
    KERNEL,
    KILL,
    OOMD,
    SEGV,
    STARTER,
    TERM,
    ad,
    oom,
    verdict,
)

OWN, INNER, PARENT, NODE, OUTSIDE = OomLimit
OWN_OOM = oom(OWN, signal=KILL, limit_mb=100, memory_mb=100, timeline="1:61")
NODE_OOM = oom(NODE, signal=KILL, limit_mb=400, timeline="1:45")
NO_EXEC = {"exec_error": "job.sh: no such file", "exec_errno": 2}
CONTINUES = {"on_oom": OomPolicy.CONTINUE}
SEES_ALL = {"saw_every_process": True}


def main_was_victim(limit):
    logged = {"oom_limits": frozenset([limit]), "main_oom_limit": limit}
    return {"service": {"main_is_oom_victim": True, "sender": KERNEL, **logged}}


def logged(limit, **more):
    return {"service": {"oom_kills": 1, "oom_limits": frozenset([limit]), **more}}


def lost(*processes, **more):
    return {"service": {**SEES_ALL, "lost": processes, "lost_count": len(processes)}, **more}


KILLED, FAULTED = LostProcess("payload", KILL, CRON), LostProcess("payload", SEGV)


@pytest.mark.parametrize(
    ("known", "exit_class", "verified", "action"),
    [
        (OWN_OOM, "OutOfMemory", True, "hold"),
        (oom(OWN, exit_code=0), "OutOfMemory", True, "hold"),
        (NODE_OOM, "NodeOutOfMemory", True, "requeue"),
        (oom(PARENT, signal=KILL), "NodeOutOfMemory", True, "requeue"),
        (oom(OUTSIDE, signal=KILL), "NodeOutOfMemory", True, "requeue"),
        (oom(PARENT, signal=KILL, **main_was_victim(OWN)), "NodeOutOfMemory", True, "requeue"),
        ({"signal": KILL, "service": {"sender": OOMD}}, "NodeOutOfMemory", True, "requeue"),
        ({"exit_code": 1, "service": {"oom_daemon": OOMD}}, "NodeOutOfMemory", True, "requeue"),
        ({"was_told_of_oom_daemon": True}, "NodeOutOfMemory", True, "requeue"),
        ({"stop_signal": TERM, "signal": TERM}, "Evicted", True, "none"),
        ({"stop_signal": TERM, "exit_code": 0}, "Evicted", True, "none"),
        ({"stop_signal": TERM, "is_running": True}, "Evicted", True, "none"),
        ({"stop_signal": TERM, "is_pid_1": True}, "Evicted", False, "none"),
        ({"signal": KILL, "sender": STARTER}, "Evicted", True, "none"),
        ({"signal": TERM, "sender": CRON}, "ExternalKill", True, "none"),
        ({"signal": SEGV, "sender": CRON}, "ExternalKill", True, "none"),
        ({"signal": KILL, "oom_kills": 0}, "ExternalKill", False, "none"),
        (lost(KILLED, exit_code=137), "ExternalKill", True, "none"),
        (lost(FAULTED, KILLED, exit_code=0), "ExternalKill", True, "none"),
        ({"signal": SEGV}, "Crashed", True, "none"),
        ({"signal": int(signal.SIGABRT)}, "Crashed", True, "none"),
        ({"signal": KILL, "sender": ITSELF}, "Crashed", True, "none"),
        ({"signal": KILL, "sender": KERNEL}, "Crashed", True, "none"),
        (oom(INNER, signal=KILL), "Crashed", False, "none"),
        (oom(INNER, signal=KILL, **main_was_victim(INNER)), "Crashed", True, "none"),
        (lost(FAULTED, exit_code=1), "Crashed", True, "none"),
        ({"exit_code": 0, "strays": ("sleep",)}, "StrayProcesses", True, "none"),
        ({"exit_code": 0}, "Exited", True, "none"),
        (lost(FAULTED, exit_code=0), "Exited", True, "none"),
        (lost(exit_code=137, timeline="1:99", limit_mb=99), "Exited", True, "none"),
        ({"exit_code": 137}, "Exited", False, "none"),
        ({"exit_code": 139, "service": {"blind_spots": "no tracefs"}}, "Exited", False, "none"),
        (oom(INNER, exit_code=0), "Exited", True, "none"),
        ({**NO_EXEC, "exit_code": 127}, "StartFailed", True, "hold"),
        ({}, "Unknown", False, "none"),
        (lost(KILLED, is_running=True, **oom(OWN)), "Unknown", False, "none"),
        ({"refusal": "no cgroup"}, "Unknown", False, "requeue"),
        ({"exit_code": 0, "service": {"has_lost_evidence": True}}, "Exited", False, "none"),
        ({"exit_code": 0, "service": {"error": "it does not answer"}}, "Exited", False, "none"),
        ({"exit_code": 1, "service": {"blind_spots": "it was down"}}, "Exited", False, "none"),
        ({**OWN_OOM, **logged(NODE)}, "NodeOutOfMemory", True, "requeue"),
        ({**OWN_OOM, **logged(NODE, lacks_oom_limit=True)}, "OutOfMemory", True, "hold"),
        ({**OWN_OOM, "oom_kills": 2, **logged(NODE)}, "OutOfMemory", True, "hold"),
        ({"is_lost": True}, "Unknown", False, "none"),
        ({"is_lost": True, "service": {"sender": STARTER}}, "Evicted", True, "none"),
        ({"is_lost": True, **main_was_victim(OWN)}, "OutOfMemory", True, "none"),
    ],
)
def test_class_proof_and_action(known, exit_class, verified, action):
    found = verdict(known)
    assert (found.exit_class, found.is_verified, found.action) == (exit_class, verified, action)


def test_each_class_wins_over_all_that_follow_it_in_the_contract():
    layers = [
        ("Exited", {"exit_code": 1}),
        ("StrayProcesses", {"strays": ("sleep",)}),
        ("Crashed", lost(FAULTED)),
        ("ExternalKill", lost(FAULTED, KILLED)),
        ("Evicted", {"stop_signal": TERM}),
        ("NodeOutOfMemory", oom(NODE)),
        ("OutOfMemory", oom(NODE, OWN)),
    ]
    known = {}
    for exit_class, more in layers:
        known.update(more)
        assert verdict(known).exit_class == exit_class
    assert list(ExitClass) == [*(name for name, _ in reversed(layers)), "StartFailed", "Unknown"]


@pytest.mark.parametrize(
    ("known", "exit_class", "verified", "action"),
    [
        (oom(OWN, exit_code=0), "Exited", True, "none"),
        (oom(NODE, exit_code=3), "Exited", True, "none"),
        ({"service": {"oom_daemon": OOMD}, "exit_code": 0}, "Exited", True, "none"),
        (oom(OWN, signal=KILL, **main_was_victim(OWN)), "OutOfMemory", True, "hold"),
        (oom(OWN, NODE, signal=KILL, **main_was_victim(NODE)), "NodeOutOfMemory", True, "requeue"),
        (oom(OWN, signal=KILL, service={"sender": CRON}), "ExternalKill", True, "none"),
        (oom(OWN, signal=KILL), "OutOfMemory", False, "none"),
    ],
)
def test_under_continue_the_class_follows_the_main_process(known, exit_class, verified, action):
    found = verdict({**known, **CONTINUES})
    assert (found.exit_class, found.is_verified, found.action) == (exit_class, verified, action)


@pytest.mark.parametrize(
    ("known", "action", "subcode"),
    [
        (OWN_OOM, "hold", 102),
        ({**OWN_OOM, "on_oom": OomPolicy.REPORT}, "none", None),
        ({**OWN_OOM, "observe_only": True}, "none", None),
        ({**OWN_OOM, "has_queue": False}, "none", None),
        ({**OWN_OOM, "stop_signal": TERM}, "none", None),
        ({**NODE_OOM, "observe_only": True}, "none", None),
        ({"signal": KILL, "requeue_on_kill": True}, "requeue", None),
        (lost(KILLED, exit_code=137, requeue_on_kill=True), "requeue", None),
        (lost(KILLED, exit_code=0, requeue_on_kill=True), "none", None),
        ({"signal": SEGV, "requeue_on_kill": True}, "none", None),
        ({**NO_EXEC, "observe_only": True}, "hold", 2),
    ],
)
def test_the_policy_chooses_the_action(known, action, subcode):
    assert (verdict(known).action, verdict(known).hold_subcode) == (action, subcode)


@pytest.mark.parametrize(
    ("known", "status"),
    [
        ({"exit_code": 3}, 3 << 8),
        ({"signal": KILL}, KILL),
        (lost(KILLED, exit_code=0), 0),
        (oom(OWN, exit_code=0), 137 << 8),
        (oom(OWN, exit_code=0, observe_only=True), KILL),
        ({"signal": KILL, "slot_has_oom_kills": True}, 137 << 8),
    ],
)
def test_the_wrapper_ends_as_the_job_did_unless_htcondor_would_misread_that(known, status):
    assert verdict(known).wait_status == status


@pytest.mark.parametrize(
    ("known", "is_checkpoint"),
    [
        ({}, True),
        ({"exit_code": 1}, False),
        ({"stop_signal": TERM}, False),
        (oom(OWN), False),
        ({"checkpoint_needs_signal": True}, False),
        ({"checkpoint_needs_signal": True, "starter_has_signalled": True}, True),
    ],
)
def test_checkpoints(known, is_checkpoint):
    found = verdict({"exit_code": 85, "checkpoint_status": 85 << 8, **known})
    assert found.is_checkpoint == is_checkpoint


@pytest.mark.parametrize(
    ("known", "is_news"),
    [
        (oom(OWN), False),
        (oom(OomLimit.NODE), False),
        ({"service": {"oom_kills": 1, "oom_limits": frozenset([OWN])}}, False),
        (oom(OomLimit.INNER), True),
        (oom(OWN, on_oom=OomPolicy.CONTINUE), True),
    ],
)
def test_an_oom_kill_is_news_only_if_the_job_goes_on(known, is_news):
    assert bool(verdict({"is_running": True, **known}).news) == is_news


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
    found = verdict({**known, "requeue_on_kill": True}, earlier)
    assert found.action == action
    assert ("goes back to the queue" in found.reason) == (action == "requeue")
    assert ("not run again" in found.reason) == (action == "none")


def test_a_job_that_no_node_would_start_is_held_in_the_end():
    ended = verdict({"refusal": "no cgroup"}, ["Unknown"] * rules.MAX_REFUSALS)
    assert (ended.exit_class, ended.action) == ("StartFailed", "hold")
    assert ended.reason.endswith("no cgroup. Tell the node's administrator.")


@pytest.mark.parametrize(
    ("known", "megabytes"),
    [
        (OWN_OOM, 200),
        ({**OWN_OOM, "memory_mb": None, "limit_mb": 300}, 600),
        ({**OWN_OOM, "timeline": "1:500", "swap_mb": 400}, 608),
        ({"exit_code": 0, "memory_mb": 8000, "timeline": "32:9,1000"}, 1216),
        ({"exit_code": 0, "memory_mb": 8000, "timeline": "1:9,1000"}, 8000),
        ({"exit_code": 0, "timeline": "1:1"}, 32),
        ({"exit_code": 0, "timeline": ""}, None),
        ({"signal": SEGV, "timeline": "99:10", "memory_mb": 8000}, 8000),
        (oom(INNER, exit_code=0, timeline="99:10", memory_mb=8000), 8000),
    ],
)
def test_suggested_memory(known, megabytes):
    assert verdict(known).suggested_mb == megabytes


@given(st.integers(1, 10**7))
def test_a_suggestion_is_the_peak_and_a_fifth_rounded_up_to_32(peak):
    suggested = verdict({"exit_code": 0, "timeline": f"1:{peak}"}).suggested_mb
    assert suggested % 32 == 0
    assert 6 * peak <= 5 * suggested < 6 * peak + 5 * 32


@pytest.mark.parametrize(
    ("known", "phrases"),
    [
        ({**OWN_OOM, "largest_sigkilled": "sim"}, ["of 100 MB", "killed sim", "to 200", "release"]),
        ({**OWN_OOM, "tmpfs_mb": 90}, ["tmpfs", "90 MB"]),
        (NODE_OOM, ["The node ran out", "45 MB of its 400 MB"]),
        ({**NODE_OOM, "service": {"oom_was_confined": True}}, ["cpuset", "not the whole node"]),
        (oom(PARENT, signal=KILL), ["A cgroup above the job"]),
        (oom(OUTSIDE, signal=KILL), ["The node, or a cgroup above"]),
        ({"signal": KILL, "service": {"sender": OOMD}}, ["systemd-oomd"]),
        ({"stop_signal": TERM, "exit_code": 3}, ["SIGTERM", "code 3"]),
        ({"signal": TERM, "sender": CRON}, ["SIGTERM", CRON.description]),
        ({"signal": KILL, "oom_kills": 0}, ["unknown sender", "killed nothing in it for memory"]),
        (lost(KILLED, exit_code=0), ["payload was killed", CRON.description, "may be incomplete"]),
        (lost(FAULTED, exit_code=0), ["code 0. The job's process payload died of SIGSEGV"]),
        (lost(LostProcess("a", 4), exit_code=1, microarch="x86_64-v2"), ["node's x86_64-v2"]),
        ({"exit_code": 139}, ["exited with code 139. A shell", "SIGSEGV"]),
        ({"signal": SEGV}, ["SIGSEGV", "invalid memory access"]),
        ({"signal": TERM, "sender": ITSELF}, ["its own process job.sh"]),
        ({"exit_code": 0, "strays": ("a", "a", "b")}, ["3 processes", "a x2, b"]),
        (
            {"exit_code": 0, "unkillable": ("dd",), "service": {"escaped": 2}},
            ["1 process s", "2 p"],
        ),
        (oom(INNER, exit_code=0), ["killed 1 process of the job for memory"]),
        ({"exit_code": 0, "notes": ("A note.",)}, ["code 0. A note."]),
        ({"is_running": True}, ["The job is running."]),
    ],
)
def test_reason_gives_fact_and_figure(known, phrases):
    reason = verdict(known).reason
    assert [phrase for phrase in phrases if phrase not in reason] == []


def test_reason_claims_nothing_that_was_not_seen():
    blind = verdict({"signal": KILL}).reason
    assert (blind.count("memory"), "a kill for memory could not be seen" in blind) == (1, True)
    assert "tmpfs" not in verdict({**OWN_OOM, "tmpfs_mb": 3}).reason
    assert "condor_release" not in verdict({**OWN_OOM, "on_oom": OomPolicy.REPORT}).reason


def test_attributes_of_an_own_oom():
    found = ad({**OWN_OOM, "service": {"first_oom_victim": "sim", "sender": KERNEL}})
    wanted = {
        "ChirpMemoryLimitMB": 100,
        "ChirpMemoryPeakMB": 100,
        "ChirpOomKills": 1,
        "ChirpOomVictim": "sim",
        "ChirpKillSignal": 9,
        "ChirpKilledBy": None,
        "ChirpStrayCount": None,
        "ChirpStrays": None,
        "ChirpUnkillableCount": None,
        "ChirpUnkillable": None,
        "ChirpEscapedCount": None,
        "ChirpExitHistory": "OutOfMemory node1 1970-01-01T00:00:00Z",
    }
    assert {name: found[name] for name in wanted} == wanted


def test_the_attributes_name_the_kill_that_the_class_rests_on():
    found = ad(lost(FAULTED, KILLED, signal=SEGV))
    assert (found["ChirpKillSignal"], found["ChirpKilledBy"]) == (KILL, CRON.description)
    assert found["ChirpLost"] == f"payload (SIGSEGV); payload (SIGKILL from {CRON.description})"


def test_a_count_is_0_only_where_it_was_measured():
    counts = ["ChirpStrayCount", "ChirpUnkillableCount", "ChirpEscapedCount", "ChirpOomKills"]
    measured = {"strays": (), "unkillable": (), "service": {"escaped": 0}, "oom_kills": 0}
    assert [ad({"exit_code": 0, **measured})[name] for name in counts] == [0] * 4
    for known in {"is_running": True}, {"is_lost": True}, {"service": {"error": "it is away"}}:
        assert [ad(known)[name] for name in counts] == [None] * 4


def test_the_account_is_the_reason_without_what_a_release_would_outdate():
    found = ad(OWN_OOM)
    assert found["ChirpExitReason"].startswith(found["ChirpExitAccount"] + " Raise RequestMemory")
    assert ad({"exit_code": 0})["ChirpExitAccount"] is None


def test_strays_are_listed_whatever_the_class():
    found = ad({"signal": TERM, "sender": CRON, "strays": ("tail",)})
    assert (found["ChirpStrays"], found["ChirpKilledBy"]) == ("tail", CRON.description)


def test_a_long_list_of_names_is_cut_and_still_adds_up():
    assert reasons.name_list(("a", "b", "a", "c", "d", "d"), shown=2) == "a x2, b, and 3 more"


LIMITS = st.sampled_from(OomLimit)
SENDERS = st.sampled_from([None, CRON, ITSELF, STARTER, KERNEL, OOMD])


@st.composite
def any_observations(draw):
    limits = draw(st.lists(LIMITS, max_size=2))
    ending = draw(st.sampled_from([{"signal": KILL}, {"signal": SEGV}, {"exit_code": 137}, {}]))
    is_victim = draw(st.none() | st.booleans())
    service = {
        "sender": KERNEL if is_victim else draw(SENDERS),
        "main_is_oom_victim": is_victim,
        "main_oom_limit": limits[0] if is_victim and limits else None,
        "oom_limits": frozenset(limits if is_victim else ()),
        "lost": tuple(draw(st.lists(st.sampled_from([KILLED, FAULTED]), max_size=2))),
    }
    return {
        **(oom(*limits) if limits else {}),
        **ending,
        **draw(st.sampled_from([{}, {"service": service}])),
        "stop_signal": draw(st.sampled_from([None, TERM])),
        "on_oom": draw(st.sampled_from(OomPolicy)),
        "requeue_on_kill": draw(st.booleans()),
        "timeline": draw(st.sampled_from(["", "1:200"])),
        "limit_mb": draw(st.sampled_from([None, 100])),
    }


@given(any_observations())
def test_only_a_proven_kill_at_the_jobs_own_limit_is_held_and_every_run_clears_the_last(known):
    found = verdict(known)
    if found.action == "hold":
        assert OWN in known["oom_limits"] and found.is_verified
    if OWN in known.get("oom_limits", ()) and known["on_oom"] is not OomPolicy.CONTINUE:
        assert found.exit_class == "OutOfMemory"
    assert "None" not in found.reason
    assert ad(known).keys() == ad({}).keys()


@given(any_observations(), LIMITS)
def test_a_guess_never_outranks_the_kernels_record_and_is_never_verified(known, limit):
    known = {**known, **oom(limit), **CONTINUES}
    found, service = verdict(known), known.get("service", {})
    blames_memory = found.exit_class in rules.MEMORY_CLASSES and service.get("sender") != OOMD
    if service.get("main_is_oom_victim") is False or service.get("sender") not in (None, KERNEL):
        assert not blames_memory
    if blames_memory and not service.get("main_is_oom_victim"):
        assert (found.is_verified, found.action) == (False, "none")


def test_observations_cannot_be_edited():
    with pytest.raises(AttributeError):
        SupervisorReport().wait_status = 0


def test_signal_names_are_the_systems():
    standard = [number for number in signal.Signals if number < 32]
    assert [signalnames.signal_name(int(n)) for n in standard] == [n.name for n in standard]
    assert [signalnames.signal_name(n) for n in (0, 40)] == ["signal 0", "signal 40"]
