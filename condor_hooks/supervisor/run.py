"""A started job under a starter: publish, supervise, give the verdict, wait for the policy.

This module and its imports load once the job has started, and all at once, so that an upgrade
under a running job cannot mix two versions in one supervisor.
"""

from __future__ import annotations

import time

from condor_hooks.condor.ads import Value
from condor_hooks.condor.chirp import Chirp
from condor_hooks.kernel import libc
from condor_hooks.kernel.signals import signal
from condor_hooks.supervisor import ending, nodelink
from condor_hooks.supervisor.background import Background
from condor_hooks.supervisor.context import MANAGED, NESTED, Context
from condor_hooks.supervisor.job import STARTER, Job, explain_exec_error
from condor_hooks.supervisor.publisher import Publisher
from condor_hooks.supervisor.settings import Settings, SettingsReader
from condor_hooks.supervisor.starter import Starter
from condor_hooks.supervisor.supervision import Supervision
from condor_hooks.verdict import rules
from condor_hooks.verdict.evidence import Evidence
from condor_hooks.verdict.timeline import Timeline
from condor_hooks.verdict.verdict import Verdict

_CHECKPOINTED = "checkpoint "
_REPEAT_EVERY_S = 5.0
_REPORT_EVERY_S = 60.0
_STAYS_RUNNING = "In the starter's PID namespace, the job stays Running until those have died."


