"""What a hold's reason and the job's ad tell about the hold: the limit and the retry."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from condor_hooks.reading import expressions, prose
from condor_hooks.reading.holds import Hold
from condor_hooks.reading.jobad import JobAd
from condor_hooks.why.stderr import job_file, read_part

# Sites limit the run time by these attributes of the job. Each has its unit in seconds.
_SITES_TIME_LIMITS = {
    "MaxRuntime": 1, "RequestRuntime": 1, "JOB_EXPECTED_MAX_LIFETIME": 1,
    "MaxWallTimeMinsRun": 60, "MaxWallTimeMins": 60, "MaxWallTime": 60,
}  # fmt: skip
_DURATION_CODES = {46: "job", 47: "execute"}

ATTRIBUTES = (
    *_SITES_TIME_LIMITS, "AllowedExecuteDuration", "AllowedJobDuration",
    "TransformBody_RequestMemory", "RetryRequestMemory", "MaxRequestMemory",
    "ChirpRetryMemoryMB", "ChirpRetryMemorySteps", "CondorHooksFirstRequestMemory",
)  # fmt: skip

_ON_EVERY_NODE = ("/bin/sh", "/bin/bash", "/usr/bin/bash")
_FIRST_LINE_BYTES = 256
_STEP = re.compile(r"(\d{1,15})>(\d{1,15})")
_RUNS_AGAIN = re.compile(r"It runs again by itself, with (\d{1,15}) MB")
_NO_SLOT = re.compile(r"no slot in the pool has (\d{1,15}) MB")
_LAST_NUMBER = re.compile(r"(?:SET RequestMemory |[{,] *)(\d{1,15}) *\}?$")


class TimeLimit(NamedTuple):
    submit_command: str
    attribute: str
    # This is the limit that the run met, which may since have been raised.
    seconds: int | None
    unit_s: int = 1


def time_limit(job: JobAd, hold: Hold) -> TimeLimit | None:
    """Gives None for a site's limit that the job has no known way to raise."""
    if word := _DURATION_CODES.get(hold.code) or prose.duration_limit_in(hold.reason):
        attribute = f"Allowed{word.capitalize()}Duration"
        seconds = hold.reading.limit or expressions.size(job, attribute)
        return TimeLimit(f"allowed_{word}_duration", attribute, seconds)
    for attribute, unit_s in _SITES_TIME_LIMITS.items():
        value = job.integer(attribute)
        # Where the words name another limit, that is the site's own.
        if value and hold.reading.limit in (None, value * unit_s):
            return TimeLimit(f"+{attribute}", attribute, value * unit_s, unit_s)
    return None


def has_crlf_script(job: JobAd, reason: str) -> bool:
    """The kernel takes the carriage return for a part of the interpreter's name, and HTCondor then
    prints that name without it."""
    if "Windows line end" in reason:
        return True
    named = prose.interpreter_in(reason)
    if not named:
        return False
    head = read_part(job_file(job, "Cmd"), job, _FIRST_LINE_BYTES, from_end=False)
    if head and head[0].partition(b"\n")[0].endswith(b"\r"):
        return True
    return os.path.normpath(named) in _ON_EVERY_NODE


def has_memory_retry(job: JobAd) -> bool:
    """From retry_request_memory, condor_submit makes a transform that the schedd applies in place
    of a memory hold, for as long as that changes the request."""
    return "TransformBody_RequestMemory" in job or "RetryRequestMemory" in job


def largest_memory_retry_mb(job: JobAd) -> int | None:
    for expression in (
        job.expression("RetryRequestMemory"),
        job.expression("TransformBody_RequestMemory").strip('"'),
    ):
        if last := _LAST_NUMBER.search(expression):
            return int(last[1])
    return expressions.size(job, "MaxRequestMemory")


def announced_retry_mb(job: JobAd) -> int | None:
    """Read from the verdict's reason, which is all that an event log has of it."""
    found = _RUNS_AGAIN.search(job.text("ChirpExitReason"))
    return int(found[1]) if found else None


def lacks_a_slot_of_mb(job: JobAd) -> int | None:
    found = _NO_SLOT.search(job.text("ChirpExitReason"))
    return int(found[1]) if found else None


def retry_steps(job: JobAd, epochs: Sequence[JobAd]) -> list[tuple[int, int]]:
    """Each time that the submit node has raised the request: from how many MB, and to how many."""
    if steps := _STEP.findall(job.text("ChirpRetryMemorySteps")):
        return [(int(had), int(got)) for had, got in steps]
    runs = ((run.integer("MemoryProvisioned"), announced_retry_mb(run)) for run in (*epochs, job))
    return sorted({(had, got) for had, got in runs if had and got})
