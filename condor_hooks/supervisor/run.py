"""One run under a starter: follow the job, have it judged, and deliver the verdict."""

from __future__ import annotations

import os
import signal
import time
from functools import partial

from condor_hooks.condor.ads import Value
from condor_hooks.delivery.situation import NODE_FAILURES, Situation
from condor_hooks.errors import describe_bug
from condor_hooks.isolation.job import Job
from condor_hooks.kernel import files, libc
from condor_hooks.protocol import attributes, runs
from condor_hooks.protocol.jobcontext import JobContext
from condor_hooks.protocol.settings import Settings
from condor_hooks.supervisor import ending, parallel
from condor_hooks.supervisor.background import Background, Look
from condor_hooks.supervisor.courier import Courier
from condor_hooks.supervisor.observer import Observer
from condor_hooks.supervisor.sampler import Sampler
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.supervisor.starter import Starter
from condor_hooks.supervisor.supervision import Event, Supervision
from condor_hooks.verdict import replay
from condor_hooks.verdict.decide import Verdict
from condor_hooks.verdict.observations import SupervisorReport, Usage
from condor_hooks.verdict.rules import MEMORY_CLASSES

_CHECKPOINT_NOTE = "checkpoint "  # followed by the memory timeline so far
_PROGRESS_EVERY_S = 60.0
_PATIENCE_S = 60.0
_SHARE_OF_GRACE = 0.1  # The rest is the job's, to save its work and to send it back.
# A vacate makes a finished job run again, so after its exit the service has this long to answer.
# On a node so slow that the supervisor's own start took longer, it has a few times as long as that.
_AFTER_EXIT_S, _TIMES_OWN_START = 0.4, 4


