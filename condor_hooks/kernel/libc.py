"""The system calls that Python 3.9 does not wrap."""

from __future__ import annotations

import ctypes
import os
import sys

# linux/sched.h
CLONE_NEWNS = 0x00020000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
# linux/mount.h
MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOEXEC = 0x8
MS_BIND = 0x1000
MS_REC = 0x4000
MS_SLAVE = 0x80000
# linux/prctl.h
PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36

_SIGSET_BYTES = 128
_SIGINFO_BYTES = 128

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int, call: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), call)
    return result


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags), "unshare")


def mount(source: str, target: str, kind: str, flags: int) -> None:
    names = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*names, ctypes.c_ulong(flags), None), f"mount {target}")


def unmount(target: str) -> None:
    _checked(_libc.umount(os.fsencode(target)), f"umount {target}")


def prctl(option: int, value: int | bytes) -> None:
    argument = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    _checked(_libc.prctl(option, argument, None, None, None), "prctl")


def retitle(name: str, title: str) -> None:
    """Replace this process's name, and its command line as `ps` and `pgrep -f` see it."""
    prctl(PR_SET_NAME, name.encode())
    with open("/proc/self/stat", "rb") as stat:
        start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])
    if 0 < start < end:
        ctypes.memmove(
            start, title.encode()[: end - start - 1].ljust(end - start, b"\0"), end - start
        )


def eventfd() -> int:
    return _checked(_libc.eventfd(0, os.O_CLOEXEC | os.O_NONBLOCK), "eventfd")


def signalfd(numbers: frozenset[int]) -> int:
    mask = (ctypes.c_ubyte * _SIGSET_BYTES)()
    for number in numbers:
        _libc.sigaddset(mask, number)
    return _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK), "signalfd")


def read_signals(fd: int) -> list[tuple[int, int, int, int]]:
    """The pending signals of a signalfd: number, si_code, sender's PID, sender's user."""
    try:
        data = os.read(fd, 64 * _SIGINFO_BYTES)
    except BlockingIOError:
        return []

    def field(start: int, signed: bool = False) -> int:
        return int.from_bytes(data[start : start + 4], sys.byteorder, signed=signed)

    return [
        (field(at), field(at + 8, signed=True), field(at + 12), field(at + 16))
        for at in range(0, len(data), _SIGINFO_BYTES)
    ]
