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
from condor_hooks.supervisor import ending, heldoutput
from condor_hooks.supervisor.background import Background
from condor_hooks.supervisor.observer import Observer
from condor_hooks.supervisor.publisher import Publisher
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.supervisor.starter import Starter
from condor_hooks.supervisor.supervision import Event, Supervision
from condor_hooks.verdict.decide import Verdict, decide
from condor_hooks.verdict.observations import Policy, SupervisorReport
from condor_hooks.verdict.words import Action, ExitClass

_CHECKPOINT_NOTE = "checkpoint "  # followed by the memory timeline so far
_REPEAT_VERDICT_EVERY_S = 5.0
_PROGRESS_EVERY_S = 60.0


class Run:
    """While the job runs, only the background thread uses the observer and the publisher."""

    def __init__(
        self, context: JobContext, settings: Settings, service: ServiceLink, job: Job
    ) -> None:
        self._context = context
        self._settings = settings
        self._service = service
        self._job = job
        self._starter = Starter(context)
        self._history = attributes.earlier_runs(context.job, context.machine)
        self._observer = Observer(context, settings, service, job)
        self._publisher = Publisher(
            context,
            isolation=job.isolation("managed" if context.installation.is_managed else "nested"),
            is_guarded=job.cgroup is not None and not settings.observe_only,
            avoid_node_for_s=settings.avoid_node_for_s,
        )
        self._has_idle_thread = self._has_hurried = self._awaits_update = False
        self._next_progress = 0.0
        self._troubles: tuple[object, ...] = ()
        self._has_lost_processes = False

    def supervise(self) -> int:
        """Returns the wait status to end with."""
        # The service takes our second thread for the idle one: see service/endings/exitgate.py.
        self._has_idle_thread = self._context.installation.has_service and libc.start_idle_thread()
        self._observer.start_watching()
        background = Background()
        supervision = Supervision(
            self._job, self._settings, self._starter, self._earlier_timeline()
        )
        background.do(partial(self._on_tick, supervision.report(), is_first=True))
        for event in supervision.follow_job():
            if event is Event.STOP_REQUESTED:
                background.do(partial(self._announce_eviction, supervision.report()))
            elif event is Event.PROCESS_LOST:
                background.do(partial(self._on_lost_process, supervision.report()))
            elif not background.is_behind:
                background.do(partial(self._on_tick, supervision.report()))
        if self._starter.is_gone():
            self._release_cgroup()
            return signal.SIGKILL  # Nobody is left to hear a verdict.
        background.finish()

        ending.hand_over_core_file(self._job)
        report = supervision.report()
        self._observer.ask_service(report)
        verdict = self._decide(report)
        if verdict.is_checkpoint:
            self._context.leave_note(_CHECKPOINT_NOTE + verdict.findings.memory.timeline)
            going_on = SupervisorReport(is_running=True, memory=report.memory)
            self._publisher.publish_progress(self._decide(going_on))
            return verdict.wait_status
        self._release_cgroup()
        verdict = self._in_view_of_the_pool(verdict, report)
        if verdict.exit_class is ExitClass.OUT_OF_MEMORY and verdict.action is Action.HOLD:
            heldoutput.send_back(self._context)
        was_heard = self._publish(verdict)
        if was_heard and verdict.action is not Action.NONE:
            self._wait_for_startd(verdict)
        elif verdict.starter_can_hold:
            ending.die_by_sigkill()
        return verdict.wait_status

    def conclude_unstarted(self, report: SupervisorReport) -> bool:
        """Returns whether the startd has taken the job away."""
        verdict = self._in_view_of_the_pool(self._decide(report), report)
        return self._publish(verdict) and self._wait_for_startd(verdict)

    def _in_view_of_the_pool(self, verdict: Verdict, report: SupervisorReport) -> Verdict:
        """Few runs need the collector, so it is asked only once a verdict plans another run."""
        if not verdict.retry_mb and not verdict.avoided_nodes:
            return verdict
        self._observer.ask_collector()
        return self._decide(report)

    def _decide(self, report: SupervisorReport) -> Verdict:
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
            retry_memory_up_to_mb=self._settings.retry_memory_up_to_mb,
            avoids_nodes=self._settings.avoid_node_for_s > 0,
        )
        return decide(self._observer.observations(report), policy, self._history)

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
        is_due = time.monotonic() >= self._next_progress
        if is_due and not is_first:
            self._next_progress = time.monotonic() + _PROGRESS_EVERY_S
            if self._has_lost_processes:
                self._observer.ask_service(report)  # It signals only the first few.
        self._publish_progress(report, is_due)

    def _on_lost_process(self, report: SupervisorReport) -> None:
        self._has_lost_processes = True
        self._observer.ask_service(report)
        self._publish_progress(report, is_due=False)

    def _publish_progress(self, report: SupervisorReport, is_due: bool) -> None:
        if report.stop_signal is not None:
            self._publisher.repeat()  # the eviction's verdict
            return
        running = self._decide(report)
        is_news, self._troubles = running.troubles != self._troubles, running.troubles
        if is_news or is_due:
            self._service.say_stall(running.findings.stall)
            self._publisher.publish_progress(running, is_urgent=is_news)

    def _announce_eviction(self, report: SupervisorReport) -> None:
        """This cannot wait: a job that outstays its grace period is killed together with us."""
        self._publish_eviction(self._decide(report))
        self._observer.ask_why_stopped()
        self._observer.ask_service(report)
        self._publish_eviction(self._decide(report))

    def _publish_eviction(self, verdict: Verdict) -> None:
        self._publisher.publish_verdict(verdict, is_final=False)
        self._publisher.send_now()
        self._service.tell_verdict(verdict, is_final=False)

    def _publish(self, verdict: Verdict) -> bool:
        """Returns whether the verdict is on its way to the startd."""
        is_delayed = self._publisher.publish_verdict(verdict, is_final=True)
        needs_startd = verdict.action is not Action.NONE
        self._awaits_update = is_delayed and needs_startd and self._starter.updates_soon()
        is_in_queue = False
        if verdict.needs_immediate_update and not self._awaits_update:
            # An unkillable process can keep the starter, and so the shadow, for ever.
            will_leave = not verdict.findings.supervisor.unkillable
            is_in_queue = self._publisher.send_now(shadow_will_leave=will_leave)
        self._context.leave_note(VERDICT_GIVEN)
        self._service.tell_verdict(verdict, is_final=True)
        if not is_delayed:
            self._context.warn(f"{verdict.exit_class}: {verdict.reason}")
        # The service's way to the startd is faster, but a hold would drop the delayed values.
        self._has_hurried = (is_in_queue or not is_delayed) and self._hurry(verdict)
        return self._has_hurried or is_delayed

    def _hurry(self, verdict: Verdict) -> bool:
        return verdict.action is not Action.NONE and self._service.ask_startd_for(verdict)

    def _wait_for_startd(self, verdict: Verdict) -> bool:
        """Returns whether the startd has had the starter stop the job."""
        wait_s = self._settings.policy_wait_s
        deadline = time.monotonic() + wait_s
        while (left := deadline - time.monotonic()) > 0:
            if self._starter.wait_for_stop(min(left, _REPEAT_VERDICT_EVERY_S)):
                if self._awaits_update:
                    self._publisher.send_now_unless_delivered()
                return True
            # An update made while the shadow is away, or the schedd too slow, is not made again.
            self._publisher.repeat()
            self._awaits_update &= left > wait_s / 2
            if not self._has_hurried and not self._awaits_update:
                self._has_hurried = self._publisher.send_now() and self._hurry(verdict)
        error = f"the startd did not {verdict.action} the job in {wait_s} s"
        self._context.warn(f"{error}; has a later config file replaced PREEMPT or WANT_HOLD?")
        self._publisher.publish_error(error)
        return False