class Run:
    """The main thread follows the job. One other thread owns chirp, and a third puts the slow
    questions to the node service and the startd."""

    def __init__(
        self, context: JobContext, settings: Settings, service: ServiceLink, job: Job
    ) -> None:
        self._context = context
        self._settings = settings
        self._service = service
        self._job = job
        self._starter = Starter(context)
        self._observer = Observer(context, settings, service, self._starter, job)
        self._courier = Courier(context, self._starter, service)
        self._sampler = Sampler(
            job,
            context.sandbox,
            settings.stall_after_s,
            self._take_timeline(),
            has_gpus=bool(context.machine.text("AssignedGPUs")),
        )
        is_guarded = job.cgroup is not None and context.can_guard(settings.observe_only)
        maker = "managed" if context.installation.is_managed else "nested"
        self._about_run: dict[str, Value] = {
            attributes.ISOLATION: job.isolation(maker),
            attributes.SUPERVISOR_ERROR: "; ".join(context.warnings) or None,
            attributes.GUARDED_RUN: context.run if is_guarded else None,
            attributes.SUPERVISED_RUN: context.run,
            attributes.AVOID_UNTIL: None,
            attributes.HOLDS_AT_EXIT: None,
            **runs.earlier_counts(context.job),
        }
        self._next_progress = 0.0
        self._news: tuple[object, ...] = ()
        self._latest = SupervisorReport(is_running=True)
        self._stopped_at: float | None = None  # if the stop signal came before the job's end
        self._usage_at_stop: Usage | None = None
        self._patience_after_exit_s = max(_AFTER_EXIT_S, _TIMES_OWN_START * time.process_time())

    def supervise(self) -> int:
        """Returns the wait status to end with."""
        # The service takes our second thread for the idle one: see service/endings/exitgate.py.
        has_idle_thread = self._context.installation.has_service and libc.start_idle_thread()
        self._sampler.start()
        self._questions, self._chirp = Background(self._on_bug), Background(self._on_bug)
        try:
            return self._see_job_through(has_idle_thread)
        except Exception:
            self._chirp.finish()  # The wrapper must have the last word in the job's ad.
            raise

    def _see_job_through(self, has_idle_thread: bool) -> int:
        introduce = partial(
            self._service.introduce,
            self._job,
            self._settings,
            self._observer.history,
            has_idle_thread,
        )
        supervision = Supervision(self._job, self._settings, self._starter)
        self._questions.do(partial(introduce, is_late=False))
        self._chirp.do(partial(self._publish_progress, supervision.report()))
        for event in supervision.follow_job():
            self._latest = report = supervision.report()
            if event is Event.STOP_REQUESTED:
                self._begin_eviction()
            elif self._stopped_at is not None:
                self._chirp.do(self._publish_eviction)
            elif event is Event.PROCESS_LOST:
                self._questions.do(partial(self._observer.ask_service, report))
                self._questions.do(partial(self._review_progress, report))
            elif not (self._questions.is_behind or self._chirp.is_behind):
                self._questions.do(partial(introduce, is_late=True))
                self._questions.do(partial(self._review_progress, report))
        if self._starter.is_gone():
            self._release_cgroup()
            return signal.SIGKILL  # Nobody is left to hear a verdict.

        ending.hand_over_core_file(self._job)
        self._sampler.finish()
        report = supervision.report()
        self._collect_final_evidence(report)
        statuses: list[int] = []
        self._chirp.finish(last=lambda: statuses.append(self._end_run(report)))
        return statuses[0]  # After a bug there is none, and the wrapper survives that.

    def _end_run(self, report: SupervisorReport) -> int:
        verdict = self._verdict(report)
        if verdict.is_checkpoint:
            self._context.leave_note(_CHECKPOINT_NOTE + verdict.findings.usage.timeline)
            self._publish_progress(SupervisorReport(is_running=True, memory=report.memory))
            return verdict.wait_status
        self._release_cgroup()
        if self._context.parallel_node == 0 and report.stop_signal is None:
            parallel.await_failing_node(self._context)
        return self.conclude(report).wait_status

    def conclude(self, report: SupervisorReport) -> Verdict:
        # A stop signal that came after the job's own end, or after its OOM, has not stopped it.
        unstopped = report._replace(stop_signal=None, stopped_after_s=None)
        is_overtaken = bool(report.stop_signal) and self._stopped_at is None
        if is_overtaken and not self._verdict(unstopped).is_checkpoint:
            report = unstopped
        if not self._courier.is_delayed:
            self._observer.forgo_retries()
        self._observer.ask_about_next_run(self._verdict(report))
        self._observer.ask_for_capabilities(self._verdict(report))
        situation = self._situation(report)
        self._save_observations(report)
        self._courier.deliver(situation, is_overtaken)
        return situation.verdict

    @property
    def was_taken_away(self) -> bool:
        return self._courier.was_stopped

    def _usage(self) -> Usage:
        """The signal that stops a job can end the trouble for which it was stopped."""
        usage, earlier = self._sampler.usage, self._usage_at_stop
        return usage._replace(conditions=earlier.conditions) if earlier else usage

    def _verdict(self, report: SupervisorReport) -> Verdict:
        return self._observer.verdict(report, self._usage())

    def _situation(self, report: SupervisorReport) -> Situation:
        """Also hands the verdict to the courier, so only the thread that owns chirp may call it."""
        self._observer.ask_other_nodes()
        job = self._context.job
        situation = Situation(self._verdict(report), self._observer.capabilities)
        more = runs.for_next_run(situation.verdict, job, self._settings.avoid_node_for_s)
        next_hold = (job.integer("NumHolds") or 0) + 1
        more[attributes.HOLD_NUMBER] = next_hold if situation.schedd_may_hold() else None
        self._courier.take(situation.verdict, {**self._about_run, **more})
        return situation

    def _review_progress(self, report: SupervisorReport) -> None:
        running, now = self._verdict(report), time.monotonic()
        if running.news == self._news and now < self._next_progress:
            return
        if running.findings.service.lost:
            self._observer.ask_service(report)  # The service signals only the first few.
        self._next_progress, self._news = now + _PROGRESS_EVERY_S, running.news
        self._chirp.do(partial(self._publish_progress, report))
        self._service.say_stall(running)

    def _publish_progress(self, report: SupervisorReport) -> None:
        if self._stopped_at is not None or self._situation(report).other_node_has_worse_verdict():
            return
        if self._context.parallel_node is not None:
            self._courier.send_start()  # More would overwrite another node's verdict.
        else:
            self._courier.send_delayed()
        if self._context.can_update_now:
            if self._context.installation.is_carried:
                self._courier.send_guard()  # The shadow may have been away at the job's start.
            self._courier.send_news()

    def _begin_eviction(self) -> None:
        """The verdict cannot wait for the job's end, since a hard kill takes the supervisor too.
        The questions are slow, so each step takes the latest report when its turn comes."""
        if self._verdict(self._latest).exit_class in MEMORY_CLASSES:
            return
        self._stopped_at, self._usage_at_stop = time.monotonic(), self._sampler.usage
        self._starter.grace_s()  # This begins to look it up.
        self._chirp.do(self._observer.ask_shadow_why_stopped)
        self._chirp.do(self._publish_eviction)
        # The service is told first, or after a hard kill it would give a verdict of its own.
        self._questions.do(self._tell_service)
        self._questions.do(self._observer.ask_startd_why_stopped)
        self._questions.do(lambda: self._observer.ask_service(self._latest))
        self._questions.do(self._tell_service)
        self._questions.do(partial(self._chirp.do, partial(self._publish_eviction, has_cause=True)))

    def _tell_service(self) -> None:
        self._service.tell_verdict(self._verdict(self._latest))

    def _publish_eviction(self, has_cause: bool = False) -> None:
        if not self._situation(self._latest).other_node_has_worse_verdict():
            self._courier.send_delayed()
            if has_cause and self._context.can_update_now:
                self._courier.send_essentials()

    def _collect_final_evidence(self, report: SupervisorReport) -> None:
        if self._context.parallel_node and self._verdict(report).exit_class in NODE_FAILURES:
            self._chirp.do(partial(parallel.announce_failure, self._context))
        if self._stopped_at is not None:
            ours = _SHARE_OF_GRACE * (self._starter.grace_s() or 100)
            until = min(self._stopped_at + ours, time.monotonic() + _PATIENCE_S)
            self._questions.finish(max(until - time.monotonic(), 1))
            self._service.deadline_s = max(until - time.monotonic(), self._patience_after_exit_s)
        else:
            if self._has_finished_by_itself(report):
                self._service.deadline_s = self._patience_after_exit_s
            self._questions.finish(self._service.deadline_s)  # One tells the service of the start.
        self._observer.ask_service(report)
        if self._stopped_at is None:
            self._observer.ask_for_stderr_tail(self._job)

    def _has_finished_by_itself(self, report: SupervisorReport) -> bool:
        """An exit can follow an OOM kill or a GPU's error, for which the service needs longer."""
        status = report.wait_status
        if status is None or not os.WIFEXITED(status):
            return False
        has_failed_on_gpu = status and self._context.machine.text("AssignedGPUs")
        return not has_failed_on_gpu and not (report.memory and report.memory.oom_kills)

    def _on_bug(self, bug: Exception) -> None:
        error = f"a part of the supervisor failed: {describe_bug(bug)}"
        self._context.warn(error)
        self._about_run[attributes.SUPERVISOR_ERROR] = error

    def _save_observations(self, report: SupervisorReport) -> None:
        context, case = self._context, self._observer.case(report, self._usage())

        def save() -> None:
            node = f"-node{context.parallel_node}" if context.parallel_node else ""
            try:
                with open(f"{folder}/{context.job_id}-{context.run}{node}.json", "x") as file:
                    file.write(replay.to_json(case))
            except OSError as error:
                context.warn(f"cannot save the observations: {files.explain(error)}")

        if folder := self._settings.observations_folder:
            Look(save)()

    def _take_timeline(self) -> str:
        note = self._context.note()
        if note:
            self._context.leave_note("")
        return note.removeprefix(_CHECKPOINT_NOTE) if note.startswith(_CHECKPOINT_NOTE) else ""

    def _release_cgroup(self) -> None:
        if self._job.cgroup:
            self._job.cgroup.release()
