"""The submit node's rules, as HTCondor's own reader expands and evaluates them."""

import time

import classad2
import pytest

from condor_hooks.install import rules
from tests.helpers.nodes import as_ad, configured, value_of


@pytest.fixture(scope="module")
def schedd(tmp_path_factory):
    return configured(tmp_path_factory.mktemp("rules"), profile=None)


EARLY = {
    "ChirpGuardedRun": None,
    "ChirpExitClass": None,
    "MachineAttrCondorHooksGuardsEveryJob0": True,
    "WantRemoteUpdates": True,
    "JobUniverse": 5,
    "EnteredCurrentStatus": 9,
}


@pytest.mark.parametrize(
    ("changes", "released"),
    [
        ({}, True),
        ({"HoldReasonSubCode": 102, "NumHolds": 5}, True),
        ({"NumHolds": 6}, False),
        ({"HoldReasonSubCode": 104}, False),
        ({"HoldReasonCode": 21}, False),
        ({"ChirpExitClass": "OutOfMemory", "ChirpExitRun": 5}, False),
        ({"ChirpGuardedRun": 4}, False),
        ({"ChirpGuardedRun": None}, False),
        ({"HoldReason": "Job has exceeded request_disk (1 GB)."}, False),
        ({"ChirpExitClass": "OutOfMemory", "ChirpExitRun": 4}, True),
        (EARLY, True),
        ({**EARLY, "EnteredCurrentStatus": 600}, False),
        ({**EARLY, "ChirpSupervisedRun": 5}, False),
        ({**EARLY, "WantDocker": True}, False),
        ({**EARLY, "MachineAttrCondorHooksGuardsEveryJob0": False}, False),
    ],
)
def test_only_a_false_hold_of_a_guarded_run_is_released(schedd, changes, released):
    held = {"HoldReasonCode": 34, "HoldReasonSubCode": 0, "NumHolds": 1, "JobCurrentStartDate": 5}
    held["HoldReason"] = "Job has gone over cgroup memory limit of 64 megabytes."
    job = {**held, "ChirpGuardedRun": 5, "ChirpExitClass": "Unknown", **changes}
    assert value_of(schedd, "SCHEDD", "SYSTEM_PERIODIC_RELEASE_CondorHooks", **job) is released


def test_a_carried_job_gets_the_schedds_rule(schedd):
    carried = classad2.ExprTree(rules.expression("CONDOR_HOOKS_FALSE_HOLD"))
    in_config = classad2.ExprTree(schedd["SCHEDD"]["SYSTEM_PERIODIC_RELEASE_CondorHooks"])
    assert str(carried) == str(in_config)


@pytest.mark.parametrize(
    ("site", "job", "exit_class", "released"),
    [
        ("", "HoldReasonCode == 34 && NumHolds < 3", "OutOfMemory", True),
        ("", "MY.HoldReasonCode == 34 && MY.NumHolds < 21", "OutOfMemory", True),
        ("", "NumHoldsByReason.JobOutOfResources < 3", "OutOfMemory", True),
        ("", 'regexp("gone over", HoldReason)', "OutOfMemory", True),
        ("", "HoldReasonCode == 6", "StartFailed", True),
        ("HoldReasonCode == 34", "", "OutOfMemory", True),
        ("HoldReasonCode == 34", "HoldReasonCode == 34", "StartFailed", False),
        ("", "HoldReasonCode == 34", "Evicted", False),
        ("", "HoldReasonCode == 34 && NumHolds < 1", "OutOfMemory", False),
        ("", "HoldReasonCode == 13 && NumHolds < 34", "OutOfMemory", False),
    ],
)
def test_our_hold_is_released_where_htcondors_would_be(tmp_path, site, job, exit_class, released):
    config = configured(tmp_path, f"SYSTEM_PERIODIC_RELEASE = {site}", profile=None)["SCHEDD"]
    held = {"HoldReasonCode": 21, "HoldReasonSubCode": 102, "NumHolds": 1, "JobCurrentStartDate": 5}
    ad = as_ad({**held, "ChirpExitClass": exit_class, "ChirpExitRun": 5})
    if job:
        ad["PeriodicRelease"] = classad2.ExprTree(job)
    ad["Release"] = classad2.ExprTree(config["SYSTEM_PERIODIC_RELEASE_CondorHooksAsPlain"])
    assert ad.eval("Release") is released


@pytest.mark.parametrize(("ends_in_s", "released"), [(60, False), (-60, True)])
def test_that_release_waits_for_the_end_of_a_cool_down(schedd, ends_in_s, released):
    held = {"HoldReasonCode": 26, "NumHolds": 1, "JobCurrentStartDate": 5, "ChirpHoldNumber": 1}
    ad = as_ad({**held, "ChirpExitClass": "OutOfMemory", "ChirpExitRun": 5})
    ad["JobCoolDownExpiration"] = int(time.time()) + ends_in_s
    ad["PeriodicRelease"] = classad2.ExprTree("HoldReasonCode == 34")
    ad["Release"] = classad2.ExprTree(
        schedd["SCHEDD"]["SYSTEM_PERIODIC_RELEASE_CondorHooksAsPlain"]
    )
    assert ad.eval("Release") is released
