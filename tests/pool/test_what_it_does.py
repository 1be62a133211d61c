"""Idle and on what, crowding its cores, at which limit, and what its stderr suggests."""

import json
import re

import pytest

from condor_hooks.protocol import carrier
from tests.guest.machine import wait_for
from tests.guest.pool import SUSPENDED
from tests.pool import conditions, expect
from tests.pool.sites import CONTROL, DEFAULTS, alone, on, thorough


def _why(job):
    return " ".join(job.command("condor-hooks why").split())


@on(DEFAULTS)
@pytest.mark.parametrize("cause", conditions.AT_A_LIMIT)
def test_a_limit_is_the_cause_and_has_its_value(pool, cause):
    script, exit_class, words, is_proven = conditions.AT_A_LIMIT[cause]
    ad = pool.submit(script, extra="coresize = 0").finished()
    expect.verdict(ad, exit_class, ExitCause=cause, ExitVerified=is_proven)
    assert words in ad["ChirpExitReason"]


@on(DEFAULTS)
def test_forks_that_the_slots_cgroup_refuses_are_a_proven_cause(pool):
    job = pool.submit(f"echo >$CASE/ready; await go; exec {conditions.FORKS_UNTIL_REFUSED}")
    job.wait_for_file("ready")
    pool.sh(f"echo 30 >{job.cgroup().rsplit('/', 2)[0]}/pids.max")
    job.touch("go")
    ad = job.finished()
    expect.verdict(ad, "Exited", ExitCause="process-limit", ExitVerified=True)
    assert "the limit of 30 on processes" in ad["ChirpExitReason"]


@on("nested")
def test_the_cause_in_stderr_is_one_word_in_the_ad(pool):
    says = "echo 'RuntimeError: CUDA out of memory. secret' >&2"
    failed, fine = pool.submit(f"{says}; exit 1"), pool.submit(says)
    ad = failed.finished()
    expect.verdict(ad, "Exited", ExitHint="gpu-memory", ExitVerified=True)
    assert "secret" not in json.dumps(ad)
    expect.verdict(fine.finished(), "Exited", ExitHint=None)


@on("managed-v2")
@thorough
@alone
def test_a_job_that_crowds_its_core_is_told_to_ask_for_more(pool):
    job = pool.submit(conditions.CROWDS_ITS_CORE)
    ad = job.finished()
    expect.verdict(ad, "Exited", BusyThreads=6, ExitNextStep="more-cpus")
    assert "request_cpus" in _why(job)


SLOW_READER = """exec python3 -ISc '
import socket, threading, time
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
peer = server.accept()[0]
threading.Thread(target=lambda: [(time.sleep(1), peer.send(b"x")) for _ in range(900)]).start()
while client.recv(1): pass'"""


SOON = "+StallAfter = 10"
# Python waits for a reply with a timeout in poll(2), which a suspension turns into another call.
AWAITS_IN_POLL = conditions.AWAITS_A_SILENT_SERVER.replace(
    "client.recv", "client.settimeout(900); client.recv"
)


def _idle(job):
    return job.wait_for_ad(lambda ad: "ChirpIdleOn" in ad, "its idleness")


@on(DEFAULTS)
def test_an_idle_job_says_on_what_until_it_moves_or_is_stopped(pool):
    reader = pool.submit(SLOW_READER, extra=SOON)
    suspended = pool.submit(AWAITS_IN_POLL, extra=SOON)
    suspended.wait_for_file("ready")
    suspended.command("condor_suspend")
    suspended.wait_for_event(SUSPENDED)
    client = pool.submit(conditions.AWAITS_A_SILENT_SERVER, extra=SOON)
    sleeps = pool.submit("mkfifo $CASE/go; read -t 900 <>$CASE/go; exit 255", extra=SOON)
    wakes = pool.submit(
        "mkfifo $CASE/pipe; cat 0<>$CASE/pipe | head -1; while sleep 1; do echo; done", extra=SOON
    )
    ad = _idle(client)
    assert ad["ChirpIdleOn"].startswith("python3: a reply from 127.0.0.1:")
    assert ad["JobStatus"] == 2 and ad["ChirpIdleSince"] >= ad["JobCurrentStartDate"]
    assert "a reply from 127.0.0.1:" in _why(client)
    continued_at = int(pool.sh("date +%s"))
    suspended.command("condor_continue")
    _idle(sleeps)
    pool.sh(f"echo >{sleeps.folder}/go", "alice")
    assert _idle(wakes)["ChirpIdleOn"].startswith("head: data from cat; cat: ")
    ad = suspended.wait_for_ad(lambda ad: (ad.get("ChirpIdleSince") or 0) >= continued_at, "it")
    assert ad["ChirpIdleOn"].startswith("python3: a reply from 127.0.0.1:")
    pool.sh(f"kill {wakes.pids()['cat']}")
    wakes.wait_for_ad(lambda ad: ad.get("ChirpIdleSince") is None, "it to move")
    for job in client, reader, wakes, suspended:
        job.command("condor_rm")
    expect.verdict(client.finished(), "Evicted", ExitCause="idle")
    for job in reader, wakes:
        expect.verdict(job.finished(), "Evicted", ExitCause="schedd-request", IdleSince=None)
    expect.verdict(sleeps.finished(), "Exited", ExitCause=None, IdleSince=None, ExitNextStep="none")
    told = _why(sleeps)
    assert "255" in told and "idle" not in told.lower()


