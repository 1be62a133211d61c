"""The real wrapper beside slow or failing parts. The test's process stands in for the starter."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.guest.machine import wait_for
from tests.helpers import PACKAGE
from tests.helpers.chirpserver import chirp_server

WRAPPER = """
import sys
sys.path.append(sys.argv.pop(1))
from condor_hooks.protocol import requests
from condor_hooks.supervisor import run, servicelink, starter, stopreport, wrapper
requests.SOCKET_PATH, requests.DEADLINE_S = "node.sock", 600
{change}
knobs = ("site_wrapper", "condor_bin", "condor_config")
wrapper.main({{"profile": "nested", "service": "{service}", **dict.fromkeys(knobs, "")}})
"""
DELAYED, AT_ONCE = "set_job_attr_delayed", "set_job_attr"


@contextmanager
def wrapper(folder, script, change, service=""):
    """Yields its process, and a function that gives the attributes sent by a chirp command."""
    (folder / "JOB_AD").write_text("JobCurrentStartDate = 5\nWantRemoteUpdates = true\n")
    (folder / "MACHINE_AD").write_text('CondorHooksSupervise = true\nCondorHooksSiteWrapper = ""\n')
    names = ("JOB_AD", "MACHINE_AD", "CHIRP_CONFIG")
    environment = {f"_CONDOR_{name}": f"{folder}/{name}" for name in names}
    code = WRAPPER.format(change=change, service=service)
    command = [sys.executable, "-IS", "-c", code, str(PACKAGE.parent), "/bin/sh", "-c", script]
    with (
        chirp_server(folder / "CHIRP_CONFIG") as sent,
        subprocess.Popen(command, env=environment, cwd=folder, stdin=subprocess.PIPE) as process,
    ):
        try:
            yield process, lambda how: dict(request[1:] for request in sent if request[0] == how)
        finally:
            process.kill()  # A job that is left ends with its stdin.


def test_a_finished_job_does_not_wait_for_the_usual_deadline_of_a_silent_service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    # `register` would wait before the job's start, which is not the subject here.
    change = "servicelink.ServiceLink.register = lambda *_: None"
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(str(folder / "node.sock"))
        service.listen()
        with wrapper(folder, "exit 3", change, service="yes") as (process, sent):
            assert process.wait(60) == 3
    ad = sent(DELAYED)
    assert (ad["ChirpExitClass"], ad["ChirpExitVerified"]) == ('"Exited"', "false")


@pytest.mark.parametrize("broken", ["wrapper.Wrapper._plan", "run.Supervision.follow_job"])
def test_a_supervisor_that_fails_says_that_its_run_is_not_guarded(tmp_path, broken):
    with wrapper(tmp_path, "exit 3", f"{broken} = None") as (process, sent):
        assert process.wait(60) == 3
    for ad in sent(DELAYED), sent(AT_ONCE):
        assert (ad["ChirpSupervisedRun"], ad["ChirpGuardedRun"]) == ("5", "undefined")


SLOW_STARTD = """
starter.Starter.grace_s = lambda _: 0
stopreport.ask_startd = lambda _: open("answer").read() and {"schedd_has_asked": True}
"""


def test_a_slow_startds_answer_brings_no_older_report_back(tmp_path):
    os.mkfifo(tmp_path / "answer")
    script = "trap : TERM; /bin/sh -c ': >ready; exec /bin/cat'; :"
    with wrapper(tmp_path, script, SLOW_STARTD) as (process, sent):
        wait_for((tmp_path / "ready").exists, "the job's start", pause=0.02)
        process.terminate()
        wait_for(lambda: "trapped" in sent(DELAYED).get("ChirpExitReason", ""), "news", pause=0.05)
        (tmp_path / "answer").write_text("now")
        wait_for(lambda: "ChirpExitReason" in sent(AT_ONCE), "the verdict", pause=0.05)
    assert "trapped" in sent(AT_ONCE)["ChirpExitReason"]
