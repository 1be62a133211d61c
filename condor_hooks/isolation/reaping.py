"""Reaping, and the messages by which the init and the starting job report to the supervisor."""

from __future__ import annotations

import os
import resource
import signal
import struct
from enum import IntEnum, auto
from typing import NamedTuple

from condor_hooks.kernel import files, limits, procfs
from condor_hooks.verdict.observations import LastLimits

# A message is shorter than PIPE_BUF, so those of two writers never mix.
_MESSAGE = struct.Struct("=iq244s")
MESSAGE_BYTES = _MESSAGE.size
_THIS_THREAD_ONLY = 0x20000000  # __WNOTHREAD. Our other threads wait for their own tools.
_PEEK = os.WEXITED | os.WNOWAIT | os.WNOHANG | _THIS_THREAD_ONLY


class Kind(IntEnum):
    INIT = auto()  # the init's PID as the supervisor sees it
    STARTED = auto()  # the job's PID as the supervisor sees it, and as the job does
    NO_NAMESPACE = auto()  # why not
    NO_CGROUP = auto()  # why not
    NO_EXEC = auto()  # the errno
    ENDED = auto()  # the main process's wait status
    KILLED = auto()  # the peak resident size of a process that died of SIGKILL, and its name
    LIMITS = auto()  # the fields of the main process's LastLimits, with - for None


class Message(NamedTuple):
    kind: Kind
    number: int = 0
    text: str = ""

    def send(self, fd: int) -> None:
        os.write(fd, _MESSAGE.pack(self.kind, self.number, self.text.encode(errors="replace")))


def decode(data: bytes) -> list[Message]:
    return [
        Message(Kind(kind), number, text.rstrip(b"\0").decode(errors="replace"))
        for kind, number, text in _MESSAGE.iter_unpack(data)
    ]


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return False
    return True


def _limits_of(zombie: int) -> str:
    process = procfs.process(zombie)
    found = LastLimits(
        cpu_s=limits.limit(zombie, resource.RLIMIT_CPU),
        hard_cpu_s=limits.limit(zombie, resource.RLIMIT_CPU, is_hard=True),
        file_size=limits.limit(zombie, resource.RLIMIT_FSIZE),
        address_space=limits.limit(zombie, resource.RLIMIT_AS),
        stack=limits.limit(zombie, resource.RLIMIT_STACK),
        used_cpu_ms=limits.counted_cpu_ms(zombie),
        used_cpu_with_children_ms=int(process.cpu_s * 1000) if process else None,
    )
    return " ".join("-" if value is None else str(value) for value in found)


def decode_limits(text: str) -> LastLimits:
    return LastLimits(*(None if word == "-" else int(word) for word in text.split()))


def reap_one(main: int) -> list[Message] | None:
    """Reap a child and return what is worth reporting; None if no child is ready or left."""
    try:
        ready = os.waitid(os.P_ALL, 0, _PEEK)
    except ChildProcessError:
        return None
    if ready is None:
        return None
    # Without root this is the only way to an OOM victim's name. When the kernel kills the whole
    # job, every process is orphaned to us, and the victim is the largest.
    was_killed = (ready.si_code, ready.si_status) == (os.CLD_KILLED, signal.SIGKILL)
    name = files.read_or_empty(f"/proc/{ready.si_pid}/comm")[:-1] if was_killed else ""
    has_failed = ready.si_pid == main and ready.si_status != 0
    last_limits = [Message(Kind.LIMITS, text=_limits_of(main))] if has_failed else []
    _, status, usage = os.wait4(ready.si_pid, 0)
    killed = [Message(Kind.KILLED, usage.ru_maxrss, name)] if was_killed else []
    return [*killed, *last_limits, Message(Kind.ENDED, status)] if ready.si_pid == main else killed
