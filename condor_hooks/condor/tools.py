"""HTCondor's own programs, for what we should not reimplement: expressions and configuration.

Each call costs a process, so the supervisor comes here only when plain values do not suffice.
"""

from __future__ import annotations

import os
import re
import subprocess

from condor_hooks.condor.ads import Ad, NotLiteral, literal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from condor_hooks.condor.ads import Value

DEADLINE_S = 30


class ToolError(Exception):
    pass


class Tools:
    def __init__(self, folder: str, config: str) -> None:
        self._folder = folder
        # Never the job's environment: it may set CONDOR_CONFIG or _CONDOR_ overrides.
        self._environment = {"CONDOR_CONFIG": config} if config else {}

    def run(
        self, tool: str, *arguments: str, fds: tuple[int, ...] = ()
    ) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [os.path.join(self._folder, tool), *arguments],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                pass_fds=fds,
                timeout=DEADLINE_S,
                check=False,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise ToolError(f"cannot run {tool}: {error}") from None

    def output(self, tool: str, *arguments: str, fds: tuple[int, ...] = ()) -> str:
        done = self.run(tool, *arguments, fds=fds)
        if done.returncode:
            raise ToolError(f"{tool} failed: {' '.join(done.stderr.split())}")
        return done.stdout

    def knob(self, name: str, subsystem: str = "TOOL") -> str:
        """A configuration value; "" if it is not set."""
        done = self.run("condor_config_val", "-subsystem", subsystem, name)
        if done.returncode and "Not defined" not in done.stderr + done.stdout:
            raise ToolError(f"condor_config_val failed: {' '.join(done.stderr.split())}")
        return "" if done.returncode else done.stdout.strip()

    def evaluate(self, name: str, my: Ad, target: Ad) -> Value:
        """The value of `my`'s attribute when matched with `target`; None if it has none."""
        names = _referenced(name, my, target)
        fds = (os.memfd_create("my"), os.memfd_create("target"))
        try:
            for fd, ad in zip(fds, (my, target)):
                os.write(fd, bracketed(ad, names).encode())
            mine, theirs = (f"/proc/self/fd/{fd}" for fd in fds)
            arguments = ("-quiet", "-my-file", mine, "-target-file", theirs, name)
            return literal(self.output("classad_eval", *arguments, fds=fds))
        except NotLiteral:
            return None
        finally:
            for fd in fds:
                os.close(fd)


def _referenced(name: str, *ads: Ad) -> set[str]:
    """Every attribute that `name` could depend on, so that no other can spoil the parse."""
    names = {name.lower()}
    waiting = list(names)
    for current in waiting:
        for ad in ads:
            words = set(re.findall(r"[a-z_]\w*", ad.expression(current).lower())) - names
            names |= words
            waiting.extend(words)
    return names


def bracketed(ad: Ad, names: set[str]) -> str:
    """Part of an ad in the bracketed format, where every backslash is an escape."""
    rows = (
        name + " = " + re.sub(r'\\(?!"(?!$))', r"\\\\", expression)
        for name, expression in ad.expressions.items()
        if name in names
    )
    return "[" + ";\n".join(rows) + "]"
