"""The hooks that earlier versions configured do no harm until `configure` is run again."""

import subprocess
import sys

import pytest

# What those versions' launchers do.
LAUNCHER = """
import sys
from condor_hooks import quickimport
quickimport.enable()
__import__(f"condor_hooks.hooks.{sys.argv[1]}", fromlist=["main"]).main({"profile": "nested"})
"""


@pytest.mark.parametrize("hook", ["exit", "prepare"])
def test_it_succeeds_and_says_nothing(hook):
    done = subprocess.run([sys.executable, "-c", LAUNCHER, hook], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
