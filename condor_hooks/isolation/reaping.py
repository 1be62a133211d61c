"""Reaping, and the messages by which the init and the starting job report to the supervisor."""

from __future__ import annotations

import os
import signal
import struct
from enum import IntEnum, auto
from typing import NamedTuple

from condor_hooks.kernel import files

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
    _, status, usage = os.wait4(ready.si_pid, 0)
    killed = [Message(Kind.KILLED, usage.ru_maxrss, name)] if was_killed else []
    return [*killed, Message(Kind.ENDED, status)] if ready.si_pid == main else killed
