"""HTCondor under its own systemd unit."""

from tests.guest.machine import wait_for
from tests.pool import expect
from tests.pool.sites import SYSTEMD, alone, on, thorough

WAITS = "again || { hog 1 0 $CASE/ready; true; }"


def _wait_until_back(pool):
    wait_for(lambda: pool.run("condor_q").returncode == 0, "the schedd")
    pool.wait_for_machine("CondorHooksServiceUp", True)


def _running_job(pool, extra=""):
    job = pool.submit(f"await_sampling; {WAITS}", extra=f"job_lease_duration = 30\n{extra}")
    job.wait_for_file("ready")
    return job


@on(*SYSTEMD)
def test_htcondor_runs_in_its_unit(pool):
    assert pool.guest.read("/proc/1/comm") == "systemd\n"
    assert "/condor.service/" in pool.sh("cat /proc/$(pgrep -x condor_startd)/cgroup")


@on(*SYSTEMD)
def test_a_killer_is_named_with_its_unit(pool):
    job = pool.submit("await_sampling; exec hog 1 0 $CASE/ready", user="bob")
    job.wait_for_file("ready")
    pids = job.pids()
    victims = f"{pids['condor-hooks']} {pids['hog']}"
    pool.sh(f"systemd-run --unit=session-reset bash -c '/bin/kill -9 {victims}; sleep 20'")
    ad = job.finished()
    expect.verdict(ad, "ExternalKill", ExitVerified=True)
    expect.exit_signal(ad, 9)
    assert ", root, in session-reset.service" in ad["ChirpKilledBy"]


@on(*SYSTEMD)
@alone
@thorough
def test_a_fast_restart_of_the_node_is_an_eviction(pool):
    """`systemctl restart condor` does the same, but here it would end the job's shadow too."""
    job = _running_job(pool)
    pool.sh("kill -QUIT $(pgrep -x condor_startd) $(pgrep -x condor-hooks-d)")
    job.wait(lambda: job.runs == 2, "its second run")
    _wait_until_back(pool)
    assert expect.history(expect.ran_again(job)) == ["Evicted", "Exited"]


@on("systemd-managed")
@alone
def test_killing_the_unit_ends_the_jobs_in_our_cgroups(pool):
    jobs = [_running_job(pool, f"+PidNamespace = {own}") for own in (True, False)]
    pool.sh("systemctl kill -s KILL condor")
    try:
        wait_for(lambda: pool.run("pgrep -u alice").returncode, "the jobs' end", seconds=50)
        assert pool.run("pgrep -x condor-hooks-d").returncode, "the service has ended them"
    finally:
        pool.sh("systemctl restart condor")
        _wait_until_back(pool)
    for job in jobs:
        expect.ran_again(job)


@on("systemd-nfs")
@alone
@thorough
def test_a_job_that_cannot_see_its_starter_ends_when_the_killed_unit_is_back(pool):
    job = _running_job(pool)
    pool.sh("systemctl kill -s KILL condor; systemctl restart condor")
    _wait_until_back(pool)
    wait_for(lambda: pool.run("pgrep -x hog").returncode, "the job's end")
    expect.ran_again(job)
