"""A moment in the past, as people type it."""

from __future__ import annotations

import re
from datetime import datetime

from condor_hooks.errors import UserError

_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+)(?: ago)?", re.ASCII)
# A bare "m" could be minutes or months.
_UNITS = {
    60: ("min", "mins", "minute", "minutes"),
    3600: ("h", "hr", "hrs", "hour", "hours"),
    86400: ("d", "day", "days"),
    604800: ("w", "week", "weeks"),
}


def parse_since(typed: str, now: float) -> int:
    text = " ".join(typed.split())
    if age := _AGE.fullmatch(text.lower()):
        for seconds, names in _UNITS.items():
            if age[2] in names:
                return max(1, int(now - float(age[1]) * seconds))
    try:
        return max(1, int(datetime.fromisoformat(text.upper().replace("Z", "+00:00")).timestamp()))
    except (ValueError, OverflowError):
        raise UserError(
            f"'{typed}' is neither an age nor a date; try 30min, 24h, 7d, 2w or 2026-01-31"
        ) from None
