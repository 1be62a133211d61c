"""Memory sizes as people type them. As in a submit file, a bare number is MB and K is 1024."""

from __future__ import annotations

import math
import re

_SIZE = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(?:i?b?))?", re.ASCII)
_MEGABYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024 * 1024}


def parse_megabytes(text: str) -> int:
    match = _SIZE.fullmatch(" ".join(text.lower().split()))
    if not match or float(match[1]) == 0:
        raise ValueError(f"'{text}' is not a memory size; try 2G, '2 GB' or 2048 (MB)")
    return math.ceil(float(match[1]) * _MEGABYTES[match[2] or "m"])
