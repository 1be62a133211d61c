"""The causes of slow deaths and evictions, and the two watches that find the evidence."""

import os
import subprocess
import sys

import pytest

from condor_hooks.kernel import blocked, procfs
from condor_hooks.kernel.cgroups import MB
from condor_hooks.supervisor import stallwatch, stopreport
from condor_hooks.supervisor.diskwatch import DiskWatch
from condor_hooks.verdict.observations import FullDisk, Stall, StopReport
from tests.guest.machine import wait_for
from tests.helpers.observed import SEGV, TERM, ad, verdict

STARVING = {"sampled_s": 100, "stalled_s": 80, "stalled_at_limit": True, "memory_mb": 64}
HUNG = {"stall": Stall(60, "/data")}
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
        ({**stopped(), "stall": Stall(60, "nvidia_wait")}, "stalled"),
        ({**stopped(), **STARVING}, "memory-starved"),
        ({"exit_code": 0, **STARVING}, None),
        ({"is_running": True, **HUNG}, None),
        ({"exit_code": 1, "full_disk": FullDisk(2, 30)}, "disk-full"),
        ({"signal": 7, "full_disk": FullDisk(2, 30)}, "disk-full"),
        ({"exit_code": 1, "full_disk": FullDisk(3600, 30)}, None),
        ({"exit_code": 0, "full_disk": FullDisk(2, 30)}, None),
        ({"signal": SEGV}, "segfault"),
        ({"was_told_of_oom_daemon": True}, "oom-daemon"),
    ],
)
def test_the_cause_is_what_explains_the_ending(known, cause):
    assert verdict(known).cause == cause


@pytest.mark.parametrize(
    ("lines", "by_schedd"),
    [
        (
            ["1: Called deactivate_claim()", "1: Changing state and activity: A/B -> Preempting/V"],
            True,
        ),
        (
            ["1: Changing state and activity: A/B -> Preempting/V", "1: Called deactivate_claim()"],
            False,
        ),
        (["1: Called deactivate_claim()", "1: Got activate_claim request"], None),
        (["11: Called deactivate_claim()"], None),
    ],
)
def test_the_startds_log_tells_who_began_to_stop_the_job(lines, by_schedd):
    log = "".join(f"12/26/26 17:01:15 slot1_{line}\n" for line in lines)
    assert stopreport.schedd_has_asked(log, "slot1_1") is by_schedd


def test_slow_troubles_neither_hold_nor_change_the_class():
    found = verdict({"exit_code": 1, **STARVING, **HUNG, "full_disk": FullDisk(0, 30)})
    assert (found.exit_class, found.action, found.wait_status) == ("Exited", "none", 1 << 8)


@pytest.mark.parametrize(
    ("asked", "words"), [(29, "more than the 29 MB"), (30, "within the 30 MB")]
)
def test_a_full_disk_is_put_beside_the_request(asked, words):
    assert words in verdict({"exit_code": 1, "full_disk": FullDisk(0, 30), "disk_mb": asked}).reason


@pytest.mark.parametrize(
    ("change", "percent", "suggested"),
    [({}, 80, 128), ({"stalled_at_limit": False}, 80, 64), ({"stalled_s": 5}, None, 64)],
)
def test_only_a_job_that_starves_at_its_own_limit_is_told_to_ask_for_more(
    change, percent, suggested
):
    found = ad({"is_running": True, "timeline": "1:9", **STARVING, **change})
    assert (found["ChirpMemoryStallPercent"], found["ChirpMemorySuggestedMB"]) == (
        percent,
        suggested,
    )


@pytest.mark.parametrize(
    ("free_mb", "is_full"),
    [
        ([900, 100, 0.5, 900], True),
        ([900, 100, 40, 10, 900], True),
        ([9000, 900, 800], False),
        ([30] * 9, False),
    ],
)
def test_a_disk_is_full_if_it_was_or_would_have_been_before_the_next_look(
    tmp_path, free_mb, is_full
):
    watch = DiskWatch(str(tmp_path))
    for free in free_mb:
        (tmp_path / "big").write_bytes(b"x" * (2 * MB if free < 900 else 0))
        assert watch.look(int(free * MB)) <= max(free / 1000, 1)
    assert (watch.report() and watch.report().used_mb) == (2 if is_full else None)


# Until its child has executed something, the caller of vfork(2) is in state D.
WAITS_IN_THE_KERNEL = (
    "import os; os.posix_spawn('/bin/true', ['true'], {}, "
    "file_actions=[(os.POSIX_SPAWN_OPEN, 9, 'fifo', os.O_RDONLY, 0)])"
)


def test_a_thread_that_waits_in_the_kernel_is_a_stall_and_a_sleep_is_not(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    waiter = subprocess.Popen([sys.executable, "-ISc", WAITS_IN_THE_KERNEL], cwd=tmp_path)
    sleeper = subprocess.Popen(["sleep", "600"])
    try:
        wait_for(
            lambda: procfs.children(waiter.pid) and blocked.blocked_threads(waiter.pid),
            "state D",
            60,
            0.01,
        )
        stalls = {}
        for process in waiter, sleeper:
            watch = stallwatch.StallWatch(lambda pid=process.pid: [procfs.process(pid)], 900)
            for now in 1000, 1899, 1900:
                assert watch.stall is None
                watch.look(now)
            stalls[process] = watch.stall
    finally:
        open(tmp_path / "fifo", "w").close()
        sleeper.kill()
        waiter.wait(), sleeper.wait()
    assert (stalls[waiter].since, stalls[sleeper]) == (1000, None)


def test_a_process_runs_while_any_thread_does_although_the_first_is_a_zombie():
    spins = (
        "import ctypes, threading\nthreading.Thread(target=exec, args=['while 1: pass']).start()"
    )
    with subprocess.Popen(
        [sys.executable, "-ISc", f"{spins}; ctypes.CDLL(None).pthread_exit(0)"]
    ) as process:
        try:
            wait_for(lambda: procfs.process(process.pid).state == "Z", "its first thread", 60, 0.01)
            assert procfs.is_running(process.pid)
        finally:
            process.kill()
