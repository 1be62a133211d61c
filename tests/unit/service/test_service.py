"""The node service's logic, without root and without the service."""

import json
import os
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condor_hooks.service.answering import server
from condor_hooks.service.endings.reports import whose_limit
from condor_hooks.service.slots.jobs import JobRecord, JobStore
from condor_hooks.service.status import logfile
from condor_hooks.service.watching import tracing
from condor_hooks.service.watching.kernellog import (
    SOME_NUMA_NODES,
    WHOLE_NODE,
    OomKill,
    OomLogParser,
)
from condor_hooks.service.watching.processtable import Family, unit_in

SUMMARY = (
    "6,1,1,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,"
    "oom_memcg={cgroup},task_memcg=/a/b,task={name},pid={pid},uid=1000\n"
)
KILLED = "3,2,1,-;{cause}: Killed process {pid} ({name}) total-vm:9kB, anon-rss:8kB, UID:1000\n"
IN_CGROUP = "Memory cgroup out of memory"


def job(**changes):
    return JobRecord((20, 2), (10, 1), 1000, "slot1_1", Family(20, (10, 1)), **changes)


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


@pytest.mark.parametrize(
    ("constraint", "domain"),
    [("CPUSET", SOME_NUMA_NODES), ("MEMORY_POLICY", SOME_NUMA_NODES), ("NONE", WHOLE_NODE)],
)
def test_an_oom_on_some_numa_nodes_is_not_the_whole_nodes(constraint, domain):
    summary = (
        f"6,1,1,-;oom-kill:constraint=CONSTRAINT_{constraint},nodemask=(null),cpuset=a,"
        "mems_allowed=1,global_oom,task_memcg=/a,task=hog,pid=7,uid=1000\n"
    )
    killed = KILLED.format(cause="Out of memory", name="hog", pid=7)
    assert kills(summary, killed) == [OomKill(7, "hog", domain)]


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
def test_whose_limit(ran_out, cause):
    assert whose_limit(ran_out, job(slot_cgroup="/c/slot", tag=20)) == cause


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


def test_unit_in():
    assert unit_in("0::/system.slice/gdm.service/child\n") == "gdm.service"
    assert unit_in("5:memory:/a.service\n1:name=systemd:/x.slice/b.scope\n") == "b.scope"
    assert unit_in("0::/\n") == ""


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
    jobs = JobStore(tmp_path)
    jobs.load(lambda supervisor, starter: Family(supervisor[0], starter))
    (loaded,) = jobs
    jobs.save(loaded)
    assert json.loads((tmp_path / "10-1.json").read_text()) == FORMAT_1


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_log_is_not_written_through_a_link(tmp_path, link):
    (tmp_path / "passwd").write_text("root\n")
    link(tmp_path / "passwd", tmp_path / logfile.LOG_NAME)
    with pytest.raises(OSError, match="link"):
        logfile.LogFile(tmp_path / logfile.LOG_NAME)
