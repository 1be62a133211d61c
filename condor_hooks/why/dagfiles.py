"""Reads a DAG's own files: its description, its rescue file, and DAGMan's log.

The bindings can submit a DAG, but have no reader for any of these.
"""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from condor_hooks.errors import UserError
from condor_hooks.reading import dagmanlog
from condor_hooks.reading.dagmanlog import DagmanLog
from condor_hooks.reading.jobad import printable
from condor_hooks.reading.limits import whole_lines

_LARGEST_DESCRIPTION = 64 << 20
_DEEPEST_FILE = 50
# A splice counts each time that it is used, so a small one is charged for being opened too.
_COST_OF_A_FILE = 1 << 10
_HEAD = 1 << 16
_NODE_COMMANDS = ("JOB", "NODE", "FINAL", "PROVISIONER", "SUBDAG", "SPLICE", "SERVICE")
_DAG_LINE = re.compile(
    r"^[ \t]*(?:(?:JOB|NODE|SPLICE|SUBDAG)[ \t]+[^\s=]+[ \t]+[^\s=]|INCLUDE[ \t]+[^\s:]+[ \t]*$)",
    re.I | re.M,
)
_COMPANION = re.compile(r"\.(?:nodes\.log|dagman\.(?:log|out)|condor\.sub|rescue\d{3})$")
_FAILED_NODES = re.compile(r"^# Nodes that failed: \d+\s*\n#\s*(.*?),?<ENDLIST>", re.M)
_DONE = re.compile(r"^DONE (\S+)", re.M)
# Edges lead into a splice and out of it through these. No node's name has a space.
_WAY_IN, _WAY_OUT = "{} in", "{} out"


def _text(path: Path, size: int) -> str:
    """Gives "" for a file that is missing or unreadable, as a DAG's optional files may be."""
    try:
        if not path.is_file():
            return ""
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(size)
    except OSError:
        return ""


def is_description(path: Path) -> bool:
    head = _text(path, _HEAD)
    is_of_jobs = re.search(r"^ *\d{3} \(|^ClusterId =|HELD_SINCE", head, re.M)
    return bool(_DAG_LINE.search(head)) and not is_of_jobs


def is_dagman_log(path: Path) -> bool:
    return bool(dagmanlog.SIGNATURE.search(_text(path, _HEAD)))


def description_of(path: Path) -> Path | None:
    """DAGMan names each file that it writes after the DAG's description."""
    return Path(_COMPANION.sub("", str(path))) if _COMPANION.search(path.name) else None


def read_dagman_log(path: Path) -> DagmanLog:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return DagmanLog()
    with open(path, encoding="utf-8-sig", errors="replace") as text:
        return DagmanLog(whole_lines(text, printable(str(path))))


@dataclass
class DagFiles:
    path: Path | None = None
    # These are the nodes that DAGMan counts, each with its submit file.
    nodes: dict[str, str] = field(default_factory=dict)
    services: set[str] = field(default_factory=set)
    # Each sub-DAG has its description, and the folder in which it runs.
    subdags: dict[str, tuple[Path, Path]] = field(default_factory=dict)
    # Each edge leads from some parents to some children.
    edges: list[tuple[list[str], list[str]]] = field(default_factory=list)
    rescue: Path | None = None
    done: set[str] = field(default_factory=set)
    # These are the nodes that DAGMan listed as failed when it ended, each with its reason.
    failed: dict[str, str] = field(default_factory=dict)
    is_locked: bool = False
    log: DagmanLog = field(default_factory=DagmanLog)

    def _reached(self, nodes: Iterable[str], edges: Sequence[Sequence[list[str]]]) -> list[str]:
        edges_from: dict[str, list[int]] = {}
        for number, (starts, _) in enumerate(edges):
            for start in starts:
                edges_from.setdefault(start, []).append(number)
        # A splice whose file is not at hand stands for its nodes, which are named "splice+node".
        waiting = [node if node in self.nodes else node.partition("+")[0] for node in nodes]
        found: dict[str, None] = {}
        followed: set[int] = set()
        for node in waiting:
            for number in edges_from.pop(node, ()):
                if number not in followed:
                    followed.add(number)
                    found.update(dict.fromkeys(edges[number][1]))
                    waiting += edges[number][1]
        return [node for node in found if node in self.nodes]

    def descendants(self, nodes: Iterable[str]) -> list[str]:
        return self._reached(nodes, self.edges)

    def ancestors(self, nodes: Iterable[str]) -> list[str]:
        return self._reached(nodes, [edge[::-1] for edge in self.edges])


