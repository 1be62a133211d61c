"""Where job ads come from, with a progress bar for the long reads."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from condor_hooks.errors import UserError
from condor_hooks.reporting.historyfile import HistoryReader
from condor_hooks.reporting.jobad import JobAd, printable
from condor_hooks.reporting.jobid import JobId
from condor_hooks.reporting.wording import counted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from condor_hooks.reporting.schedd import Schedd

STDIN = Path("-")

# Held and requeued jobs are not in the history yet, and they are the ones that matter most.
_HAS_AN_ENDED_RUN = (
    'isString(ChirpExitHistory) && (JobStatus != 2 || regexp(";", ChirpExitHistory))'
)
_JOBS_PER_UPDATE = 500


def _progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("Reading {task.fields[jobs]:,} jobs"),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    )


class Files:
    def __init__(self, paths: Sequence[Path], skip_damaged: bool) -> None:
        self._paths = list({path.resolve(): path for path in paths}.values())
        self._skip_damaged = skip_damaged
        self.notes: list[str] = []
        self.tool_arguments: list[str] = []
        first = "standard input" if self._paths[0] == STDIN else printable(str(self._paths[0]))
        others = len(self._paths) - 1
        self.title = f"{first} and {counted(others, 'other file')}" if others else first

    def all_jobs(self, attributes: Sequence[str]) -> Iterator[JobAd]:
        reader = HistoryReader(attributes, self._skip_damaged)
        sizes = [0 if path == STDIN else path.stat().st_size for path in self._paths]
        jobs = done = 0
        with _progress_bar() as bar:
            task = bar.add_task("", total=sum(sizes) or None, jobs=0)
            for path, size in zip(self._paths, sizes):
                is_stdin = path == STDIN
                name = "standard input" if is_stdin else str(path)
                with open(
                    sys.stdin.fileno() if is_stdin else path, "rb", 0, closefd=not is_stdin
                ) as file:
                    for job in reader.read(file, name):
                        jobs += 1
                        if jobs % _JOBS_PER_UPDATE == 0:
                            position = file.tell() if size else 0
                            bar.update(task, completed=done + position, jobs=jobs)
                        yield job
                done += size
        if reader.skipped:
            self.notes.append(f"Left out {counted(reader.skipped, 'damaged part')}.")

    def find(self, wanted: JobId, attributes: Sequence[str]) -> list[JobAd]:
        jobs = {job.proc: job for job in self.all_jobs(attributes) if wanted.matches(job)}
        if not jobs:
            raise UserError(f"there is no {wanted} in {self.title}")
        return [jobs[proc] for proc in sorted(jobs)]


class QueueAndHistory:
    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        self.title = schedd.title
        self.tool_arguments = schedd.arguments
        self.notes: list[str] = []

    def _local_files(self) -> Files | None:
        paths = self._schedd.history_files()
        # The schedd may be in the middle of appending an ad.
        return Files(paths, skip_damaged=True) if paths else None

    def all_jobs(self, attributes: Sequence[str]) -> Iterator[JobAd]:
        queued = set()
        for job in self._schedd.queue(_HAS_AN_ENDED_RUN, attributes):
            queued.add(job.id)
            yield job
        # A job can move from the queue to the history between the two reads.
        yield from (job for job in self._whole_history(attributes) if job.id not in queued)

    def _whole_history(self, attributes: Sequence[str]) -> Iterator[JobAd]:
        if files := self._local_files():
            yield from files.all_jobs(attributes)
            self.notes += files.notes
            return
        with _progress_bar() as bar:
            task = bar.add_task("", total=None, jobs=0)
            if self._schedd.can_stream_history:
                jobs = self._schedd.streamed_history(attributes)
            else:
                jobs = self._schedd.recent_history("true", attributes)
                self.notes.append(
                    "The schedd gave at most its newest HISTORY_HELPER_MAX_HISTORY jobs."
                )
            for count, job in enumerate(jobs):
                if count % _JOBS_PER_UPDATE == 0:
                    bar.update(task, jobs=count)
                yield job

    def find(self, wanted: JobId, attributes: Sequence[str]) -> list[JobAd]:
        # The queue first, so that a job that leaves it meanwhile is still found.
        jobs = {job.proc: job for job in self._schedd.queue(wanted.constraint, attributes)}
        if wanted.proc is None or not jobs:
            limit = -1 if wanted.proc is None else 1
            for job in self._schedd.recent_history(wanted.constraint, attributes, limit):
                jobs.setdefault(job.proc, job)
        if not jobs and (files := self._local_files()):
            jobs = {job.proc: job for job in files.all_jobs(attributes) if wanted.matches(job)}
        if not jobs:
            raise UserError(
                f"{self.title} has no {wanted} in its queue or recent history; "
                "try another schedd with -name, or a saved history with --file"
            )
        return [jobs[proc] for proc in sorted(jobs)]


def open_source(
    files: Sequence[Path], name: str | None, pool: str | None, skip_damaged: bool
) -> Files | QueueAndHistory:
    if not files:
        from condor_hooks.reporting.schedd import Schedd  # files need no HTCondor configuration

        return QueueAndHistory(Schedd(name, pool))
    if name or pool:
        raise UserError("give either history files or -name and -pool, not both")
    return Files(files, skip_damaged)
