"""What a check found, and how a list of findings becomes an exit status."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum


class Status(IntEnum):
    """The values are the exit statuses of a monitoring plugin."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


# A known fault outranks what could not be found out.
WORST_FIRST = (Status.CRITICAL, Status.WARNING, Status.UNKNOWN, Status.OK)


@dataclass(frozen=True)
class Finding:
    status: Status
    text: str
    fix: str = ""


def ok(text: str) -> Finding:
    return Finding(Status.OK, text)


def warning(cause: str, fix: str) -> Finding:
    return Finding(Status.WARNING, cause, fix)


def critical(cause: str, fix: str) -> Finding:
    return Finding(Status.CRITICAL, cause, fix)


def unknown(cause: str, fix: str) -> Finding:
    return Finding(Status.UNKNOWN, cause, fix)


def or_else(problems: Iterable[Finding], all_is_well: str) -> list[Finding]:
    return list(problems) or [ok(all_is_well)]


def worst(findings: Iterable[Finding]) -> Status:
    return min((finding.status for finding in findings), key=WORST_FIRST.index, default=Status.OK)
