"""The plan of `retry`, and the lines of jobs that it leaves behind."""

import pytest

from condor_hooks.cli.retry import parse_ids
from condor_hooks.condor.ads import format_ad
from condor_hooks.errors import UserError
from condor_hooks.reading.jobid import JobId
from condor_hooks.reading.slots import Offer
from condor_hooks.retry.description import WholeAd, describe
from condor_hooks.retry.neighbours import Neighbours
from condor_hooks.retry.plan import Action, Planner
from condor_hooks.why import lookup
from tests.helpers.jobads import (
    DAY,
    EVICTED,
    EXITED,
    FAILED,
    HELD,
    MIDNIGHT,
    OWN_OOM,
    RECORDED,
    STRAYS,
    answer,
    history_text,
    job,
    saved,
    values,
    verdict,
)

USUAL = {"Iwd": "/", "JobUniverse": 5, "QDate": MIDNIGHT, "Requirements": True, "Err": "/no/err"}
BAD_GPU = verdict("Exited", 1, ChirpExitCause="gpu-failure", ChirpExitNextStep="tell-administrator")
LATER = {"ClusterId": 20, "QDate": MIDNIGHT + 2 * DAY, "ended": MIDNIGHT + 3 * DAY}


def step(ending, others=(), offers=(), takes_all=False, **attributes):
    attributes = USUAL | attributes
    failed = job(ending, **attributes)
    ads = {failed.id: WholeAd(format_ad(values(ending, **attributes)))}
    planner = Planner("alice", takes_all, ads, Neighbours([failed, *others]), lambda _: offers)
    (only,) = planner.steps(lookup.explained([failed]))
    return only


def slots(*sizes):
    return [Offer(f"node{n}", {"RequestMemory": size}) for n, size in enumerate(sizes, 1)]


@pytest.mark.parametrize(
    ("offers", "action", "edits"),
    [
        ((), Action.RELEASE, {"RequestMemory": "2048"}),
        (slots(1024, 9000), Action.RELEASE, {"RequestMemory": "2048"}),
        (slots(1024, 1500), Action.RELEASE, {"RequestMemory": "1500"}),
        (slots(1024), Action.LEAVE, {}),
        (slots(500), Action.RELEASE, {"RequestMemory": "2048"}),  # Its own slot has gone.
    ],
)
def test_a_request_is_raised_no_higher_than_a_slot_offers(offers, action, edits):
    planned = step(OWN_OOM, offers=offers, **HELD)
    assert (planned.action, planned.edits) == (action, edits)


def test_a_node_is_avoided_only_if_another_would_take_the_job():
    assert step(BAD_GPU, offers=slots(1, 1)).edits == {
        "Requirements": '(true) && TARGET.Machine != "node1"'
    }
    alone = step(BAD_GPU, offers=slots(1))
    assert (alone.action, alone.edits) == (Action.QUEUE, {})


def test_a_job_that_needs_repair_is_taken_only_with_all():
    assert step(FAILED).action is Action.LEAVE
    assert step(FAILED, takes_all=True).action is Action.QUEUE


@pytest.mark.parametrize(
    ("ending", "attributes"),
    [
        (STRAYS, {}),
        (OWN_OOM, HELD | {"HoldReasonCode": 1, "HoldReason": "via condor_hold (by user alice)"}),
        (OWN_OOM, {"JobStatus": 3, "RemoveReason": "via condor_rm (by user alice)"}),
        (EVICTED, HELD | {"HoldReasonCode": 1, "HoldReason": "too much memory (by user alice)"}),
        (EVICTED, HELD | {"HoldReasonCode": 1, "HoldReason": "too much memory (by user root)"}),
        (EVICTED, {"JobStatus": 3, "RemoveReason": "too much disk (by user alice@node1)"}),
        (EVICTED, {"JobStatus": 3, "RemoveReason": "too much disk (by user root)"}),
        (OWN_OOM, HELD | {"DAGNodeName": "fit"}),
        (FAILED, {"JobSubmitFile": ".command.condor"}),
        (FAILED, {"JobUniverse": 7, "Cmd": "/usr/bin/condor_dagman"}),
        (FAILED, {"Owner": "bob"}),
        (FAILED, {"SUBMIT_Iwd": "/home/alice"}),
        (FAILED, {"JobUniverse": 11}),
        (FAILED, {"DeferralTime": MIDNIGHT}),
        (FAILED, {"Iwd": "/no/such/folder"}),
        (FAILED, {"Arguments": "-c 'grep ProcId $_CONDOR_JOB_AD'"}),
    ],
)
def test_these_jobs_are_left_alone_even_with_all(ending, attributes):
    assert step(ending, takes_all=True, **attributes).action is Action.LEAVE


