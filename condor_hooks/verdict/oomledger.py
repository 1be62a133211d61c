"""Which limit each OOM kill belongs to, from the kernel's counters.

The kernel counts an OOM at the cgroup whose limit ran out, even if nothing dies, and a kill at
the victim's cgroup, whatever the cause. So a kill belongs to the nearest limit whose count moved
with it, and to something outside the job if none did.
"""

from __future__ import annotations

from condor_hooks.verdict.evidence import INNER, OUTSIDE, OWN, PARENT

# The kernel writes a long report between counting an OOM and its kill, and a group kill is
# counted victim by victim. An older OOM than this explains no kill.
WINDOW_S = 5.0


class OomLedger:
    def __init__(self, slot_is_ours: bool = True) -> None:
        """`slot_is_ours` is false if an earlier job's leftovers take up the slot's limit."""
        slot = OWN if slot_is_ours else PARENT
        self._causes = (("own", OWN), ("slot", slot), ("parent", PARENT), ("inner", INNER))
        self._seen: dict[str, int] = {}
        self._moved_at: dict[str, float] = {}
        self.kills = 0
        self.causes: frozenset[str] = frozenset()
        self._last_cause = ""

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
            recent = (cause for name, cause in self._causes if self._moved_lately(name, now))
            self._last_cause = next(recent, OUTSIDE)
            self.causes |= {self._last_cause}
            self.kills += new_kills
        return new_kills

    def cause_of_recent_kill(self, now: float) -> str:
        return self._last_cause if self._moved_lately("kills", now) else ""

    def _moved_lately(self, name: str, now: float) -> bool:
        return name in self._moved_at and now - self._moved_at[name] <= WINDOW_S
