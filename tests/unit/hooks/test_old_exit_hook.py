"""The exit hook that version 0.1 configured keeps working until `configure` is run again."""

import subprocess
import sys

from tests.helpers.chirpserver import chirp_server

# What that version's launcher does.
LAUNCHER = """
from condor_hooks import quickimport
quickimport.enable()
knobs = dict.fromkeys(("service", "site_wrapper", "condor_bin", "condor_config"), "")
__import__("condor_hooks.hooks.exit", fromlist=["main"]).main({"profile": "nested", **knobs})
"""


def test_it_gives_the_verdict_for_a_killed_supervisor(tmp_path):
    (tmp_path / "JOB_AD").write_text("JobCurrentStartDate = 60\n")
    (tmp_path / "MACHINE_AD").write_text("CondorHooksSupervise = true\n")
    names = ("JOB_AD", "MACHINE_AD", "CHIRP_CONFIG")
    with chirp_server(tmp_path / "CHIRP_CONFIG") as requests:
        subprocess.run(
            [sys.executable, "-c", LAUNCHER, "exit"],
            input=b"ExitSignal = 9\n",
            env={f"_CONDOR_{name}": f"{tmp_path}/{name}" for name in names},
            check=True,
        )
    assert ["set_job_attr_delayed", "ChirpExitClass", '"ExternalKill"'] in requests
    assert requests[-1] == ["set_job_attr_delayed", "ChirpExitRun", "60"]
