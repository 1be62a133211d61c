"""The prepare hook, with a script in the place of condor_config_val."""

import select
import subprocess
import sys

import psutil
import pytest

from condor_hooks.install import render
from tests.guest.machine import wait_for


def _script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def _reads_its_input(pid):
    hook = psutil.Process(pid)
    try:
        return "cat" in [process.name() for process in (hook, *hook.children())]
    except psutil.NoSuchProcess:  # condor_config_val has just ended.
        return False


@pytest.mark.parametrize(
    ("keyword", "python", "config_val", "sends_back"),
    [
        ("CONDOR_HOOKS", sys.executable, "false", False),
        ("SITE", sys.executable, "echo hook=", False),
        ("CONDOR_HOOKS", "/no/such/python", "false", True),
        ("CONDOR_HOOKS", None, "false", True),
        ("SITE", sys.executable, "false", True),
    ],
    ids=["ours", "no-site-hook", "no-python", "no-wrapper", "broken-tool"],
)
def test_stdout_stays_open_until_the_ad_has_been_read(
    tmp_path, keyword, python, config_val, sends_back
):
    if python:
        launcher = render.shipped("wrappers/launcher").read_text()
        _script(tmp_path / "job-wrapper", launcher.replace("@PYTHON@", python))
    tool = _script(tmp_path / "config_val", f"#!/bin/sh\n{config_val}\n")
    text = (render.shipped("wrappers") / "hook").read_text().replace("@CONDOR_CONFIG@", "")
    path = tmp_path / f"prepare-hook.{keyword}"
    _script(path, text.replace("@CONDOR_CONFIG_VAL@", str(tool)))
    with subprocess.Popen([path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hook:
        wait_for(lambda: _reads_its_input(hook.pid), "the hook to read the ad", 30, pause=0.01)
        hangups = select.poll()
        hangups.register(hook.stdout, select.POLLHUP)
        assert hangups.poll(0) == []
        answer, _ = hook.communicate(b"ClusterId = 1\n", timeout=30)
    assert (hook.returncode, answer.startswith(b"HookStatusCode = 300")) == (0, sends_back)
