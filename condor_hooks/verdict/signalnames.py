"""The names and meanings of signals."""

from __future__ import annotations

import signal

SHELL_SIGNAL_BASE = 128  # A shell exits with 128+N after signal N has ended its program.

# Signals that a program brings on itself, and what each usually means.
_FAULTS = {
    "SIGILL": "an illegal instruction; the program may be built for a newer CPU",
    "SIGTRAP": "a trap instruction",
    "SIGABRT": "an abort, as after a failed assertion or an uncaught exception",
    "SIGBUS": "a bus error, as when a mapped file is cut short",
    "SIGFPE": "an arithmetic fault",
    "SIGSEGV": "an invalid memory access",
    "SIGPIPE": "a write to a closed pipe",
    "SIGALRM": "its own timer",
    "SIGXCPU": "its CPU time limit",
    "SIGXFSZ": "its file size limit",
    "SIGVTALRM": "its own timer",
    "SIGPROF": "its own timer",
    "SIGSYS": "a forbidden system call",
}


def signal_name(number: int) -> str:
    return signal.Signals(number).name if 1 <= number <= signal.SIGSYS else f"signal {number}"


def fault_meaning(number: int) -> str:
    return _FAULTS.get(signal_name(number), "")


def is_fault(number: int) -> bool:
    return signal_name(number) in _FAULTS


def is_crash(number: int) -> bool:
    """Scripts end their helpers with closed pipes and timers all the time."""
    return is_fault(number) and number not in (signal.SIGPIPE, signal.SIGALRM)
