"""The node service's logic, without root and without the service."""

import itertools
import json
import os
import struct
from unittest.mock import Mock

import pytest
from condor_hooks.service.lineage import Kin, Lineage, unit_in
from condor_hooks.service.witness import oom_cause
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.kernel import procfs
from condor_hooks.service import procevents, senders, server, tracing, witness
from condor_hooks.service.jobs import Jobs, NodeJob
from condor_hooks.service.kernellog import WHOLE_NODE, OomKill, OomLogParser

SUMMARY = (
    "6,1,1,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,"
    "oom_memcg={cgroup},task_memcg=/a/b,task={name},pid={pid},uid=1000\n"
)
KILLED = "3,2,1,-;{cause}: Killed process {pid} ({name}) total-vm:9kB, anon-rss:8kB, UID:1000\n"
IN_CGROUP = "Memory cgroup out of memory"


def job(**changes):
    return NodeJob((20, 2), (10, 1), 1000, "slot1_1", **changes)


def kills(*records):
    parser = OomLogParser()
    return [kill for kill in map(parser.feed, records) if kill]


def test_the_log_says_whose_limit_it_was():
    assert kills(
        SUMMARY.format(cgroup="/a", name="hog", pid=7),
        KILLED.format(cause=IN_CGROUP, name="hog", pid=7),
        KILLED.format(cause=IN_CGROUP, name="sh", pid=6),
        KILLED.format(cause="Out of memory", name=r"a\x0ab", pid=9),
    ) == [OomKill(7, "hog", "/a"), OomKill(6, "sh", None), OomKill(9, "a\nb", WHOLE_NODE)]


def test_a_line_that_a_process_wrote_is_no_kill():
    assert kills("12" + KILLED.format(cause="Out of memory", name="x", pid=9)[1:]) == []


@given(st.sampled_from([",pid=1,uid=0", ") total-vm:", "Killed process 1 ("]) | st.text("ab(),=1 "))
def test_no_name_can_pin_a_kill_on_another_process(name):
    (kill,) = kills(
        SUMMARY.format(cgroup=f"/{name}", name=name, pid=7),
        KILLED.format(cause=IN_CGROUP, name=name, pid=7),
    )
    assert (kill.pid, kill.name, kill.domain) == (7, name, f"/{name}")


@given(st.text())
def test_any_other_record_is_passed_over(record):
    assert kills(record) == []


@pytest.mark.parametrize(
    ("ran_out", "cause"),
    [
        ("/c/slot", "own"),
        ("/c/slot/job-20", "own"),
        ("/c/slot/job-20/main", "own"),
        ("/c/slot/job-20/payload", "inner"),
        ("/c", "parent"),
    ],
)
def test_oom_cause(ran_out, cause):
    assert oom_cause(ran_out, job(slot_cgroup="/c/slot", tag=20)) == cause


HEADER = tracing.Format(
    "field: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
    "field: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n"
    "field: char data;\toffset:16;\tsize:4080;\tsigned:1;\n"
)


def test_a_page_of_the_ring_buffer():
    short = struct.pack("=I", 5 << 5 | 2) + b"8 bytes!"
    extend = struct.pack("=II", 1 << 5 | 30, 1)
    discarded = struct.pack("=II", 1 << 5 | 29, 8) + b"gone"
    long = struct.pack("=II", 0, 204) + b"x" * 200
    data = short + extend + discarded + long
    page = struct.pack("=QQ", 100, len(data) | 1 << 31) + data + short
    assert list(tracing.entries(page, HEADER)) == [(105, b"8 bytes!"), (107 + 2**27, b"x" * 200)]


@given(st.binary(min_size=16, max_size=300))
def test_any_page_is_read_within_its_bounds(page):
    assert sum(len(data) for _, data in tracing.entries(page, HEADER)) <= len(page)


def test_a_name_is_found_in_place_or_by_reference():
    in_place = tracing.Format("field:char comm[16];\toffset:0;\tsize:16;")
    by_reference = tracing.Format("field:__data_loc char[] comm;\toffset:0;\tsize:4;")
    assert in_place.text(b"tidy".ljust(16, b"\0"), "comm") == "tidy"
    assert by_reference.text(struct.pack("=I", 5 << 16 | 4) + b"tidy\0", "comm") == "tidy"


def forks(parent, child):
    return procevents.FORK, parent, parent, child, child


def exits(pid):
    return procevents.EXIT, pid, pid, 0, 0


def test_an_orphan_stays_in_its_job_and_a_thread_is_no_member():
    lineage, ours = Lineage(), job()
    lineage.take_in([forks(10, 20)])
    lineage.get(20).job = ours
    lineage.take_in([forks(20, 21), forks(21, 22), exits(21), (procevents.FORK, 21, 21, 23, 22)])
    assert ours.members == {22}
    assert lineage.get(23) is lineage.get(22)
    assert [kin.pid for kin in lineage.get(22).ancestors()] == [21, 20]


