"""The mount table."""

from __future__ import annotations

from typing import NamedTuple

from condor_hooks.kernel import files

_ESCAPES = (("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\"))


def _unescape(path: str) -> str:
    for escape, character in _ESCAPES:
        path = path.replace(escape, character)
    return path


class Mount(NamedTuple):
    id: int
    root: str
    point: str
    kind: str
    options: list[str]


def parse(line: str) -> Mount:
    """One line of /proc/PID/mountinfo; see proc(5)."""
    before, _, after = line.partition(" - ")
    head, tail = before.split(" "), after.split(" ")
    return Mount(int(head[0]), _unescape(head[3]), _unescape(head[4]), tail[0], tail[-1].split(","))


def mounts(pid: int | str = "self", containing: str = "") -> list[Mount]:
    lines = files.read_or_empty(f"/proc/{pid}/mountinfo").split("\n")
    return [parse(line) for line in lines if line and containing in line]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
