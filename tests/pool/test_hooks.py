"""The starter hooks: only where they are safe, and never at a job's cost."""

import pytest

from tests.guest.pool import EXECUTED, HELD
from tests.pool import expect
from tests.pool.sites import MAIN, alone, everywhere, on, thorough

NO_PYTHON = "#!/usr/bin/env -S /no/such/python -IS\n"


@on(*MAIN, "personal")
def test_the_prepare_hook_is_set_only_where_it_is_safe_and_an_exit_hook_nowhere(pool):
    def hook(kind):
        return pool.run(f"condor_config_val -subsystem STARTER CONDOR_HOOKS_HOOK_{kind}").stdout

    is_safe = pool.site.managed or pool.version >= (24, 8, 1)
    assert ("prepare-hook" in hook("PREPARE_JOB")) == is_safe
    assert "/" not in hook("JOB_EXIT")


@on(*MAIN, "managed-hybrid", "personal")
@alone
@everywhere
def test_a_bystander_has_survived(pool):
    expect.verdict(pool.submit("true").finished(), "Exited")
    assert pool.sh("ps -o state= -p $(cat /run/bystander.pid)") == "S\n"


def _with_the_sites_hooks(pool):
    job = pool.submit('echo "$@"', extra='+HookKeyword = "SITE"')
    ad = job.finished()
    assert job.file("out") == "from-the-site-hook with-arguments\n"
    return ad


@on("managed-v2")
@alone
def test_the_sites_exit_hook_runs_as_without_us(pool):
    folder = pool.new_folder()
    extra = f'+HookKeyword = "SITE"\n+Marker = "{folder}/marker"\nshould_transfer_files = NO'
    with pool.configured("SITE_HOOK_JOB_EXIT = /etc/site/exit\n"):
        job = pool.submit("true", extra=extra, folder=folder)
        expect.verdict(job.finished(), "Exited")
    assert job.file("marker") == "exit\n"


@on("managed-v2")
def test_hooks_that_a_job_names_still_run(pool):
    expect.verdict(_with_the_sites_hooks(pool), "Exited")


@on("nested-service", "managed-v2")
def test_a_hard_kill_by_htcondor_is_an_eviction(pool):
    job = pool.submit("again && exit; await_sampling; exec hog 1 0 $CASE/ready")
    job.wait_for_file("ready")
    job.command("condor_vacate_job", "-fast")
    assert expect.history(expect.ran_again(job)) == ["Evicted", "Exited"]


@on("managed-v2")
@alone
def test_a_job_does_not_start_while_the_sites_hook_cannot_be_looked_up(pool):
    hook = pool.guest.read(pool.launcher("prepare-hook.SITE"))
    with pool.replaced("prepare-hook.SITE", hook.replace("/usr/bin/condor_config_val", "false")):
        job = pool.submit('echo "$@"', extra='+HookKeyword = "SITE"')
        job.wait(lambda: "cannot look up the prepare hook" in job.file("log"), "the refusal")
        assert not {EXECUTED, HELD} & set(job.events())
    expect.verdict(job.finished(), "Exited")
    assert job.file("out") == "from-the-site-hook with-arguments\n"


@on("managed-v2")
@alone
def test_a_node_whose_wrapper_cannot_start_sends_jobs_back(pool):
    with pool.replaced("job-wrapper", NO_PYTHON):
        job = pool.submit("true")
        job.wait(lambda: "wrapper cannot start on this node" in job.file("log"), "the refusal")
        assert not {EXECUTED, HELD} & set(job.events())
    expect.verdict(job.finished(), "Exited")


@on("nested", "managed-v2")
@alone
@everywhere
def test_a_package_that_cannot_load_costs_no_job_and_no_limit(pool):
    with pool.broken_module("isolation/job.py", "import half_upgraded\n"):
        job = pool.submit("echo $LD_LIBRARY_PATH; exit 3", extra="environment = LD_LIBRARY_PATH=/x")
        if pool.site.managed:
            job.wait(lambda: "cannot load its supervisor" in job.file("log"), "the refusal")
        else:
            job.finished()
    expect.exit_code(job.finished(), 3)
    assert (job.file("out"), job.runs) == ("/x\n", 1)


@on("nested", "nested-service")
@alone
@everywhere
@thorough
@pytest.mark.parametrize("broken", ["Run.supervise", "Supervision.follow_job"])
def test_a_supervisor_that_fails_sees_the_job_through_and_leaves_its_oom_to_htcondor(pool, broken):
    module = f"supervisor/{broken.partition('.')[0].lower()}.py"
    with pool.broken_module(module, f"{broken} = None\n"):
        exits, oom = pool.submit("exit 3"), pool.submit("hog 200; exit 0", memory=32)
        ad = exits.finished()
        assert oom.held()["HoldReasonCode"] == 34
    expect.exit_code(ad, 3)
    assert ad["ChirpSupervisorError"].startswith("supervisor failed: TypeError")
    assert (exits.runs, exits.file("err")) == (1, "")
    release = pool.sh("condor_config_val SYSTEM_PERIODIC_RELEASE_CondorHooks").strip()
    assert pool.sh(f"condor_q {oom.id} -af JobStatus '{release}'").split() == ["5", "false"]
    assert oom.runs == 1
