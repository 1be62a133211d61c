"""The wrapper as a job carries it, to a node that has nothing of ours."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from condor_hooks.condor.chirp import ChirpError
from condor_hooks.condor.tools import Tools
from condor_hooks.isolation import jobcgroup
from condor_hooks.isolation.inheritance import Inheritance
from condor_hooks.isolation.jobcgroup import JobCgroup, NoCgroup
from condor_hooks.protocol import attributes, carrier
from condor_hooks.protocol.installation import Installation, Profile
from condor_hooks.protocol.jobcontext import JobContext
from condor_hooks.supervisor.wrapper import Wrapper
from condor_hooks.verdict.words import OomPolicy

_SLOTS_MEMORY = "CondorHooksSlotMemory"


class CarriedWrapper(Wrapper):
    def __init__(self, path: str, job_ad: str, command: list[str], inherited: Inheritance) -> None:
        tools = Tools(os.fsdecode(inherited.environment.get(b"_CONDOR_BIN", b"")), "")
        installation = Installation(Profile.NESTED, False, "", tools, is_carried=True)
        variables = {
            **inherited.environment,
            b"_CONDOR_JOB_AD": os.fsencode(os.path.abspath(job_ad)),
        }
        for name, file in (
            (b"_CONDOR_MACHINE_AD", ".machine.ad"),
            (b"_CONDOR_CHIRP_CONFIG", ".chirp.config"),
        ):
            if not os.path.exists(variables.get(name, b"")):  # as in a container
                variables[name] = os.fsencode(os.path.join(os.path.dirname(job_ad), file))
        context = JobContext(installation, variables)
        context.has_transferred_files = carrier.was_transferred(path)
        if _SLOTS_MEMORY in context.machine:
            context.machine.expressions["memory"] = context.machine.expression(_SLOTS_MEMORY)
        super().__init__(context, command, inherited)

    def _find_our_place(self) -> None:
        """The node's own wrapper may be above us, outside a container. Docker bypasses that."""
        context, machine = self._context, self._context.machine
        is_docker = context.job.flag("WantDocker") or os.path.exists("/.dockerenv")
        has_wrapper = "CondorHooksSupervise" in machine and not is_docker
        if has_wrapper and machine.get("CondorHooksSupervise") is not False:
            return
        try:
            context.chirp.set_delayed({attributes.SUPERVISED_RUN: context.run})
            self._is_main_job = True
            context.can_update_now &= context.chirp.allows_immediate_updates()
        except ChirpError:  # Nobody would hear the verdict, and so nothing would hold after an OOM.
            context.can_update_now = False

    def _no_namespace_because(self, executable: str) -> str:
        if self._settings.pid_namespace:
            return super()._no_namespace_because(executable)
        return "the job carries its supervisor"

    def _make_cgroup(self) -> JobCgroup:
        if self._context.job.get(carrier.ROOM) == 0:
            raise NoCgroup(f"{carrier.ROOM} is 0")
        together = self._settings.oom_policy is not OomPolicy.CONTINUE
        cgroup = jobcgroup.nest(carrier.ROOM_MB, together, True, self._context.machine.text("Name"))
        self._tell_job_its_memory(cgroup.limit_mb)
        self._announce_guard()
        return cgroup

    def _announce_guard(self) -> None:
        """From the job's first moment a node's OOM can take it, and the supervisor with it."""
        context = self._context
        if context.can_guard(self._settings.observe_only):
            with suppress(ChirpError):
                context.chirp.set_now({attributes.GUARDED_RUN: context.run})
                context.in_queue[attributes.GUARDED_RUN] = context.run

    def _tell_job_its_memory(self, limit_mb: int | None) -> None:
        """A job may size itself from the Memory in .machine.ad. After a checkpoint the next
        supervisor reads the same file, so the slot's own figure stays there under another name."""
        slot_mb = self._context.machine.integer("Memory")
        if limit_mb and slot_mb and limit_mb < slot_mb:
            figures = f"Memory = {limit_mb}\n{_SLOTS_MEMORY} = {slot_mb}\n".encode()
            with (
                suppress(OSError),
                open(self._context.variable("_CONDOR_MACHINE_AD"), "r+b") as file,
            ):
                changed = re.sub(rb"(?m)^Memory = %d\n" % slot_mb, figures, file.read())
                file.seek(0)
                file.write(changed)
