"""The one place where a run is judged. The same observations always give the same verdict."""

from __future__ import annotations

import math
from typing import NamedTuple

from condor_hooks.verdict import advice, causes, nextrun, reasons, rules
from condor_hooks.verdict.findings import Findings, weigh
from condor_hooks.verdict.history import History
from condor_hooks.verdict.observations import Observations, Policy
from condor_hooks.verdict.words import Action, ExitClass, NextStep, OomLimit, Origin


class Verdict(NamedTuple):
    exit_class: ExitClass
    cause: str | None
    is_verified: bool
    hint: str | None
    account: str  # the reason without its advice
    reason: str
    next_step: NextStep
    action: Action
    hold_subcode: int | None
    history: str  # with this run as its last entry
    peak_mb: int | None
    suggested_mb: int | None
    kill_signal: int | None
    killed_by: str
    findings: Findings
    retry_mb: int | None  # The job is to run again with this much memory.
    avoided_nodes: tuple[str, ...]
    is_checkpoint: bool  # The run goes on, so nothing above is published.
    wait_status: int  # for the wrapper to end with

    @property
    def event_text(self) -> str:
        """For the job's event log."""
        return f"condor-hooks: {self.exit_class}: {self.reason}"

    @property
    def news(self) -> tuple[object, ...]:
        """When this changes while the job runs, the queue should hear of it at once."""
        f = self.findings
        # A look at the job can fall between a kill that ends it and that end.
        outlives_kill = f.oom.kills and f.oom.fatal_limits <= {OomLimit.INNER}
        events = (f.service.lost, outlives_kill and "OOM kill", f.supervisor.trapping_script)
        return tuple(filter(None, (*f.conditions, *events)))


def _next_step(
    e: causes.Ending, cause: causes.Cause | None, retry: nextrun.MemoryRetry | None
) -> NextStep:
    if retry and not retry.is_at_cap:
        return NextStep.LESS_MEMORY if retry.lacks_slot else NextStep.AWAIT_RETRY
    if e.f.supervisor.refusal:
        return NextStep.TELL_ADMINISTRATOR
    step = cause.next_step if cause else causes.STEPS_OF_CLASSES[e.exit_class]
    is_short = e.f.starves_at_limit or (e.f.peak_mb or 0) > (e.f.slot.limit_mb or math.inf)
    if step is NextStep.NONE and (is_short or (e.f.crowded_cpus and not e.has_failed)):
        return NextStep.MORE_MEMORY if is_short else NextStep.MORE_CPUS
    return step


def decide(seen: Observations, policy: Policy, earlier_runs: History) -> Verdict:
    f = weigh(seen, policy)
    exit_class = rules.classify(f, earlier_runs.in_a_row(ExitClass.UNKNOWN))
    own_oom = exit_class is ExitClass.OUT_OF_MEMORY
    fatal = rules.fatal_signal(exit_class, f)
    killer = f.oom.daemon or (fatal.sender if fatal else None) or f.service.oom_daemon
    ending = causes.Ending(exit_class, f, fatal.signal if fatal else None)
    cause = causes.cause_of(ending)
    condition = f.conditions.get(cause.condition) if cause else None
    account = [reasons.account(ending, policy.parallel_node), *policy.notes]

    action, retry = rules.wanted_action(exit_class, f, policy), None
    requeues = earlier_runs.in_a_row(*rules.NODES_FAULTS)
    if action is Action.REQUEUE and not f.supervisor.refusal and requeues >= rules.MAX_REQUEUES:
        action = Action.NONE
        account.append(f"After {rules.MAX_REQUEUES} such requeues in a row it is not run again.")
    avoids_nodes = action is Action.REQUEUE and policy.avoids_nodes
    if own_oom and action is Action.HOLD:
        retry = nextrun.memory_retry(f, policy.retry_memory_up_to_mb, seen.pool)
    if retry and retry.granted_mb and not policy.starter_holds_any_oom:
        action = Action.REQUEUE  # Workflow tools take even a brief hold for a failure.

    step, suggested_mb = _next_step(ending, cause, retry), rules.suggested_memory_mb(exit_class, f)
    # HTCondor can answer a node's hold of such a job by running it again.
    may_run_again = policy.parallel_node is not None or policy.has_memory_steps
    what_follows = Action.NONE if own_oom and may_run_again else action
    advised = advice.sentence(step, what_follows, suggested_mb, retry, bool(f.slot.room_mb))
    subcode = rules.MEMORY_HOLD_SUBCODE if own_oom else f.supervisor.exec_errno
    return Verdict(
        exit_class=exit_class,
        cause=cause.word if cause else None,
        is_verified=rules.is_verified(exit_class, f) and not (condition and condition.is_inferred),
        hint=(ending.has_failed and seen.hint) or None,
        account=" ".join(account),
        reason=" ".join([*account, advised]).rstrip(),
        next_step=step,
        action=action,
        hold_subcode=subcode if action is Action.HOLD else None,
        history=earlier_runs.ending_with(exit_class),
        peak_mb=max(f.slot.limit_mb, f.peak_mb or 0) if own_oom and f.slot.limit_mb else f.peak_mb,
        suggested_mb=suggested_mb,
        kill_signal=ending.fatal_signal,
        killed_by=killer.description if killer and killer.origin is not Origin.KERNEL else "",
        findings=f,
        retry_mb=retry.granted_mb if retry else None,
        avoided_nodes=nextrun.nodes_to_avoid(earlier_runs, seen.pool) if avoids_nodes else (),
        is_checkpoint=rules.is_checkpoint(exit_class, f, policy),
        wait_status=int(rules.wait_status(exit_class, f, policy)),
    )
