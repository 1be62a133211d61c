"""The system calls that Python 3.9 does not wrap.

They go through `_ctypes` itself: importing the `ctypes` package would add a tenth to a job's start.
"""

from __future__ import annotations

import _ctypes
import posix as os
import sys

from condor_hooks.kernel import files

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
PR_GET_NO_NEW_PRIVS = 39
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
# linux/ptrace.h
_PTRACE_SEIZE = 0x4206
_PTRACE_INTERRUPT = 0x4207
# linux/capability.h
CAP_SYS_ADMIN = 21
_CAPABILITY_VERSION_3 = 0x20080522

_SIGSET_BYTES = 128
_SIGINFO_BYTES = 128


class _Int(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "i"


class _UnsignedLong(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "L"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Int


_LIBC = _ctypes.dlopen(None, os.RTLD_NOW)  # type: ignore[arg-type]


def _function(name: str) -> _Function:
    return _Function(_ctypes.dlsym(_LIBC, name))


def _call(name: str, *arguments: int | bytes | _UnsignedLong | None, about: str = "") -> int:
    """A plain int is passed as C's `int`, and bytes as a pointer."""
    result: int = _function(name)(*arguments)
    if result < 0:
        number = _ctypes.get_errno()
        raise OSError(number, os.strerror(number), f"{name} {about}".rstrip())
    return result


def unshare(flags: int) -> None:
    _call("unshare", flags)


def mount(source: str, target: str, kind: str, flags: int) -> None:
    names = map(files.encode, (source, target, kind))
    _call("mount", *names, _UnsignedLong(flags), None, about=target)


def unmount(target: str) -> None:
    _call("umount", files.encode(target), about=target)


def prctl(option: int, value: int | bytes, detail: int = 0) -> int:
    argument = value if isinstance(value, bytes) else _UnsignedLong(value)
    return _call("prctl", option, argument, _UnsignedLong(detail), None, None)


def keep_only_capability(number: int) -> None:
    """One of the first 32, which then passes to the programs that this process executes."""
    header = _CAPABILITY_VERSION_3.to_bytes(4, sys.byteorder) + bytes(4)
    # Effective, permitted and inheritable; then the same for the next 32.
    sets = (1 << number).to_bytes(4, sys.byteorder) * 3 + bytes(12)
    _call("capset", header, sets)
    prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number)


def retitle(name: str, title: str) -> None:
    """Replace this process's name, and its command line as `ps` and `pgrep -f` see it."""
    prctl(PR_SET_NAME, name.encode())
    start, end = map(int, files.read_bytes("/proc/self/stat").rpartition(b")")[2].split()[45:47])
    if 0 < start < end:
        text = title.encode()[: end - start - 1].ljust(end - start, b"\0")
        _function("memcpy")(_UnsignedLong(start), text, _UnsignedLong(len(text)))


def start_idle_thread() -> bool:
    """A thread that only sleeps. It runs no Python, so stopping it can hold up no other thread."""
    pause, thread = _UnsignedLong(_ctypes.dlsym(_LIBC, "pause")), _UnsignedLong(0)
    return not _function("pthread_create")(_ctypes.byref(thread), None, pause, None)


def trace_and_stop(thread: int) -> None:
    """Once stopped, the thread takes none of its process's signals but SIGKILL."""
    _call("ptrace", _PTRACE_SEIZE, thread, None, None)
    _function("ptrace")(_PTRACE_INTERRUPT, thread, None, None)  # fails if it has just died


def eventfd() -> int:
    return _call("eventfd", 0, os.O_CLOEXEC | os.O_NONBLOCK)


def signalfd(numbers: frozenset[int]) -> int:
    # The kernel reads the first 64 bits of a sigset_t.
    mask = sum(1 << (number - 1) for number in numbers).to_bytes(8, sys.byteorder)
    return _call("signalfd", -1, mask.ljust(_SIGSET_BYTES, b"\0"), os.O_CLOEXEC | os.O_NONBLOCK)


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
