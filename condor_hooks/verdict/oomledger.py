"""Which limit each OOM kill belongs to, from the kernel's counters.

The kernel counts an OOM at the cgroup whose limit ran out, even if nothing dies, and a kill at
the victim's cgroup, whatever the cause. So a kill belongs to the nearest limit whose count moved
with it, and to something outside the job if none did.
"""

from __future__ import annotations

from condor_hooks.verdict.words import OomLimit

# The kernel writes a long report between counting an OOM and its kill, and a group kill is
# counted victim by victim. An older OOM than this explains no kill.
WINDOW_S = 5.0


class OomLedger:
    def __init__(self, slot_is_ours: bool = True) -> None:
        """`slot_is_ours` is false if an earlier job's leftovers take up the slot's limit."""
        self._limit_by_counter = {
            "own": OomLimit.OWN,
            "slot": OomLimit.OWN if slot_is_ours else OomLimit.PARENT,
            "parent": OomLimit.PARENT,
            "inner": OomLimit.INNER,
        }
        self._seen: dict[str, int] = {}
        self._moved_at: dict[str, float] = {}
        self.kills = 0
        self.limits: frozenset[OomLimit] = frozenset()
        self._last_limit: OomLimit | None = None

    def restart(self, counts: dict[str, int]) -> None:
        """Take these counts as the new zero."""
        self._seen = dict(counts)

    def observe(self, counts: dict[str, int], now: float) -> int:
        """Take in a reading; returns how many kills are new."""
        new_kills = max(0, counts["kills"] - self._seen.get("kills", 0))
        for name, count in counts.items():
            if count > self._seen.get(name, 0):
                self._moved_at[name] = now
                self._seen[name] = count
        if new_kills:
            counters = self._limit_by_counter.items()
            recent = (limit for name, limit in counters if self._moved_lately(name, now))
            self._last_limit = next(recent, OomLimit.OUTSIDE)
            self.limits |= {self._last_limit}
            self.kills += new_kills
        return new_kills

    def limit_of_recent_kill(self, now: float) -> OomLimit | None:
        return self._last_limit if self._moved_lately("kills", now) else None

    def _moved_lately(self, name: str, now: float) -> bool:
        return name in self._moved_at and now - self._moved_at[name] <= WINDOW_S
