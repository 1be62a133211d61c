"""How `check --jobs` reads the endings of its jobs. The pool tests send real ones."""

import json
import os
import signal
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from condor_hooks.checks import trialjobs
from condor_hooks.checks.trialendings import EXIT, KILL, OOM, STRAY, Circumstances, has_ended, judge

RAN = {"NumJobStarts": 1, "NumShadowStarts": 1, "JobCurrentStartDate": 5, "ChirpExitRun": 5}
DONE = {**RAN, "JobStatus": 4, "ExitBySignal": False, "ExitCode": 0}
SOUND = {
    EXIT: DONE,
    OOM: {**RAN, "JobStatus": 5, "HoldReasonCode": 21},
    KILL: {**DONE, "ExitBySignal": True, "ExitSignal": 9, "ChirpKilledBy": "python3"},
    STRAY: DONE,
}
WAITING = {"JobStatus": 1, "NumJobStarts": 0, "NumShadowStarts": 0}


def finding(trial, changes=(), **seen):
    ad = {**SOUND[trial], "ChirpExitClass": trial.exit_class, **dict(changes)}
    found = judge(trial, ad, Circumstances("CONFIGURE", **seen))
    return found.status.name.lower(), f"{found.text} {found.fix}"


@pytest.mark.parametrize("trial", SOUND)
def test_the_owed_endings_pass(trial):
    assert has_ended(SOUND[trial])
    assert finding(trial)[0] == "ok"


@pytest.mark.parametrize(
    ("trial", "changes", "seen", "status", "phrase"),
    [
        (EXIT, {"JobStatus": 1}, {"exit_hook": "A_HOOK_JOB_EXIT"}, "critical", "exit hook A_HOOK"),
        (EXIT, {"NumJobStarts": 2}, {}, "critical", "did not finish in one run"),
        (EXIT, {}, {"has_result": False}, "critical", "without its output file"),
        (EXIT, {"JobStatus": 5, "HoldReasonCode": 6, "HoldReason": "No."}, {}, "critical", "No."),
        (EXIT, WAITING, {}, "unknown", "did not start in time"),
        (EXIT, {**WAITING, "NumShadowStarts": 3}, {}, "critical", "did not start it"),
        (EXIT, {"ChirpExitRun": None}, {}, "critical", "has no verdict"),
        (EXIT, {"ChirpExitRun": None}, {"supervise": "TARGET.Trial"}, "unknown", "TARGET.Trial"),
        (EXIT, {"ChirpSupervisorError": "a bug"}, {}, "warning", "a bug"),
        (OOM, {**DONE, "ExitCode": 137}, {}, "critical", "does not see our verdict"),
        (OOM, {"JobStatus": 2}, {}, "critical", "was not held in time"),
        (OOM, {"HoldReasonCode": 34}, {}, "critical", "HTCondor's own check"),
        (OOM, {"HoldReasonCode": 34}, {"observes_only": True}, "ok", "is held"),
        (OOM, {**DONE, "ChirpIsolation": "cgroup=none (why)"}, {}, "warning", "(why)"),
        (KILL, {"ChirpKilledBy": None}, {}, "warning", "does not name its killer"),
        (KILL, {"ChirpKilledBy": None}, {"has_service": False}, "ok", "ExternalKill"),
        (KILL, {"JobStatus": 2}, {"could_kill": False}, "unknown", "Check as root"),
        (STRAY, {"ChirpExitClass": "Exited"}, {}, "critical", "is Exited, not StrayProcesses"),
    ],
)
def test_a_miss_gets_its_likely_cause(trial, changes, seen, status, phrase):
    found = finding(trial, changes, **seen)
    assert found[0] == status and phrase in found[1], found


def test_a_job_that_is_held_while_its_input_is_spooled_has_not_ended():
    assert not has_ended({**WAITING, "JobStatus": 5, "HoldReasonCode": 16})


@pytest.fixture
def schedd(monkeypatch):
    """One that carries jobs. `look` stands in for condor_q."""
    made = SimpleNamespace(tools=[], leaving=[])

    def run(batch, tool, *_):
        made.tools.append(tool)
        made.description = (batch._folder / "submit").read_text()
        if "condor_rm" in made.tools:
            return made.leaving.pop() if made.leaving and tool == "condor_q" else ""
        return json.dumps(made.look()) if tool == "condor_q" else ""

    account = SimpleNamespace(pw_uid=os.getuid(), pw_name="alice")
    monkeypatch.setattr(trialjobs, "_account_named", lambda _: account)
    monkeypatch.setattr(trialjobs._Batch, "_run", run)
    options = trialjobs.Options(None, None, None, say=id)
    made.check = lambda: list(trialjobs.trial_jobs(MagicMock(launcher=None), options))
    return made


CARRIED = {**DONE, "CondorHooksTrial": "carried", "CondorHooksCmd": "trial", "ExitCode": 3}


@pytest.mark.parametrize(
    ("queue", "status", "phrase"),
    [
        ([{**CARRIED, "ChirpExitClass": "Exited"}], "OK", "has a verdict"),
        ([CARRIED], "WARNING", "no verdict"),
        ([{**CARRIED, "ExitCode": 127}], "CRITICAL", "exit code 127"),
        ([{**WAITING, "CondorHooksTrial": "carried"}], "WARNING", "did not carry"),
        ([], "UNKNOWN", "has left the queue"),
    ],
)
def test_the_carried_job_is_marked_as_a_trial_judged_and_removed(schedd, queue, status, phrase):
    schedd.look = lambda: queue
    (found,) = schedd.check()
    assert found.status.name == status and phrase in found.text
    assert "+CondorHooksTrial" in schedd.description
    assert schedd.tools == ["condor_submit", "condor_q", "condor_rm", "condor_q"]


def test_the_carried_job_is_removed_when_the_check_is_ended(schedd):
    schedd.look = lambda: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)
    with pytest.raises(KeyboardInterrupt):
        schedd.check()
    assert schedd.tools[-2:] == ["condor_rm", "condor_q"]


def test_the_folder_is_kept_until_the_jobs_have_left(schedd, monkeypatch):
    monkeypatch.setattr(trialjobs, "_POLL_S", 0)
    schedd.look, schedd.leaving = lambda: [CARRIED], ["0\n", "0\n"]
    schedd.check()
    assert schedd.tools[-4:] == ["condor_rm", "condor_q", "condor_q", "condor_q"]
