"""Forking without an exec."""

from __future__ import annotations

import os
from collections.abc import Callable


def fork(body: Callable[[], object]) -> int:
    """Run `body` in a child that can never return into its parent's code."""
    pid = os.fork()
    if pid == 0:
        try:
            body()
        finally:
            os._exit(0)
    return pid
