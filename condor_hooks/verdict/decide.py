"""The one place where a run is judged. The same observations always give the same verdict."""

from __future__ import annotations

from dataclasses import dataclass

from condor_hooks.verdict import reasons, rules
from condor_hooks.verdict.findings import Findings, weigh
from condor_hooks.verdict.history import History
from condor_hooks.verdict.observations import Observations, Policy
from condor_hooks.verdict.words import Action, ExitClass, Origin

# After these the starter reports the job's exit, which carries the delayed chirp values with it.
_NORMAL_EXITS = (ExitClass.EXITED, ExitClass.STRAY_PROCESSES, ExitClass.CRASHED)


@dataclass(frozen=True)
class Verdict:
    exit_class: ExitClass
    is_verified: bool
    reason: str
    action: Action
    hold_subcode: int | None
    history: str  # with this run as its last entry
    peak_mb: int | None
    suggested_mb: int | None
    kill_signal: int | None
    killed_by: str
    findings: Findings

    # For the supervisor:
    is_checkpoint: bool  # The run goes on, so nothing above is published.
    wait_status: int
    needs_immediate_update: bool  # HTCondor may drop the delayed one.
    # If the verdict cannot be published, dying by SIGKILL has HTCondor's own check hold the job.
    starter_can_hold: bool

    @property
    def event_text(self) -> str:
        """For the job's event log."""
        return f"condor-hooks: {self.exit_class}: {self.reason}"


def decide(seen: Observations, policy: Policy, earlier_runs: History) -> Verdict:
    f = weigh(seen, policy)
    supervisor = f.supervisor
    exit_class = rules.classify(f, earlier_runs.in_a_row(ExitClass.UNKNOWN))
    own_oom = exit_class is ExitClass.OUT_OF_MEMORY

    action = rules.wanted_action(exit_class, f, policy)
    requeues = earlier_runs.in_a_row(ExitClass.NODE_OUT_OF_MEMORY, ExitClass.EXTERNAL_KILL)
    capped = action is Action.REQUEUE and not supervisor.refusal and requeues >= rules.MAX_REQUEUES
    if capped:
        action = Action.NONE
    subcode = rules.MEMORY_HOLD_SUBCODE if own_oom else supervisor.exec_errno

    killer = f.sender or f.service.oom_daemon
    # PID 1 cannot finish exiting before every process in its namespace has.
    exits_now = exit_class in _NORMAL_EXITS and not (supervisor.is_pid_1 and supervisor.unkillable)
    return Verdict(
        exit_class=exit_class,
        is_verified=rules.is_verified(exit_class, f),
        reason=" ".join([reasons.reason(exit_class, f, action, capped), *policy.notes]),
        action=action,
        hold_subcode=subcode if action is Action.HOLD else None,
        history=earlier_runs.ending_with(exit_class),
        peak_mb=(own_oom and f.slot.limit_mb) or f.peak_mb,
        suggested_mb=rules.suggested_memory_mb(exit_class, f),
        kill_signal=f.signal or f.stop_signal or None,
        killed_by=killer.description if killer and killer.origin is not Origin.KERNEL else "",
        findings=f,
        is_checkpoint=rules.is_checkpoint(exit_class, f, policy),
        wait_status=int(rules.wait_status(exit_class, f, policy)),
        needs_immediate_update=bool(
            not exits_now or f.oom.kills or supervisor.starter_has_signalled
        ),
        starter_can_hold=own_oom and action is Action.HOLD and policy.starter_holds_on_oom,
    )
