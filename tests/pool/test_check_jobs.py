"""`condor-hooks check --jobs`, on sound nodes and with known faults put back."""

import json
import re

from condor_hooks.condor import versions
from tests.guest.machine import wait_for
from tests.pool.manual import printed
from tests.pool.needs import needs
from tests.pool.sites import DEFAULTS, alone, on, thorough

QUEUED = "condor_q -allusers -constraint CondorHooksCheck=!=undefined -af ClusterId"


def _trials(pool, options="--user alice", user="root"):
    done = pool.run(f"condor-hooks check --json --jobs {options}", user)
    wait_for(lambda: not pool.sh(QUEUED), "its jobs to be removed")
    assert pool.sh("find /tmp -maxdepth 1 -name 'condor-hooks-*'") == ""
    findings = [f for f in json.loads(done.stdout)["findings"] if f["check"] == "jobs"]
    return done, [f"{f['status']}: {f['text']}" for f in findings]


SOUND = [
    "ok: The job that exits cleanly ended as Exited after one run, with its output.",
    "ok: The job that outgrows its memory ended as OutOfMemory after one run, and is held.",
    "ok: The job that is killed ended as ExternalKill after one run.",
    "ok: The job that leaves a process behind ended as StrayProcesses after one run.",
]


@on(DEFAULTS)
@alone
def test_the_readmes_check_passes_at_default_settings(pool):
    said = pool.run(f"SUDO_USER=alice {printed('README.md', 'condor-hooks check')}").stdout
    assert [line for line in SOUND if line.removeprefix("ok: ") not in " ".join(said.split())] == []


@on("nested", "managed-v1", "systemd-nfs")
@alone
@thorough
def test_a_sound_node_passes(pool):
    done, found = _trials(pool)
    assert found == SOUND
    assert re.search(r"^\[ *\d+ s\] The job that is killed has ended\.$", done.stderr, re.M)


@on("nested-service")
@alone
@thorough
def test_an_ordinary_user_sends_them_through_a_named_schedd(pool):
    assert _trials(pool, "--schedd submit@node1", "bob")[1] == SOUND


@on("nested-service")
@alone
@thorough
def test_the_jobs_are_removed_when_the_check_is_ended(pool):
    with pool.configured("START = false\n"):
        pid = pool.sh("condor-hooks check --jobs >/dev/null 2>&1 & echo $!", "bob").strip()
        wait_for(lambda: pool.sh(QUEUED), "its jobs")
        pool.sh(f"kill {pid}")
        wait_for(lambda: not pool.sh(QUEUED), "its jobs to be removed")


@on("nested-service")
@alone
@thorough
def test_an_exit_hook_that_costs_the_output_is_caught(pool):
    needs(pool, versions.EXIT_HOOK_LOSES_OUTPUT)
    with pool.configured("CONDOR_HOOKS_HOOK_JOB_EXIT = /bin/true\n"):
        done, found = _trials(pool)
    assert done.returncode == 2
    assert found[0].startswith("critical: The job that exits cleanly did not finish in one run")
    assert "exit hook CONDOR_HOOKS_HOOK_JOB_EXIT" in found[0]


@on(DEFAULTS)
@alone
@thorough
def test_a_policy_that_cannot_see_the_verdict_is_caught(pool):
    blind = "CONDOR_HOOKS_IN_SLOT = false\nCONDOR_HOOKS_IN_UPDATE = false\n"
    with pool.configured(f"{blind}CONDOR_HOOKS_POLICY_WAIT = 10\n"):
        done, found = _trials(pool)
    assert (done.returncode, found[0]) == (2, SOUND[0])
    assert found[1].startswith("critical: The job that outgrows its memory")
    assert "the startd's policy does not see our verdict" in found[1] or "one run" in found[1]


@on("opinionated")
@alone
def test_the_first_step_of_a_roll_out_passes_without_the_submit_side(pool):
    with pool.configured("CONDOR_HOOKS_OBSERVE_ONLY = true\n"):
        _, found = _trials(pool)
    assert [line for line in found if not line.startswith("ok: ")] == []
    assert "was held by HTCondor's own check" in found[1]
    trials = "condor_history -constraint CondorHooksCheck=!=undefined -long"
    assert (
        pool.sh(trials)
        and "OutOfMemory" not in pool.run(f"{trials} | condor-hooks report -").stdout
    )
