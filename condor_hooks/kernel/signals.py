"""Signal numbers and calls, without the `enum` import that the `signal` module brings."""

from __future__ import annotations

import posix as os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

__all__ = ["die_by", "in_mask", "number_of", "send", "signal"]


def number_of(name: object) -> int | None:
    """A signal as a job ad gives it: a number, or a name such as "SIGUSR1"."""
    number = getattr(signal, name.upper(), None) if isinstance(name, str) else name
    return number if isinstance(number, int) else None


def in_mask(mask: int, number: int) -> bool:
    """Test a signal mask as /proc shows it."""
    return bool(mask >> (number - 1) & 1)


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        pass  # It has ended, or a setuid program has changed its user.


def die_by(number: int) -> None:
    """End this process by a signal. Returns only in a namespace's init, which is immune."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
