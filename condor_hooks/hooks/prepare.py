"""The prepare hook: send the job elsewhere if this node is unfit for it."""

from __future__ import annotations

from condor_hooks.condor.ads import format_ad
from condor_hooks.supervisor import nodelink
from condor_hooks.supervisor.context import MANAGED, Installation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_BACK_TO_THE_QUEUE = 300  # 1 to 299 would hold the job


def _unfit_because(installation: Installation) -> str:
    if not installation.has_service:
        return ""
    try:
        return nodelink.ask("health").text("Unfit")
    except nodelink.NodeError as error:
        return f"{error}, so there would be no memory limit" * (installation.profile == MANAGED)


def main(written: Mapping[str, str]) -> None:
    why = _unfit_because(Installation(written))
    if why:
        message = f"condor-hooks: {why}"
        print(format_ad({"HookStatusCode": _BACK_TO_THE_QUEUE, "HookStatusMessage": message}))
