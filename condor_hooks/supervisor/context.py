"""Where a wrapper or a hook finds itself: the installation, the job and the slot."""

from __future__ import annotations

import posix as os

from condor_hooks.condor.ads import Ad
from condor_hooks.supervisor import adminlog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from condor_hooks.condor.ads import Value
    from condor_hooks.condor.tools import Tools

NESTED, MANAGED, UNPRIVILEGED = "nested", "managed", "unprivileged"
_VERDICT_GIVEN = "verdict"
_NOTE_ATTRIBUTE = "user.condor_hooks"


class Installation:
    """What `configure` wrote into the launcher. Unlike the sandbox, no job can change it."""

    def __init__(self, written: Mapping[str, str]) -> None:
        self.profile = written["profile"]
        self.has_service = bool(written["service"])
        self.site_wrapper = written["site_wrapper"]
        self._condor_bin = written["condor_bin"]
        self._condor_config = written["condor_config"]

    def tools(self) -> Tools:
        from condor_hooks.condor.tools import Tools

        return Tools(self._condor_bin, self._condor_config)


class Context:
    def __init__(self, installation: Installation, variable: Callable[[str], str]) -> None:
        self.installation = installation
        self.variable = variable
        self.starter_pid = os.getppid()
        self.job = Ad.load(variable("_CONDOR_JOB_AD"))
        self.machine = Ad.load(variable("_CONDOR_MACHINE_AD"))
        self.job_id = f"{self.job.get('ClusterId')}.{self.job.get('ProcId')}"
        self.run = self.job.integer("JobCurrentStartDate") or 0
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        adminlog.warn(self.job_id, message)

    def evaluate(self, name: str, my: Ad, target: Ad) -> Value:
        from condor_hooks.condor.tools import ToolError

        try:
            return self.installation.tools().evaluate(name, my, target)
        except ToolError as error:
            self.warn(f"cannot evaluate {name}: {error}")
            return None

    def mark_verdict_given(self) -> None:
        self.leave_note(_VERDICT_GIVEN)

    def verdict_was_given(self) -> bool:
        return self.note() == _VERDICT_GIVEN

    def leave_note(self, note: str) -> None:
        """For the wrapper that follows a self-checkpoint, and for hooks/exit.py. An extended
        attribute of the sandbox is no file that the job could see or HTCondor send back."""
        try:
            os.setxattr(self.variable("_CONDOR_SCRATCH_DIR"), _NOTE_ATTRIBUTE, note.encode())
        except OSError:
            pass  # Readers do without: see docs/limits.md.

    def note(self) -> str:
        try:
            stored = os.getxattr(self.variable("_CONDOR_SCRATCH_DIR"), _NOTE_ATTRIBUTE)
        except OSError:
            return ""
        return stored.decode(errors="replace")
