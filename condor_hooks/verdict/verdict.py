"""A verdict, and the job attributes that carry it."""

from __future__ import annotations

from condor_hooks.verdict import evidence as facts
from condor_hooks.verdict import reasons, rules
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.history import History


class Verdict:
    def __init__(self, e: Evidence, wishes: rules.Wishes, history: History) -> None:
        self.evidence = e
        self.exit_class = rules.classify(e)
        wanted = rules.wanted_action(self.exit_class, e, wishes)
        requeues = history.in_a_row(rules.NODE_OUT_OF_MEMORY, rules.EXTERNAL_KILL)
        capped = wanted == rules.REQUEUE and not e.refusal and requeues >= rules.MAX_REQUEUES
        self.action = rules.NO_ACTION if capped else wanted
        self.reason = reasons.reason(self.exit_class, e, self.action, capped)
        self._history = history

    @property
    def hold_subcode(self) -> int | None:
        if self.action != rules.HOLD:
            return None
        for_memory = self.exit_class == rules.OUT_OF_MEMORY
        return rules.MEMORY_HOLD_SUBCODE if for_memory else self.evidence.start_errno

    @property
    def event_text(self) -> str:
        """For the job's event log."""
        return f"condor-hooks: {self.exit_class}: {self.reason}"

    def attributes(self) -> dict[str, str | int | bool | None]:
        """None stands for `undefined`, which clears an earlier run's value."""
        e = self.evidence
        own_oom = self.exit_class == rules.OUT_OF_MEMORY
        killer = e.sender or e.oom_daemon
        if killer and killer.origin == facts.FROM_KERNEL:
            killer = None
        return {
            "ChirpExitClass": self.exit_class,
            "ChirpExitReason": self.reason,
            "ChirpExitVerified": rules.is_verified(self.exit_class, e),
            "ChirpExitAction": self.action,
            "ChirpHoldSubCode": self.hold_subcode,
            "ChirpExitHistory": self._history.ending_with(self.exit_class),
            "ChirpMemoryLimitMB": e.limit_mb,
            "ChirpMemoryPeakMB": e.limit_mb if own_oom and e.limit_mb else e.peak_mb,
            "ChirpMemorySuggestedMB": rules.suggested_memory_mb(self.exit_class, e),
            "ChirpMemoryTimeline": e.timeline or None,
            "ChirpOomKills": e.oom_kills,
            "ChirpOomVictim": e.oom_victim or None,
            "ChirpKillSignal": e.signal or e.stop_signal or None,
            "ChirpKilledBy": killer.description if killer else None,
            "ChirpStrayCount": len(e.strays),
            "ChirpStrays": reasons.name_list(e.strays) or None,
            "ChirpUnkillableCount": len(e.unkillable),
            "ChirpUnkillable": reasons.name_list(e.unkillable) or None,
            "ChirpEscapedCount": e.escaped,
        }
