"""With us no job runs twice, or loses or spoils its files, where it would not have without us.
The site CONTROL has HTCondor alone."""

import re
import time

from tests.guest.machine import wait_for
from tests.guest.pool import EVICTED, EXECUTED, FIRST_UPDATE, HELD, SHADOW_EXCEPTION, SUSPENDED
from tests.pool import expect
from tests.pool.sites import CONTROL, DEFAULTS, alone, on, thorough
from tests.pool.test_races import schedd_away, service_down

SAVES_AT_EVICTION = "when_to_transfer_output = ON_EXIT_OR_EVICT\n"
# Its tests run alone. The dedicated scheduler can hand a broken claim to another parallel job, and
# 23.9.6's crashes the schedd if one of two such jobs has just started.
TWO_NODES = "universe = parallel\nmachine_count = 2\ncoresize = 0\n"
OOM_ON_CUE = "echo >$CASE/ready; await go; hog 200"


def _started(pool, script, **options):
    job = pool.submit(script, **options)
    job.wait_for_file("ready")
    return job


def _spooled(job, name):
    cluster = job.id.partition(".")[0]
    return job.pool.sh(f"find /var/spool/condor/{cluster} -name {name} 2>&-; true")


@on(DEFAULTS, "managed-v2")
def test_a_requeue_uploads_nothing_of_the_killed_run(pool):
    script = "again && { cat state; exit 0; }; await_sampling; echo half >state; exec hog 1 0 $CASE/ready"
    job = _started(pool, script, extra=SAVES_AT_EVICTION)
    job.kill("hog", 9, by="earlyoom")
    assert expect.history(expect.ran_again(job)) == ["NodeOutOfMemory", "Exited"]
    assert job.file("out") == ""


@on(DEFAULTS)
def test_a_hold_uploads_nothing_and_frees_the_slot(pool):
    job = pool.submit("echo half >state; hog 100", extra=SAVES_AT_EVICTION)
    expect.held_for_memory(job)
    starter = re.findall(r"\(pid:(\d+)\) Create_Process succeeded", job.starter_log())[-1]
    job.wait(lambda: pool.guest.read(f"/proc/{starter}/comm") is None, "the starter's end", 120)
    assert _spooled(job, "state") == ""


@on(DEFAULTS, CONTROL)
@alone
def test_the_nodes_oom_uploads_nothing(pool):
    script = "again && await never; echo half >state; exec hog 45 0 $CASE/ready"
    job = _started(pool, script, memory=200, extra=SAVES_AT_EVICTION)
    job.wait_for_event(FIRST_UPDATE)
    pool.sh("echo f >/proc/sysrq-trigger")
    job.wait_for_event(EVICTED, SHADOW_EXCEPTION, HELD)
    assert _spooled(job, "state") == ""
    assert not pool.site.service or HELD not in job.events()
    job.command("condor_rm")


def _on_node_1(failure):
    """Node 0 exits with 0 soon after node 1 has failed, as it would behind `mpirun; true`."""
    return (
        "if [ $_CONDOR_PROCNO = 0 ]; then echo >$CASE/up; flock $CASE/lock -c true; await dying\n"
        "  flock $CASE/lock sleep $AFTER; exit 0; fi\n"
        f"await up; exec 9>$CASE/lock; flock 9; echo >$CASE/dying; {failure}"
    )


@on(DEFAULTS, CONTROL)
@alone
@thorough
def test_an_oom_on_node_1_does_not_pass_for_a_success(pool):
    """HTCondor holds no parallel job at a starter's request, and runs it again instead."""
    after = 0 if pool.site.service else 15  # HTCondor alone has the same race, and can lose it.
    second_run_ends = "[ $(wc -l <$CASE/runs) -le 2 ] || exit 0"
    job = pool.submit(
        f"{second_run_ends}; AFTER={after}; {_on_node_1('exec hog 100')}", extra=TWO_NODES
    )
    ad = job.finished(despite_holds=True)
    assert job.events().count(EXECUTED) == 2
    if pool.site.service:
        assert expect.history(ad) == ["OutOfMemory", "Exited"]
        assert "OutOfMemory: Node 1: The job reached its memory limit" in job.file("log")


