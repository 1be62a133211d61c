"""The observations that do not come from the supervision loop, since they can take time."""

from __future__ import annotations

import os

from condor_hooks.agreements.jobcontext import JobContext
from condor_hooks.agreements.settings import Settings
from condor_hooks.isolation.job import Job
from condor_hooks.supervisor import poolreport, stopreport
from condor_hooks.supervisor.background import start_thread
from condor_hooks.supervisor.diskwatch import DiskWatch
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.supervisor.stallwatch import StallWatch
from condor_hooks.verdict.observations import (
    Observations,
    PoolReport,
    ServiceReport,
    Slot,
    Stall,
    StopReport,
    SupervisorReport,
)


def _slot(context: JobContext, job: Job) -> Slot:
    disk_kb = context.job.integer("RequestDisk") or context.machine.integer("Disk")
    return Slot(
        memory_mb=context.machine.integer("Memory"),
        limit_mb=job.cgroup.limit_mb if job.cgroup else None,
        disk_mb=-(-disk_kb // 1024) if disk_kb else None,
        microarch=context.machine.text("Microarch"),
    )


def _lacks_output_file(context: JobContext) -> bool:
    names = filter(None, map(str.strip, context.job.text("TransferOutput").split(",")))
    return any(not os.path.exists(os.path.join(context.sandbox, name)) for name in names)


class Observer:
    def __init__(
        self, context: JobContext, settings: Settings, service: ServiceLink, job: Job
    ) -> None:
        self._context = context
        self._service = service
        self._slot = _slot(context, job)
        self._disk = DiskWatch(context.sandbox)
        self._stalls = StallWatch(job.processes, settings.stall_after_s)
        self._stall: Stall | None = None
        self._service_report: ServiceReport | None = None
        self._stop_report: StopReport | None = None
        self._pool_report: PoolReport | None = None

    def start_watching(self) -> None:
        start_thread(self._disk.run)
        start_thread(self._stalls.run)

    def ask_service(self, report: SupervisorReport) -> None:
        self._service_report = self._service.report_on(report)

    def ask_why_stopped(self) -> None:
        self._stop_report = stopreport.look_up(self._context)

    def ask_collector(self) -> None:
        self._pool_report = poolreport.look_up(self._context)

    def observations(self, report: SupervisorReport) -> Observations:
        if self._stop_report is None and report.is_running:
            self._stall = self._stalls.stall  # The signal that stops a job can end its stall.
        return Observations(
            supervisor=report,
            service=self._service_report,
            slot=self._slot,
            full_disk=self._disk.report(),
            stall=self._stall,
            stop=self._stop_report,
            lacks_output_file=not report.is_running and _lacks_output_file(self._context),
            pool=self._pool_report,
        )
