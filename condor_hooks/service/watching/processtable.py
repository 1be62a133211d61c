"""Every process on the node, and what the kernel has told of its parents, signals and end.

A process is remembered for a while after it has gone. Only `ProcessTable` changes these records.
"""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from condor_hooks.kernel import files, procfs
from condor_hooks.service import startd
from condor_hooks.service.watching.kernellog import OomKill
from condor_hooks.service.watching.procevents import EXEC, EXIT, FORK, LOST, UID
from condor_hooks.service.watching.tracing import SignalSent
from condor_hooks.verdict.signalnames import SHELL_SIGNAL_BASE, is_crash
from condor_hooks.verdict.words import Origin

_REMEMBER_S = 10.0
_MOST_REMEMBERED = 40_000
_DEEPEST = 64  # A process that forks and exits for ever would otherwise keep every ancestor.
_MOST_OLDEST = 64
_MOST_VICTIMS = 10_000
_MOST_LIMITS = 16
_MOST_LOST_OF_A_KIND = 3
_RAISED_AGAIN_WITHIN_NS = 600 * 10**9
_EXITS_OF_A_SIGNAL_WITHIN_NS = 60 * 10**9
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
_HTCONDOR = ("condor_starter", "condor_procd", "condor_startd", "condor_master")
_OOM_DAEMONS = ("systemd-oomd", "earlyoom", "oomd", "nohang")


class Received(NamedTuple):
    at: int
    sender: ProcessRecord | None  # None for the kernel

    @property
    def can_explain_an_exit(self) -> bool:
        return time.monotonic_ns() - self.at < _EXITS_OF_A_SIGNAL_WITHIN_NS


@dataclass(eq=False)
class Family:
    """A starter's child, such as a supervisor, and every process that descends from it.

    Being orphaned does not take a process out of its family.
    """

    root: int
    starter: procfs.Identity
    members: set[int] = field(default_factory=set)  # the living
    # A crowded node can forget a job's main process before its supervisor has named it.
    oldest: dict[int, ProcessRecord] = field(default_factory=dict)
    has_gaps: bool = False  # We have missed events, or were not there for some.
    has_lost_evidence: bool = False  # The kernel has dropped what may be a member's fate.
    lost: list[ProcessRecord] = field(default_factory=list)  # the first few of each kind
    lost_count: int = 0
    oom_daemon: ProcessRecord | None = None  # A member has died of its signal.
    oom_victims: dict[int, OomKill] = field(default_factory=dict)
    oom_domains: set[str] = field(default_factory=set)
    lacks_oom_domain: bool = False
    stack_was_full: bool = False


class ProcessRecord:
    __slots__ = (
        "born_by", "depth", "family", "killer", "lost_to", "name", "parent", "pid", "signals",
        "starter", "threads", "uid", "unit",
    )  # fmt: skip

    def __init__(self, pid: int, parent: ProcessRecord | None, born_by: float = 0.0) -> None:
        self.pid = pid
        self.parent = parent if parent and parent.depth < _DEEPEST else None  # at its birth
        self.depth: int = self.parent.depth + 1 if self.parent else 0
        self.name: str = parent.name if parent else ""
        self.uid: int | None = parent.uid if parent else None
        self.unit: str = parent.unit if parent else ""
        self.born_by = born_by
        self.threads = {pid}  # The first thread can end before the others.
        self.family: Family | None = None
        self.starter: procfs.Identity | None = None  # its own, if it is one of our startd's
        self.signals: dict[int, Received] = {}  # by number, for a member of a family
        self.lost_to = 0  # the fault, or the signal from outside its family, that has ended it
        self.killer: ProcessRecord | None = None  # in the second case

    @property
    def alive(self) -> bool:
        return bool(self.threads)

    def ancestors(self) -> Iterator[ProcessRecord]:
        record = self.parent
        while record:
            yield record
            record = record.parent


