"""Reads a DAG's own files: its description, its rescue file, and DAGMan's log of errors.

The bindings can submit a DAG, but have no reader for any of these.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from condor_hooks.errors import UserError
from condor_hooks.reading.jobad import printable

_LARGEST_FILE = 64 << 20
_TAIL = 1 << 20
_HEAD = 1 << 16
_NODE_COMMANDS = ("JOB", "NODE", "FINAL", "SUBDAG", "SPLICE")
_DAG_LINE = re.compile(r"^[ \t]*(?:JOB|NODE|SPLICE|SUBDAG)[ \t]+[^\s=]+[ \t]+[^\s=]", re.I | re.M)
_COMPANION = re.compile(r"\.(?:nodes\.log|dagman\.(?:log|out)|condor\.sub|rescue\d{3})$")
_FAILED_NODES = re.compile(r"^# Nodes that failed: \d+\n#\s*(.*?),?<ENDLIST>", re.M)
_DONE = re.compile(r"^DONE (\S+)", re.M)
_NODE_ERROR = re.compile(r"Node Name: (\S+)\n(?:(?!.*Node Name:).*\n){0,8}?.* Error: (.+)")


def _text(path: Path, size: int, from_end: bool = False) -> str:
    """Gives "" for a file that is missing or unreadable, as a DAG's optional files may be."""
    try:
        if not path.is_file():
            return ""
        with open(path, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size) if from_end else 0)
            return "\n".join(file.read(size).decode("utf-8-sig", "replace").splitlines())
    except OSError:
        return ""


def is_description(path: Path) -> bool:
    head = _text(path, _HEAD)
    return bool(_DAG_LINE.search(head)) and not re.search(r"^\d{3} \(|^ClusterId =", head, re.M)


def description_of(path: Path) -> Path | None:
    """DAGMan names each file that it writes after the DAG's description."""
    return Path(_COMPANION.sub("", str(path))) if _COMPANION.search(path.name) else None


@dataclass
class DagFiles:
    path: Path | None = None
    nodes: list[str] = field(default_factory=list)
    # Each edge leads from some parents to some children.
    edges: list[tuple[list[str], list[str]]] = field(default_factory=list)
    rescue: Path | None = None
    done: set[str] = field(default_factory=set)
    # These are the nodes that the rescue file lists as failed, each with DAGMan's reason.
    failed: dict[str, str] = field(default_factory=dict)
    is_locked: bool = False

    def descendants(self, nodes: Iterable[str]) -> list[str]:
        # The nodes of a splice are named "splice+node", and its edges are those of the splice.
        waiting = [name for node in nodes for name in {node, node.partition("+")[0]}]
        edges_from: dict[str, list[int]] = {}
        for number, (parents, _) in enumerate(self.edges):
            for parent in parents:
                edges_from.setdefault(parent, []).append(number)
        found: dict[str, None] = {}
        followed: set[int] = set()
        for node in waiting:
            for number in set(edges_from.get(node, ())) - followed:
                followed.add(number)
                new = [child for child in self.edges[number][1] if child not in found]
                found.update(dict.fromkeys(new))
                waiting += new
        return list(found)


def _read_description(path: Path, dag: DagFiles, seen: set[Path]) -> None:
    if path.resolve() in seen or not os.path.isfile(path):
        return
    seen.add(path.resolve())
    if path.stat().st_size > _LARGEST_FILE:
        raise UserError(
            f"{path} is larger than {_LARGEST_FILE >> 20} MB; ask about its log instead"
        )
    for line in _text(path, _LARGEST_FILE).replace("\\\n", " ").split("\n"):
        words = [printable(word) for word in line.split()]
        commands = [word.upper() for word in words]
        if len(words) < 2:
            continue
        if commands[0] in _NODE_COMMANDS and len(words) > 2 and words[1] != "=":
            dag.nodes.append(words[2] if commands[0] == "SUBDAG" else words[1])
        elif commands[0] == "PARENT" and "CHILD" in commands:
            split = commands.index("CHILD")
            dag.edges.append((words[1:split], words[split + 1 :]))
        elif commands[0] == "INCLUDE" and len(seen) < 100:
            _read_description(path.parent / words[1], dag, seen)


def read_dag_files(path: Path) -> DagFiles:
    dag = DagFiles(path, is_locked=os.path.exists(f"{path}.lock"))
    _read_description(path, dag, set())
    if rescues := sorted(glob.glob(f"{glob.escape(str(path))}.rescue[0-9][0-9][0-9]")):
        dag.rescue = Path(rescues[-1])
        text = _text(dag.rescue, _LARGEST_FILE)
        dag.done = set(_DONE.findall(text))
        # While DAGMan runs, the rescue file is that of an earlier attempt.
        if not dag.is_locked and (listed := _FAILED_NODES.search(text)):
            errors = dict(_NODE_ERROR.findall(_text(Path(f"{path}.dagman.out"), _TAIL, True)))
            names = filter(None, listed[1].split(","))
            dag.failed = {printable(name): printable(errors.get(name, "")) for name in names}
    return dag
