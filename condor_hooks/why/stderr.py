"""Finds a job's stderr, and reads its end."""

from __future__ import annotations

import os
import pwd
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from condor_hooks.reading import hold_reasons
from condor_hooks.reading.jobad import JobAd, printable
from condor_hooks.reading.streams import stream_file
from condor_hooks.verdict.hints import Hint
from condor_hooks.verdict.lasterror import (
    SEARCHED_CHARACTERS,
    exception_in,
    is_an_error,
    last_error,
    messages,
)

# A file server's clock may differ from the schedd's, and output arrives after the run's end.
_CLOCK_SLACK_S = 300
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_FOLDERS_OF_STDERR = ("err", "error", "errors", "errs", "stderr", "out", "output", "outputs")
_STDERR_OF_A_JOB = re.compile(r"(?<![\d])(\d+)[._-](\d+)\.(?:err|error|stderr)$")


@dataclass(frozen=True)
class Stderr:
    path: str
    last_line: str
    decisive_line: str
    hint: Hint | None
    # This says why the file may not be this run's, where it may not be.
    doubt: str = ""

    @property
    def error(self) -> str:
        """The hint's word or the exception's type."""
        return self.hint.kind if self.hint else exception_in(self.decisive_line)

    @property
    def signature(self) -> str:
        """What the jobs that met one error have in common."""
        if self.hint:
            return hold_reasons.gist(self.hint.meaning)
        if self.error or not is_an_error(self.decisive_line):
            return self.error
        return hold_reasons.gist(_QUOTED.sub("", self.decisive_line))

    def as_json(self) -> dict[str, str | None]:
        return {
            "path": self.path,
            "line": self.decisive_line,
            "last_line": self.last_line,
            "hint": self.hint.kind if self.hint else None,
            "error": self.error or None,
            "meaning": self.hint.meaning if self.hint else None,
            "doubt": self.doubt or None,
        }


def job_file(job: JobAd, attribute: str) -> str:
    path = job.text(attribute)
    if path in ("", os.devnull):
        return ""
    # The "." keeps a relative name from passing for an option.
    return os.path.join(job.text("Iwd") or ".", path)


def _is_the_owners_to_read(status: os.stat_result, job: JobAd) -> bool:
    """A job can name any file as its stderr, and root must not be led to print a secret."""
    if os.geteuid() != 0 or status.st_mode & stat.S_IROTH:
        return True
    try:
        return pwd.getpwuid(status.st_uid).pw_name == job.owner
    except KeyError:
        return False


def read_part(path: str, job: JobAd, size: int, from_end: bool) -> tuple[bytes, float] | None:
    """Gives one end of a regular file that a job's ad names, and when the file was changed."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if not _is_the_owners_to_read(status, job):
                return None
            file.seek(max(0, status.st_size - size) if from_end else 0)
            return file.read(size), status.st_mtime
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=64)
def _named_after_jobs(folder: Path, _changed: int) -> dict[str, list[str]]:
    """Lists a folder once for all of a log's jobs, and again only when `_changed` differs."""
    found: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            if job := _STDERR_OF_A_JOB.search(name):
                found.setdefault(f"{int(job[1])}.{int(job[2])}", []).append(str(folder / name))
    return found


def _by_job_id(log: Path, job: JobAd) -> list[str]:
    """Gives the files named like fit-700.0.err beside the log, or in a folder such as error/."""
    above = Path(os.path.normpath(log.parent / os.pardir))
    others = (parent / name for parent in (above, log.parent) for name in _FOLDERS_OF_STDERR)
    found: list[str] = []
    for folder in dict.fromkeys([log.parent, *others]):
        with suppress(OSError):
            found += _named_after_jobs(folder, folder.stat().st_mtime_ns).get(job.id, ())
    return found


def _saved_copies(job: JobAd, is_alone_in_its_log: bool) -> Iterator[tuple[str, str]]:
    """Yields the places beside the file that the ad came from, each with its doubt."""
    if not job.origin:
        return
    origin = Path(job.origin)
    if named := stream_file(job, "Err"):
        doubt = "This file lies beside the saved ad, and has the name that the ad gives."
        yield str(origin.parent / os.path.basename(named)), doubt
    elif "Err" not in job:
        doubt = "An event log does not name the job's stderr, so this file is a guess."
        if len(named_after_it := _by_job_id(origin, job)) == 1:
            yield named_after_it[0], doubt
        stems = [os.path.basename(job.text("DAGNodeName")), origin.stem * is_alone_in_its_log]
        for stem in filter(None, stems):
            yield str(origin.parent / f"{stem}.err"), doubt


def _summary(path: str, data: bytes, doubt: str) -> Stderr | None:
    text = data.decode("utf-8-sig", errors="replace").replace("\N{NO-BREAK SPACE}", " ")
    lines = [printable(line.expandtabs()) for line in messages(text)]
    if not lines:
        return None
    decisive, hint = last_error(lines) or (lines[-1], None)
    return Stderr(printable(path), lines[-1], decisive, hint, doubt)


def read_text(path: Path) -> Stderr | None:
    """Reads a file that the user has named, and that holds no jobs, as a job's stderr."""
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        file.seek(max(0, path.stat().st_size - SEARCHED_CHARACTERS))
        data = file.read(SEARCHED_CHARACTERS)
    return None if b"\0" in data else _summary(str(path), data, "")


def read_stderr(job: JobAd, is_alone_in_its_log: bool = False) -> Stderr | None:
    path = stream_file(job, "Err")
    if part := read_part(path, job, SEARCHED_CHARACTERS, from_end=True):
        data, changed = part
        # A run that is held or vacated sends no output, and leaves an earlier run's in place.
        if changed < (job.time("JobCurrentStartDate") or 0) - _CLOCK_SLACK_S:
            return None
        is_newer = changed > (job.ended or changed) + _CLOCK_SLACK_S
        doubt = "This file was changed after the run, so it may be another job's." * is_newer
        return _summary(path, data, doubt)
    for path, doubt in _saved_copies(job, is_alone_in_its_log):
        if part := read_part(path, job, SEARCHED_CHARACTERS, from_end=True):
            return _summary(path, part[0], doubt)
    return None
