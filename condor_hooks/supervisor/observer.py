"""Gathering what `decide` and the routes need, apart from the supervision loop's own report."""

from __future__ import annotations

import os
from typing import Any

from condor_hooks.condor import versions
from condor_hooks.isolation.job import Job
from condor_hooks.protocol import attributes, carrier, runs
from condor_hooks.protocol.jobcontext import JobContext
from condor_hooks.protocol.settings import Settings
from condor_hooks.supervisor import heldoutput, parallel, partialoutput, pool, stopreport
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.supervisor.starter import Starter
from condor_hooks.supervisor.stderr_tail import StderrTail
from condor_hooks.verdict.capabilities import Capabilities
from condor_hooks.verdict.decide import Verdict
from condor_hooks.verdict.observations import (
    Observations,
    Policy,
    ServiceReport,
    Slot,
    StopReport,
    SupervisorReport,
    Usage,
)
from condor_hooks.verdict.replay import Case
from condor_hooks.verdict.words import Action, ExitClass

_INTERVAL, _ALWAYS_HOLDS = _KNOBS = (
    "MY.CondorHooksUpdateInterval",
    "MY.CondorHooksStarterHoldsOnOom",
)
_HOLDS_FROM_SHARE = 0.9  # of the slot's memory: see `ending.fill_slot`


def slot_of(context: JobContext, job: Job) -> Slot:
    disk_kb = context.job.integer("RequestDisk") or context.machine.integer("Disk")
    memory_mb = context.machine.integer("Memory")
    room_mb = (
        carrier.room_in(memory_mb or 0) if context.installation.is_carried and job.cgroup else 0
    )
    return Slot(
        memory_mb=memory_mb and memory_mb - room_mb,
        room_mb=room_mb,
        limit_mb=job.cgroup.limit_mb if job.cgroup else None,
        disk_mb=-(-disk_kb // 1024) if disk_kb else None,
        cpus=context.machine.integer("Cpus"),
        microarch=context.machine.text("Microarch"),
    )


def _lacks_output_file(context: JobContext) -> bool:
    names = partialoutput.listed(context.job)
    return any(not os.path.exists(os.path.join(context.sandbox, name)) for name in names)


class Observer:
    """Each `ask_` method can take time, and adds to what is known."""

    def __init__(
        self,
        context: JobContext,
        settings: Settings,
        service: ServiceLink,
        starter: Starter,
        job: Job,
    ) -> None:
        self._context = context
        self._service = service
        self._stderr_tail = StderrTail()
        self.history = runs.earlier_runs(context.job, context.machine)
        self._seen = Observations(slot=slot_of(context, job))
        # Two threads fill these in, so neither is kept in the record above.
        self._from_service: ServiceReport | None = None
        self._stop_fields: dict[str, Any] = {}
        self._job_has_ended = False
        is_nested = not context.installation.is_managed
        self._policy = Policy(
            on_oom=settings.oom_policy,
            requeue_on_kill=settings.requeue_on_kill,
            observe_only=settings.observe_only,
            starter_holds_any_oom=is_nested and context.has(versions.HOLDS_ON_ANY_OOM_KILL),
            checkpoint_status=starter.checkpoint_status,
            checkpoint_needs_signal=not context.job.flag("WantFTOnCheckpoint"),
            notes=settings.notes,
            retry_memory_up_to_mb=settings.retry_memory_up_to_mb,
            avoids_nodes=settings.avoid_node_for_s > 0,
            has_memory_steps="TransformBody_RequestMemory" in context.job,
            parallel_node=context.parallel_node,
        )
        self.capabilities = Capabilities(
            has_immediate_updates=context.can_update_now,
            has_service=context.installation.has_service,
            startd_hears_late=context.has(versions.LATE_CRON_VALUES),
            policy_wait_s=settings.policy_wait_s,
            lease_s=context.job.integer("JobLeaseDuration") or Capabilities().lease_s,
            starter_holds_any_oom=self._policy.starter_holds_any_oom,
            can_return_output=heldoutput.is_possible(context.job),
            uploads_at_eviction=context.uploads_at_eviction,
            parallel_node=context.parallel_node,
            is_carried=context.installation.is_carried,
        )

    def verdict(self, report: SupervisorReport, usage: Usage) -> Verdict:
        return self.case(report, usage).verdict()

    def case(self, report: SupervisorReport, usage: Usage) -> Case:
        stop = StopReport(**self._stop_fields) if self._stop_fields else None
        seen = self._seen._replace(
            supervisor=report, usage=usage, service=self._from_service, stop=stop
        )
        return Case(seen, self._policy, self.history, self.capabilities)

    def forgo_retries(self) -> None:
        """Where chirp is closed, the job would run again with the same request, without end."""
        self._policy = self._policy._replace(retry_memory_up_to_mb=0)

    def ask_service(self, report: SupervisorReport) -> None:
        """A late answer about the running job must not replace the one about its end."""
        found = self._service.report_on(report)
        self._job_has_ended |= not report.is_running
        if not (report.is_running and self._job_has_ended):
            self._from_service = found

    def ask_for_stderr_tail(self, job: Job) -> None:
        self._seen = self._stderr_tail.added_to(self._seen, job)

    def ask_shadow_why_stopped(self) -> None:
        self._stop_fields.update(stopreport.ask_shadow(self._context))

    def ask_startd_why_stopped(self) -> None:
        self._stop_fields.update(stopreport.ask_startd(self._context))

    def ask_other_nodes(self) -> None:
        if self._context.parallel_node is not None:
            other = parallel.verdict_so_far(self._context)
            self._learn(
                other_nodes_class=other.text(attributes.CLASS),
                other_node_acts=other.text(attributes.ACTION) in (Action.HOLD, Action.REQUEUE),
            )

    def ask_about_next_run(self, verdict: Verdict) -> None:
        if not self.capabilities.is_carried:  # A guest has no business with the node's collector.
            self._seen = self._seen._replace(pool=pool.slots_for(verdict, self._context))

    def ask_for_capabilities(self, verdict: Verdict) -> None:
        """Only a hold or a requeue needs the answers that cost a process."""
        context = self._context
        self._learn(lacks_output_file=_lacks_output_file(context))
        if verdict.action is Action.NONE:
            return
        knobs, slot = context.values(_KNOBS), self._seen.slot
        always_holds = knobs[_ALWAYS_HOLDS] is True and not self._policy.starter_holds_any_oom
        # The child that keeps the slot full would die with a supervisor that is PID 1.
        is_large_enough = (slot.limit_mb or 0) >= _HOLDS_FROM_SHARE * (slot.memory_mb or 0)
        can_fill = is_large_enough and os.getpid() != 1
        self._learn(
            starter_checks_oom=not context.installation.is_managed
            and verdict.findings.memory.slot_has_oom_kills
            and (always_holds or can_fill),
            starter_needs_full_slot=not always_holds,
            exit_can_hold=context.installation.is_carried
            and not self._policy.starter_holds_any_oom
            and pool.acts_at_exit(context)
            and partialoutput.can_withhold(context),
        )
        if isinstance(interval := knobs[_INTERVAL], int):
            self._learn(update_interval_s=interval)
        if (verdict.exit_class, verdict.action) == (ExitClass.OUT_OF_MEMORY, Action.HOLD):
            self._learn(expected_hold_code=pool.expected_hold_code(context))

    def _learn(self, **answers: Any) -> None:
        self.capabilities = self.capabilities._replace(**answers)
