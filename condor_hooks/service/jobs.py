"""The jobs that the service looks after, kept on disk so that a restart picks them up again."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from condor_hooks.service.lineage import Kin

# A later release must still read this one's files: it is upgraded under running jobs.
FORMAT = 1
_IN_MEMORY = {"stored": False}

log = logging.getLogger(__name__)


@dataclass(eq=False)
class NodeJob:
    """One supervisor and its job. Processes are named by PID and start time."""

    supervisor: tuple[int, int]
    starter: tuple[int, int]
    uid: int
    slot_name: str
    slot_cgroup: str = ""
    observe_only: bool = False
    main: int = 0
    init: int = 0
    tag: int | None = None  # in the names of the supervisor's cgroups
    supervisor_cgroup: str = ""
    settings: dict[str, dict[str, str]] = field(default_factory=dict)  # of each cgroup, by path
    escaped: int = 0
    wish: dict[str, Any] = field(default_factory=dict)  # for the slot's ad

    members: set[int] = field(default_factory=set, metadata=_IN_MEMORY)
    # (target, signal): when, and from whom
    signals: dict[tuple[int, int], tuple[int, Kin | None]] = field(
        default_factory=dict, metadata=_IN_MEMORY
    )
    oom_daemon: Kin | None = field(default=None, metadata=_IN_MEMORY)
    oom_victims: dict[int, str] = field(default_factory=dict, metadata=_IN_MEMORY)  # and why
    oom_causes: set[str] = field(default_factory=set, metadata=_IN_MEMORY)
    first_victim: str = field(default="", metadata=_IN_MEMORY)
    was_unwatched: bool = field(default=False, metadata=_IN_MEMORY)
    finished: bool = field(default=False, metadata=_IN_MEMORY)


_STORED = [one.name for one in fields(NodeJob) if one.metadata.get("stored", True)]


class Jobs:
    """A starter has one supervisor at a time; after a self-checkpoint the next takes its place."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        self._by_starter: dict[tuple[int, int], NodeJob] = {}

    def __iter__(self) -> Iterator[NodeJob]:
        return iter(list(self._by_starter.values()))

    def of_starter(self, starter: tuple[int, int]) -> NodeJob | None:
        return self._by_starter.get(starter)

    def _path(self, job: NodeJob) -> Path:
        return self._folder / f"{job.starter[0]}-{job.starter[1]}.json"

    def save(self, job: NodeJob) -> None:
        self._by_starter[job.starter] = job
        stored = {"format": FORMAT, **{name: getattr(job, name) for name in _STORED}}
        draft = self._path(job).with_suffix(".new")
        try:
            draft.write_text(json.dumps(stored))
            draft.replace(self._path(job))
        except OSError as error:
            log.warning("a restart would forget the job in %s: %s", job.slot_name, error)

    def drop(self, job: NodeJob) -> None:
        del self._by_starter[job.starter]
        self._path(job).unlink(missing_ok=True)

    def load(self) -> None:
        for path in self._folder.glob("*.json"):
            try:
                stored = json.loads(path.read_text())
                known = {name: stored[name] for name in _STORED if name in stored}
                known.update(supervisor=tuple(known["supervisor"]), starter=tuple(known["starter"]))
                job = NodeJob(**known, was_unwatched=True)
            except (OSError, ValueError, KeyError, TypeError) as error:
                log.warning("cannot read %s: %r", path, error)
                continue
            self._by_starter[job.starter] = job