# It reports as condor_gpu_utilization does. A job sets its GPU's use by writing to that GPU's file,
# and by an empty file it takes the GPU out of the reports.
GPU_MONITOR = """#!/bin/bash
cd /home/gpu-use
while sleep 2; do for gpu in *; do
    read -r seconds <$gpu || continue
    echo "SlotMergeConstraint = StringListMember(\\"$gpu\\", AssignedGPUs)"
    printf 'UptimeGPUsSeconds = %s\\nUptimeGPUsMemoryPeakUsage = 1\\n- %s\\n' $seconds ${gpu/-}
done; done
"""
MONITORS_GPUS = """
GPU_MONITOR = /home/gpu-monitor
use feature : GPUsMonitor
UPDATE_INTERVAL = 4
"""


@on(DEFAULTS)
@alone
@thorough
def test_a_gpu_job_is_idle_only_while_the_monitor_shows_its_gpus_at_rest(pool):
    gpus = pool.sh("condor_status -constraint PartitionableSlot -af AssignedGPUs").strip()
    pool.guest.write("/home/gpu-monitor", GPU_MONITOR, "root", 0o755)
    pool.sh(
        f"mkdir -p /home/gpu-use; cd /home/gpu-use; for gpu in {gpus.replace(',', ' ')}; do "
        "echo 0.0 >$gpu; chmod 666 $gpu; done"
    )
    use = "/home/gpu-use/$_CONDOR_AssignedGPUs"
    with pool.configured(MONITORS_GPUS):
        wait_for(lambda: "DeviceGPUsAverageUsage" in pool.machine_ad(), "the monitor's report")
        works, unseen, hangs, spins = (
            pool.submit(script, extra=f"request_gpus = 1\n{SOON}")
            for script in (
                f"echo 1.5 >{use}; exec sleep 900",
                f"sleep 3; : >{use}; exec sleep 900",
                f"echo 0.1 >{use}; sleep 4; echo 0.0 >{use}; {conditions.AWAITS_A_SILENT_SERVER}",
                "exec nice -n 19 perl -e '1 while 1'",
            )
        )
        assert _idle(hangs)["ChirpIdleOn"].startswith("python3: a reply from 127.0.0.1:")
        said = "while its GPUs did nothing."
        ad = spins.wait_for_ad(lambda ad: said in ad.get("ChirpExitReason", ""), "its sentence")
        assert ad["JobStatus"] == 2 and "ChirpIdleSince" not in ad
        spins.wait_for_ad(lambda ad: "ChirpGpuIdleSince" in ad, "the time")
        for job in works, unseen, hangs, spins:
            job.command("condor_rm")
        expect.verdict(hangs.finished(), "Evicted", ExitCause="idle")
        for job in works, unseen, spins:
            ad = job.finished()
            expect.verdict(ad, "Evicted", ExitCause="schedd-request", IdleSince=None)
            assert (said in ad["ChirpExitReason"]) == (job is spins)


@on(DEFAULTS)
@pytest.mark.parametrize(
    ("script", "extra", "words"),
    [
        ("saver $CASE", "when_to_transfer_output = ON_EXIT_OR_EVICT", "were sent back"),
        ("saver $CASE", "", "when_to_transfer_output = ON_EXIT_OR_EVICT"),
        (
            "trap '' TERM; echo >$CASE/ready; await never",
            "job_max_vacate_time = 15",
            "did not stop within",
        ),
    ],
    ids=["spooled", "discarded", "killed"],
)
@thorough
def test_why_says_whether_the_work_was_saved(pool, script, extra, words):
    job = pool.submit(f"echo 1 >state; {script}", extra=f"requirements = NumJobStarts < 1\n{extra}")
    job.wait_for_file("ready")
    job.command("condor_vacate_job")
    ad = job.wait_for_ad(lambda ad: ad["JobStatus"] == 1 and "LastVacateTime" in ad, "its eviction")
    told = _why(job)
    if place := re.search(r"\$\(SPOOL\)(\S+)", told):
        assert pool.sh(f"cat $(condor_config_val SPOOL){place[1]}/state").strip() == "1"
    assert bool(place) == (words == "were sent back")
    job.command("condor_rm")
    assert ("ChirpStoppedAfter" in ad) == ("saver" in script)
    assert words in told
    assert "saver" in script or "code 0" not in told


@on(DEFAULTS)
@thorough
def test_why_has_fresh_figures_of_a_job_that_the_queue_knows_nothing_of(pool):
    job = pool.submit("echo >$CASE/ready; await go")
    job.wait_for_file("ready")
    told = _why(job)
    job.touch("go")
    assert "figures are from its startd" in told
    assert "Its node runs condor-hooks" in told or "It is supervised" in told


@on("nested")
@thorough
def test_the_users_limit_on_processes_is_an_inferred_cause(pool):
    ad = pool.submit(f"ulimit -u 24; exec {conditions.FORKS_UNTIL_REFUSED}", user="erin").finished()
    expect.verdict(ad, "Exited", ExitCause="process-limit", ExitVerified=False)
    assert "the limit of 24 on processes" in ad["ChirpExitReason"]


# It rests for a while, so that the supervisor looks at its descriptors. More processes would take
# the guest minutes, so benchmarks/large_jobs.py has the full size.
MANY_FILES = """for n in {1..900}; do exec {fd}</etc/passwd; done
for n in {1..60}; do sleep 900 & done; sleep 20
grep RssAnon /proc/$PPID/status >$CASE/parent; kill $(jobs -p); wait"""


@on("carried", CONTROL)
def test_many_processes_and_open_files_cost_a_job_none_of_its_memory(pool):
    job = pool.submit(MANY_FILES)
    expect.exit_code(job.finished(), 0)
    assert int(job.file("parent").split()[1]) <= carrier.ROOM_MB << 10
