"""The supervisor's requests to the node service. On a node without one, each does nothing."""

from __future__ import annotations

import os
from contextlib import suppress

from condor_hooks.agreements import attributes, requests
from condor_hooks.agreements.jobcontext import JobContext
from condor_hooks.agreements.requests import ServiceError
from condor_hooks.agreements.settings import Settings
from condor_hooks.isolation.job import Job, NotIsolated
from condor_hooks.kernel.cgroups import Cgroup
from condor_hooks.verdict.decide import Verdict
from condor_hooks.verdict.history import History
from condor_hooks.verdict.observations import ServiceReport, Stall, SupervisorReport

_PLACEMENT_DEADLINE_S = 90.0  # In `managed` the service must first hear from the startd.


class ServiceLink:
    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._has_service = context.installation.has_service
        self._introduced_to = 0  # the start time of the service that knows the job
        self._has_told_of_stall = False

    def register(self, settings: Settings) -> tuple[Cgroup, int | None] | None:
        """In `managed`, returns the slot's cgroup, which we are now in, and the job's limit."""
        is_managed = self._context.installation.is_managed
        if not is_managed and not (self._has_service and settings.supervise):
            return None
        try:
            reply = requests.ask(
                "register",
                _PLACEMENT_DEADLINE_S if is_managed else requests.DEADLINE_S,
                Supervised=settings.supervise,
                ObserveOnly=settings.observe_only,
            )
        except ServiceError as error:
            if is_managed:
                raise NotIsolated(f"{error}, so there would be no memory limit") from None
            self._context.warn(str(error))
            return None
        if "Cgroup" not in reply:
            return None
        return Cgroup(reply.text("Cgroup"), reply.integer("Version") or 2), reply.integer("LimitMB")

    def introduce(
        self, job: Job, settings: Settings, history: History, has_idle_thread: bool, is_late: bool
    ) -> str:
        """Tell a service that does not yet know them the job's processes, and what it would need
        in order to publish in our place. Returns its history entry for the job's last run."""
        service = requests.service_start_time() if self._has_service else 0
        if service in (0, self._introduced_to):
            return ""
        context = self._context
        try:
            if is_late:
                requests.ask("register", Supervised=True, ObserveOnly=settings.observe_only)
            reply = requests.ask(
                "started",
                Main=job.pid,
                Init=job.init_pid,
                Tag=job.cgroup.tag if job.cgroup else None,
                LimitMB=job.cgroup.limit_mb if job.cgroup else None,
                Late=is_late,
                WantsNotices=True,
                HasIdleThread=has_idle_thread,
                CanUpdateNow=attributes.can_update_now(context.job),
                OomPolicy=settings.oom_policy,
                Job=context.job.text("GlobalJobId"),
                User=context.job.text("User"),
                Run=context.run,
                History=str(history),
                Machine=context.machine.text("Machine"),
                Memory=context.machine.integer("Memory"),
                **context.chirp.port_and_cookie,
            )
        except ServiceError:
            return ""  # The next tick tries again.
        self._introduced_to = service
        return reply.text("EarlierRun")

    def report_on(self, ours: SupervisorReport) -> ServiceReport | None:
        if not self._has_service:
            return None
        status = ours.wait_status or 0
        signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
        return requests.ask_for_report(signal, ours.memory.oom_kills if ours.memory else None)

    def say_stall(self, stall: Stall | None) -> None:
        """For the machine ad."""
        if self._introduced_to and (stall or self._has_told_of_stall):
            self._has_told_of_stall = stall is not None
            with suppress(ServiceError):
                requests.ask("stalled", On=stall.waits_on if stall else "")

    def tell_verdict(self, verdict: Verdict, is_final: bool) -> None:
        """For its log, and so that it does not give its own verdict if we now die by SIGKILL."""
        if self._has_service:
            job = self._context.job
            with suppress(ServiceError):  # Then it is not there to do that either.
                requests.ask(
                    "concluded",
                    IsFinal=is_final,
                    **requests.summary(verdict, job.text("GlobalJobId"), job.text("User")),
                )

    def ask_startd_for(self, verdict: Verdict) -> bool:
        """Returns whether the service will put the verdict's action into the slot's ad."""
        with suppress(ServiceError):
            return self._has_service and requests.ask(
                "act",
                Run=self._context.run,
                Action=verdict.action,
                Reason=verdict.reason,
                SubCode=verdict.hold_subcode,
            ).flag("Ok")
        return False