def origin(sender: ProcessRecord | None, target: ProcessRecord) -> Origin:
    if sender is None:
        return Origin.KERNEL
    if sender.family and sender.family is target.family:
        return Origin.JOB
    # Any process can take any name, so the job's own user is believed to be neither of these.
    if sender.name in _HTCONDOR and sender.uid == 0:
        return Origin.HTCONDOR
    is_daemon = sender.name in _OOM_DAEMONS and sender.uid != target.uid
    return Origin.OOM_DAEMON if is_daemon else Origin.OUTSIDE


def received(process: ProcessRecord, number: int) -> Received | None:
    """Directly, or else by way of its supervisor, which cannot pass on a SIGKILL."""
    family = process.family
    supervisor = family.oldest.get(family.root) if family and number != signal.SIGKILL else None
    return process.signals.get(number) or (supervisor.signals.get(number) if supervisor else None)


def unit_in(cgroups: str) -> str:
    """The systemd unit that a /proc/PID/cgroup names."""
    for line in cgroups.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        units = [part for part in path.split("/") if part.endswith((".service", ".scope"))]
        if controllers in ("", "name=systemd") and units:
            return units[-1]
    return ""


def _refresh(record: ProcessRecord) -> None:
    """Note what only a living process can tell."""
    if record.alive:
        record.name = files.read_or_empty(f"/proc/{record.pid}/comm")[:-1] or record.name
        record.unit = unit_in(files.read_or_empty(f"/proc/{record.pid}/cgroup")) or record.unit


