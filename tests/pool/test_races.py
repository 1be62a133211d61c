"""Vacates that meet a job's OOM or its exit. The site CONTROL has HTCondor alone."""

import contextlib
import json

import pytest

from condor_hooks.condor import versions
from tests.guest.machine import wait_for
from tests.guest.pool import ABORTED, EVICTED, EXECUTED, STARTD_ADDRESS, TERMINATED
from tests.pool import batch, expect, harms
from tests.pool.progress import note
from tests.pool.sites import CONTROL, DEFAULTS, alone, everywhere, on, thorough

STARTD = f"-addr {STARTD_ADDRESS}"
HALF_WRITTEN = "again && exit; echo half >state; echo >$CASE/ready; await go; exec hog 100"
ROUNDS = 6 if batch.FULL else 1


def _vacate_just_after_ooms(pool):
    """The startd's own vacate, after which neither the startd nor the starter can hold a job, and
    the schedd's. Each command starts as soon as the job's process is dead."""
    for vacate in f"condor_vacate {STARTD}", "condor_vacate_job {job}":
        job = pool.submit(HALF_WRITTEN, extra="when_to_transfer_output = ON_EXIT_OR_EVICT")
        job.wait_for_file("ready")
        dead = f"while grep -qs 'State:.[^Z]' /proc/{job.pids()['job.sh']}/status; do :; done"
        pool.run(f"touch {job.folder}/go; {dead}; {vacate.format(job=job.id)}")
        ad = job.held()
        note(f"{pool.site.name}: after {vacate.split()[0]} the hold has {ad['HoldReasonCode']}")
        assert (ad["HoldReasonSubCode"], job.runs) == (102, 1), job.story()
        assert pool.sh("find /var/spool/condor -name state -type f") == ""
        if pool.site.execute is not None:
            assert (ad["ChirpExitClass"], ad["ChirpOomVictim"]) == ("OutOfMemory", "hog")
    # After its own hold, HTCondor's starter waits to upload to a shadow that has left.
    pool.run(f"condor_vacate -fast {STARTD}")
    if ad["HoldReasonCode"] == 26 and pool.site.service:
        if versions.OVERLOOKS_COOLED_JOBS.applies_to(pool.version):
            end = ad["JobCoolDownExpiration"]
            job.wait(lambda: int(pool.sh("date +%s")) > end, "the end of its cool-down")
        job.command("condor_release")
        assert expect.history(job.finished(despite_holds=True)) == ["OutOfMemory", "Exited"]


@on(DEFAULTS, "nested", CONTROL)
@alone
@everywhere
def test_a_vacate_just_after_an_oom_ends_in_a_hold(pool):
    _vacate_just_after_ooms(pool)


@contextlib.contextmanager
def _killed_and_not_restarted(pool, names):
    pool.sh(f"pkill -STOP -x condor_master; pkill -9 -x '{names}'")
    try:
        yield
    finally:
        pool.sh("pkill -CONT -x condor_master")


def schedd_away(pool):
    return _killed_and_not_restarted(pool, "condor_schedd|condor_shadow")


@contextlib.contextmanager
def service_down(pool):
    with _killed_and_not_restarted(pool, "condor-hooks-d"):
        yield
    pool.wait_for_machine("CondorHooksServiceUp", True)


@on(DEFAULTS)
@alone
@thorough
def test_so_it_does_while_the_service_is_down(pool):
    with service_down(pool):
        _vacate_just_after_ooms(pool)


def _preempting_slots(pool):
    return pool.sh(
        f"condor_status -direct {STARTD_ADDRESS} -constraint 'State == \"Preempting\"' -af Name Activity"
    )


