"""The prepare hook, with scripts in the place of the wrapper and of condor_config_val."""

import select
import subprocess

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
    except psutil.NoSuchProcess:  # The probe has just ended.
        return False


@pytest.mark.parametrize(
    ("keyword", "wrapper", "config_val", "sends_back"),
    [
        ("CONDOR_HOOKS", "true", "false", False),
        ("SITE", "true", "echo hook=", False),
        ("CONDOR_HOOKS", "false", "false", True),
        ("SITE", "true", "false", True),
    ],
    ids=["ours", "no-site-hook", "broken-wrapper", "broken-tool"],
)
def test_stdout_stays_open_until_the_ad_has_been_read(
    tmp_path, keyword, wrapper, config_val, sends_back
):
    _script(tmp_path / "job-wrapper", f"#!/bin/sh\n{wrapper}\n")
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
