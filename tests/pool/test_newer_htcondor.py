"""The cgroup layout of HTCondor 25, and the OOM check that it has had since 24.0.8.

That check holds a job if a kill was counted and the wrapper died by SIGKILL.
"""

import re

from tests.pool import expect
from tests.pool.sites import on


@on("slices")
def test_the_job_nests_in_the_slice(pool):
    job = pool.submit("cat /proc/self/cgroup >$CASE/where; hog 100")
    expect.held_for_memory(job, OomVictim="hog")
    assert re.fullmatch(r"0::/htcondor/slot_\d+\.slice/job-\d+/main\n", job.file("where"))


@on("slices")
def test_report_does_not_trip_htcondors_check(pool):
    ad = pool.submit("exec hog 100", extra='+OomPolicy = "report"').finished()
    expect.verdict(ad, "OutOfMemory")
    expect.exit_code(ad, 137)


@on("slices")
def test_a_sigkill_after_a_survived_oom_does_not_trip_it_either(pool):
    script = "await_sampling; hog 100 0.1; exec hog 1 0 $CASE/ready"
    job = pool.submit(script, extra='+OomPolicy = "continue"')
    job.wait_for_file("ready")
    killed_at = int(pool.sh("date +%s"))
    job.wait(lambda: int(pool.sh("date +%s")) > killed_at + 8, "the OOM to be in the past")
    pool.sh(f"kill -9 {job.pids()['hog']}")
    ad = job.finished()
    expect.verdict(ad, "ExternalKill", OomKills=1, OomVictim="hog", KillSignal=9)
    expect.exit_code(ad, 137)


@on("slices")
def test_a_plain_sigkill_is_passed_on(pool):
    expect.exit_signal(pool.submit("kill -9 $$").finished(), 9)
