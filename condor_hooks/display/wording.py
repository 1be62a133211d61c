"""Counts, times and durations in words."""

from __future__ import annotations

import time


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}{plural}"


def percent(part: int, whole: int) -> str:
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.1:
        return "<0.1%"
    return f"{share:.1f}%" if 0 < share < 10 or 99 < share < 100 else f"{share:.0f}%"


def core_hours(core_seconds: float) -> str:
    hours = core_seconds / 3600
    if 0 < hours < 0.05:
        return "<0.1"
    return f"{hours:.1f}" if 0 < hours < 10 else f"{hours:,.0f}"


def duration(seconds: int) -> str:
    for size, unit, part, part_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "min"),
        (60, "min", 1, "s"),
    ):
        if seconds >= size:
            rest = seconds % size // part
            return f"{seconds // size} {unit}" + (f" {rest} {part_unit}" if rest else "")
    return f"{seconds} s"


def local_time(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def utc_stamp(moment: int) -> str:
    """Gives the form that ChirpExitHistory uses."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
