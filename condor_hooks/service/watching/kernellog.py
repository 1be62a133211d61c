"""The kernel's record of its OOM kills."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

from condor_hooks.kernel import kmsg

WHOLE_NODE, SOME_NUMA_NODES = "", "numa"

# Jobs choose their process and cgroup names, so the PID is taken from where no name can reach.
_SUMMARY = re.compile(
    r"oom-kill:constraint=(?:CONSTRAINT_MEMCG,.*?,oom_memcg=(?P<cgroup>.*?),task_memcg=|"
    r"(?P<confined>CONSTRAINT_CPUSET|CONSTRAINT_MEMORY_POLICY)|\w+)"
    r".*,pid=\s*(?P<pid>\d+),uid=\s*\d+"
)
_KILLED = re.compile(
    r"(?:(?P<cause>Out of memory|Memory cgroup out of memory)[ a-z_()]*: )?"
    r"Killed process (?P<pid>\d+) \((?P<name>.*)\),? (?:UID \d+, )?total-vm:.*"
)


@dataclass(frozen=True)
class OomKill:
    pid: int
    name: str
    # The cgroup whose limit ran out, WHOLE_NODE or SOME_NUMA_NODES. None for the further victims of
    # a group kill, and when the kernel's rate limit has dropped the line that says it.
    domain: str | None
    follows_another: bool = False  # in a group kill


def _unescape(text: str) -> str:
    data = re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes([int(found[1], 16)]), text.encode())
    return data.decode(errors="replace")


class OomLogParser:
    def __init__(self) -> None:
        self._announced: tuple[int, str] | None = None
        self._is_in_group = False

    def feed(self, record: str) -> OomKill | None:
        """One record of /dev/kmsg: "priority,sequence,time,flags;message"."""
        head, _, message = record.partition("\n")[0].partition(";")
        priority = head.partition(",")[0]
        if not (priority.isascii() and priority.isdecimal()) or int(priority) > 7:
            return None  # A process wrote it, not the kernel.
        if summary := _SUMMARY.fullmatch(message):
            self._is_in_group = False
            otherwise = SOME_NUMA_NODES if summary["confined"] else WHOLE_NODE
            self._announced = int(summary["pid"]), _unescape(summary["cgroup"] or otherwise)
        elif message.endswith("memory.oom.group set"):
            self._is_in_group = True
        elif killed := _KILLED.fullmatch(message):
            pid = int(killed["pid"])
            domain = WHOLE_NODE if killed["cause"] == "Out of memory" else None
            if self._announced and self._announced[0] == pid:
                domain = self._announced[1]
            self._announced = None
            return OomKill(pid, _unescape(killed["name"]), domain, self._is_in_group)
        return None


class KernelLog:
    def __init__(self) -> None:
        self.fd = kmsg.open_log()
        os.lseek(self.fd, 0, os.SEEK_END)
        self._parser = OomLogParser()

    def read(self) -> tuple[list[OomKill], list[int]]:
        """The OOM kills, and the PIDs of the processes whose stack was full."""
        records = list(kmsg.records(self.fd))
        faults = filter(None, map(kmsg.full_stack_in, records))
        return list(filter(None, map(self._parser.feed, records))), [pid for pid, _ in faults]
