"""The system calls that Python 3.9 does not wrap."""

from __future__ import annotations

import ctypes
import os
import signal
import struct
import time
from collections.abc import Iterable
from ctypes import c_ulong
from typing import NamedTuple

from condor_hooks.kernel import files

# linux/sched.h
CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
# linux/mount.h
MS_RDONLY = 0x1
MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOEXEC = 0x8
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_REC = 0x4000
MS_SLAVE = 0x80000
# linux/prctl.h
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
PR_GET_NO_NEW_PRIVS = 39
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
# linux/ptrace.h
_PTRACE_SEIZE = 0x4206
_PTRACE_INTERRUPT = 0x4207
# linux/capability.h
CAP_SYS_ADMIN = 21
_CAPABILITY_VERSION_3 = 0x20080522

_SIGSET = struct.Struct("=Q120x")  # The kernel reads the first 64 bits of a sigset_t.
_SIGNALFD_SIGINFO = struct.Struct("=I4xiII108x")  # signalfd(2)
_SIGEVENT_BYTES = 64  # sigevent(7)

_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int | bytes | c_ulong | None, about: str = "") -> int:
    """A plain int is passed as C's `int`, and bytes as a pointer."""
    result: int = getattr(_LIBC, name)(*arguments)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), f"{name} {about}".rstrip())
    return result


def unshare(flags: int) -> None:
    _call("unshare", flags)


def mount(source: str, target: str, kind: str, flags: int) -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), c_ulong(flags), None, about=target)


def unmount(target: str) -> None:
    _call("umount", os.fsencode(target), about=target)


def prctl(option: int, value: int | bytes, detail: int = 0) -> int:
    argument = value if isinstance(value, bytes) else c_ulong(value)
    return _call("prctl", option, argument, c_ulong(detail), None, None)


def keep_only_capability(number: int) -> None:
    """One of the first 32, which then passes to the programs that this process executes."""
    # The effective, permitted and inheritable sets; then the same for the next 32.
    sets = struct.pack("=3I12x", *[1 << number] * 3)
    _call("capset", struct.pack("=I4x", _CAPABILITY_VERSION_3), sets)
    prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number)


def retitle(name: str, title: str) -> None:
    """Replace this process's name, and its command line as `ps` and `pgrep -f` see it."""
    prctl(PR_SET_NAME, name.encode())
    start, end = map(int, files.read("/proc/self/stat").rpartition(")")[2].split()[45:47])
    if 0 < start < end:
        text = title.encode()[: end - start - 1].ljust(end - start, b"\0")
        ctypes.memmove(start, text, len(text))


def start_idle_thread() -> bool:
    """A thread that only sleeps. It runs no Python, so stopping it can hold up no other thread."""
    return not _LIBC.pthread_create(ctypes.byref(c_ulong()), None, _LIBC.pause, None)


def trace_and_stop(thread: int) -> None:
    """Once stopped, the thread takes none of its process's signals but SIGKILL."""
    _call("ptrace", _PTRACE_SEIZE, thread, None, None)
    _LIBC.ptrace(_PTRACE_INTERRUPT, thread, None, None)  # This fails if it has just died.


def eventfd() -> int:
    return _call("eventfd", 0, os.O_CLOEXEC | os.O_NONBLOCK)


def signalfd(numbers: Iterable[int]) -> int:
    mask = _SIGSET.pack(sum(1 << (number - 1) for number in numbers))
    return _call("signalfd", -1, mask, os.O_CLOEXEC | os.O_NONBLOCK)


class SignalInfo(NamedTuple):
    number: int
    code: int  # Above 0 if the kernel raised the signal.
    sender_pid: int
    sender_uid: int


def read_signals(fd: int) -> list[SignalInfo]:
    """The signals that are pending on a signalfd."""
    try:
        data = os.read(fd, 64 * _SIGNALFD_SIGINFO.size)
    except BlockingIOError:
        return []
    return [SignalInfo(*fields) for fields in _SIGNALFD_SIGINFO.iter_unpack(data)]


class Watchdog:
    """Has the kernel kill this process unless it calls `feed` in time. Unlike an alarm, or a
    thread of our own, that also ends a process that has been stopped."""

    def __init__(self, seconds: int) -> None:
        self._timers = ctypes.CDLL("librt.so.1")  # Only from glibc 2.34 are they in libc.
        self._timer = ctypes.c_void_p()
        self._expiry = struct.pack("4l", 0, 0, seconds, 0)  # struct itimerspec
        event = struct.pack("Pi", 0, signal.SIGKILL).ljust(_SIGEVENT_BYTES, b"\0")
        self._timers.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer))
        self.feed()

    def feed(self) -> None:
        self._timers.timer_settime(self._timer, 0, self._expiry, None)
