"""One run under a starter: collect the observations, call `decide`, and carry out its verdict."""

from __future__ import annotations

import signal
import time
from functools import partial

from condor_hooks.agreements import attributes
from condor_hooks.agreements.jobcontext import VERDICT_GIVEN, JobContext
from condor_hooks.agreements.settings import Settings
from condor_hooks.isolation.job import Job
from condor_hooks.kernel import libc
from condor_hooks.supervisor import ending
from condor_hooks.supervisor.background import Background
from condor_hooks.supervisor.publisher import Publisher
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.supervisor.starter import Starter
from condor_hooks.supervisor.supervision import Event, Supervision
from condor_hooks.verdict.decide import Verdict, decide
from condor_hooks.verdict.observations import (
    Observations,
    Policy,
    ServiceReport,
    Slot,
    SupervisorReport,
)
from condor_hooks.verdict.words import Action

_CHECKPOINT_NOTE = "checkpoint "  # followed by the memory timeline so far
_REPEAT_VERDICT_EVERY_S = 5.0
_PROGRESS_EVERY_S = 60.0


class Run:
    """While the job runs, only the background thread uses the publisher and the service."""

    def __init__(
        self, context: JobContext, settings: Settings, service: ServiceLink, job: Job
    ) -> None:
        self._context = context
        self._settings = settings
        self._service = service
        self._job = job
        self._starter = Starter(context)
        self._history = attributes.earlier_runs(context.job, context.machine)
        self._slot = Slot(
            context.machine.integer("Memory"), job.cgroup.limit_mb if job.cgroup else None
        )
        self._publisher = Publisher(
            context,
            isolation=job.isolation("managed" if context.installation.is_managed else "nested"),
            is_guarded=job.cgroup is not None and not settings.observe_only,
        )
        self._has_idle_thread = False
        self._next_progress = 0.0

    def supervise(self) -> int:
        """Returns the wait status to end with."""
        # The service takes our second thread for the idle one: see service/exitgate.py.
        self._has_idle_thread = self._context.installation.has_service and libc.start_idle_thread()
        background = Background()
        supervision = Supervision(
            self._job, self._settings, self._starter, self._earlier_timeline()
        )
        background.do(partial(self._on_tick, supervision.report(), is_first=True))
        for event in supervision.follow_job():
            if event is Event.STOP_REQUESTED:
                background.do(partial(self._announce_eviction, supervision.report()))
            elif not background.is_behind:
                background.do(partial(self._on_tick, supervision.report()))
        if self._starter.is_gone():
            self._release_cgroup()
            return signal.SIGKILL  # Nobody is left to hear a verdict.
        background.finish()

        ending.hand_over_core_file(self._job)
        report = supervision.report()
        verdict = self._decide(report, self._service.report_on(report))
        if verdict.is_checkpoint:
            self._context.leave_note(_CHECKPOINT_NOTE + verdict.findings.memory.timeline)
            going_on = SupervisorReport(is_running=True, memory=report.memory)
            self._publisher.publish_progress(self._decide(going_on))
            return verdict.wait_status
        self._release_cgroup()
        was_heard = self._publish(verdict)
        if was_heard and verdict.action is not Action.NONE:
            self._wait_for_startd(verdict)
        elif verdict.starter_can_hold:
            ending.die_by_sigkill()
        return verdict.wait_status

    def conclude_unstarted(self, report: SupervisorReport) -> bool:
        """Returns whether the startd has taken the job away."""
        verdict = self._decide(report)
        return self._publish(verdict) and self._wait_for_startd(verdict)

    def _decide(self, report: SupervisorReport, service: ServiceReport | None = None) -> Verdict:
        had_oom = (
            not report.is_running and report.memory is not None and report.memory.oom_kills > 0
        )
        policy = Policy(
            on_oom=self._settings.oom_policy,
            requeue_on_kill=self._settings.requeue_on_kill,
            observe_only=self._settings.observe_only,
            starter_holds_on_oom=had_oom and self._starter.holds_on_oom(),  # which costs a process
            checkpoint_status=self._starter.checkpoint_status,
            checkpoint_needs_signal=not self._context.job.flag("WantFTOnCheckpoint"),
            notes=self._settings.notes,
        )
        return decide(Observations(report, service, slot=self._slot), policy, self._history)

    def _earlier_timeline(self) -> str:
        note = self._context.note()
        if note:
            self._context.leave_note("")
        return note.removeprefix(_CHECKPOINT_NOTE) if note.startswith(_CHECKPOINT_NOTE) else ""

    def _release_cgroup(self) -> None:
        if self._job.cgroup:
            self._job.cgroup.release()

    def _on_tick(self, report: SupervisorReport, is_first: bool = False) -> None:
        corrections = self._service.introduce(
            self._job, self._settings, self._history, self._has_idle_thread, is_late=not is_first
        )
        self._history = self._history.corrected_by(corrections)
        if time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + _PROGRESS_EVERY_S * (not is_first)
            if report.stop_signal is None:
                self._publisher.publish_progress(self._decide(report))
            else:
                self._publisher.repeat()

    def _announce_eviction(self, report: SupervisorReport) -> None:
        """This cannot wait: a job that outstays its grace period is killed together with us."""
        self._publisher.publish_verdict(self._decide(report), is_final=False)
        self._service.say_verdict_is_given()

    def _publish(self, verdict: Verdict) -> bool:
        """Returns whether the verdict is on its way to the startd."""
        is_delayed, is_in_queue = self._publisher.publish_verdict(verdict, is_final=True)
        self._context.leave_note(VERDICT_GIVEN)
        self._service.say_verdict_is_given()
        if not is_delayed:
            self._context.warn(f"{verdict.exit_class}: {verdict.reason}")
        # The service's way to the startd is faster, but a hold would drop the delayed values.
        may_hurry = verdict.action is not Action.NONE and (is_in_queue or not is_delayed)
        return (may_hurry and self._service.ask_startd_for(verdict)) or is_delayed

    def _wait_for_startd(self, verdict: Verdict) -> bool:
        """Returns whether the startd has had the starter stop the job."""
        wait_s = self._settings.policy_wait_s
        deadline = time.monotonic() + wait_s
        while (left := deadline - time.monotonic()) > 0:
            if self._starter.wait_for_stop(min(left, _REPEAT_VERDICT_EVERY_S)):
                return True
            self._publisher.repeat()  # An update made while the shadow is away is not made again.
        error = f"the startd did not {verdict.action} the job in {wait_s} s"
        self._context.warn(f"{error}; has a later config file replaced PREEMPT or WANT_HOLD?")
        self._publisher.publish_error(error)
        return False
