"""A submit node in trouble, or our own service, costs a job neither a run nor its time."""

import time

from tests.guest.machine import wait_for
from tests.guest.pool import EXECUTED, FIRST_UPDATE, STARTD_ADDRESS
from tests.pool import expect
from tests.pool.sites import CONTROL, DEFAULTS, alone, everywhere, on, thorough
from tests.pool.test_races import schedd_away


@on(DEFAULTS, CONTROL)
@alone
def test_a_stray_cannot_keep_a_finished_job_until_a_vacate_comes(pool):
    """The stray itself asks for the vacate, if it outlives the script by 2 s. Beside other tests
    even HTCondor alone can take that long."""
    stray = (
        "$SIG{TERM} = q(IGNORE); open F, qq(>$ARGV[0]/up); <STDIN>; sleep 2;"
        " open F, qq(>$ARGV[0]/outlived); exec q(condor_vacate_job), $ARGV[1]"
    )
    job = pool.submit(
        f"again && exit; exec 9> >(exec perl -e '{stray}' $CASE $1); await up; echo fine",
        extra="arguments = $(ClusterId)",
    )
    expect.exit_code(job.finished(), 0)
    assert (job.runs, job.file("outlived"), job.file("out")) == (1, None, "fine\n")


@on(DEFAULTS)
def test_a_script_that_logs_through_tee_keeps_its_last_lines(pool):
    job = pool.submit("exec > >(tee copy); until [ -e copy ]; do sleep 0.2; done; seq 3000")
    expect.verdict(job.finished(), "Exited")
    assert job.file("out") == job.file("copy") == "".join(f"{n}\n" for n in range(1, 3001))


@on("nested-service", "managed-v2")
@alone
def test_a_job_that_ends_while_its_shadow_is_away_runs_once(pool):
    job = pool.submit("await_sampling; echo >$CASE/ready; await go; echo fine; echo result >made")
    job.wait_for_file("ready")
    job.wait_for_event(FIRST_UPDATE)
    with schedd_away(pool):
        job.touch("go")
        job.wait(lambda: "Process exited" in job.starter_log(), "its end")
        # An exit hook has the starter leave within this time.
        away_until = time.monotonic() + 25
        job.wait(lambda: time.monotonic() > away_until, "the outage to end")
    ad = job.finished()
    assert (job.runs, job.file("out"), job.file("made")) == (1, "fine\n", "result\n")
    expect.verdict(ad, "Exited")


@on(DEFAULTS, CONTROL)
@alone
@thorough
def test_a_vacate_between_an_exit_and_the_shadows_return_costs_the_output_without_us_too(pool):
    """The starter then skips the transfer, as for an eviction, and yet reports the exit."""
    job = pool.submit("echo >$CASE/ready; await go; echo result >made")
    job.wait_for_file("ready")
    job.wait_for_event(FIRST_UPDATE)
    with schedd_away(pool):
        job.touch("go")
        job.wait(lambda: "Process exited" in job.starter_log(), "its end")
        pool.sh(f"condor_vacate -addr {STARTD_ADDRESS}")
        job.wait(lambda: "ShutdownGraceful" in job.starter_log(), "the vacate")
    expect.exit_code(job.finished(), 0)
    assert (job.runs, job.file("made")) == (1, None)


@on(DEFAULTS, CONTROL)
@alone
@everywhere
@thorough
def test_a_run_that_the_schedd_forgets_keeps_its_slot_for_the_lease_without_us_too(pool):
    """A schedd that is killed as it starts a run can come back with no record of that run."""
    lease_s, queue = 100, "$(condor_config_val SPOOL)/job_queue.log"
    held = f"hold = true\njob_lease_duration = {lease_s}"
    job = pool.submit("echo >$CASE/ready; await go", extra=held)
    pool.sh(f"cp -p {queue} /run/earlier")
    job.command("condor_release")
    job.wait_for_file("ready")
    job.wait_for_event(FIRST_UPDATE)
    with schedd_away(pool):
        lost_at = time.monotonic()
        pool.sh(f"cp -p /run/earlier {queue}")
        job.touch("go")
    wait_for(lambda: pool.run(f"condor_q {job.id} -af JobStatus").stdout == "5\n", "the schedd")
    slot = f"condor_status -direct {STARTD_ADDRESS} -constraint 'JobId == \"{job.id}\"' -af Name"
    assert pool.sh(slot)
    wait_for(lambda: not pool.sh(slot), "a free slot", pause=3)
    assert time.monotonic() - lost_at > 0.75 * lease_s
    job.command("condor_rm")


# A site with quick updates will not do: there HTCondor's own next one would block the starter.
@on(DEFAULTS)
@alone
def test_a_stalled_schedd_does_not_delay_the_signal(pool):
    """The schedd stalls after HTCondor's own first update, just before the supervisor's."""
    folder = pool.new_folder()
    wrapper = pool.launcher("job-wrapper")
    pool.sh(f"cp {wrapper} {wrapper}.real")
    waits = (
        f'#!/bin/sh\nuntil [ -e {folder}/stalled ]; do sleep 1; done\nexec {wrapper}.real "$@"\n'
    )
    # The EXIT trap makes the shell's child wait for a later round of the supervisor's loop.
    with pool.replaced("job-wrapper", waits):
        job = pool.submit("again && exit; await_service; trap : EXIT; saver $CASE", folder=folder)
        job.wait_for_event(EXECUTED, FIRST_UPDATE, count=2)
        pool.sh("kill -STOP $(pgrep -x condor_schedd)")
        try:
            job.touch("stalled")
            job.wait_for_file("ready")
            pool.sh(f"condor_vacate -addr {STARTD_ADDRESS}")
            assert job.wait(lambda: job.file("signals"), "the signal") == "TERM\n"
        finally:
            pool.sh("kill -CONT $(pgrep -x condor_schedd)")
        assert expect.history(expect.ran_again(job))[-1] == "Exited"


@on("nested-service")
@alone
@thorough
def test_a_service_that_hangs_holds_up_no_job(pool):
    exits = pool.submit("await_sampling; echo >$CASE/ready; await go; echo fine")
    killed = pool.submit("await_sampling; echo kept; exec hog 1 0 $CASE/ready")
    exits.wait_for_file("ready"), killed.wait_for_file("ready")
    supervisor = killed.pids()["condor-hooks"]
    wait_for(lambda: "t" in pool.sh(f"ps -Lo state= -p {supervisor}"), "its idle thread's tracer")
    pool.sh("kill -STOP $(pgrep -x condor-hooks-d)")
    try:
        exits.touch("go")
        pool.sh(f"kill -9 {supervisor}")
        expect.exit_code(exits.finished(), 0)
        expect.exit_signal(killed.finished(), 9)
    finally:
        pool.sh("kill -CONT $(pgrep -x condor-hooks-d)")
    assert (exits.file("out"), killed.file("out")) == ("fine\n", "kept\n")
    assert (exits.runs, killed.runs) == (1, 1)
