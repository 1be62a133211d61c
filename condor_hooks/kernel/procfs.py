"""Processes as /proc shows them.

Nothing here reads `cmdline` or `environ`: for a stuck process that can hang the reader. This is no
job for psutil, since the supervisor has only the standard library.
"""

from __future__ import annotations

import os
import pwd
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypeVar

from condor_hooks.kernel import files

LAST_PID = "/proc/sys/kernel/ns_last_pid"
_FIRST_FREE_PID = 300  # as the kernel has it
_PF_EXITING = 0x4  # linux/sched.h
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_MOST_DEATHS_FOLLOWED = 16  # Processes can fork and exit faster than we read about them.
_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")

Identity = tuple[int, int]  # A PID and a start time, which together are never reused.
_Field = TypeVar("_Field")


@lru_cache(maxsize=256, typed=True)
def _shared(value: _Field) -> _Field:
    """The processes of a large job agree in most fields. Sharing those halves a list of them."""
    return value


class Process(NamedTuple):
    """One reading of /proc/PID/stat, or of a thread's, whose ID is then `pid`."""

    pid: int
    name: str
    state: str
    parent: int
    group: int
    session: int
    exiting: bool
    threads: int
    started: int
    resident_pages: int
    cpu_s: float  # with that of the children that it has waited for
    blocks_sigstop: bool = False  # Only code in the kernel can do that.

    @classmethod
    def parse(cls, stat: str) -> Process:
        # The name may hold anything, brackets included, so the last bracket ends it.
        head, _, tail = stat.rpartition(")")
        pid, _, name = head.partition(" (")
        fields = tail.split()
        found = cls(
            pid=int(pid),
            name=name,
            state=fields[0],
            parent=int(fields[1]),
            group=int(fields[2]),
            session=int(fields[3]),
            exiting=bool(int(fields[6]) & _PF_EXITING),
            threads=int(fields[17]),
            started=int(fields[19]),
            resident_pages=int(fields[21]),
            cpu_s=sum(map(int, fields[11:15])) / _TICKS_A_SECOND,
            blocks_sigstop=bool(int(fields[29]) >> signal.SIGSTOP - 1 & 1),
        )
        return cls._make(map(_shared, found))

    @property
    def identity(self) -> Identity:
        return self.pid, self.started

    @property
    def age_s(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.started / _TICKS_A_SECOND

    @property
    def alive(self) -> bool:
        # A process whose first thread has ended shows as a zombie while the others run.
        return self.state not in "ZX" or self.threads > 1


def process(pid: int) -> Process | None:
    stat = files.read_or_empty(f"/proc/{pid}/stat")
    return Process.parse(stat) if stat else None


def is_alive(identity: Identity) -> bool:
    found = process(identity[0])
    return found is not None and found.identity == identity and found.alive


def all_processes() -> list[Process]:
    found = (process(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    return [one for one in found if one]


def _numbered(folder: str) -> Iterator[int]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from (int(entry.name) for entry in entries if entry.name.isdecimal())


def processes_of_user(uid: int) -> Iterator[Process]:
    for pid in _numbered("/proc"):
        with suppress(OSError):  # It has gone.
            if os.stat(f"/proc/{pid}").st_uid == uid and (found := process(pid)):
                yield found


def threads(pid: int, most: int | None = None) -> list[int]:
    return list(islice(_numbered(f"/proc/{pid}/task"), most))


def _thread_stats(pid: int) -> Iterator[Process]:
    paths = (f"/proc/{pid}/task/{thread}/stat" for thread in _numbered(f"/proc/{pid}/task"))
    return map(Process.parse, filter(None, map(files.read_or_empty, paths)))


def threads_of(processes: Iterable[Process]) -> Iterator[Process]:
    """Each is read only when it is asked for."""
    for one in processes:
        yield from _thread_stats(one.pid) if one.threads > 1 else [one]


def _listed_children(pid: int, thread_ids: list[int]) -> tuple[int, ...]:
    listed = " ".join(files.read_or_empty(f"/proc/{pid}/task/{t}/children") for t in thread_ids)
    return tuple(map(int, listed.split()))


def children(pid: int) -> list[Process]:
    if not _HAS_CHILDREN_FILES:
        return [one for one in all_processes() if one.parent == pid]
    found = map(process, _listed_children(pid, threads(pid)))
    return [child for child in found if child]


def _with_children(pid: int) -> tuple[Process | None, tuple[int, ...]]:
    # The list first: if the process is alive afterwards, the list was whole.
    below = _listed_children(pid, [pid])
    found = process(pid)
    if found and found.threads > 1:
        below = _listed_children(pid, threads(pid))
    return found, below


def _walked_threads(pid: int) -> list[int]:
    """Our own first thread starts the job and inherits its orphans. The children of our other
    threads are tools that we run, and must not be taken for the job's processes."""
    return [pid] if pid == os.getpid() else threads(pid)


def _walk(parents: list[int], found: dict[int, Process | None], most_dead: float) -> list[int]:
    """Add what is new below `parents`. Returns the parent of each one that has died."""
    parents_of_dead: list[int] = []
    began = time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_A_SECOND
    waiting = [(parent, _listed_children(parent, _walked_threads(parent))) for parent in parents]
    for parent, listed in waiting:
        read = []
        # The youngest first, or a short-lived one would always be gone before its turn.
        for pid in reversed(listed):
            if pid not in found and len(parents_of_dead) < most_dead:
                child, below = _with_children(pid)
                read.append((pid, child, below))
                if not child or child.exiting:
                    parents_of_dead.append(parent)
        for pid, child, below in reversed(read):
            found[pid] = child
            # Below a child that is newer than the walk, a fork bomb could keep ahead of us.
            if below and (not child or child.started <= began):
                waiting.append((pid, below))
    return parents_of_dead


def descendants(root: int) -> list[Process]:
    """Everything alive below `root`, parents before their children."""
    return [one for one in descendants_and_zombies(root) if one.alive]


def descendants_and_zombies(root: int, most_dead: float = float("inf")) -> list[Process]:
    """Cut short once it has met `most_dead` that have died.

    The children of a process that dies during the walk move up to a reaper whose list has been
    read. So after a death its ancestors are read again.
    """
    if not _HAS_CHILDREN_FILES:
        return _descendants_by_scan(root)
    found: dict[int, Process | None] = {}
    parents_of_dead, deaths = _walk([root], found, most_dead), 0
    while 0 < len(parents_of_dead) < most_dead and deaths < _MOST_DEATHS_FOLLOWED:
        parents = {root: None}
        for pid in parents_of_dead:
            while pid not in parents and (ancestor := found.get(pid)):
                parents[pid], pid = None, ancestor.parent
        parents_of_dead = _walk(list(parents), found, most_dead)
        deaths += len(parents_of_dead)
    return [one for one in found.values() if one]


def _first_children(pid: int, thread_ids: list[int], most: int) -> Iterator[int]:
    for thread in thread_ids:
        with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
            # A PID has at most 7 digits, and a space.
            yield from map(int, file.read(8 * most).split(None, most)[:most])


def first_descendants(root: int, most_threads: int) -> tuple[list[Process], bool]:
    """What is below `root`, parents first, and whether that is all. The walk ends once it has met
    more than `most_threads`. Unlike `descendants`, it can miss a process whose parent dies."""
    if not _HAS_CHILDREN_FILES:
        tree = _descendants_by_scan(root)
        return tree[:most_threads], sum(one.threads for one in tree) <= most_threads
    most, found = most_threads + 1, []
    pids = list(islice(_first_children(root, _walked_threads(root), most), most))
    for pid in pids:
        if one := process(pid):
            found.append(one)
            if (most_threads := most_threads - one.threads) < 0:
                break
            ids = threads(pid, one.threads) if one.threads > 1 else [pid]
            pids += islice(_first_children(pid, ids, most), most - len(pids))
    return found, most_threads >= 0 and len(pids) < most


def _descendants_by_scan(root: int) -> list[Process]:
    by_parent: dict[int, list[Process]] = {}
    for one in all_processes():
        by_parent.setdefault(one.parent, []).append(one)
    found = by_parent.pop(root, [])
    for one in found:
        found += by_parent.pop(one.pid, [])
    return found


def status(pid: int) -> dict[str, str]:
    rows = (row.partition(":") for row in files.read_or_empty(f"/proc/{pid}/status").split("\n"))
    return {name: value.strip() for name, _, value in rows if name}


def real_uid(pid: int) -> int | None:
    ids = status(pid).get("Uid", "").split()
    return int(ids[0]) if ids else None


def pid_in_namespace(pid: int) -> int:
    """The PID that a process has in its own namespace; 0 if it has gone."""
    return int(status(pid).get("NSpid", "0").split()[-1])


def is_in_pid_namespace(pid: int) -> bool:
    """In one below that of our /proc."""
    return len(status(pid).get("NSpid", "").split()) > 1


def signal_masks(pid: int) -> tuple[int, int]:
    """The signals that a process catches, and those that it ignores."""
    fields = status(pid)
    return int(fields.get("SigCgt", "0"), 16), int(fields.get("SigIgn", "0"), 16)


def program(pid: int) -> str:
    """The file name of the executable; for a script, of its interpreter."""
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")).removesuffix(" (deleted)")
    except OSError:
        return ""


def stuck_thread(pid: int) -> int | None:
    """A thread of the process that is in uninterruptible sleep."""
    return next((one.pid for one in _thread_stats(pid) if one.state == "D"), None)


def is_running(pid: int) -> bool:
    """The last thread of a killed process frees its memory while the first shows as a zombie."""
    return any(one.state == "R" for one in _thread_stats(pid))


def wait_channel(thread: int) -> str:
    """The kernel function that a thread sleeps in, or "" if that is hidden."""
    name = files.read_or_empty(f"/proc/{thread}/wchan").strip()
    return "" if name == "0" else name


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def random_pid() -> int:
    """Jobs that share a folder name files after their PIDs, so no two should count from one."""
    limit = files.read_or_empty("/proc/sys/kernel/pid_max").strip()
    choices = int(limit) - _FIRST_FREE_PID if limit.isdecimal() else 1
    return _FIRST_FREE_PID + int.from_bytes(os.urandom(4), "big") % choices


def cpu_ns(pid: int) -> int | None:
    """Of all its threads, by the clock that clock_getcpuclockid(3) names. None if it has gone."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)
    except OSError:
        return None


def wakes(thread: int) -> int:
    return int(status(thread).get("voluntary_ctxt_switches", 0))


def memory(thread: int, address: int, length: int) -> bytes:
    """Empty if it cannot be read. This can wait for a process that is stuck."""
    try:
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, address)
    except (OSError, OverflowError):
        return b""