def _drop_senders(record: ProcessRecord) -> None:
    """Or a chain of processes that each signal the next would keep every record alive."""
    if not record.alive and not (record.family and record.family.oldest.get(record.pid) is record):
        record.signals.clear()


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class ProcessTable:
    def __init__(self, master: int) -> None:
        self._master = master
        self._by_id: dict[int, ProcessRecord] = {}  # A thread's ID leads to its process.
        self._gone: deque[tuple[float, int, ProcessRecord]] = deque()
        self.families: set[Family] = set()  # those that have members
        self.has_missed_events = False
        self.event_losses = 0
        self._deaths: list[tuple[ProcessRecord, int]] = []  # and statuses, for `take_deaths`

    def get(self, thread: int) -> ProcessRecord | None:
        return self._by_id.get(thread)

    def find(self, family: Family, pid: int) -> ProcessRecord | None:
        record = family.oldest.get(pid) or self._by_id.get(pid)
        return record if record and record.family is family else None

    def startds(self) -> list[ProcessRecord]:
        """The parent of each family's starter."""
        starters = filter(None, (self._by_id.get(family.starter[0]) for family in self.families))
        return [starter.parent for starter in starters if starter.parent]

    def family_of(self, child: procfs.Process, starter: procfs.Identity) -> Family:
        """Of a starter's living child."""
        record = self._by_id.get(child.pid)
        if record and record.alive and record.family and record.family.root == child.pid:
            return record.family
        family = Family(child.pid, starter, has_gaps=True)
        for process in [child, *procfs.descendants(child.pid)]:
            self._join(self._read(process, self._by_id.get(process.pid)), family)
        return family

    def rescan(self) -> None:
        """Bring the table up to date from /proc, as after events were lost."""
        earlier, self._by_id = self._by_id, {}
        for family in self.families:
            family.members.clear()
        self.families.clear()
        for _, _, record in self._gone:
            _drop_senders(record)
        self._gone.clear()
        for record in earlier.values():
            record.threads.clear()
        for process in sorted(procfs.all_processes(), key=lambda one: (one.started, one.pid)):
            record = self._read(process, earlier.get(process.pid))
            self._recognise_starter(record)
            self._join(record, record.family or self._family_at_birth(record.pid, record.parent))
        for family in self.families:
            family.has_gaps = True
        self.has_missed_events = False

    def _read(self, process: procfs.Process, known: ProcessRecord | None) -> ProcessRecord:
        is_same = known and known.pid == process.pid
        if not (known and is_same and process.started / _TICKS_A_SECOND <= known.born_by + 1):
            known = ProcessRecord(process.pid, self._by_id.get(process.parent), _uptime())
        known.name, known.uid = process.name, procfs.real_uid(process.pid)
        threads = procfs.threads(process.pid) if process.threads > 1 else [process.pid]
        known.threads = {id for id in threads if id != process.pid or process.state != "Z"}
        self._by_id.update(dict.fromkeys([process.pid, *threads], known))
        return known

    def _recognise_starter(self, record: ProcessRecord) -> None:
        daemon = record.parent
        if daemon and daemon.parent and daemon.parent.pid == self._master:
            record.starter = startd.starter_identity(record.pid, daemon.pid)

    @staticmethod
    def _family_at_birth(pid: int, parent: ProcessRecord | None) -> Family | None:
        if parent is None:
            return None
        return Family(pid, parent.starter) if parent.starter else parent.family

    def _join(self, record: ProcessRecord, family: Family | None) -> None:
        record.family = family
        if family and record.threads:
            self.families.add(family)
            family.members.add(record.pid)
            if len(family.oldest) < _MOST_OLDEST:
                family.oldest[record.pid] = record

    def take_in(self, events: Sequence[tuple[int, ...]]) -> None:
        """This runs three times for each program that any job starts, so it makes few calls."""
        now = _uptime()
        for kind, first, second, third, fourth in events:
            if kind == FORK:
                self._on_fork(second, third, fourth, now)
            elif kind == LOST:
                self.has_missed_events = True
                self.event_losses += 1
                for family in self.families:
                    family.has_gaps = family.has_lost_evidence = True
            elif (record := self._by_id.get(second)) is None:
                continue
            elif kind == EXIT:
                self._on_exit(record, first, third, now)
            elif kind == EXEC:
                self._on_exec(record, now)
            elif kind == UID:
                record.uid = third

    def _on_fork(self, parent_pid: int, thread: int, pid: int, now: float) -> None:
        if thread == pid:
            parent = self._by_id.get(parent_pid)
            record = self._by_id[pid] = ProcessRecord(pid, parent, now)
            self._join(record, self._family_at_birth(pid, parent))
        elif pid in self._by_id:
            self._by_id[thread] = self._by_id[pid]
            self._by_id[pid].threads.add(thread)

    def _on_exec(self, record: ProcessRecord, now: float) -> None:
        # Whichever thread has called exec is now the only one, and has the process's ID.
        if len(record.threads) != 1 or record.pid not in record.threads:
            self._gone.extend((now, thread, record) for thread in record.threads - {record.pid})
            record.threads = {record.pid}
        if record.family:
            record.name = ""  # The trace of its exit tells the new one.
            return
        self._recognise_starter(record)
        if record.parent and record.parent.name == "systemd":
            _refresh(record)  # A timer's whole unit may be gone by the time that we are asked.

    def _on_exit(self, record: ProcessRecord, thread: int, status: int, now: float) -> None:
        if thread != record.pid:
            self._gone.append((now, thread, record))
        if thread not in record.threads:
            return
        record.threads.remove(thread)
        if record.threads:
            return
        self._gone.append((now, record.pid, record))
        if family := record.family:
            family.members.discard(record.pid)
            if not family.members:
                self.families.discard(family)
            if status and (os.WIFSIGNALED(status) or os.WEXITSTATUS(status) > SHELL_SIGNAL_BASE):
                self._deaths.append((record, status))

    def forget_signals(self, processes: Iterable[ProcessRecord], numbers: Container[int]) -> None:
        for record in processes:
            record.signals = {n: one for n, one in record.signals.items() if n not in numbers}

    def note_last_names(self, names: Mapping[int, str]) -> None:
        for thread, name in names.items():
            if (record := self._by_id.get(thread)) and record.pid == thread:
                record.name = name

    def note_signals(self, signals: Iterable[SignalSent]) -> None:
        senders: set[ProcessRecord] = set()
        for sent in signals:
            self._note_signal(sent, senders)
        # By the time that a job asks, its senders and their parents may all have gone.
        for record in senders.union(*(sender.ancestors() for sender in senders)):
            _refresh(record)

    def _note_signal(self, sent: SignalSent, senders: set[ProcessRecord]) -> None:
        """Adds to `senders` one that a verdict may have to name."""
        target = self._by_id.get(sent.target)
        if target and target.parent and target.parent.pid == self._master:
            target.signals[sent.number] = Received(sent.at, None)  # as a startd that is shut down
        if not target or not (family := target.family):
            return
        sender = None
        if sent.sender is not None:
            sender = self._by_id.get(sent.sender) or ProcessRecord(sent.sender, None)
            if sender.pid in (family.root, os.getpid()):
                if sent.number != signal.SIGKILL and target.pid != family.root:
                    target.signals.pop(sent.number, None)  # It has survived that one.
                return  # The supervisor has passed it on, or we are clearing the job away.
        if earlier := received(target, sent.number):
            # Many programs catch a signal, tidy up, and send it to themselves.
            raised_again = sender is target and sent.at - earlier.at < _RAISED_AGAIN_WITHIN_NS
            if sent.number == signal.SIGKILL or raised_again:
                return
        is_new = not earlier or sender is not earlier.sender
        if sender and is_new and (sender.family is not family or target.pid in family.oldest):
            senders.add(sender)
        target.signals[sent.number] = Received(sent.at, sender)

    def take_deaths(self) -> list[tuple[ProcessRecord, int]]:
        """For `note_death`, once the trace of signals has been read up to this moment."""
        deaths, self._deaths = self._deaths, []
        return deaths

    def note_death(self, dead: ProcessRecord, status: int, may_lack_signals: bool) -> None:
        """Keep it if it was a fault or came from outside. A job's own signals are its business."""
        family = dead.family
        assert family
        has_exited = os.WIFEXITED(status)
        number = os.WEXITSTATUS(status) - SHELL_SIGNAL_BASE if has_exited else os.WTERMSIG(status)
        fatal = received(dead, number)
        sender = fatal.sender if fatal else None
        whence = origin(sender, dead)
        # A program such as the JVM catches SIGTERM, and then exits as if it had died of it.
        is_prompt = fatal and fatal.can_explain_an_exit
        if whence is Origin.OOM_DAEMON and (is_prompt or not has_exited):
            family.oom_daemon = family.oom_daemon or sender
        if has_exited:
            return
        if not fatal and may_lack_signals:
            family.has_lost_evidence = True
        if whence in (Origin.OUTSIDE, Origin.OOM_DAEMON):
            dead.killer = sender
        elif not (is_crash(number) and sender in (None, dead)):
            return
        dead.lost_to = number
        family.lost_count += 1
        of_its_kind = sum(bool(other.killer) == bool(dead.killer) for other in family.lost)
        if of_its_kind < _MOST_LOST_OF_A_KIND:
            family.lost.append(dead)

    def note_oom_kill(self, kill: OomKill) -> None:
        victim = self._by_id.get(kill.pid)
        if not victim or not (family := victim.family):
            return
        family.lacks_oom_domain |= kill.domain is None and not kill.follows_another
        if kill.domain is not None and len(family.oom_domains) < _MOST_LIMITS:
            family.oom_domains.add(kill.domain)
        if len(family.oom_victims) < _MOST_VICTIMS or victim.pid in family.oldest:
            family.oom_victims.setdefault(victim.pid, kill)

    def forget_the_long_gone(self) -> None:
        limit = _uptime() - _REMEMBER_S
        while self._gone and (self._gone[0][0] < limit or len(self._gone) > _MOST_REMEMBERED):
            _, thread, record = self._gone.popleft()
            if self._by_id.get(thread) is record and thread not in record.threads:
                del self._by_id[thread]
            if record.signals:
                _drop_senders(record)
