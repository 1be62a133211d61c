"""Asking the collector where else, and with how much memory, a job could run."""

from __future__ import annotations

from condor_hooks.agreements.jobcontext import JobContext
from condor_hooks.condor.tools import ToolError
from condor_hooks.verdict.observations import PoolReport


def look_up(context: JobContext) -> PoolReport | None:
    """None if the collector does not answer, or has just started and knows no slot."""
    asked = ("-constraint", "DynamicSlot =!= true", "-af", "Machine", "TotalSlotMemory")
    try:
        listing = context.installation.tools.output("condor_status", *asked)
    except ToolError as error:
        context.warn(f"cannot ask the collector for the pool's slots: {error}")
        return None
    rows = (line.rpartition(" ") for line in listing.splitlines())
    slots = {(node, int(size)) for node, _, size in rows if size.isdecimal()}
    if not slots:
        return None
    needed_mb = context.machine.integer("Memory") or 0
    return PoolReport(
        largest_slot_mb=max(size for _, size in slots),
        nodes=frozenset(node for node, size in slots if size >= needed_mb),
    )