class Run:
    def __init__(self, context: Context, chirp: Chirp, job: Job, settings: Settings) -> None:
        self._context = context
        self._job = job
        self._settings = settings
        self._publisher = Publisher(context, chirp)
        self._starter = Starter(context, self._announce_eviction, self._on_tick)
        self._wishes = rules.Wishes(
            hold_on_oom=settings.oom_policy != "report",
            requeue_on_kill=settings.requeue_on_kill,
            act=not settings.observe_only,
        )
        self._service_that_knows_us = 0  # by its start time
        self._has_idle_thread = False
        self._was_heard = False
        self._next_report = 0.0
        self._background: Background  # once the job has been forked

    @property
    def _isolation(self) -> str:
        return self._job.isolation(
            MANAGED if self._context.installation.profile == MANAGED else NESTED
        )

    def supervise(self, set_up_error: str) -> int:
        """Returns the wait status to end with."""
        # The service takes our second thread for the idle one: see service/exitgate.py.
        self._has_idle_thread = self._context.installation.has_service and libc.start_idle_thread()
        self._background = background = Background()
        background.do(self._introduce_to_service)
        watch = Supervision(self._job, self._settings, self._starter)
        note = self._context.note()
        if watch.memory and note.startswith(_CHECKPOINTED):
            watch.memory.timeline = Timeline(note.removeprefix(_CHECKPOINTED))
        if note:
            self._context.leave_note("")
        cgroup = self._job.cgroup
        limit_mb = cgroup.limit_mb if cgroup else None
        guarded = cgroup is not None and not self._settings.observe_only
        isolation = self._isolation
        background.do(lambda: self._publisher.start(isolation, limit_mb, guarded, set_up_error))
        evidence = watch.run()
        if watch.starter_is_gone:
            if cgroup:
                cgroup.release()
            return signal.SIGKILL  # Nobody is left to hear a verdict.
        background.catch_up()
        ending.hand_over_core_file(self._job)
        if self._is_checkpoint(watch, evidence):
            self._context.leave_note(_CHECKPOINTED + evidence.timeline)
            self._report_progress(watch)
            background.catch_up()
            return self._job.status or 0
        if self._context.installation.has_service:
            nodelink.add_to_evidence(evidence)
        if self._outlives_us(evidence):
            evidence.notes += (_STAYS_RUNNING,)
        verdict = self._verdict(evidence)
        status = self._final_status(verdict)
        if cgroup:
            cgroup.release()
        self._conclude(verdict, watch)
        if self._leaves_hold_to_starter(verdict):
            ending.die_by_sigkill()
        return status

    def _outlives_us(self, evidence: Evidence) -> bool:
        """As the init of a PID namespace, we cannot finish exiting before all in it have."""
        return self._job.namespace == STARTER and bool(evidence.unkillable)

    def _leaves_hold_to_starter(self, verdict: Verdict) -> bool:
        """Where nobody has heard of an OOM, HTCondor's own check holds the job if we die by
        SIGKILL. Unless it always holds, it might instead requeue the job without end."""
        is_unheard = verdict.exit_class == rules.OUT_OF_MEMORY and not self._was_heard
        if not is_unheard or verdict.action != rules.HOLD:
            return False
        is_managed = self._context.installation.profile == MANAGED
        return not is_managed and SettingsReader(self._context).site("StarterHoldsOnOom") is True

    def refuse(self, why: str) -> bool:
        """Send the job back to the queue unstarted; false if the policy did not answer."""
        if self._publisher.history.in_a_row(rules.UNKNOWN) >= rules.MAX_REFUSALS:
            return self._conclude_unstarted(Evidence(start_error=why, refusal=why))
        return self._conclude_unstarted(Evidence(refusal=why))

    def fail_to_start(self, number: int) -> None:
        error = explain_exec_error(self._job.command[0], number)
        self._conclude_unstarted(Evidence(start_errno=number, start_error=error))

    def was_refused_too_often(self) -> bool:
        return self._publisher.history.in_a_row(rules.UNKNOWN) >= rules.MAX_REQUEUES

    def _conclude_unstarted(self, evidence: Evidence) -> bool:
        self._publisher.start(self._isolation, None, False, "")
        watch = Supervision(self._job, self._settings, self._starter)
        return self._conclude(self._verdict(evidence), watch)

    def _is_checkpoint(self, watch: Supervision, evidence: Evidence) -> bool:
        for_memory = rules.classify(evidence) in (rules.OUT_OF_MEMORY, rules.NODE_OUT_OF_MEMORY)
        if for_memory or watch.stop_signal is not None:
            return False
        return self._starter.is_checkpoint(self._job.status, watch.starter_has_signalled)

    def _verdict(self, evidence: Evidence) -> Verdict:
        evidence.request_mb = self._context.machine.integer("Memory")
        evidence.stop_proven = self._starter.is_visible
        return Verdict(evidence, self._wishes, self._publisher.history)

    def _final_status(self, verdict: Verdict) -> int:
        status = signal.SIGKILL if self._job.status is None else self._job.status
        for_memory = verdict.exit_class in (rules.OUT_OF_MEMORY, rules.NODE_OUT_OF_MEMORY)
        if self._settings.observe_only:
            return signal.SIGKILL if for_memory and verdict.evidence.oom_kills else status
        # Dying by SIGKILL with an OOM kill on the count would trip HTCondor's own memory hold.
        cgroup = self._job.cgroup
        counted = verdict.evidence.oom_kills or (cgroup and cgroup.has_kills_in_slot())
        trips_check = status == signal.SIGKILL and counted
        return ending.KILLED_EXIT_STATUS if for_memory or trips_check else status

    def _conclude(self, verdict: Verdict, watch: Supervision) -> bool:
        """Publish, and wait for the policy if it has something to do; true if it answered."""
        publisher = self._publisher
        values = publisher.verdict_values(verdict)
        publisher.log_event(verdict)  # first: once the policy has acted, the shadow is gone
        published = publisher.later(values)
        self._was_heard = published
        self._context.mark_verdict_given()
        # Only a normal exit carries the delayed values for certain.
        exits_normally = verdict.exit_class in (rules.EXITED, rules.STRAY_PROCESSES, rules.CRASHED)
        exits_normally &= not self._outlives_us(verdict.evidence)
        in_queue = False
        if not exits_normally or verdict.evidence.oom_kills or watch.starter_has_signalled:
            in_queue = publisher.now(values)
        self._tell_service_of_verdict()
        if not published:
            self._context.warn(f"{verdict.exit_class}: {verdict.reason}")
        if verdict.action == rules.NO_ACTION:
            return False
        # The service's way to the startd is faster, but would outrun the delayed values.
        hurried = (in_queue or not published) and self._hurry(verdict)
        if not published and not hurried:
            return False
        self._was_heard = True
        watch.starter_has_signalled = False
        deadline = time.monotonic() + self._settings.policy_wait_s
        repeat_at = time.monotonic() + _REPEAT_EVERY_S
        while not self._policy_has_answered(watch) and time.monotonic() < deadline:
            watch.pause(min(repeat_at, deadline) - time.monotonic())
            if time.monotonic() >= repeat_at:
                # An update made while the shadow is away is not made again.
                publisher.later(values)
                repeat_at = time.monotonic() + _REPEAT_EVERY_S
        if self._policy_has_answered(watch):
            return True
        error = f"the startd did not {verdict.action} the job in {self._settings.policy_wait_s} s"
        self._context.warn(f"{error}; has a later config file replaced PREEMPT or WANT_HOLD?")
        publisher.later({"ChirpSupervisorError": error})
        return False

    def _policy_has_answered(self, watch: Supervision) -> bool:
        if watch.stop_signal is not None or watch.starter_is_gone:
            return True
        return watch.starter_has_signalled and self._starter.checkpoint_signal_also_stops

    def _hurry(self, verdict: Verdict) -> bool:
        if not self._context.installation.has_service:
            return False
        try:
            nodelink.ask(
                "act",
                Run=self._context.run,
                Action=verdict.action,
                Reason=verdict.reason,
                SubCode=verdict.hold_subcode,
            )
        except nodelink.NodeError:
            return False  # The starter's next update will do it.
        return True

    def _introduce_to_service(self, late: bool = False) -> None:
        """`late` is for a service that has started since the job did."""
        service = nodelink.start_time() if self._context.installation.has_service else 0
        if service in (0, self._service_that_knows_us):
            return
        job = self._job
        try:
            if late:
                nodelink.ask("register", Supervised=True, ObserveOnly=self._settings.observe_only)
            reply = nodelink.ask(
                "started",
                nodelink.DEADLINE_S,
                Main=job.pid,
                Init=job.init_pid,
                Tag=job.cgroup.tag if job.cgroup else None,
                LimitMB=job.cgroup.limit_mb if job.cgroup else None,
                Late=late,
                HasIdleThread=self._has_idle_thread,
                **self._publisher.introduction(),
            )
        except nodelink.NodeError:
            return  # We try again at each tick.
        self._service_that_knows_us = service
        self._publisher.history.correct(reply.text("EarlierRun"))

    def _tell_service_of_verdict(self) -> None:
        """Or it would replace the verdict with its own, should we now die by SIGKILL."""
        try:
            if self._service_that_knows_us:
                nodelink.ask("concluded")
        except nodelink.NodeError:
            pass  # Then it is not there to do so either.

    def _announce_eviction(self, watch: Supervision) -> None:
        """Now, since a job that outstays its grace period is killed together with us."""
        evidence = watch.evidence()

        def announce() -> None:
            values = self._publisher.verdict_values(self._verdict(evidence))
            self._publisher.later(values)
            self._publisher.now(values)
            self._tell_service_of_verdict()

        self._background.do(announce)

    def _on_tick(self, watch: Supervision) -> None:
        if self._background.is_behind:
            return
        self._background.do(lambda: self._introduce_to_service(late=True))
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _REPORT_EVERY_S
            self._report_progress(watch)

    def _report_progress(self, watch: Supervision) -> None:
        news: dict[str, Value] = {}
        if watch.memory:
            timeline = watch.memory.timeline
            news = {
                "ChirpMemoryPeakMB": timeline.peak,
                "ChirpMemoryTimeline": str(timeline) or None,
            }
        self._background.do(lambda: self._publisher.repeat(news))
