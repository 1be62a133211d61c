"""What sleeping processes wait for, from the system call that each thread is in.

Nothing here stops or traces a process. But any look can wait for one that is stuck, so call this
in a thread. The words name programs and peers, and never a file: a job's ad is public.
"""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from condor_hooks.kernel import files, procfs, sockets
from condor_hooks.kernel.procfs import Process

# For each kind of wait, its system calls on x86_64 and on aarch64.
_CALLS = {
    "read": ((0, 19, 45, 47, 275, 299), (63, 65, 207, 212, 76, 243)),
    "write": ((1, 20, 40, 42, 44, 46), (64, 66, 71, 203, 206, 211)),
    "accept": ((43, 288), (202, 242)),
    "poll": ((7, 271), (73,)),
    "select": ((23, 270), (72,)),
    "epoll": ((232, 281, 441), (22, 441)),
    "file lock": ((72, 73), (25, 32)),
    "a named pipe": ((2, 257), (56,)),
    "its child": ((61, 247), (260, 95)),
    "a lock": ((65, 202, 220), (98, 192, 193)),
    "a signal": ((34, 128, 130), (133, 137)),
    "a timer": ((35, 219, 230), (101, 115, 128)),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine)
_KINDS = {n: kind for kind, calls in _CALLS.items() if _COLUMN is not None for n in calls[_COLUMN]}
# Of a process's threads, the one that is named is the first to have one of these.
_MOST_TELLING = ("a locked", "a reply", "room to", "data from", "its input", "its child", "a lock")
_GPUS = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/accel")
_MOST_THREADS, _MOST_DESCRIPTORS, _MOST_SHOWN = 64, 1024, 6


class Waits(NamedTuple):
    words: str  # as in "fit: a reply from 192.0.2.9:1094; run.sh: its child"
    progress: int | None  # It changes when data moves. None if they may be working unseen.


def _descriptors(pid: int) -> dict[int, str]:
    found = {}
    with suppress(OSError):  # It has gone, or has made itself unreadable.
        for name in os.listdir(f"/proc/{pid}/fd")[:_MOST_DESCRIPTORS]:
            with suppress(FileNotFoundError):
                found[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}")
    return found


