"""The one place where a run is judged. The same observations always give the same verdict."""

from __future__ import annotations

from typing import NamedTuple

from condor_hooks.verdict import causes, nextrun, reasons, rules
from condor_hooks.verdict.findings import Findings, weigh
from condor_hooks.verdict.history import History
from condor_hooks.verdict.observations import Observations, Policy
from condor_hooks.verdict.words import Action, ExitCause, ExitClass, Origin

# After these the starter reports the job's exit, which carries the delayed chirp values with it.
_NORMAL_EXITS = (
    ExitClass.EXITED,
    ExitClass.STRAY_PROCESSES,
    ExitClass.CRASHED,
    ExitClass.EXTERNAL_KILL,
)


class Verdict(NamedTuple):
    exit_class: ExitClass
    cause: ExitCause | None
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
    retry_mb: int | None  # The submit node is to release the job with this much memory.
    avoided_nodes: tuple[str, ...]

    # For the supervisor:
    troubles: tuple[object, ...]  # When these change, the queue should hear of it at once.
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
    requeues = earlier_runs.in_a_row(*rules.NODES_FAULTS)
    capped = action is Action.REQUEUE and not supervisor.refusal and requeues >= rules.MAX_REQUEUES
    if capped:
        action = Action.NONE
    subcode = rules.MEMORY_HOLD_SUBCODE if own_oom else supervisor.exec_errno
    retry = None
    if own_oom and action is Action.HOLD:
        retry = nextrun.memory_retry(f, policy.retry_memory_up_to_mb, seen.pool)
    avoids_nodes = action is Action.REQUEUE and policy.avoids_nodes

    fatal = rules.fatal_signal(exit_class, f)
    killer = f.oom.daemon or (fatal.sender if fatal else None) or f.service.oom_daemon
    # A missing output file has the job held, and a hold drops the delayed values.
    will_be_held = seen.lacks_output_file
    # PID 1 cannot finish exiting before every process in its namespace has.
    is_stuck = supervisor.is_pid_1 and supervisor.unkillable
    exits_now = exit_class in _NORMAL_EXITS and action is Action.NONE and not is_stuck
    troubles = (
        f.service.lost,
        f.stall,
        f.stall_percent and "starving",
        f.full_disk and "disk full",
    )
    return Verdict(
        exit_class=exit_class,
        cause=causes.exit_cause(exit_class, f, fatal.signal if fatal else None),
        is_verified=rules.is_verified(exit_class, f),
        reason=" ".join([reasons.reason(exit_class, f, action, capped, retry), *policy.notes]),
        action=action,
        hold_subcode=subcode if action is Action.HOLD else None,
        history=earlier_runs.ending_with(exit_class),
        peak_mb=max(f.slot.limit_mb, f.peak_mb or 0) if own_oom and f.slot.limit_mb else f.peak_mb,
        suggested_mb=rules.suggested_memory_mb(exit_class, f),
        kill_signal=fatal.signal if fatal else None,
        killed_by=killer.description if killer and killer.origin is not Origin.KERNEL else "",
        findings=f,
        retry_mb=retry.granted_mb if retry else None,
        avoided_nodes=nextrun.nodes_to_avoid(earlier_runs, seen.pool) if avoids_nodes else (),
        troubles=tuple(filter(None, troubles)),
        is_checkpoint=rules.is_checkpoint(exit_class, f, policy),
        wait_status=int(rules.wait_status(exit_class, f, policy)),
        needs_immediate_update=bool(
            will_be_held or not exits_now or f.oom.kills or supervisor.starter_has_signalled
        ),
        starter_can_hold=own_oom and action is Action.HOLD and policy.starter_holds_on_oom,
    )
