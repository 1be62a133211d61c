"""A process in state D is reported, and does not hold up the next job in its slot."""

import re

from tests.guest.machine import wait_for
from tests.guest.pool import STARTD_ADDRESS
from tests.pool import expect
from tests.pool.conditions import WRITES_TO_FROZEN_DISK, frozen_disk
from tests.pool.sites import DEFAULTS, alone, on, thorough

FROZEN = r"\w*(percpu|sb_start)\w*"


def _wait_until_stuck(job):
    """On a busy node the writer is also in state D while it merely loads."""
    waits = "ps -o state=,wchan:40= -C writer"
    job.wait(lambda: re.search(f"D {FROZEN}", job.pool.run(waits).stdout), "the frozen write")


def _submit_to_first_slot(pool, script, **options):
    """A new slot gets the lowest free number, and an ended job's slot can linger."""
    slots = f"condor_status -direct {STARTD_ADDRESS} -constraint DynamicSlot -af Name"
    wait_for(lambda: not pool.sh(slots).strip(), "a node without jobs")
    return pool.submit(script, **options)


def _next_job_in_that_slot(pool, earlier):
    job = _submit_to_first_slot(pool, "hog 40 && echo >$CASE/fitted; hog 100", user="bob")
    ad = expect.held_for_memory(job, OomVictim="hog", UnkillableCount=0)
    assert job.file("fitted") is not None
    assert (job.runs, ad["LastRemoteHost"]) == (1, earlier["LastRemoteHost"])


@on("nested")
@alone
def test_unkillable_stray(pool):
    with frozen_disk(pool):
        job = _submit_to_first_slot(pool, f"{WRITES_TO_FROZEN_DISK} & await go")
        _wait_until_stuck(job)
        job.touch("go")
        ad = job.finished()
        expect.verdict(ad, "StrayProcesses", Strays="writer", UnkillableCount=1)
        assert re.fullmatch(
            rf"writer \(pid \d+, state D, waits in {FROZEN}\)", ad["ChirpUnkillable"]
        )
        expect.exit_code(ad, 0)
        _next_job_in_that_slot(pool, ad)


@on(DEFAULTS, "managed-hybrid")
@alone
def test_in_the_starters_namespace_the_verdict_arrives_while_a_stray_keeps_the_job_running(pool):
    with frozen_disk(pool):
        job = pool.submit(f"echo fine; {WRITES_TO_FROZEN_DISK} & await go")
        _wait_until_stuck(job)
        job.touch("go")
        ad = job.wait_for_ad(lambda ad: "ChirpExitRun" in ad, "the verdict")
        expect.verdict(ad, "StrayProcesses", Strays="writer", UnkillableCount=1)
        assert ad["JobStatus"] == 2
        assert "the job stays Running" in ad["ChirpExitReason"]
        machine = pool.wait_for_machine("CondorHooksUnkillableCount", 1)
        assert re.search("writer.*on /mnt/slow", machine["CondorHooksUnkillable"])
        assert machine["CondorHooksUnkillableMemoryMB"] >= 1
    expect.exit_code(job.finished(), 0)
    assert (job.runs, job.file("out")) == (1, "fine\n")
    pool.wait_for_machine("CondorHooksUnkillableCount", 0)


@on("nested", "nested-service")
@alone
@thorough
def test_a_stuck_job_that_is_killed_together_with_its_supervisor(pool):
    with frozen_disk(pool):
        job = _submit_to_first_slot(
            pool, f"await_sampling; exec {WRITES_TO_FROZEN_DISK}", extra="job_max_vacate_time = 15"
        )
        _wait_until_stuck(job)
        job.command("condor_rm")
        ad = job.finished()
        expect.verdict(ad, "Evicted")
        _next_job_in_that_slot(pool, ad)