def _watched(thread: int, kind: str, first: int, second: int) -> list[int]:
    """The descriptors that a system call with these arguments waits on."""
    if kind == "epoll":
        info = files.read_or_empty(f"/proc/{thread}/fdinfo/{first}")
        return [int(fd) for fd in re.findall(r"^tfd: +(\d+)", info, re.MULTILINE)]
    if kind == "poll":
        entries = procfs.memory(thread, first, 8 * min(second, _MOST_DESCRIPTORS))
        return [fd for (fd,) in struct.iter_unpack("=i4x", entries[: len(entries) // 8 * 8])]
    if kind == "select":
        count = min(first, _MOST_DESCRIPTORS)
        to_read = int.from_bytes(procfs.memory(thread, second, -(-count // 8)), "little")
        return [fd for fd in range(count) if to_read >> fd & 1]
    return [first]


def _rank(wait: str) -> int:
    return next((n for n, start in enumerate(_MOST_TELLING) if wait.startswith(start)), 99)


class Look:
    """One look at all of a job's processes."""

    def __init__(self, processes: list[Process], known_peers: dict[int, str]) -> None:
        """`known_peers` is kept from look to look, and has "?" for a socket that is not TCP."""
        self._processes = processes
        self._peers = known_peers
        self._open = {one.pid: _descriptors(one.pid) for one in processes}
        self._uncounted_wakes = 0

    @cached_property
    def _sockets(self) -> set[int]:
        targets = (target for fds in self._open.values() for target in fds.values())
        inodes = {int(target[8:-1]) for target in targets if target.startswith("socket:[")}
        found = self._peers.copy() if inodes <= set(self._peers) else sockets.peers()
        self._peers.clear()
        self._peers.update({inode: found.get(inode, "?") for inode in inodes})
        return inodes

    @cached_property
    def _bytes_moved(self) -> dict[int, int]:
        connected = [inode for inode in self._sockets if self._peers[inode] not in ("", "?")]
        counts = sockets.bytes_moved() if connected else {}
        return {inode: counts[inode] for inode in connected if inode in counts}

    def _lock_holder(self, waiter: Process) -> str:
        """The lock's own PID is its taker's, and flock(1) leaves once it has taken one."""
        rows = [
            line.replace("->", "").split()
            for line in files.read_or_empty("/proc/locks").splitlines()
        ]
        waits = (row for n, row in enumerate(rows) if n and row[0] == rows[n - 1][0])
        number, *_, file = next((row[:6] for row in waits if row[4] == str(waiter.pid)), ["", ""])
        for one in self._processes if file else ():
            infos = (
                files.read_or_empty(f"/proc/{one.pid}/fdinfo/{fd}") for fd in self._open[one.pid]
            )
            if any(f" {file} " in info for info in infos):
                return "it holds itself" if one is waiter else f"{one.name} holds"
        taker = next((procfs.process(int(row[4])) for row in rows if row[0] == number), None)
        return f"{taker.name} holds, outside the job" if taker else "another process holds"

    def _other_end(self, process: Process, fd: int, is_writing: bool) -> str:
        pipe = self._open[process.pid][fd]
        # The youngest first, since a shell may still have the pipes of its children.
        for one in [*(one for one in self._processes[::-1] if one is not process), process]:
            for other, target in self._open[one.pid].items():
                with suppress(OSError):  # The link's mode says which end it is.
                    writes = (
                        target == pipe and os.lstat(f"/proc/{one.pid}/fd/{other}").st_mode & 0o200
                    )
                    if target == pipe and bool(writes) != is_writing:
                        return "itself" if one is process else one.name
        return ""

    def _on_descriptor(self, process: Process, thread: int, fd: int, kind: str) -> str:
        target, is_writing = self._open[process.pid].get(fd, ""), kind == "write"
        if target.startswith("socket:[") and (inode := int(target[8:-1])) in self._sockets:
            peer = self._peers[inode]
            if (
                peer
                and inode not in self._bytes_moved
                and (peer != "?" or kind in ("read", "write"))
            ):
                self._uncounted_wakes += procfs.wakes(thread)
            if kind == "accept" or not peer:
                return "a connection"
            peer = "a local or UDP socket" if peer == "?" else peer
            return f"room to send to {peer}" if is_writing else f"a reply from {peer}"
        if target.startswith(("pipe:", "/")) and not target.startswith("/dev/"):
            other = self._other_end(process, fd, is_writing)
            if other or fd:
                other = other or "a process outside the job"
                return f"room to write to {other}" if is_writing else f"data from {other}"
        return "its input" if fd == 0 else ""

    def _of_thread(self, process: Process, thread: int) -> Iterator[str]:
        call = files.read_or_empty(f"/proc/{process.pid}/task/{thread}/syscall").split()
        kind = _KINDS.get(int(call[0]), "") if len(call) > 3 else ""
        if kind == "file lock":
            yield f"a locked file that {self._lock_holder(process)}"
        elif kind in ("read", "write", "accept", "poll", "select", "epoll"):
            watched = _watched(thread, kind, int(call[1], 16), int(call[2], 16))
            yield from (self._on_descriptor(process, thread, fd, kind) for fd in watched)
            yield "an event" if watched else "a timer"
        else:
            yield kind

    def _of_process(self, process: Process) -> str:
        threads = procfs.threads(process.pid)[:_MOST_THREADS]
        waits = [wait for thread in threads for wait in self._of_thread(process, thread) if wait]
        return f"{process.name}: {min(waits, key=_rank, default='something in the kernel')}"

    def waits(self) -> Waits:
        told = list(dict.fromkeys(map(self._of_process, self._processes[::-1])))
        told.sort(key=lambda one: one.endswith(": its child"))
        more = [f"and {len(told) - _MOST_SHOWN} more"] * (len(told) > _MOST_SHOWN)
        words = "; ".join(told[:_MOST_SHOWN] + more)
        transfers = tuple(files.read_or_empty(f"/proc/{one.pid}/io") for one in self._processes)
        targets = (target for fds in self._open.values() for target in fds.values())
        is_suspended = any(one.state in "Tt" for one in self._processes)
        if is_suspended or not all(transfers) or any(one.startswith(_GPUS) for one in targets):
            return Waits(words, None)
        moved = sum(self._bytes_moved.values()), self._uncounted_wakes
        return Waits(words, hash((transfers, moved)))
