"""USER_JOB_WRAPPER: decide what this job gets, and start it.

Every job waits for what is imported here, so the rest is in run.py.
"""

from __future__ import annotations

import posix as os
import sys

from condor_hooks.condor.chirp import Chirp, read_address
from condor_hooks.kernel import files, libc, procfs
from condor_hooks.kernel.cgroups import Cgroup
from condor_hooks.kernel.signals import signal
from condor_hooks.supervisor import adminlog, ending, jobcgroup
from condor_hooks.supervisor.context import MANAGED, Context, Installation
from condor_hooks.supervisor.inheritance import Inheritance
from condor_hooks.supervisor.job import Job, NotIsolated
from condor_hooks.supervisor.settings import Settings, SettingsReader, is_supervised

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import NoReturn

    from condor_hooks.condor.ads import Value
    from condor_hooks.supervisor.run import Run

_CONTAINER_RUNTIMES = ("apptainer", "singularity")
_NOT_RUN_STATUS = 127 << 8


class Unfit(Exception):
    """Here the job would run without the memory limit that it should have."""


def _relay_chirp(port_and_cookie: Mapping[str, Value], lines: list[str]) -> None:
    from condor_hooks.supervisor import nodelink

    nodelink.relay_chirp(port_and_cookie, lines)


class Wrapper:
    def __init__(self, installation: Installation, arguments: list[str]) -> None:
        self._inherited = Inheritance(under_starter=True)
        self._context = Context(installation, self._inherited.variable)
        self._managed = installation.profile == MANAGED
        address = read_address(self._inherited.variable("_CONDOR_CHIRP_CONFIG"))
        self._chirp = Chirp(address, _relay_chirp if installation.has_service else None)
        self._error_file = self._inherited.variable("_CONDOR_WRAPPER_ERROR_FILE")
        self._arguments = arguments
        self._site_wrapper = [installation.site_wrapper] if installation.site_wrapper else []
        self._settings = Settings()
        self._job = Job(arguments, self._inherited, search_path=False)
        self._is_main_job = False
        self._status_file = ""

    def main(self) -> NoReturn:
        """No exception gets out: the launcher would answer it by starting the job a second time."""
        status = _NOT_RUN_STATUS
        try:
            status = self._start_and_supervise()
        except Unfit as why:
            status = self._refuse(str(why))
        except Exception as bug:
            status = self._survive(bug)
        finally:
            ending.act_out(status, self._status_file)

    def _start_and_supervise(self) -> int:
        self._is_main_job = not self._starter_already_runs_job()
        self._find_site_wrapper()
        if not self._is_main_job or not is_supervised(self._context):
            return self._step_aside()
        reader = SettingsReader(self._context)
        self._settings = reader.read()
        command = self._arguments
        if os.getpid() == 1 and files.basename(command[0]) == "condor_pid_ns_init":
            self._status_file = self._inherited.variable("_CONDOR_PID_NS_INIT_STATUS_FILENAME")
            command = command[1:]  # We are the init.
            # In case we are killed. A starter that finds no status has the job run again.
            ending.write_status(signal.SIGKILL, self._status_file)
        self._job.command = self._site_wrapper + command
        no_namespace_because = self._settings.no_namespace_because
        if files.basename(command[0]) in _CONTAINER_RUNTIMES:
            # condor_ssh_to_job enters the namespaces of our grandchild, which must be inside the
            # container; and a setuid runtime cannot work in a user namespace.
            no_namespace_because = "the container has its own"
        # With the job's command in our own, `pgrep -f` would find the job three times.
        libc.retitle("condor-hooks", f"condor-hooks: job {self._context.job_id}")
        self._give_cgroup(reader)
        required = self._settings.require_isolation and not self._run().was_refused_too_often()
        if required and not self._job.cgroup:
            raise Unfit(f"no cgroup: {self._job.no_cgroup_because}")
        try:
            self._job.start(no_namespace_because, required)
        except NotIsolated as why:
            raise Unfit(str(why)) from None
        self._inherited.let_go_of_files()
        return self._run().supervise("; ".join(self._context.warnings))

    def _run(self) -> Run:
        from condor_hooks.supervisor.run import Run

        return Run(self._context, self._chirp, self._job, self._settings)

    def _starter_already_runs_job(self) -> bool:
        """As when it starts sshd for condor_ssh_to_job. After a self-checkpoint it also lists
        the job's PID, but that process has gone."""
        first = self._inherited.variable("_CONDOR_JOB_PIDS").partition(" ")[0]
        other = procfs.process(int(first)) if first.isdecimal() else None
        return other is not None and other.pid != os.getpid() and other.parent == os.getppid()

    def _find_site_wrapper(self) -> None:
        """The machine ad says whether the site has changed its wrapper since `configure`. A job
        can forge that file, so the new value comes from the configuration itself."""
        installation = self._context.installation
        if self._context.machine.get("CondorHooksSiteWrapper") != installation.site_wrapper:
            current = installation.tools().knob("USER_JOB_WRAPPER")
            is_us = files.basename(current) == files.basename(sys.argv[0])
            self._site_wrapper = [current] if current and not is_us else []
        if not self._site_wrapper:
            # The starter sets this only because there is a wrapper.
            self._inherited.environment.pop(b"_CONDOR_WRAPPER_ERROR_FILE", None)

    def _give_cgroup(self, reader: SettingsReader) -> None:
        job, settings, machine = self._job, self._settings, self._context.machine
        placement = self._register(supervised=True)
        if not self._managed and settings.oom_policy != "hold":
            self._fall_back_to_hold_if_htcondor_would()
        together = settings.oom_policy != "continue"
        try:
            if placement:
                job.cgroup = jobcgroup.JobCgroup(placement[0], move_out=False)
                job.cgroup.build(placement[1], together)
            else:
                headroom = reader.site("HeadroomMB")
                slot, move_out = jobcgroup.find_delegated(under_starter=True)
                headroom_mb = int(headroom) if isinstance(headroom, (int, float)) else 0
                job.cgroup = jobcgroup.nest(slot, move_out, headroom_mb, together)
        except (jobcgroup.NoCgroup, OSError) as why:
            if job.cgroup:
                job.cgroup.release()
            job.cgroup, job.no_cgroup_because = None, str(why)
            if self._managed:
                raise Unfit(f"no cgroup: {why}") from None
            blocked = jobcgroup.blocked_slot(
                machine.text("CondorHooksBaseCgroup"), machine.text("Name")
            )
            if blocked:
                blocked.disable_all()  # which frees it if the earlier job was this user's
                raise Unfit(
                    "an earlier job's unkillable process blocks the slot's cgroup"
                ) from None

    def _fall_back_to_hold_if_htcondor_would(self) -> None:
        from condor_hooks.condor import versions

        version = versions.parse_version(self._context.machine.text("CondorVersion"))
        if versions.HOLDS_ON_ANY_OOM_KILL.applies_to(version):
            self._settings.notes.append(
                f'OomPolicy "{self._settings.oom_policy}" needs the managed profile on this '
                'HTCondor version; "hold" was used.'
            )
            self._settings.oom_policy = "hold"

    def _register(self, supervised: bool) -> tuple[Cgroup, int | None] | None:
        """In `managed`, the cgroup that the service has put us in, and the job's limit."""
        if not self._managed and not (supervised and self._context.installation.has_service):
            return None
        from condor_hooks.supervisor import nodelink

        deadline_s = nodelink.PLACEMENT_DEADLINE_S if self._managed else nodelink.DEADLINE_S
        try:
            reply = nodelink.ask(
                "register",
                deadline_s,
                Supervised=supervised,
                ObserveOnly=self._settings.observe_only,
            )
        except nodelink.NodeError as error:
            if self._managed:
                raise Unfit(f"{error}, so there would be no memory limit") from None
            self._context.warn(str(error))
            return None
        if "Cgroup" not in reply:
            return None
        return Cgroup(reply.text("Cgroup"), reply.integer("Version") or 2), reply.integer("LimitMB")

    def _step_aside(self) -> int:
        """Execute the command with nothing of ours around it."""
        self._register(supervised=False)
        self._job.command = self._site_wrapper + self._arguments
        try:
            self._inherited.become(self._job.command)
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            if self._is_main_job:
                self._job.no_namespace_because = self._job.no_cgroup_because = "not supervised"
                self._run().fail_to_start(error.errno or 0)
        return _NOT_RUN_STATUS

    def _refuse(self, why: str) -> int:
        self._context.warn(f"not started: {why}")
        if self._job.cgroup:
            self._job.cgroup.release()
        if self._is_main_job and not self._run().refuse(why):
            ending.make_starter_give_up(self._error_file, why)
        return _NOT_RUN_STATUS

    def _survive(self, bug: Exception) -> int:
        """Our own failure must cost no job."""
        error = f"supervisor failed: {adminlog.describe_bug(bug)}"
        self._context.warn(error)
        self._chirp.try_set_delayed({"ChirpSupervisorError": error})
        if self._job.pid:
            return ending.babysit(self._job)
        if self._job.cgroup:
            self._job.cgroup.release()
        try:
            return self._step_aside()
        except Unfit as why:
            return self._refuse(str(why))


def main(written: Mapping[str, str]) -> NoReturn:
    if len(sys.argv) < 2:
        sys.exit("This is condor-hooks' USER_JOB_WRAPPER. HTCondor gives it the job's command.")
    Wrapper(Installation(written), sys.argv[1:]).main()
