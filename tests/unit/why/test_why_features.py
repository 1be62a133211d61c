"""`why` on jobs that use one of condor_submit's less common features, or are stopped by hand."""

import time

import pytest

from condor_hooks.why.advisor import advice_for
from condor_hooks.why.commands import Fix
from condor_hooks.why.explanation import Explanation
from condor_hooks.why.fixes import fix_for
from tests.helpers.jobads import DAY, EVICTED, EXITED, HELD, MIDNIGHT, STRAYS, job, verdict


def about(*endings, **attributes):
    return Explanation(job(*endings, **attributes))


def held(code, reason, *endings):
    return about(*endings, **HELD | {"HoldReasonCode": code, "HoldReason": reason})


@pytest.mark.parametrize(
    ("user", "headline", "command"),
    [
        ("alice", "was held on request", "condor_release 12.0"),
        (
            "root",
            "was held for memory",
            "condor_qedit 12.0 RequestMemory 2048 && condor_release 12.0",
        ),
    ],
)
def test_only_a_sites_reason_for_condor_hold_is_read(user, headline, command):
    stopped = held(1, f"uses too much memory (by user {user})", EVICTED)
    assert (stopped.headline, fix_for(stopped).command) == (headline, command)


def test_leftover_processes_hide_no_failure(tmp_path):
    (tmp_path / "job.err").write_text("KeyError: 'mass'\n")
    failed = about(STRAYS | {"ExitCode": 3}, Iwd=str(tmp_path))
    assert failed.headline == "failed with exit code 3, and left processes running"
    assert advice_for(failed).text == "Repair the cause of its KeyError."


def test_leftover_processes_hide_no_success():
    done = about(STRAYS)
    assert (done.has_succeeded, done.headline) == (True, "succeeded, and left processes running")
    assert advice_for(done).text.startswith("End the job's script with `wait`")


@pytest.mark.parametrize(
    "kind",
    [{"SUBMIT_Iwd": "/home"}, {"JobUniverse": 11}, {"DeferralTime": 1}, {"InteractiveJob": True}],
)
def test_retry_is_not_named_for_a_job_that_it_would_leave(kind):
    killed = verdict("ExternalKill", signal=9)
    assert fix_for(about(killed)).command == "condor-hooks retry 12.0"
    fix = fix_for(about(killed, **kind))
    assert (fix.command, "Submit it again" in fix.advice) == (None, True)


def test_a_job_with_a_cron_schedule_waits_for_its_time_and_is_meant_to_start_often():
    idle = {"JobStatus": 1, "DeferralTime": int(time.time()) + 3600}
    new = about(**idle, JobCurrentStartDate=None)
    assert fix_for(new) == Fix("It is waiting for the time at which it is to start.")
    idle |= {"NumJobStarts": 40, "JobCurrentStartTransferOutputDate": MIDNIGHT + DAY}
    often = about(EXITED, **idle, CronMinute="*/5")
    assert (often.headline, often.needs_attention) == ("succeeded", False)
    assert about(EXITED, **idle).needs_attention  # It was deferred once, and is not meant to.


def test_a_missing_stdin_is_no_missing_folder_and_an_older_stderr_is_not_this_runs(tmp_path):
    reason = (
        "Failed to open '/home/alice/in' as standard input: No such file or directory (errno 2)"
    )
    missing = held(8, f"Error from slot1@node1: {reason}")
    assert advice_for(missing).text == "Put /home/alice/in in place."
    (tmp_path / "job.err").write_text("KeyError: 'mass'\n")
    missing.job.set(Iwd=str(tmp_path))
    assert missing.stderr is None


def test_a_failed_checkpoint_is_named():
    failed = held(36, "Error from slot1@node1: Starter failed to upload checkpoint")
    assert failed.headline == "was held because its checkpoint failed"
