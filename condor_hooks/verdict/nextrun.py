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
    lacks_slot: bool = False

    @property
    def granted_mb(self) -> int | None:
        return None if self.is_at_cap or self.lacks_slot else self.wanted_mb


def memory_retry(f: Findings, cap_mb: int, pool: PoolReport | None) -> MemoryRetry | None:
    """After a job's own OOM. If the collector is silent, the cap alone decides."""
    suggested = rules.suggested_memory_mb(ExitClass.OUT_OF_MEMORY, f)
    if not (cap_mb and suggested and f.slot.memory_mb):
        return None
    wanted = min(suggested, cap_mb)
    if wanted <= f.slot.memory_mb:
        return MemoryRetry(wanted, is_at_cap=True)
    return MemoryRetry(wanted, lacks_slot=pool is not None and pool.lacks_slot_of_mb == wanted)


def nodes_to_avoid(history: History, pool: PoolReport | None) -> tuple[str, ...]:
    """Those that have just failed the job; or this one alone; or none, if there is no other."""
    failures = history.in_a_row(*rules.NODES_FAULTS)
    earlier = {host for _, host, _ in history.earlier[len(history.earlier) - failures :]}
    others = pool.other_nodes if pool else None
    for nodes in earlier | {history.host}, {history.host}:
        if others is None or set(map(short_host, others)) - nodes:
            return tuple(sorted(nodes))
    return ()