@on(DEFAULTS)
@alone
@thorough
def test_a_crash_on_node_1_is_the_parallel_jobs_verdict(pool):
    ad = pool.submit(f"AFTER=0; {_on_node_1('exec payload segv')}", extra=TWO_NODES).finished()
    expect.verdict(ad, "Crashed", ExitCause="segfault")
    expect.exit_code(ad, 0)


@on(DEFAULTS)
@alone
@thorough
def test_the_eviction_of_its_other_nodes_is_no_verdict_on_a_parallel_job(pool):
    script = "[ $_CONDOR_PROCNO = 0 ] || { echo >$CASE/up; await never; }; await up"
    expect.verdict(pool.submit(script, extra=TWO_NODES).finished(), "Exited")


@on(DEFAULTS, CONTROL)
def test_a_process_that_survives_earlyooms_signal_runs_once(pool):
    job = _started(
        pool, "saver $CASE" if pool.site.execute is None else "await_sampling; saver $CASE"
    )
    job.kill("saver", 15, by="earlyoom")
    ad = job.finished()
    expect.exit_code(ad, 0)
    assert (job.runs, ad.get("ChirpExitClass", "Exited")) == (1, "Exited")


@on(DEFAULTS)
@alone
def test_a_hung_service_costs_no_checkpoint_and_is_replaced(pool):
    script = "again && exec cat state; await_sampling; trap 'echo good >state; exit' TERM; echo >$CASE/ready; await never"
    job = _started(pool, script, extra=f"{SAVES_AT_EVICTION}job_max_vacate_time = 30")
    hung = pool.sh("pgrep -x condor-hooks-d").strip()
    pool.sh(f"kill -STOP {hung}")
    job.command("condor_vacate_job")
    assert expect.history(job.finished()) == ["Evicted", "Exited"]
    assert job.file("out") == "good\n"
    wait_for(
        lambda: pool.run("pgrep -x condor-hooks-d").stdout.strip() not in ("", hung), "another"
    )
    wait_for(lambda: "is healthy" in pool.run("condor-hooks check").stdout, "its health")


@on(DEFAULTS)
@alone
@thorough
def test_a_stopped_exit_gate_keeps_no_job_and_is_replaced(pool):
    ends, killed = (_started(pool, "await_sampling; echo >$CASE/ready; await go") for _ in "12")
    ask = "from condor_hooks.protocol import requests as r; import os, sys\n"
    ask += "os.kill(int(sys.argv[1]), 19)\nwhile not r.ask('health').flag('GateIsStopped'): pass"
    pool.sh(f'timeout 60 /opt/condor-hooks/bin/python -c "{ask}" $(pgrep -x condor-exitgate)')
    ends.touch("go")
    expect.verdict(ends.finished(), "Exited")
    assert "exit gate has hung" in pool.guest.read(f"{pool.log_dir}/CondorHooksLog")
    supervisor = killed.pids()["condor-hooks"]
    killed.wait(lambda: "t" in pool.sh(f"ps -Lo state= -p {supervisor}"), "the new gate")
    pool.sh(f"/bin/kill -9 {supervisor}")
    expect.verdict(killed.finished(), "ExternalKill", ExitVerified=True)


@on(DEFAULTS, "managed-v2")
def test_without_immediate_updates_the_hold_needs_no_periodic_one_and_keeps_the_verdict(pool):
    job = _started(pool, OOM_ON_CUE, extra="+WantRemoteUpdates = false")
    job.wait_for_event(FIRST_UPDATE)
    job.touch("go")
    job.wait(lambda: HELD in job.events(), "a hold before the next update", seconds=200)
    expect.held_for_memory(job, OomVictim="hog")
    assert SUSPENDED in job.events()


