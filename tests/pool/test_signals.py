"""HTCondor's signals reach the real program, once, and it keeps its time to save."""

import re

import pytest

from tests.guest.pool import EVICTED, SUSPENDED
from tests.pool import expect
from tests.pool.sites import CONTROL, DEFAULTS, MAIN, alone, on, thorough

BEHIND_A_SHELL = "again && exit; saver $CASE; echo the script went on"
OWN_SIGNALS = "kill_sig = SIGUSR1"


def _saved_after_one(job, name):
    assert (job.file("signals"), job.file("saved")) == (f"{name}\n", "yes\n")


def _started(pool, script, extra=""):
    job = pool.submit(script, extra=extra)
    job.wait_for_file("ready")
    return job


@on(*MAIN, "managed-hybrid", "bare", "personal", "systemd-nfs")
def test_condor_rm(pool):
    job = _started(pool, BEHIND_A_SHELL)
    job.command("condor_rm")
    expect.verdict(job.finished(), "Evicted", KillSignal=15, StrayCount=0)
    _saved_after_one(job, "TERM")


@on(*MAIN)
def test_condor_hold(pool):
    job = _started(pool, BEHIND_A_SHELL)
    job.command("condor_hold")
    ad = job.stopped()
    expect.verdict(ad, "Evicted", KillSignal=15)
    assert (ad["JobStatus"], ad["HoldReasonCode"]) == (5, 1)
    _saved_after_one(job, "TERM")


@on(*MAIN)
def test_condor_vacate_job(pool):
    job = _started(pool, BEHIND_A_SHELL, OWN_SIGNALS)
    job.command("condor_vacate_job")
    assert expect.history(expect.ran_again(job)) == ["Evicted", "Exited"]
    _saved_after_one(job, "USR1")


@on("nested")
@pytest.mark.parametrize(
    "script",
    [
        pytest.param("exec saver $CASE", id="exec"),
        pytest.param("setsid -f saver $CASE; sleep 600", id="detached"),
        pytest.param("trap 'echo bye' EXIT; saver $CASE", id="exit-trap"),
        pytest.param("trap 'kill $!' TERM; saver $CASE & wait; wait", id="forwarding-trap"),
    ],
)
def test_the_program_is_signalled_once(pool, script):
    job = _started(pool, script)
    job.command("condor_rm")
    expect.verdict(job.finished(), "Evicted")
    _saved_after_one(job, "TERM")


@on(DEFAULTS, CONTROL)
def test_a_script_with_a_trap_finishes_its_step(pool):
    job = _started(
        pool,
        "[ -e result ] && exec cat result; trap : TERM\n"
        "(echo begun; echo >$CASE/ready; await go; sleep 3; echo finished) >result",
        "when_to_transfer_output = ON_EXIT_OR_EVICT",
    )
    job.command("condor_vacate_job")
    job.wait(lambda: "ShutdownGraceful" in job.starter_log(), "the starter's signal")
    job.touch("go")
    expect.exit_code(job.finished(), 0)
    assert job.file("out") == "begun\nfinished\n"


@on(DEFAULTS)
@alone
@thorough
def test_a_trap_that_outlasts_the_grace_period_is_named_with_its_remedy(pool):
    """Beside other tests the startd can take half of the grace period to reach the starter."""
    script, grace = "trap : TERM; await_sampling; saver $CASE", "job_max_vacate_time = 40"
    job = _started(pool, script, grace)
    job.command("condor_rm")
    ad = job.finished()
    expect.verdict(ad, "Evicted", ExitVerified=True)
    assert job.file("signals") is None
    assert "script job.sh trapped the signal" in ad["ChirpExitReason"]
    remedy = re.search(r"\+SignalTarget = \S+", ad["ChirpExitReason"])[0]
    job = _started(pool, script, f"{grace}\n{remedy}")
    job.command("condor_rm")
    assert "trapped" not in job.finished()["ChirpExitReason"]
    _saved_after_one(job, "TERM")


@on("nested")
def test_remove_kill_sig(pool):
    job = _started(pool, BEHIND_A_SHELL, "remove_kill_sig = SIGUSR2")
    job.command("condor_rm")
    expect.verdict(job.finished(), "Evicted", KillSignal=12)
    _saved_after_one(job, "USR2")


@on("nested")
def test_signal_target_all(pool):
    trusted = "exec perl -e '$SIG{TERM} = sub {}; fork or exec q(saver), @ARGV; wait' $CASE"
    job = _started(pool, trusted, '+SignalTarget = "all"')
    job.command("condor_rm")
    job.finished()
    _saved_after_one(job, "TERM")


@on("opinionated")
def test_signal_target_main_by_the_sites_expression(pool):
    job = _started(pool, BEHIND_A_SHELL, f"+Fragile = true\n{OWN_SIGNALS}")
    job.command("condor_vacate_job")
    job.wait_for_event(EVICTED)
    assert job.file("signals") == "TERM\n"  # as a stray, and never SIGUSR1


@on("nested")
def test_files_come_back_although_a_child_outstays_the_grace_period(pool):
    job = _started(
        pool,
        "[ -e state ] && exec cat state; echo kept >state\n"
        "perl -e '$SIG{TERM} = sub {}; open F, qq(>$ARGV[0]/ready); sleep while 1' $CASE; true",
        "when_to_transfer_output = ON_EXIT_OR_EVICT\njob_max_vacate_time = 60",
    )
    job.command("condor_vacate_job")
    job.finished()
    assert job.file("out") == "kept\n"


@on("nested", "managed-v1")
def test_a_suspended_job_carries_on_and_is_accounted_for(pool):
    busy = "perl -e '1 while (times)[0] + (times)[1] < 2; exec qw(hog 30 0), qq($ARGV[0]/ready)'"
    job = _started(pool, f"{busy} $CASE & await go; kill $!; wait")
    job.command("condor_suspend")
    job.wait_for_event(SUSPENDED)
    job.touch("go")
    job.command("condor_continue")
    ad = job.finished()
    expect.verdict(ad, "Exited")
    assert 30 <= ad["ResidentSetSize"] / 1024 < 80
    assert 1 <= ad["RemoteUserCpu"] + ad["RemoteSysCpu"] < 10


@on("bare")
def test_a_checkpoint_signal_is_no_eviction(pool):
    job = pool.submit(
        "checkpoint() { /usr/libexec/condor/condor_chirp set_job_attr_delayed ChirpCheckpointMe $1; }\n"
        "[ -e state ] && exit; echo >state\n"
        # Until the starter's update has left, the startd would ask the restarted job again.
        "is_out() { /usr/libexec/condor/condor_chirp get_job_attr ChirpCheckpointMe | grep -q false; }\n"
        "(await ready; checkpoint true; await signals; checkpoint false\n"
        "until is_out; do read -t 1 <>/run/silence; done) &\n"
        "trap 'kill $!; wait; exit 85' TERM; saver $CASE & wait",
        extra="+WantCheckpointSignal = true\n+SuccessCheckpointExitCode = 85\n"
        "when_to_transfer_output = ON_EXIT_OR_EVICT",
    )
    ad = job.finished()
    expect.verdict(ad, "Exited")
    assert (job.runs, expect.history(ad)) == (2, ["Exited"])
    assert "Evicted" not in job.file("log")
    _saved_after_one(job, "TERM")
