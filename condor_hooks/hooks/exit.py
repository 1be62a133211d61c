"""The exit hook of version 0.1, which gives the verdict if the supervisor could not.

Its launchers call this until `configure` is run again. We no longer set an exit hook, since any can
cost a job its output; service/endings/lostsupervisors.py does the work.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from condor_hooks.agreements import attributes, requests
from condor_hooks.agreements.installation import Installation
from condor_hooks.agreements.jobcontext import VERDICT_GIVEN, JobContext
from condor_hooks.agreements.settings import read_settings
from condor_hooks.condor.ads import Ad
from condor_hooks.verdict.decide import decide
from condor_hooks.verdict.observations import Observations, Policy, Slot, StarterReport
from condor_hooks.verdict.words import ExitClass


def main(written: Mapping[str, str]) -> None:
    """The starter gives the final job ad on stdin, and why the job ended as the argument."""
    context = JobContext(Installation.from_launcher(written), os.environb)
    signal = Ad(sys.stdin.buffer.read().decode(errors="replace")).integer("ExitSignal")
    if context.note() == VERDICT_GIVEN or (sys.argv[1] == "exit" and not signal):
        return
    settings = read_settings(context)
    seen = Observations(
        service=requests.ask_for_report(signal, None) if context.installation.has_service else None,
        starter=StarterReport(signal, sys.argv[1]),
        slot=Slot(context.machine.integer("Memory")),
    )
    history = attributes.earlier_runs(context.job, context.machine)
    verdict = decide(seen, Policy(settings.oom_policy), history)
    if settings.supervise and verdict.exit_class is not ExitClass.UNKNOWN:
        immediately = attributes.can_update_now(context.job)
        attributes.publish_for_lost_supervisor(context.chirp, verdict, context.run, immediately)
