"""The submit file's settings, over the site's, over ours."""

from types import SimpleNamespace

import classad2
import pytest
from condor_hooks.supervisor.settings import Settings, SettingsReader, is_supervised
from hypothesis import given

from condor_hooks.condor import tools
from condor_hooks.condor.ads import Ad, unparse
from tests.unit.htcondor import evaluate
from tests.unit.strategies import hostile_text


def with_htcondors_evaluator(name, *ads):
    return evaluate(name, *(classad2.ClassAd(tools.bracketed(a, set(a.expressions))) for a in ads))


def context(job="", machine="", evaluator=with_htcondors_evaluator):
    return SimpleNamespace(
        job=Ad(job), machine=Ad(machine), evaluate=evaluator, variable=lambda _: ""
    )


def read(*arguments, **named):
    return SettingsReader(context(*arguments, **named)).read()


def test_the_defaults_are_the_contracts():
    s = read()
    assert (s.oom_policy, s.signal_target, s.no_namespace_because) == ("hold", "auto", "")
    assert (s.requeue_on_kill, s.require_isolation, s.observe_only) == (False, False, False)
    assert s.notes == []


@pytest.mark.parametrize("typed", ['"report"', '"REPORT"', "Report", '" report "'])
def test_a_plain_word_is_taken_as_typed_and_costs_no_process(typed):
    s = read(f"oompolicy = {typed}", 'CondorHooksOomPolicy = "continue"', evaluator=None)
    assert (s.oom_policy, s.notes) == ("report", [])


@pytest.mark.parametrize("typed", ["false", "FALSE", '"no"', "No", "0"])
def test_a_switch_is_taken_as_typed(typed):
    job = f"PidNamespace = {typed}\nRequeueOnExternalKill = {typed}"
    s = read(job, "CondorHooksRequeueOnExternalKill = true")
    assert (s.no_namespace_because, s.requeue_on_kill) == ("PidNamespace is false", False)


@pytest.mark.parametrize(("owner", "target"), [("pilot", "main"), ("alice", "auto")])
def test_the_sites_default_is_an_expression_over_the_job_that_may_stay_open(owner, target):
    site = 'CondorHooksSignalTarget = ifThenElse(TARGET.Owner == "pilot", "main", undefined)'
    s = read(f'Owner = "{owner}"', site)
    assert (s.signal_target, s.notes) == (target, [])


@pytest.mark.parametrize("typed", ['"holt"', "holt", "7", 'strcat("a", "b")'])
def test_a_bad_value_falls_back_to_the_sites_and_says_so(typed):
    s = read(f"OomPolicy = {typed}", 'CondorHooksOomPolicy = "report"')
    (note,) = s.notes
    assert s.oom_policy == "report"
    assert f"OomPolicy = {typed} is not one of hold, report, continue" in note


@given(hostile_text)
def test_no_value_from_a_job_yields_an_unknown_setting(text):
    s = read(f"OomPolicy = {text}\nSignalTarget = {unparse(text)}", evaluator=lambda *_: None)
    assert s.oom_policy in ("hold", "report", "continue")
    assert s.signal_target in ("auto", "main", "all")


@pytest.mark.parametrize(("typed", "seconds"), [("0", 0), ("2 * 30", 60), ("-1", 5), ('"9"', 5)])
def test_waits(typed, seconds):
    assert Settings.kill_wait_s == 5
    assert read("", f"CondorHooksKillWait = {typed}").kill_wait_s == seconds


def test_a_job_cannot_change_what_is_the_sites_alone():
    job = "RequireIsolation = false\nCondorHooksObserveOnly = true\nCondorHooksKillWait = 99"
    s = read(job, "CondorHooksRequireIsolation = true")
    assert (s.require_isolation, s.observe_only, s.kill_wait_s) == (True, False, 5)


def test_a_gpu_job_keeps_the_hosts_pids_unless_it_asks():
    assert "GPU" in read("", 'AssignedGPUs = "GPU-1"').no_namespace_because
    assert read("PidNamespace = true", 'AssignedGPUs = "GPU-1"').no_namespace_because == ""


def test_observing_overrules_the_job():
    s = read('SignalTarget = "all"\nRequeueOnExternalKill = true', "CondorHooksObserveOnly = true")
    assert (s.observe_only, s.signal_target, s.requeue_on_kill) == (True, "main", False)
    assert s.no_namespace_because


@pytest.mark.parametrize(
    ("job", "site", "supervised"),
    [
        ("", "true", True),
        ("", "false", False),
        ("", "undefined", False),
        ("InteractiveJob = true", "true", False),
        ("WantDocker = true", "true", False),
        ("Trial = true", "TARGET.Trial", True),
        ("", "TARGET.Trial", False),
    ],
)
def test_which_jobs_are_supervised(job, site, supervised):
    assert is_supervised(context(job, f"CondorHooksSupervise = {site}")) is supervised
