"""The owner's other jobs, whose work and files a retry must not repeat or overwrite."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable

from condor_hooks.condor.ads import Ad
from condor_hooks.protocol import carrier
from condor_hooks.reading import streams
from condor_hooks.reading.jobad import JobAd
from condor_hooks.why.lookup import RETRY_OF, first_id

ATTRIBUTES = (
    "ClusterId", "ProcId", "QDate", "JobStatus", "EnteredCurrentStatus", RETRY_OF,
    "Cmd", carrier.CMD, "Args", "Arguments", "In", "TransferInput", *streams.ATTRIBUTES,
)  # fmt: skip


def _file(job: Ad, stream: str) -> str:
    path = streams.stream_file(job, stream)
    return path and os.path.normpath(path)


def _work(job: JobAd) -> Hashable:
    """The environment is left out, since with `getenv` it differs between two shells."""
    inputs = {name.strip() for name in Ad.text(job, "TransferInput").split(",")}
    arguments = Ad.text(job, "Arguments") or Ad.text(job, "Args")
    program = job.command
    return job.text("Iwd"), program, arguments, job.text("In"), frozenset(inputs - {program, ""})


def _queued(job: JobAd) -> int:
    return job.time("QDate") or 0


class Neighbours:
    def __init__(self, jobs: Iterable[JobAd]) -> None:
        """These are the owner's jobs in the queue, and those that have left it since the earliest
        of the failed jobs was submitted. The failed jobs are among them."""
        self._by_id = {job.id: job for job in jobs}
        self._sharing: dict[Hashable, list[JobAd]] = {}
        for job in self._by_id.values():
            for key in self._claims(job):
                self._sharing.setdefault(key, []).append(job)
        for alike in self._sharing.values():
            alike.sort(key=_queued, reverse=True)

    @staticmethod
    def _claims(job: JobAd) -> set[Hashable]:
        return {_work(job), *(_file(job, stream) for stream in streams.STREAMS)} - {""}

    def successor(self, job: JobAd) -> JobAd | None:
        """Gives a job that was submitted by hand after this one had failed, and that does the same
        work or writes to the same stdout or stderr."""
        failed = job.time("EnteredCurrentStatus") or 0
        for key in self._claims(self._by_id.get(job.id, job)):
            for other in self._sharing.get(key, ()):
                if _queued(other) < failed:
                    break
                if RETRY_OF not in other and other.cluster > job.cluster:
                    return other
        return None

    def shares(self, job: JobAd, whole_ad: Ad, stream: str) -> bool:
        """Tells whether a job that was in the queue beside this one has the same file."""
        return any(
            first_id(other) != first_id(job)
            and (not other.has_left or (other.time("EnteredCurrentStatus") or 0) >= _queued(job))
            for other in self._sharing.get(_file(whole_ad, stream), ())
        )
