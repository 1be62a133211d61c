"""What the table in condor/versions.py says, on the HTCondor that the guest has."""

import json

from condor_hooks.condor import versions
from tests.guest.machine import wait_for
from tests.guest.pool import EXECUTED, FIRST_UPDATE
from tests.pool import expect
from tests.pool.needs import needs
from tests.pool.sites import alone, on, thorough

# Without the second knob the starter writes to a descriptor that it never opened, and may abort.
NO_NETWORKING = "NO_JOB_NETWORKING = true\nUSE_PID_NAMESPACES = true\n"
OFFLINE = "want_job_networking = false"
HAS_NO_NETWORK = "[ $(ip -o link show up | wc -l) = 0 ] || exit; "


@on("nested-service", "managed-v2")
@alone
@thorough
def test_without_a_network_the_service_passes_the_verdict_on(pool):
    needs(pool, versions.CAN_CUT_OFF_NETWORK)
    with pool.configured(NO_NETWORKING):
        oom = pool.submit(f"{HAS_NO_NETWORK}hog 100", extra=OFFLINE)
        exits = pool.submit(f"{HAS_NO_NETWORK}exit 3", extra=OFFLINE)
        expect.held_for_memory(oom, code=34, OomVictim="hog")  # The schedd cannot be asked.
        ad = exits.finished()
    expect.verdict(ad, "Exited")
    expect.exit_code(ad, 3)
    assert (oom.runs, exits.runs) == (1, 1)


@on("nested")
@alone
@thorough
def test_without_a_network_or_the_service_htcondor_holds(pool):
    needs(pool, versions.CAN_CUT_OFF_NETWORK)
    with pool.configured(NO_NETWORKING):
        holds = "condor_status -constraint PartitionableSlot -af CondorHooksStarterHoldsOnOom"
        wait_for(lambda: pool.run(holds).stdout == "true\n", "the startd to have read that")
        job = pool.submit(f"{HAS_NO_NETWORK}hog 100; exit 0", extra=OFFLINE)
        assert (job.held()["HoldReasonCode"], job.runs) == (34, 1)


@on("managed-v2")
@alone
@thorough
def test_the_service_passes_verdicts_on_for_a_wrapper_in_any_network_namespace(pool):
    """As NO_JOB_NETWORKING has it, but on any HTCondor."""
    wrapper = pool.launcher("job-wrapper")
    pool.sh(f"cp {wrapper} {wrapper}.real")
    cut_off = f'#!/bin/sh\nexec unshare --map-current-user --net {wrapper}.real "$@"\n'
    with pool.replaced("job-wrapper", cut_off):
        job = pool.submit(f"{HAS_NO_NETWORK}hog 100")
        expect.held_for_memory(job, OomVictim="hog")


@on("nested-service")
def test_retry_request_memory_reacts_to_our_hold(pool):
    needs(pool, versions.RETRIES_WITH_MORE_MEMORY)
    job = pool.submit("hog 100", extra="retry_request_memory = 200")
    ad = job.finished(despite_holds=True)
    expect.verdict(ad, "Exited", MemoryLimitMB=200)
    assert expect.history(ad) == ["OutOfMemory", "Exited"]


@on("nested")
@thorough
def test_remote_updates_leave_the_first_start_date_alone(pool):
    job = pool.submit("again || { await_shadow; exit 1; }; await_shadow", extra="max_retries = 1")
    job.wait_for_event(EXECUTED, FIRST_UPDATE, count=2)
    first = job.wait_for_ad(lambda ad: "JobStartDate" in ad, "its start")["JobStartDate"]
    ad = job.finished()
    assert ad["WantRemoteUpdates"] is True
    assert ad["JobStartDate"] == first < ad["JobCurrentStartDate"]


@on("nested")
@alone
@thorough
def test_a_checkpoint_that_requeues_the_job_is_no_lost_supervisor(pool):
    needs(pool, versions.CHECKPOINT_CAN_REQUEUE)
    with pool.configured("CHECK_REACTIVATE_AFTER_CHECKPOINT = true\n"):
        job = pool.submit(
            "again && exit; await_shadow; exit 85",
            extra="checkpoint_exit_code = 85\nrequirements = isUndefined(VacateReasonCode) || MY.GoOn",
        )
        job.wait_for_ad(
            lambda ad: (ad["JobStatus"], ad.get("VacateReasonCode")) == (1, 1025), "the requeue"
        )
    (told,) = json.loads(job.command("condor-hooks why", "--json"))["jobs"]
    job.command("condor_qedit", "GoOn true")
    assert (told["class"], told["standing"]) == ("Evicted", "stopped")
    assert expect.history(job.finished()) == ["Evicted", "Exited"]


ONE_SIGNAL_FOR_BOTH = (
    "+WantCheckpointSignal = true\n+SuccessCheckpointExitCode = 85\n"
    "when_to_transfer_output = ON_EXIT_OR_EVICT"
)


@on("bare")
def test_a_job_that_dies_of_its_checkpoint_signal_was_stopped_by_htcondor(pool):
    job = pool.submit("saver $CASE 85; true", extra=ONE_SIGNAL_FOR_BOTH)
    job.wait_for_file("ready")
    job.command("condor_hold")
    expect.verdict(job.stopped(), "Evicted", KillSignal=15)
    job.command("condor_rm")


@on("bare")
def test_an_eviction_that_passes_for_a_checkpoint_is_settled_by_the_next_run(pool):
    needs(pool, versions.NO_TICKET_OF_EXECUTION)
    job = pool.submit("again && exit; await_shadow; exec saver $CASE 85", extra=ONE_SIGNAL_FOR_BOTH)
    job.wait_for_file("ready")
    job.command("condor_vacate_job")
    assert expect.history(expect.ran_again(job)) == ["Evicted", "Exited"]


@on("nested")
@alone
def test_a_job_at_its_limit_swaps_only_where_htcondor_lets_it(pool):
    pool.sh("fallocate -l 200M /swap; chmod 600 /swap; mkswap -q /swap; swapon /swap")
    try:
        job = pool.submit("hog 90")
        if versions.JOBS_MAY_SWAP.applies_to(pool.version):
            expect.verdict(job.finished(), "Exited", OomKills=0)
        else:
            expect.held_for_memory(job)
    finally:
        pool.sh("swapoff /swap; rm /swap")
