"""The jobs that the service looks after, kept on disk so that a restart picks them up again."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from condor_hooks.condor.ads import Value
from condor_hooks.kernel.procfs import Identity
from condor_hooks.service.watching.processtable import Family

# A later release must still read this one's files, since it is upgraded under running jobs.
FORMAT = 1
_IN_MEMORY = {"stored": False}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobRecord:
    """One supervisor and its job. The names of the stored fields are part of the format."""

    supervisor: Identity
    starter: Identity
    uid: int
    slot_name: str
    family: Family = field(metadata=_IN_MEMORY)
    slot_cgroup: str = ""
    observe_only: bool = False
    main: int = 0
    init: int = 0
    tag: int | None = None  # in the names of the supervisor's cgroups
    supervisor_cgroup: str = ""
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by cgroup and file
    escaped: int = 0
    wish: Mapping[str, Value] = field(default_factory=dict)  # the verdict, for the slot's ad

    has_started: bool = field(default=False, metadata=_IN_MEMORY)
    wants_notices: bool = field(default=False, metadata=_IN_MEMORY)
    told_of: tuple[int, bool] = field(default=(0, False), metadata=_IN_MEMORY)  # see Slots.notify
    stalled_on: str = field(default="", metadata=_IN_MEMORY)
    was_unwatched: bool = field(default=False, metadata=_IN_MEMORY)
    finished: bool = field(default=False, metadata=_IN_MEMORY)


_STORED = [one.name for one in fields(JobRecord) if one.metadata.get("stored", True)]


class JobStore:
    """A starter has one supervisor at a time. After a self-checkpoint the next takes its place."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        self._by_starter: dict[Identity, JobRecord] = {}

    def __iter__(self) -> Iterator[JobRecord]:
        return iter(list(self._by_starter.values()))

    def of_starter(self, starter: Identity) -> JobRecord | None:
        return self._by_starter.get(starter)

    def _path(self, job: JobRecord) -> Path:
        return self._folder / f"{job.starter[0]}-{job.starter[1]}.json"

    def remember(self, job: JobRecord) -> None:
        """For a change to fields that are not stored."""
        self._by_starter[job.starter] = job

    def save(self, job: JobRecord) -> None:
        self.remember(job)
        stored = {"format": FORMAT, **{name: getattr(job, name) for name in _STORED}}
        draft = self._path(job).with_suffix(".new")
        try:
            draft.write_text(json.dumps(stored))
            draft.replace(self._path(job))
        except OSError as error:
            log.warning("a restart would forget the job in %s: %s", job.slot_name, error)

    def drop(self, job: JobRecord) -> None:
        del self._by_starter[job.starter]
        self._path(job).unlink(missing_ok=True)

    def load(self, family_of: Callable[[Identity, Identity], Family]) -> None:
        """`family_of` is given each supervisor and its starter."""
        for path in self._folder.glob("*.json"):
            try:
                stored = json.loads(path.read_text())
                known = {name: stored[name] for name in _STORED if name in stored}
                known.update(supervisor=tuple(known["supervisor"]), starter=tuple(known["starter"]))
                family = family_of(known["supervisor"], known["starter"])
                has_started = bool(known.get("main"))
                job = JobRecord(**known, family=family, has_started=has_started, was_unwatched=True)
            except (OSError, ValueError, LookupError, TypeError) as error:
                log.warning("cannot read %s: %r", path, error)
                continue
            self._by_starter[job.starter] = job