def _race_exits(pool, chance, command):
    """One command meets six jobs, which exit in the seconds around it."""
    folder = pool.new_folder()
    script = (
        f"again && exit 7; echo >$CASE/ready; until [ -e {folder}/go ]; do read -t 0.1 <>/run/silence; done\n"
        "read -t {:.2f} <>/run/silence; echo result >result; echo yes >$CASE/finished; exit 7"
    )
    strays = ["", "again || sleep 600 &\n"] * 3  # The supervisor then lives longer after the exit.
    jobs = [pool.submit(stray + script.format(chance.uniform(0.01, 5))) for stray in strays]
    for job in jobs:
        job.wait_for_file("ready")
    ids = " ".join(job.id for job in jobs)
    pool.run(
        f"mkdir -p {folder}; touch {folder}/go; sleep {chance.uniform(1, 4):.2f}; {command.format(ids)}"
    )

    try:
        wait_for(
            lambda: all({EVICTED, ABORTED, TERMINATED} & set(job.events()) for job in jobs),
            "their ends",
            90,
        )
        wait_for(lambda: not _preempting_slots(pool), "no slot to be Preempting", 60)
    except TimeoutError as error:
        raise AssertionError(
            "\n".join([str(error), _preempting_slots(pool), *(j.story() for j in jobs)])
        ) from None
    finally:
        pool.run("condor_drain -cancel slot1@node1")
    return [(job, job.finished()) for job in jobs]


def _is_wrong(job, ad):
    true = ("Exited", "StrayProcesses") if job.file("finished") else ("Evicted",)
    first, *later = expect.history(ad)
    is_whole = ad["JobStatus"] == 3 or ad["ExitCode"] == 7
    reruns = ["Exited"] * (job.events().count(EXECUTED) - 1)
    return first not in true or later != reruns or not is_whole


@on(DEFAULTS, CONTROL)
@alone
@thorough
@pytest.mark.parametrize(
    "command",
    ["condor_drain -quick slot1@node1", f"condor_vacate {STARTD}", "condor_rm {}"],
    ids=["drain", "vacate", "rm"],
)
def test_a_stop_that_meets_an_exit_leaves_a_true_verdict_and_a_free_slot(pool, command):
    chance = batch.dice(pool, command)
    ended = [one for _ in range(ROUNDS) for one in _race_exits(pool, chance, command)]
    lost = [
        job.id
        for job, ad in ended
        if ad["JobStatus"] == 4 and job.runs == 1 and not job.file("result")
    ]
    note(f"{pool.site.name}: completed without their output: {lost}")
    twice = sum(bool(job.file("finished")) and job.runs > 1 for job, _ in ended)
    note(f"{pool.site.name}: {twice} of {len(ended)} jobs ran again after their exit")
    if pool.site.execute is not None:
        wrong = [f"{json.dumps(ad)}\n{job.story()}" for job, ad in ended if _is_wrong(job, ad)]
        assert not wrong, "\n".join(wrong)


@on(DEFAULTS)
@alone
@thorough
def test_drains_that_meet_a_stream_of_short_jobs_harm_none(pool):
    """Claims are used again, so a drain also meets starts and transfers of output."""
    chance = batch.dice(pool, "drains")

    def drain(_done):
        pool.run(f"sleep {chance.uniform(0, 2):.2f}; condor_drain -quick slot1@node1")
        try:
            wait_for(lambda: not _preempting_slots(pool), "no slot to be Preempting", 60)
        finally:
            pool.run("condor_drain -cancel slot1@node1")

    kinds = chance.choices(
        ["exit", "exit-137", "stray", "segfault", "oom"], [4, 1, 2, 1, 1], k=40 * ROUNDS
    )
    with pool.configured(batch.CLAIMS_ARE_REUSED):
        ads = batch.run(pool, kinds, chance, at_once=5, meanwhile=drain)
    note(f"{pool.site.name}: {sum(ad['LoggedRuns'] - 1 for ad in ads)} runs were drained")
    for ad in ads:
        assert not any(harms.harms(ad, has_service=True).values()), ad
        assert bool(batch.hold(ad)) == ad["OwnOom"], ad
        assert not ad["RanAgain"] or "StartdDraining" in ad["NumVacatesByReason"], ad
        assert not ad.get("ChirpSupervisorError"), ad
