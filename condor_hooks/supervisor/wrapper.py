"""USER_JOB_WRAPPER: decide what isolation this job gets, start it, and hand it to `Run`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NoReturn

from condor_hooks.condor import versions
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.errors import describe_bug
from condor_hooks.isolation import jobcgroup, pidnamespace
from condor_hooks.isolation.inheritance import Inheritance
from condor_hooks.isolation.job import NOT_ASKED_FOR, Job, NotIsolated, Plan, explain_exec_error
from condor_hooks.isolation.jobcgroup import JobCgroup, NoCgroup
from condor_hooks.kernel import libc, procfs
from condor_hooks.protocol import attributes, carrier, runs
from condor_hooks.protocol.installation import Installation
from condor_hooks.protocol.jobcontext import JobContext
from condor_hooks.protocol.settings import Settings, read_settings
from condor_hooks.supervisor import ending
from condor_hooks.supervisor.observer import slot_of
from condor_hooks.supervisor.run import Run
from condor_hooks.supervisor.servicelink import ServiceLink
from condor_hooks.verdict import rules
from condor_hooks.verdict.observations import SupervisorReport
from condor_hooks.verdict.words import ExitClass, OomPolicy

_CONTAINER_RUNTIMES = ("apptainer", "singularity")
_NOT_RUN_STATUS = 127 << 8


class Wrapper:
    def __init__(self, context: JobContext, arguments: list[str], inherited: Inheritance) -> None:
        self._installation = installation = context.installation
        self._arguments = arguments
        self._inherited = inherited
        self._context = context
        self._service = ServiceLink(self._context)
        self._site_wrapper = [installation.site_wrapper] if installation.site_wrapper else []
        self._settings = Settings()
        self._job: Job | None = None
        self._is_main_job = False
        self._status_file = ""

    def main(self) -> NoReturn:
        """No exception gets out: the launcher would answer it by starting the job a second time."""
        status = _NOT_RUN_STATUS
        try:
            try:
                status = self._start_and_supervise()
            except NotIsolated:
                raise
            except Exception as bug:
                status = self._survive(bug)
        except NotIsolated as why:
            self._refuse(str(why))
        finally:
            ending.exit_with(status, self._status_file)

    def _start_and_supervise(self) -> int:
        self._find_our_place()
        if self._is_main_job:
            self._settings = self._usable(read_settings(self._context))
        if not self._is_main_job or not self._settings.supervise:
            return self._execute_unsupervised()
        command = self._arguments
        if os.getpid() == 1 and os.path.basename(command[0]) == "condor_pid_ns_init":
            command = command[1:]  # We are the init.
            self._status_file = self._context.variable("_CONDOR_PID_NS_INIT_STATUS_FILENAME")
            # In case we are killed. A starter that finds no status has the job run again.
            ending.write_status(signal.SIGKILL, self._status_file)
            if self._context.machine.flag("CondorHooksAddsPidNamespace"):
                self._inherited.as_without_pid_namespace()
        command = carrier.unwrapped(command, self._context.job)  # One supervisor is enough.
        # With the job's command in our own, `pgrep -f` would find the job three times.
        libc.retitle("condor-hooks", f"condor-hooks: job {self._context.job_id}")
        self._job = job = Job(self._plan(command), self._inherited)
        self._avoid_neighbours_pids()
        job.start()
        run = Run(self._context, self._settings, self._service, job)
        self._inherited.let_go_of_files()
        return run.supervise()

    def _find_our_place(self) -> None:
        self._is_main_job = not self._starter_already_runs_job()
        self._find_site_wrapper()

    def _starter_already_runs_job(self) -> bool:
        """That is so when the starter starts sshd for condor_ssh_to_job. After a self-checkpoint
        it also lists the job's PID, but that process has gone."""
        first = self._context.variable("_CONDOR_JOB_PIDS").partition(" ")[0]
        other = procfs.process(int(first)) if first.isdecimal() else None
        return other is not None and other.pid != os.getpid() and other.parent == os.getppid()

    def _find_site_wrapper(self) -> None:
        """The machine ad says whether the site has changed its wrapper since `configure`. A job
        can forge that file, so the new value comes from the configuration itself."""
        if self._context.machine.get("CondorHooksSiteWrapper") != self._installation.site_wrapper:
            current = self._installation.tools.knob("USER_JOB_WRAPPER")
            is_us = os.path.basename(current) == os.path.basename(sys.argv[0])
            self._site_wrapper = [current] if current and not is_us else []
        if not self._site_wrapper:
            # The starter sets this only because there is a wrapper.
            self._inherited.environment.pop(b"_CONDOR_WRAPPER_ERROR_FILE", None)

    def _usable(self, settings: Settings) -> Settings:
        """An older starter holds the job after any OOM kill, whatever its OomPolicy."""
        is_overruled = self._context.has(versions.HOLDS_ON_ANY_OOM_KILL)
        if (
            settings.oom_policy is OomPolicy.HOLD
            or self._installation.is_managed
            or not is_overruled
        ):
            return settings
        note = (
            f'OomPolicy "{settings.oom_policy}" needs the managed profile on this HTCondor '
            'version; "hold" was used.'
        )
        return settings._replace(oom_policy=OomPolicy.HOLD, notes=(*settings.notes, note))

    def _plan(self, command: list[str]) -> Plan:
        history = runs.earlier_runs(self._context.job, self._context.machine)
        may_refuse = history.in_a_row(ExitClass.UNKNOWN) < rules.MAX_REQUEUES
        required = self._settings.require_isolation and may_refuse
        plan = Plan(
            self._site_wrapper + command,
            no_namespace_because=self._no_namespace_because(command[0]),
            declines_namespace=self._settings.pid_namespace is False,
            require_namespace=required,
            dies_before_supervisor=self._installation.has_service
            and not self._settings.observe_only,
        )
        try:
            return plan._replace(cgroup=self._make_cgroup())
        except NoCgroup as why:
            if self._installation.is_managed:
                raise NotIsolated(f"no cgroup: {why}") from None
            self._check_that_slot_has_limit()
            if required:
                raise NotIsolated(f"no cgroup: {why}") from None
            return plan._replace(no_cgroup_because=str(why))

    def _no_namespace_because(self, executable: str) -> str:
        if os.path.basename(executable) in _CONTAINER_RUNTIMES:
            # condor_ssh_to_job enters the namespaces of our grandchild, which must be inside the
            # container. And a setuid runtime cannot work in a user namespace.
            return "the container has its own"
        if self._settings.observe_only:
            return "observing only"
        # Our own takes a user namespace, which can alter the job's files: see pidnamespace.py.
        if not self._settings.pid_namespace:
            is_declined = self._settings.pid_namespace is False
            return "PidNamespace is false" if is_declined else NOT_ASKED_FOR
        if self._context.machine.text("AssignedGPUs") and "PidNamespace" not in self._context.job:
            return "GPU tools need the host's PIDs"
        return ""

    def _make_cgroup(self) -> JobCgroup:
        kill_together = self._settings.oom_policy is not OomPolicy.CONTINUE
        if placement := self._service.register(self._settings):
            return JobCgroup(*placement, kill_together=kill_together)
        return jobcgroup.nest(self._settings.headroom_mb, kill_together, under_starter=True)

    def _avoid_neighbours_pids(self) -> None:
        """In the starter's namespace the node service has seen to that, unless it is down."""
        if os.getpid() == 1 and self._installation.has_service:
            pidnamespace.skip_first_pids()

    def _check_that_slot_has_limit(self) -> None:
        machine = self._context.machine
        slot = jobcgroup.blocked_slot(machine.text("CondorHooksBaseCgroup"), machine.text("Name"))
        if slot:
            slot.disable_all()  # That frees the slot if the earlier job was this user's.
            raise NotIsolated("an earlier job's unkillable process blocks the slot's cgroup")

    def _execute_unsupervised(self) -> int:
        """Returns only if the command cannot be executed."""
        self._service.register(self._settings._replace(supervise=False))
        self._avoid_neighbours_pids()
        command = self._site_wrapper + self._arguments
        try:
            self._inherited.become(command)
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            number = error.errno or 0
            explanation = explain_exec_error(command[0], number)
            self._publish_no_start(SupervisorReport(exec_errno=number, exec_error=explanation))
        return _NOT_RUN_STATUS

    def _publish_no_start(self, report: SupervisorReport) -> bool:
        """Returns whether the startd has acted on it."""
        why = "not started" if report.refusal else "not supervised"
        job = Job(Plan([], no_cgroup_because=why, no_namespace_because=why), self._inherited)
        run = Run(self._context, self._settings, self._service, job)
        if self._is_main_job:
            run.conclude(report)
        return run.was_taken_away

    def _release_cgroup(self) -> None:
        if self._job and self._job.cgroup:
            self._job.cgroup.release()

    def _refuse(self, why: str) -> None:
        self._context.warn(f"not started: {why}")
        self._release_cgroup()
        if not self._publish_no_start(SupervisorReport(refusal=why)) and self._is_main_job:
            ending.make_starter_give_up(self._context.variable("_CONDOR_WRAPPER_ERROR_FILE"), why)

    def _survive(self, bug: Exception) -> int:
        """Our own failure must cost no job."""
        error = f"supervisor failed: {describe_bug(bug)}"
        self._context.warn(error)
        with suppress(ChirpError):
            self._context.chirp.set_delayed({attributes.SUPERVISOR_ERROR: error})
            self._give_up_guard()
        if self._job and self._job.pid:
            return ending.forward_signals_until_exit(self._job, slot_of(self._context, self._job))
        self._release_cgroup()
        return self._execute_unsupervised()

    def _give_up_guard(self) -> None:
        """Nobody will report an OOM now, so the schedd would take the starter's hold for a false
        one. Of a run that has said nothing, it assumes that the node guards it."""
        context = self._context
        if self._is_main_job and context.can_update_now:
            unguarded: dict[str, int | None] = {
                attributes.SUPERVISED_RUN: context.run,
                attributes.GUARDED_RUN: None,
            }
            context.chirp.set_delayed(unguarded)  # in place of what the starter has yet to send
            context.chirp.set_now(unguarded)


def main(written: Mapping[str, str]) -> NoReturn:
    if len(sys.argv) < 2:
        sys.exit("This is condor-hooks' USER_JOB_WRAPPER. HTCondor gives it the job's command.")
    inherited = Inheritance(under_starter=True)
    context = JobContext(Installation.from_launcher(written), dict(inherited.environment))
    Wrapper(context, sys.argv[1:], inherited).main()