class _Description:
    def __init__(self, dag: DagFiles) -> None:
        self._dag = dag
        self._room = _LARGEST_DESCRIPTION
        self._splices: set[str] = set()

    def read(self, path: Path, folder: Path, scope: str = "", depth: int = 0) -> list[str]:
        """Gives the file's nodes. `scope` is the prefix of the names in a splice."""
        text = _text(path, self._room + 1)
        self._room -= len(text) + _COST_OF_A_FILE
        if self._room < 0 or depth > _DEEPEST_FILE:
            raise UserError(
                f"with its splices, {self._dag.path} is over {_LARGEST_DESCRIPTION >> 20} MB or "
                f"{_DEEPEST_FILE} files deep; ask about a copy of its nodes.log instead"
            )
        nodes = []
        for line in text.replace("\\\n", " ").split("\n"):
            command, *words = [printable(word) for word in line.split()] or [""]
            command, capitals = command.upper(), [word.upper() for word in words]
            if command in _NODE_COMMANDS and words[1:] and not words[0].startswith("="):
                nodes += self._node(command, words[command == "SUBDAG" :], folder, scope, depth)
            elif command == "PARENT" and "CHILD" in capitals:
                names, split = [scope + word for word in words], capitals.index("CHILD")
                self._dag.edges.append((names[:split], names[split + 1 :]))
            elif command == "INCLUDE" and words:
                nodes += self.read(folder / words[0], folder, scope, depth + 1)
            elif command == "DONE" and words:
                self._dag.done.add(scope + words[0])
        return nodes

    def _node(
        self, command: str, words: list[str], folder: Path, scope: str, depth: int
    ) -> list[str]:
        dag, name, file = self._dag, scope + words[0], "".join(words[1:2])
        options = [word.upper() for word in words[2:]]
        if "DIR" in options[:-1]:
            folder /= words[options.index("DIR") + 3]
        if command == "SERVICE":
            dag.services.add(name)
            return []
        if command == "SPLICE" and os.path.isfile(folder / file):
            inside = self.read(folder / file, folder, f"{name}+", depth + 1)
            self._splices.add(name)
            dag.edges += [([_WAY_IN.format(name)], inside), (inside, [_WAY_OUT.format(name)])]
            return inside
        if command == "SUBDAG":
            dag.subdags[name] = folder / file, folder
        if "DONE" in options:
            dag.done.add(name)
        dag.nodes[name] = name if file[:1] in "{@" else file
        return [name]

    def join_splices(self) -> None:
        for parents, children in self._dag.edges:
            parents[:] = [_WAY_OUT.format(n) if n in self._splices else n for n in parents]
            children[:] = [_WAY_IN.format(n) if n in self._splices else n for n in children]


def read_dag_files(path: Path, folder: Path | None = None) -> DagFiles:
    """`folder` is the one in which DAGMan runs."""
    log = read_dagman_log(Path(f"{path}.dagman.out"))
    dag = DagFiles(path, is_locked=os.path.exists(f"{path}.lock"), log=log)
    description = _Description(dag)
    description.read(path, folder or path.parent)
    description.join_splices()
    listed: list[str] = []
    if rescues := sorted(glob.glob(f"{glob.escape(str(path))}.rescue[0-9][0-9][0-9]")):
        dag.rescue = Path(rescues[-1])
        text = _text(dag.rescue, _LARGEST_DESCRIPTION)
        dag.done.update(_DONE.findall(text))
        listed = [name for line in _FAILED_NODES.findall(text) for name in line.split(",") if name]
    # While DAGMan runs, and after it has succeeded, the rescue file is that of an earlier attempt.
    if not dag.is_locked and log.exit_status != 0:
        dag.failed = log.failed or dict.fromkeys(map(printable, listed), "")
    return dag
