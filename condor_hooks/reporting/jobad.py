"""A job's ad. Its owner can write anything into it, so no value's type or content is trusted."""

from __future__ import annotations

import math

from condor_hooks.condor.ads import Ad

IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING, SUSPENDED = range(1, 8)
STATUS_NAMES = {
    IDLE: "idle",
    RUNNING: "running",
    REMOVED: "removed",
    COMPLETED: "completed",
    HELD: "held",
    TRANSFERRING: "transferring output",
    SUSPENDED: "suspended",
}

_LONGEST_TEXT = 2000
_LARGEST_NUMBER = 2**53
_LATEST_TIME = 2**33


def printable(text: str) -> str:
    """Without the characters that a terminal would act on."""
    text = text[:_LONGEST_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


class JobAd(Ad):
    def __init__(self, expressions: dict[str, str]) -> None:
        """The keys are in lower case."""
        self.expressions = expressions

    def text(self, name: str) -> str:
        return printable(super().text(name))

    def integer(self, name: str) -> int | None:
        """Only one that can be a count, a size or a code."""
        value = super().integer(name)
        return value if value is not None and 0 <= value < _LARGEST_NUMBER else None

    def time(self, name: str) -> int | None:
        value = self.integer(name)
        return value if value and value < _LATEST_TIME else None

    def computed(self, name: str) -> int | None:
        """A size that may be an expression over the ad, as RequestMemory often is."""
        plain = self.integer(name)
        if plain is not None or name not in self:
            return plain
        import classad2

        ad = classad2.ClassAd()
        for key, expression in self.expressions.items():
            try:
                ad[key] = classad2.ExprTree(expression)
            except (classad2.ClassAdException, ValueError):
                pass  # A string with a backslash: the line format does not escape those.
        try:
            value = ad.eval(name)
        except (classad2.ClassAdException, KeyError, ValueError):
            return None
        # Not isinstance: booleans, `undefined` and `error` are all subclasses of int.
        is_size = type(value) in (int, float) and 0 <= value < _LARGEST_NUMBER
        return math.ceil(value) if is_size else None

    @property
    def cluster(self) -> int:
        return self.integer("ClusterId") or 0

    @property
    def proc(self) -> int:
        return self.integer("ProcId") or 0

    @property
    def id(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @property
    def status(self) -> int:
        return self.integer("JobStatus") or 0

    @property
    def is_running(self) -> bool:
        return self.status in (RUNNING, TRANSFERRING, SUSPENDED)

    @property
    def owner(self) -> str:
        return self.text("Owner") or self.text("User").partition("@")[0] or "unknown"

    @property
    def node(self) -> str:
        slot = self.text("RemoteHost") or self.text("LastRemoteHost")
        return slot.split("@", 1)[-1]

    @property
    def ended(self) -> int | None:
        """When the last run ended, as nearly as the ad tells."""
        if self.is_running:
            return None
        # A held job may be removed days later, which moves EnteredCurrentStatus.
        vacated = self.time("LastVacateTime")
        if vacated and vacated < (self.time("JobCurrentStartDate") or 0):
            vacated = None
        return self.time("CompletionDate") or vacated or self.time("EnteredCurrentStatus")
