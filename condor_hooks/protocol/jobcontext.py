"""What a starter gives to its wrapper: the two ads, the sandbox and a chirp port."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from condor_hooks.condor import versions
from condor_hooks.condor.ads import Ad, Value, harmless
from condor_hooks.condor.chirp import Chirp, read_address
from condor_hooks.condor.tools import ToolError
from condor_hooks.protocol import requests
from condor_hooks.protocol.installation import Installation

_NOTE_ATTRIBUTE = "user.condor_hooks"
_PARALLEL_UNIVERSE = 11
_SYSLOG_USER_WARNING = 12  # facility 1, severity 4


class JobContext:
    def __init__(self, installation: Installation, environment: Mapping[bytes, bytes]) -> None:
        self.installation = installation
        self._environment = environment
        self.starter_pid = os.getppid()
        # Under SINGULARITY_TARGET_DIR, _CONDOR_SCRATCH_DIR can be the container's path.
        self.sandbox = os.path.dirname(self.variable("_CONDOR_JOB_AD"))
        self.job = Ad.load(self.variable("_CONDOR_JOB_AD"))
        self.machine = Ad.load(self.variable("_CONDOR_MACHINE_AD"))
        self.job_id = f"{self.job.get('ClusterId')}.{self.job.get('ProcId')}"
        self.run = self.job.integer("JobCurrentStartDate") or 0
        relay = requests.relay_chirp if installation.has_service else None
        self.chirp = Chirp(read_address(self.variable("_CONDOR_CHIRP_CONFIG")), relay)
        self.warnings: list[str] = []
        self.in_queue: dict[str, Value] = {}  # what was sent there before the job's start
        self.uploads_at_eviction = self.job.text("WhenToTransferOutput") == "ON_EXIT_OR_EVICT"
        self.has_transferred_files = self.uploads_at_eviction  # A carried supervisor knows better.
        rights = "WantRemoteUpdates" if "WantRemoteUpdates" in self.job else "WantIOProxy"
        self.can_update_now = self.job.flag(rights)
        node = self.variable("_CONDOR_PROCNO")
        is_parallel = self.job.integer("JobUniverse") == _PARALLEL_UNIVERSE and node.isdecimal()
        self.parallel_node = int(node) if is_parallel else None

    def has(self, behaviour: versions.Behaviour) -> bool:
        return behaviour.applies_to(versions.parse_version(self.machine.text("CondorVersion")))

    def can_guard(self, only_observes: bool) -> bool:
        """The schedd releases the starter's memory hold of a guarded run that has no OOM verdict.
        Only an immediate update can give one before that hold."""
        return self.can_update_now and not only_observes

    def variable(self, name: str) -> str:
        return os.fsdecode(self._environment.get(name.encode(), b""))

    def warn(self, message: str) -> None:
        """Tell the administrator, once, through syslog. Our stderr is the job's."""
        if message in self.warnings:
            return
        self.warnings.append(message)
        if self.installation.is_carried:
            return  # This node's administrator has not asked for it.
        text = harmless(f"job {self.job_id}: {message}")
        line = f"<{_SYSLOG_USER_WARNING}>condor-hooks[{os.getpid()}]: {text}"
        # The syslog module would wait for ever on a syslog daemon that is stuck.
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
            log.sendto(line.encode(), socket.MSG_DONTWAIT, "/dev/log")

    def values(self, references: Sequence[str]) -> dict[str, Value]:
        """Of the machine's attributes (`MY.Name`) and the job's (`TARGET.Name`). Plain values
        cost nothing, and all expressions together cost one process."""
        found, expressions = {}, []
        for reference in references:
            ad, name = self.locate(reference)
            found[reference] = ad.get(name)
            if found[reference] is None and name in ad:
                expressions.append(reference)
        if expressions:
            try:
                values = self.installation.tools.evaluate_all(expressions, self.machine, self.job)
                found.update(zip(expressions, values))
            except ToolError as error:
                self.warn(f"cannot evaluate {', '.join(expressions)}: {error}")
        return found

    def locate(self, reference: str) -> tuple[Ad, str]:
        scope, _, name = reference.partition(".")
        return self.machine if scope == "MY" else self.job, name

    def leave_note(self, note: str) -> None:
        """For the wrapper that follows a self-checkpoint. An extended attribute of the sandbox
        is no file that the job could see or HTCondor send back."""
        with suppress(OSError):  # The readers do without: see docs/limits.md.
            os.setxattr(self.sandbox, _NOTE_ATTRIBUTE, note.encode())

    def note(self) -> str:
        try:
            return os.getxattr(self.sandbox, _NOTE_ATTRIBUTE).decode(errors="replace")
        except OSError:
            return ""
