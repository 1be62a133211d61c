"""The rules for a job's next run: with how much memory, and not on which nodes."""

from __future__ import annotations

from typing import NamedTuple

from condor_hooks.verdict import rules
from condor_hooks.verdict.findings import Findings
from condor_hooks.verdict.history import History, short_host
from condor_hooks.verdict.observations import PoolReport
from condor_hooks.verdict.words import ExitClass


class MemoryRetry(NamedTuple):
    wanted_mb: int
    is_at_cap: bool = False
    largest_slot_mb: int | None = None  # only if that is too small

    @property
    def granted_mb(self) -> int | None:
        return self.wanted_mb if not self.is_at_cap and self.largest_slot_mb is None else None


def memory_retry(f: Findings, cap_mb: int, pool: PoolReport | None) -> MemoryRetry | None:
    """For a job that is held for its own OOM. If the collector is silent, the cap alone decides."""
    suggested = rules.suggested_memory_mb(ExitClass.OUT_OF_MEMORY, f)
    if not (cap_mb and suggested and f.slot.memory_mb):
        return None
    wanted = min(suggested, cap_mb)
    if wanted <= f.slot.memory_mb:
        return MemoryRetry(wanted, is_at_cap=True)
    if pool and pool.largest_slot_mb < wanted:
        return MemoryRetry(wanted, largest_slot_mb=pool.largest_slot_mb)
    return MemoryRetry(wanted)


def nodes_to_avoid(history: History, pool: PoolReport | None) -> tuple[str, ...]:
    """Those that have just failed the job; or this one alone; or none, if there is no other."""
    failures = history.in_a_row(*rules.NODES_FAULTS)
    earlier = {host for _, host, _ in history.earlier[len(history.earlier) - failures :]}
    for nodes in earlier | {history.host}, {history.host}:
        if pool is None or set(map(short_host, pool.nodes)) - nodes:
            return tuple(sorted(nodes))
    return ()
