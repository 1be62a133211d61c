"""The kernel's log. Most nodes let only root read it."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator

_SEGFAULT = r"[0-7],\d+,(\d+),[^;]*;.{0,60}?\[(\d+)\]: segfault at (\w+) ip \w+ sp (\w+) "
_LARGEST_FRAME = 1 << 16
_LATELY_S = 60


def open_log() -> int:
    return os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)


def records(fd: int) -> Iterator[str]:
    """Those that are waiting, each as "priority,sequence,microseconds,flags;message"."""
    while True:
        try:
            record = os.read(fd, 8192)
        except BlockingIOError:
            return
        except BrokenPipeError:
            continue  # Records were overwritten; the next read gives the oldest that is left.
        if not record:
            return
        yield record.decode(errors="replace")


def whole_log() -> list[str]:
    with open(open_log(), "rb", buffering=0) as log:
        return list(records(log.fileno()))


def full_stack_in(record: str) -> tuple[int, float] | None:
    """The PID and the time of a segfault right beside the stack pointer. Only x86 logs those."""
    found = re.match(_SEGFAULT, record) if "segfault" in record else None
    if found and abs(int(found[3], 16) - int(found[4], 16)) <= _LARGEST_FRAME:
        return int(found[2]), int(found[1]) / 1e6
    return None


def stack_was_full(pid: int) -> bool:
    """Of a process that has just died of SIGSEGV. False if the log is closed to us."""
    try:
        faults = filter(None, map(full_stack_in, whole_log()))
    except OSError:
        return False
    return any(who == pid and at > time.monotonic() - _LATELY_S for who, at in faults)