@on(DEFAULTS, "nested", "carried")
@alone
def test_an_oom_while_the_schedd_is_away_is_held_once_it_is_back(pool):
    job = _started(pool, OOM_ON_CUE)
    job.wait_for_event(FIRST_UPDATE)
    with schedd_away(pool):
        job.touch("go")
        job.wait(lambda: "job.sh" not in job.pids(), "its OOM")
        away_until = time.monotonic() + 15  # in which the hold would have come, and been lost
        job.wait(lambda: time.monotonic() > away_until, "the outage to end")
    ad = job.held()  # A schedd that could not be asked for its recipes gets the starter's hold.
    assert ad["HoldReasonCode"] in (21 if pool.site.execute is not None else 3, 34)
    assert (ad["HoldReasonSubCode"], job.runs) == (102, 1)
    expect.verdict(ad, "OutOfMemory", OomVictim="hog")


@on(DEFAULTS)
@alone
def test_where_our_hold_does_not_come_htcondors_own_does(pool):
    with pool.configured("PREEMPT = false\nSUSPEND = false\nCONDOR_HOOKS_POLICY_WAIT = 4\n"):
        job = _started(pool, f"{OOM_ON_CUE}; exit 0")
        job.wait_for_event(FIRST_UPDATE)  # which finds the job far below its limit
        job.touch("go")
        ad = job.held()
    assert (ad["HoldReasonCode"], ad["ChirpExitClass"]) == (34, "OutOfMemory")
    assert "the startd did not hold the job" in ad["ChirpSupervisorError"]
    assert job.command("condor_q", "-af NumJobStarts") == "1\n"


@on("nested")
@alone
@thorough
def test_a_false_hold_before_the_first_update_is_released(pool):
    late = "STARTER_INITIAL_UPDATE_INTERVAL = 300\nSTARTER_UPDATE_INTERVAL = 300\n"
    with pool.configured(late):
        job = _started(pool, "again || exec hog 188 0 $CASE/ready", memory=200)
        pool.sh("echo f >/proc/sysrq-trigger")
        job.wait_for_event(EXECUTED, count=2)
    expect.ran_again(job)


@on(DEFAULTS)
@alone
@thorough
def test_while_the_service_is_down_a_false_hold_is_released_and_no_exit_is_verified(pool):
    with service_down(pool):
        job = _started(pool, "again || exec hog 188 0 $CASE/ready", memory=200)
        pool.sh("echo f >/proc/sysrq-trigger")
        ad = job.finished(despite_holds=True)
    assert (job.runs, ad["ChirpExitClass"], ad["ChirpExitVerified"]) == (2, "Exited", False)


@on(DEFAULTS)
@alone
@thorough
def test_a_service_that_missed_the_whole_run_still_has_the_job_held(pool):
    waits_for_ours = "+CondorHooksStarterHolds = false"
    with pool.configured("STARTER_INITIAL_UPDATE_INTERVAL = 300\n"), service_down(pool):
        job = pool.submit("hog 200", extra=waits_for_ours)
        job.wait(lambda: "condor-hooks: OutOfMemory" in job.file("log"), "its verdict")
    ad = job.held()
    assert (ad["HoldReasonCode"], ad["ChirpExitClass"], job.runs) == (21, "OutOfMemory", 1)


@on(DEFAULTS)
@alone
@thorough
def test_if_the_service_stays_down_the_starter_holds_without_a_wait_for_the_startd(pool):
    with service_down(pool):
        job = pool.submit("hog 200; exit 0")
        ad = job.held()
    assert (ad["HoldReasonCode"], ad["ChirpExitClass"], job.runs) == (34, "OutOfMemory", 1)
    assert ad["ChirpSupervisorError"].startswith("the node service does not answer")
