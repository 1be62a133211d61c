"""The exit hook that version 0.1 configured: give the verdict if the supervisor could not.

Its launchers call this until `configure` is run again. We set no exit hook, since any can cost a
job its output; service/exitgate.py does the work.
"""

from __future__ import annotations

import os
import sys

from condor_hooks.condor.ads import Ad
from condor_hooks.condor.chirp import Chirp, read_address
from condor_hooks.supervisor import nodelink
from condor_hooks.supervisor.context import Context, Installation
from condor_hooks.supervisor.publisher import Publisher
from condor_hooks.supervisor.settings import is_supervised
from condor_hooks.verdict import rules
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.verdict import Verdict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def _evidence(context: Context, final: Ad, why: str) -> Evidence:
    e = Evidence(supervisor_lost=True, request_mb=context.machine.integer("Memory"))
    e.signal = final.integer("ExitSignal")
    if context.installation.has_service:
        nodelink.add_to_evidence(e)
    # The starter also says "hold" after its own OOM check, which is no eviction.
    if why in ("evict", "remove") or (why == "hold" and not e.signal):
        e.stop_signal = e.signal or 0
    elif why == "hold" and not e.sender and not e.oom_causes:
        e.signal = None
    if e.signal:
        e.notes += ("Its supervisor was killed with it.",)
    return e


def _give_verdict(context: Context, final: Ad, why: str) -> None:
    if why == "exit" and "ExitSignal" not in final:
        return  # The supervisor ends only by exiting or, once it has published, by a signal.
    publisher = Publisher(context, Chirp(read_address(context.variable("_CONDOR_CHIRP_CONFIG"))))
    verdict = Verdict(_evidence(context, final, why), rules.Wishes(), publisher.history)
    if verdict.exit_class == rules.UNKNOWN:
        return
    # What we do not know stays as the supervisor last published it.
    values = {n: v for n, v in publisher.verdict_values(verdict).items() if v is not None}
    publisher.later(values)
    publisher.now(values)
    publisher.log_event(verdict)


def main(written: Mapping[str, str]) -> None:
    """The starter gives the final job ad on stdin, and why the job ended as the argument."""
    context = Context(Installation(written), lambda name: os.environ.get(name, ""))
    final = Ad(sys.stdin.buffer.read().decode(errors="replace"))
    if not context.verdict_was_given() and is_supervised(context):
        _give_verdict(context, final, sys.argv[1])
    if context.installation.has_service:
        try:
            nodelink.ask("release")
        except nodelink.NodeError:
            pass  # The service also cleans up unasked, and after a restart.