@pytest.mark.parametrize("by_kernel", [False, True])
def test_a_kill_is_known_however_late_the_supervisor_names_its_job(
    tmp_path, monkeypatch, by_kernel
):
    """The sources of events need root and a guest, so their readings are given here."""
    main, killer = 2**23, 2**23 + 1  # above any real PID
    sent = tracing.SignalSent(1, None if by_kernel else killer, main, 9)
    readings = {
        "ProcEvents": [forks(os.getpid(), main), forks(1, killer), exits(main)],
        "Tracer": ([sent], {killer: "tidy"}),
        "KernelLog": [OomKill(pid=main, name="hog", domain=WHOLE_NODE)] * by_kernel,
    }
    for source, reading in readings.items():
        monkeypatch.setattr(
            witness, source, Mock(return_value=Mock(read=Mock(return_value=reading)))
        )
    monkeypatch.setattr("condor_hooks.service.lineage._REMEMBER_S", -1)
    watcher, ours = witness.Witness(Jobs(tmp_path), None), job()
    ours.supervisor = procfs.process(os.getpid()).identity
    watcher.enrol(ours)
    watcher.catch_up()
    assert watcher.lineage.get(main) is None
    assert watcher.has_seen_in(ours, main) and not watcher.has_seen_in(ours, killer)
    ours.main = main
    told = watcher.testimony(ours, 9)
    assert told["Sender"].startswith("the kernel" if by_kernel else "tidy")
    assert told["MainOomCause"] == ("node" if by_kernel else "")


def test_a_chain_of_forks_does_not_keep_every_ancestor():
    lineage = Lineage()
    lineage.take_in(event for n in range(2, 1000) for event in (forks(n, n + 1), exits(n)))
    assert len(list(lineage.get(1000).ancestors())) <= 64


def test_lost_events_call_for_a_rescan():
    lineage = Lineage()
    lineage.take_in([(procevents.LOST, 0, 0, 0, 0)])
    assert lineage.needs_rescan


def test_unit_in():
    assert unit_in("0::/system.slice/gdm.service/child\n") == "gdm.service"
    assert unit_in("5:memory:/a.service\n1:name=systemd:/x.slice/b.scope\n") == "b.scope"
    assert unit_in("0::/\n") == ""


def kin(pid, name, uid, parent=None):
    made = Kin(pid, parent)
    made.name, made.uid = name, uid
    return made


def test_a_sender_is_described_by_its_parents():
    cron = kin(5, "cron", 0, kin(1, "systemd", 0))
    tidy = kin(812, "nightly-tidy", 0, kin(6, "cron", 0, cron))
    assert senders.describe(tidy, job()) == "nightly-tidy (pid 812, root, under cron)"


@pytest.mark.parametrize(
    ("name", "uid", "origin"),
    [
        ("condor_procd", 0, "htcondor"),
        ("condor_procd", 1000, "outside"),
        ("systemd-oomd", 990, "oom-daemon"),
        ("earlyoom", 1000, "outside"),
    ],
)
def test_the_jobs_own_user_cannot_pose_as_a_daemon(name, uid, origin):
    assert senders.origin(kin(5, name, uid), job()) == origin


def test_one_users_flood_uses_up_only_their_own_rate():
    rate = server.RateLimit()
    assert sum(rate.allows(1, 0.0) for _ in range(5000)) == server.BURST
    assert rate.allows(2, 0.0)
    assert sum(rate.allows(1, 1.0) for _ in range(5000)) == server.PER_SECOND


# As version 0.1.0 wrote it. Every later release must still read it.
FORMAT_1 = {
    "format": 1, "supervisor": [20, 2], "starter": [10, 1], "uid": 1000, "slot_name": "slot1_1",
    "slot_cgroup": "/c/slot", "observe_only": False, "main": 22, "init": 21, "tag": 20,
    "supervisor_cgroup": "/c/slot/supervisor-20", "settings": {"/c/slot": {"memory.max": "9"}},
    "escaped": 3, "wish": {"CondorHooksVerdictAction": "hold"},
}  # fmt: skip


def test_stored_jobs_are_read_whole_and_a_broken_file_costs_no_other(tmp_path):
    (tmp_path / "10-1.json").write_text(json.dumps({**FORMAT_1, "from_a_later_release": 1}))
    (tmp_path / "11-1.json").write_text("{")
    jobs = Jobs(tmp_path)
    jobs.load()
    (loaded,) = jobs
    jobs.save(loaded)
    assert json.loads((tmp_path / "10-1.json").read_text()) == FORMAT_1


def witness_of(tmp_path, monkeypatch, events, traces):
    """Each source gives its readings in turn, and then nothing."""
    sources = {"ProcEvents": (events, []), "Tracer": (traces, ([], {})), "KernelLog": ([], [])}
    for source, (readings, nothing) in sources.items():
        read = Mock(side_effect=itertools.chain(readings, itertools.repeat(nothing)))
        monkeypatch.setattr(witness, source, Mock(return_value=Mock(read=read)))
    watcher, ours = witness.Witness(Jobs(tmp_path), None), job()
    ours.supervisor = procfs.process(os.getpid()).identity
    watcher.enrol(ours)
    watcher.catch_up()
    return watcher, ours


def test_a_killer_that_exits_between_two_readings_is_named_and_so_is_its_victim(
    tmp_path, monkeypatch
):
    main, killer = 2**23, 2**23 + 1
    events = [[forks(os.getpid(), main), forks(1, killer), exits(main), exits(killer)]]
    traces = [([tracing.SignalSent(1, killer, main, 9)], {}), ([], {killer: "tidy"})]
    watcher, ours = witness_of(tmp_path, monkeypatch, events, traces)
    ours.main = watcher.killed_child(ours)
    assert ours.main == main
    assert watcher.testimony(ours, 9)["Sender"].startswith("tidy")
