"""`condor-hooks submit` on a pool that has nothing of ours: verdicts, memory and faults."""

import json
import re

from condor_hooks.condor import versions
from condor_hooks.protocol import carrier
from tests.guest.pool import FIRST_UPDATE, HELD, RELEASED
from tests.pool import expect
from tests.pool.needs import needs
from tests.pool.sites import CARRY, DEFAULTS, alone, on, thorough
from tests.pool.test_races import schedd_away

BY_EXIT, BY_STARTER = 3, 34


def holds_by_exit(pool):
    return not versions.HOLDS_ON_ANY_OOM_KILL.applies_to(pool.version)


def why(job):
    return " ".join(job.command("condor-hooks why").split())


@on("carried")
def test_an_oom_is_verified_and_held_and_spoils_no_file(pool):
    folder = pool.new_folder()
    pool.guest.write(f"{folder}/result", "good", "alice")
    job = pool.submit(
        "hog 50 && echo fits; echo trouble >&2; echo half >result; hog 100",
        extra="transfer_output_files = result, never/written",
        folder=folder,
    )
    ad = job.held()
    expect.verdict(ad, "OutOfMemory", ExitVerified=True, MemoryLimitMB=64, OomVictim="hog")
    assert " 128 MB " in ad["ChirpExitReason"]
    assert job.file("result") == "good"
    assert not job.file("written")
    if holds_by_exit(pool):
        assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (BY_EXIT, 102)
        assert ad["HoldReason"] == ad["ChirpExitReason"]
        assert (job.file("out"), job.file("err").split()[0]) == ("fits\n", "trouble")
    else:
        assert ad["HoldReasonCode"] == BY_STARTER
    said = why(job)
    assert "memory limit of 64 MB" in said
    assert set(re.findall(r"(\d+) MB", said + ad["ChirpExitReason"])) & {"128", "152"} == {"128"}
    assert "job.sh" in job.command("condor_q -nobatch")
    assert carrier.PREFIX not in said + job.command("condor_q -nobatch")


@on("carried")
def test_a_large_request_stays_as_written_and_a_job_that_sizes_itself_is_told_its_limit(pool):
    script = "echo $1; grep '^Memory =' $_CONDOR_MACHINE_AD; hog $(($2 ? $2 : $1 - 15))"
    small = pool.submit(script, memory=100, extra="arguments = $$(Memory) 0")
    large = pool.submit(script, memory=4000, extra="arguments = $$(Memory) 1")
    for job, slot, limit in (small, 124, 100), (large, 4000, 3976):
        ad = job.finished()
        expect.exit_code(ad, 0)
        expect.verdict(ad, "Exited", MemoryLimitMB=limit)
        assert (ad["MemoryProvisioned"], job.file("out")) == (slot, f"{limit}\nMemory = {limit}\n")
    assert large.finished()["RequestMemory"] == 4000


@on("carried")
@thorough
def test_one_line_turns_on_retries_with_more_memory(pool):
    job = pool.submit("echo half >$RANDOM.part; hog 100", extra="retry_memory_up_to = 1 GB")
    ad = job.finished(despite_holds=not holds_by_exit(pool))
    expect.verdict(ad, "Exited", MemoryLimitMB=128, RetryMemorySteps="64>128")
    assert (expect.history(ad), job.runs) == (["OutOfMemory", "Exited"], 2)
    assert pool.sh(f"ls {job.folder}").count(".part") == 1


@on("carried")
@thorough
def test_retries_end_at_their_cap_and_outlast_max_retries(pool):
    job = pool.submit("hog 200", extra="retry_memory_up_to = 80\nmax_retries = 0")
    ad = job.wait_for_ad(
        lambda ad: ad["JobStatus"] == 5 and ad.get("ChirpMemoryLimitMB") == 80, "the last hold"
    )
    assert "automatic retries end at 80 MB" in ad["ChirpExitReason"]
    assert job.runs == 2


@on("carried")
@thorough
def test_a_recipe_that_waits_for_the_starters_hold_gets_it(pool):
    job = pool.submit(
        "hog 100",
        memory="ifThenElse(LastHoldReasonCode =?= 34, 160, 64)",
        extra="periodic_release = HoldReasonCode == 34 && NumJobStarts < 2",
    )
    ad = job.finished(despite_holds=True)
    expect.verdict(ad, "Exited", MemoryLimitMB=160)
    assert (expect.history(ad), ad["LastHoldReasonCode"]) == (["OutOfMemory", "Exited"], BY_STARTER)


@on("carried")
def test_retry_request_memory_gives_each_step_in_full(pool):
    needs(pool, versions.RETRIES_WITH_MORE_MEMORY)
    job = pool.submit("hog 100", extra="retry_request_memory = 160, 999")
    ad = job.finished(despite_holds=True)
    expect.verdict(ad, "Exited", MemoryLimitMB=160)
    assert job.runs == 2


@on("carried")
@thorough
def test_a_checkpoint_survives_restarts_and_a_memory_hold(pool):
    job = pool.submit(
        "[ -e state ] || { echo one >state; exit 85; }\n"
        "[ -e $CASE/killed ] || { touch $CASE/killed; echo half >state; hog 100; }; cat state",
        extra="checkpoint_exit_code = 85",
    )
    expect.verdict(job.held(), "OutOfMemory")
    job.command("condor_release")
    expect.verdict(job.finished(despite_holds=True), "Exited")
    assert (job.runs, job.file("out")) == (3, "one\n")


@on("carried")
@thorough
def test_a_signal_reaches_the_program_behind_a_script(pool):
    job = pool.submit("saver $CASE; echo after")
    job.wait_for_file("ready")
    job.command("condor_rm")
    job.wait_for_file("saved")
    assert job.file("signals") == "TERM\n"
    assert job.finished()["JobStatus"] == 3


