"""What `report` says was never used, and that it counts alike on several cores."""

import os

import pytest

from condor_hooks.errors import UserError
from condor_hooks.reading import shares
from condor_hooks.reading.sources import QueueAndHistory
from condor_hooks.report import counting
from condor_hooks.report.tally import Tally
from tests.helpers import jobads as ads
from tests.helpers.jobads import answer, history_text, saved, values
from tests.unit.report.test_report_endings import StandInSchedd


def test_what_was_reserved_and_never_used_comes_largest_first(tmp_path):
    use = {"RequestCpus": 4, "RemoteUserCpu": 3600.0, "ResidentSetSize": 1 << 20}
    jobs = [
        values(proc=0, JobBatchName="small", memory=2048, **use),
        values(proc=1, JobBatchName="large", memory=65536, **use),
        values(proc=2, Owner="bob", memory=1024, **use),
        values(proc=3, Owner="unmeasured", memory=99999),
    ]
    found = answer("report", saved(tmp_path, history_text(*jobs)))["reservations"]
    assert [row["batch"] for row in found["batches"]] == ["large", "small", "job.sh"]
    assert found["users"][0] == {
        "user": "alice", "runs": 2, "example": "12.1", "disk_gb_hours": None,
        "memory_gb_hours": {"reserved": 66, "unused": 64},
        "core_hours": {"reserved": 8, "unused": 6},
    }  # fmt: skip


def use_two_cores(monkeypatch):
    monkeypatch.setattr(shares, "SMALLEST_SHARE", 1000)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})


def test_several_cores_give_the_report_that_one_gives(tmp_path, monkeypatch):
    endings = [
        ads.EXITED,
        ads.OWN_OOM,
        ads.killed_by("gdm (pid 9, root)"),
        ads.NODE_OOM,
        ads.FAILED,
    ]
    jobs = [
        values(ads.EVICTED, endings[n % 5], proc=n, Owner=f"u{n % 2}", nodes=[f"n{n % 3}"])
        | {"NumJobStarts": n // 6, "ChirpUnkillableCount": n % 2}
        for n in range(40)
    ]
    epochs = [ad | {"EpochWriteDate": ad["CompletionDate"]} for ad in jobs[30:]]
    saved(tmp_path, history_text(*epochs), name="epochs")
    saved(tmp_path, history_text(*jobs[:7]), name="history.1")
    saved(tmp_path, history_text(*jobs[7:38]), name="history.2")
    expected = answer("report", tmp_path)
    use_two_cores(monkeypatch)
    assert shares.worth_sharing([tmp_path / "history.2"], False)
    assert (answer("report", tmp_path), expected["jobs"]) == (expected, 40)


def test_a_log_is_counted_alike_on_several_cores(tmp_path, monkeypatch):
    ids = [f"{100 + n // 3}.00{n % 3}" for n in range(9)]
    events = [*(ads.submitted(job=n) for n in ids), *(ads.executing(job=n) for n in ids)]
    log = saved(tmp_path, *events, *(ads.terminated(job=n) for n in ids))
    expected = answer("report", log)
    use_two_cores(monkeypatch)
    assert len(shares.cut(shares.worth_sharing([log], False), 2)) == 2
    assert (answer("report", log), expected["jobs"]) == (expected, 9)


def test_a_job_that_leaves_the_queue_counts_once_on_several_cores(tmp_path, monkeypatch):
    use_two_cores(monkeypatch)
    history = saved(tmp_path, history_text(*(values(proc=n) for n in range(20))))
    schedd = StandInSchedd("a", [ads.job(proc=19)])
    schedd.history_files = lambda knob: [history] * (knob == "HISTORY")
    tally = Tally()
    counting.count(QueueAndHistory(schedd), tally)
    assert tally.runs.total == 20


def test_damage_is_noticed_on_several_cores_too(tmp_path, monkeypatch):
    use_two_cores(monkeypatch)
    history = saved(tmp_path, history_text(*(values(proc=n) for n in range(20)))[:-100])
    with pytest.raises(UserError, match=r"\(from byte [\d,]+\) is cut off"):
        answer("report", history)
    report = answer("report", history, "--skip-damaged")
    assert (report["jobs"], report["notes"]) == (19, ["Left out 1 damaged part."])


def test_idle_core_hours_are_counted_and_a_common_peer_stands_out(tmp_path):
    idle = {"ChirpIdleSince": ads.MIDNIGHT + ads.DAY - 1800, "RequestCpus": 4}
    waits = [f"fit: a reply from 192.0.2.{n}:1094; run.sh: its child" for n in (9, 9, 9, 7)]
    jobs = [values(ads.EVICTED, proc=n, ChirpIdleOn=on, **idle) for n, on in enumerate(waits)]
    found = answer("report", saved(tmp_path, history_text(*jobs)))
    assert found["all_runs"]["idle"] == {"runs": 4, "core_hours": 8, "example": "12.0"}
    assert [(p["kind"], p["subject"], p["count"]) for p in found["patterns"]] == [
        ("idle-peer", "192.0.2.9:1094", 3)
    ]


@pytest.mark.parametrize(("failing", "blamed"), [({0}, ["node0"]), ({0, 1, 2, 3}, [])])
def test_a_hint_counts_against_a_node_only_if_the_others_lack_it(tmp_path, failing, blamed):
    lacking = {**ads.FAILED, "ChirpExitHint": "missing-library"}
    jobs = [
        values(lacking if n % 4 in failing else ads.EXITED, proc=n, nodes=[f"node{n % 4}"])
        for n in range(40)
    ]
    patterns = answer("report", saved(tmp_path, history_text(*jobs)))["patterns"]
    assert [p["subject"] for p in patterns if p["kind"] == "node-hint"] == blamed
