"""Threads that wait for a file system or a device, and the mount that they wait for."""

from __future__ import annotations

import os
import re

from condor_hooks.kernel import files, mounts, procfs

# Unlike other file systems, FUSE has a thread wait for its daemon in an interruptible sleep.
_FUSE_WAITS = re.compile(r"request_wait_answer|_*fuse_(simple_request|request_send|get_req)")


def blocked_threads(pid: int, states: dict[int, str] | None = None) -> list[int]:
    """`states` are those of its threads, if they are known."""
    return [
        thread
        for thread, state in (states or procfs.thread_states(pid)).items()
        if state == "D" or (state == "S" and _FUSE_WAITS.match(procfs.wait_channel(thread)))
    ]


def _string_at(thread: int, address: int) -> str:
    return os.fsdecode(procfs.memory(thread, address, 4096).partition(b"\0")[0])


def find_hung_mount(thread: int) -> str:
    """The mount of the descriptor or path that its current system call begins with.

    A path is only compared with the mount table, so no question goes to the file system. But any
    of them can wait for the process: call this in a thread.
    """
    table = mounts.mounts(thread)
    arguments = [
        int(word, 16) for word in files.read_or_empty(f"/proc/{thread}/syscall").split()[1:]
    ]
    if len(arguments) < 6:
        return ""  # in no system call, as during a page fault
    paths = (_string_at(thread, address) for address in arguments[:2])
    info = files.read_or_empty(f"/proc/{thread}/fdinfo/{arguments[0]}")
    if found := re.search(r"^mnt_id:\s*(\d+)", info, re.MULTILINE):
        return next((mount.point for mount in table if mount.id == int(found[1])), "")
    try:
        path = os.path.join(os.readlink(f"/proc/{thread}/cwd"), next(filter(None, paths)))
    except (OSError, StopIteration):
        return ""
    around = (
        mount.point for mount in table if mounts.is_within(os.path.normpath(path), mount.point)
    )
    return max(around, key=len, default="")


def transfers(thread: int) -> str:
    """Its counts of reads and writes."""
    return files.read_or_empty(f"/proc/{thread}/task/{thread}/io")
