"""The table of causes."""

import re

import pytest

from condor_hooks.verdict import causes
from condor_hooks.verdict.observations import StopReport
from condor_hooks.verdict.troubles import AT_LIMIT, DISK_FULL, STALLED, STARVED, Trouble
from condor_hooks.verdict.words import ExitClass, NextStep
from tests.helpers.observed import SEGV, TERM, ad, verdict


def troubled(*troubles):
    return {"troubles": troubles, "sampled_at": 10_000, "sampled_s": 100, "memory_mb": 64}


def full_disk(seconds_ago):
    return Trouble(DISK_FULL, 0, 10_000 - seconds_ago, amount=30)


STARVES, HANGS = Trouble(STARVED, 0, 9, AT_LIMIT, 80), Trouble(STALLED, 60, 10_000, "/data")
STARVING, HUNG = troubled(STARVES), troubled(HANGS)
SHUTS_DOWN = {"service": {"startd_is_shutting_down": True}}


def stopped(**report):
    return {"stop_signal": TERM, "stop": StopReport(**report)}


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        (stopped(), None),
        (stopped(hold_code=47), "runtime-limit"),
        (stopped(is_past_allowed_duration=True), "runtime-limit"),
        (stopped(hold_code=3), "held"),
        (stopped(is_removed=True), "removed"),
        (stopped(schedd_has_asked=True, is_draining=True), "schedd-request"),
        ({**stopped(schedd_has_asked=True), **SHUTS_DOWN}, "schedd-request"),
        (stopped(schedd_has_asked=False, is_draining=True), "drained"),
        (stopped(schedd_has_asked=False), "preempted"),
        ({**stopped(schedd_has_asked=False), **SHUTS_DOWN}, "shutdown"),
        ({**stopped(hold_code=47), **HUNG}, "hung-mount"),
        ({**stopped(schedd_has_asked=False), **HUNG}, "preempted"),
        ({**stopped(), **troubled(HANGS._replace(detail="nvidia_wait"))}, "stalled"),
        ({**stopped(), **STARVING}, "memory-starved"),
        ({"exit_code": 0, **STARVING}, None),
        ({"is_running": True, **HUNG}, None),
        ({"exit_code": 1, **troubled(full_disk(2))}, "disk-full"),
        ({"signal": 7, **troubled(full_disk(2))}, "disk-full"),
        ({"exit_code": 1, **troubled(full_disk(3600))}, None),
        ({"exit_code": 0, **troubled(full_disk(2))}, None),
        ({"signal": SEGV}, "segfault"),
        ({"was_told_of_oom_daemon": True}, "oom-daemon"),
    ],
)
def test_the_cause_is_what_explains_the_ending(known, cause):
    assert verdict(known).cause == cause


def test_slow_troubles_neither_hold_nor_change_the_class():
    found = verdict({"exit_code": 1, **troubled(STARVES, HANGS, full_disk(0))})
    assert (found.exit_class, found.action, found.wait_status) == ("Exited", "none", 1 << 8)


@pytest.mark.parametrize(
    ("asked", "words"), [(29, "more than the 29 MB"), (30, "within the 30 MB")]
)
def test_a_full_disk_is_put_beside_the_request(asked, words):
    assert words in verdict({"exit_code": 1, **troubled(full_disk(0)), "disk_mb": asked}).reason


@pytest.mark.parametrize(
    ("change", "percent", "suggested", "step"),
    [
        ({}, 80, 8192, "more-memory"),
        ({"detail": ""}, 80, 4096, "tell-administrator"),
        ({"amount": 5}, None, 384, "none"),
    ],
)
def test_only_a_job_that_starves_at_its_own_limit_is_told_to_ask_for_more(
    change, percent, suggested, step
):
    starving = {**troubled(STARVES._replace(**change)), "memory_mb": 4096}
    found = ad({"exit_code": 1, "timeline": "99:300", **starving})
    wanted = percent, suggested, step
    names = ("ChirpMemoryStallPercent", "ChirpMemorySuggestedMB", "ChirpExitNextStep")
    assert tuple(found[name] for name in names) == wanted


def test_a_job_that_was_stopped_in_trouble_is_told_both():
    reason = verdict({**stopped(hold_code=47), **HUNG}).reason
    assert "allowed duration. It has made no progress since 1970-01-01 00:01:00 UTC" in reason


def test_every_class_and_every_next_step_has_its_row():
    assert (set(causes.STEPS_OF_CLASSES), set(causes.ADVICE)) == (set(ExitClass), set(NextStep))


def test_a_sentence_has_blanks_only_where_a_trouble_fills_them():
    assert [row for row in causes.CAUSES if re.search("{", row.sentence) and not row.trouble] == []