@pytest.mark.parametrize(
    ("other", "action"),
    [
        ({"Err": "/no/other"}, Action.LEAVE),
        ({"Args": "other"}, Action.LEAVE),
        ({"Args": "other", "Err": "/no/other"}, Action.RELEASE),
        ({"TransferInput": "other.csv", "Err": "/no/other"}, Action.RELEASE),
        ({"CondorHooksRetryOf": "12.7"}, Action.RELEASE),
    ],
)
def test_work_that_was_submitted_again_by_hand_is_not_repeated(other, action):
    assert step(OWN_OOM, [job(EXITED, **USUAL | LATER | other)], **HELD).action is action


def test_a_file_that_a_sibling_also_wrote_is_not_written_again():
    sibling = job(EXITED, proc=1, **USUAL)
    assert step(FAILED, [sibling], takes_all=True).edits == {"Err": '"/no/err.retry-12.0"'}
    yesterdays = job(EXITED, **USUAL, ClusterId=3, ended=MIDNIGHT - DAY)
    assert step(FAILED, [yesterdays], takes_all=True).edits == {}


def test_a_copy_keeps_its_own_numbers_and_escapes_what_condor_submit_would_expand():
    ad = WholeAd(
        'ClusterId = 12\nProcId = 7\nSeed = MY.ProcId + TARGET.ProcId\nNote = "ProcId \\" ProcId"\n'
        'Args = "$$([procid + ClusterId]) $$(OpSys) $(x) $ENV(y) $z"\n'
    )
    lines = describe([ad.as_submitted()]).splitlines()
    assert "MY.Seed = 7 + TARGET.ProcId" in lines
    assert 'MY.Note = "ProcId \\" ProcId"' in lines
    assert 'MY.Args = "$$([7 + 12]) $$(OpSys) $(DOLLAR)(x) $(DOLLAR)ENV(y) $z"' in lines


def test_a_copy_of_a_real_ad_has_nothing_of_its_runs():
    texts = [(RECORDED / name / "history").read_text() for name in ("alone", "supervised")]
    kept = {n for text in texts for ad in text.split("\n***") for n in WholeAd(ad).as_submitted()}
    assert {"Cmd", "Iwd", "Out", "Requirements", "RequestMemory", "UserLog"} <= kept
    words = ("Chirp", "Num", "Last", "Date", "JobStat", "HoldReasonCode", "Provisioned", "ExitCode")
    assert not [name for name in kept if any(word in name for word in words)]


def test_why_follows_a_line_of_one_owner_to_its_latest_job(tmp_path):
    ads = (
        values(FAILED),
        values(FAILED, ClusterId=13, CondorHooksRetryOf="12.0"),
        values(EXITED, ClusterId=14, CondorHooksRetryOf="12.0"),
        values(FAILED, ClusterId=15, CondorHooksRetryOf="12.0", Owner="bob"),
    )
    history = saved(tmp_path, history_text(*ads), name="history")
    for asked in "12", "12.0", "13.0":
        assert [one["id"] for one in answer("why", asked, history)["jobs"]] == ["14.0"]


def test_ids_can_be_pasted_as_why_shows_them():
    assert parse_ids(("12.1-2,", "13.0,", "14")) == [
        JobId(12, 1), JobId(12, 2), JobId(13, 0), JobId(14)
    ]  # fmt: skip
    for word in "12.5-2", "job.log", "12.0-99999999999":
        with pytest.raises(UserError, match=word):
            parse_ids((word,))
