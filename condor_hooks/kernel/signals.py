"""Sending signals, and dying by one."""

from __future__ import annotations

import os
import signal
from contextlib import suppress


def number_of(name: object) -> int | None:
    """A signal as a job ad gives it: a number, or a name such as "SIGUSR1"."""
    number = getattr(signal, name.upper(), None) if isinstance(name, str) else name
    return number if isinstance(number, int) else None


def in_mask(mask: int, number: int) -> bool:
    """Test a signal mask as /proc shows it."""
    return bool(mask >> (number - 1) & 1)


def send(pid: int, number: int) -> None:
    # The process may have ended, or a setuid program may have changed its user.
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def die_by(number: int) -> None:
    """End this process by a signal. Returns only in a namespace's init, which is immune."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