@on("carried")
@thorough
def test_a_crash_a_leftover_and_a_hint_are_reported(pool):
    crash = pool.submit("exec payload segv", extra="coresize = 0")
    stray = pool.submit("sleep 999 & echo 'y.so: cannot open shared object file' >&2; exit 3")
    expect.verdict(crash.finished(), "Crashed", KillSignal=11)
    expect.exit_signal(crash.finished(), 11)
    expect.verdict(stray.finished(), "StrayProcesses", Strays="sleep", ExitHint="missing-library")
    expect.exit_code(stray.finished(), 3)
    report = pool.sh("condor-hooks report -json", "alice")
    assert "StrayProcesses" in report
    assert carrier.PREFIX not in report


@on("carried")
@thorough
def test_idleness_reaches_the_queue(pool):
    job = pool.submit("exec sleep 999", extra="+StallAfter = 20")
    ad = job.wait_for_ad(lambda ad: "ChirpIdleOn" in ad, "its idleness")
    assert ad["ChirpIdleOn"].startswith("sleep: ")
    job.command("condor_rm")


@on("carried")
@thorough
def test_a_program_that_cannot_start_is_held(pool):
    ad = pool.submit("#!/no/such/shell\n", extra="transfer_output_files = result").held()
    expect.verdict(ad, "StartFailed")
    assert "job.sh: its interpreter /no/such/shell does not exist" in ad["HoldReason"]


@on("carried")
@thorough
def test_without_room_the_job_keeps_its_memory_and_the_verdict_names_its_blind_spot(pool):
    ad = pool.submit("kill -9 $$", extra="+CondorHooksRoomMB = 0").finished()
    expect.verdict(ad, "ExternalKill", ExitVerified=False, MemoryLimitMB=None)
    assert ad["MemoryProvisioned"] == 64
    assert "a kill for memory could not be seen" in ad["ChirpExitReason"]
    assert "CondorHooksRoomMB is 0" in ad["ChirpIsolation"]


@on(DEFAULTS)
def test_on_a_node_with_the_wrapper_one_supervisor_does_the_work(pool):
    job = pool.submit("await_sampling; touch $CASE/ready; await go; hog 200", by=CARRY)
    job.wait_for_file("ready")
    pids = job.pids()
    assert "condor-hooks: job" in pool.sh(f"cat /proc/{pids['condor-hooks']}/cmdline")
    assert pool.sh(f"pgrep -cf '^condor-hooks: job {job.id}'").strip() in ("1", "2")  # and its init
    job.touch("go")
    ad = expect.held_for_memory(job, limit=64 + carrier.ROOM_MB)
    assert "carries" not in ad["ChirpIsolation"]


@on("carried")
@alone
@thorough
def test_a_false_memory_hold_is_released(pool):
    job = pool.submit(
        "again || { cp $CASE/log $CASE/early; exec hog 120 0 $CASE/ready; }", memory=400
    )
    job.wait_for_file("ready")
    assert "ChirpGuardedRun" in job.file("early")  # The queue knew before the job's first command.
    pool.sh("echo f >/proc/sysrq-trigger")
    expect.verdict(job.finished(despite_holds=True), "Exited")
    assert job.runs == 2
    # An older starter requeues a job that is so far below its limit.
    assert job.events().count(HELD) == job.events().count(RELEASED) == holds_by_exit(pool)


@on("carried")
@alone
@thorough
def test_an_oom_is_held_although_the_shadow_was_away_from_the_supervisors_start(pool):
    folder = pool.new_folder()
    waits = (
        f'#!/bin/sh\necho >{folder}/ready; until [ -e {folder}/go ]; do sleep 1; done; exec "$@"'
    )
    with pool.configured(f"USER_JOB_WRAPPER = {pool.program('waits', waits)}"):
        job = pool.submit("echo >$CASE/begun; hog 100", folder=folder)
        job.wait_for_file("ready")
    job.wait_for_event(FIRST_UPDATE)
    with schedd_away(pool):
        job.touch("go")
        job.wait_for_file("begun")
        job.wait(lambda: "job.sh" not in job.pids(), "its OOM")
        job.wait(lambda: job.starter_log().count("disconnected from shadow") > 8, "some requests")
    expect.verdict(job.held(), "OutOfMemory")
    assert job.runs == 1


@on("carried")
@alone
@thorough
def test_without_chirp_the_job_simply_runs(pool):
    with pool.configured("ENABLE_CHIRP = false"):
        job = pool.submit("cat /proc/$PPID/comm; exit 3")
        ad = job.finished()
    expect.exit_code(ad, 3)
    assert (job.file("out"), ad.get("ChirpExitClass")) == ("condor_starter\n", None)
    assert "turned chirp off" in why(job)


@on("carried")
@alone
@thorough
def test_with_too_old_a_python_the_job_simply_runs(pool):
    python = pool.sh("readlink -f /usr/bin/python3").strip()
    job = pool.submit('echo "$0 $#:$1"; exit 3', extra="hold = true\narguments = \"'a b'\"")
    pool.sh(f"mv {python} {python}.away; cp /usr/bin/false {python}")
    try:
        job.command("condor_release")
        ad = job.finished(despite_holds=True)
    finally:
        pool.sh(f"mv {python}.away {python}")
    expect.exit_code(ad, 3)
    assert job.file("out").endswith("/job.sh 1:a b\n")
    assert "no Python 3.9" in why(job)
    assert json.loads(job.command("condor-hooks why", "-json"))
