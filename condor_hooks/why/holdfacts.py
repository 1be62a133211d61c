"""What a hold's reason and the job's ad tell about the hold: the file, the limit, the retry."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from condor_hooks.reading import expressions, holds
from condor_hooks.reading.holds import Hold
from condor_hooks.reading.jobad import JobAd
from condor_hooks.why.stderr import job_file, read_part

ATTRIBUTES = (
    "AllowedExecuteDuration", "AllowedJobDuration",
    "TransformBody_RequestMemory", "RetryRequestMemory", "MaxRequestMemory",
    "ChirpRetryMemoryMB", "ChirpRetryMemorySteps", "CondorHooksFirstRequestMemory",
)  # fmt: skip

_MISSING_FILE = re.compile(r"(?:reading from|stat) file '?(.+?)'?: \(errno 2\)", re.I)
_SCRATCH = re.compile(r".*/dir_\d+/(?:scratch/)?")
_DURATION = re.compile(r"duration of +(?:(\d{1,5})\+)?(?:(\d{1,2}):)?(\d{1,2}):(\d\d)\b")
_INTERPRETER = re.compile(r"invalid interpreter \((.*?)\)|its interpreter (\S+)")
_ON_EVERY_NODE = ("/bin/sh", "/bin/bash", "/usr/bin/bash")
_FIRST_LINE_BYTES = 256
_STEP = re.compile(r"(\d{1,15})>(\d{1,15})")
_RUNS_AGAIN = re.compile(r"It runs again by itself, with (\d{1,15}) MB")
_NO_SLOT = re.compile(r"no slot in the pool has (\d{1,15}) MB")
_LAST_NUMBER = re.compile(r"(?:SET RequestMemory |[{,] *)(\d{1,15}) *\}?$")


def missing_file(hold: Hold) -> str:
    """Gives a file in the scratch folder by the name that the job knows it by."""
    match = _MISSING_FILE.search(hold.reason)
    return _SCRATCH.sub("", match[1]) if match else ""


def time_limit(job: JobAd, hold: Hold) -> tuple[str, str, int | None]:
    """Gives the limit's submit command, its attribute, and its value in seconds."""
    word = "execute" if hold.code == holds.EXECUTE_DURATION_EXCEEDED else "job"
    attribute = f"Allowed{word.capitalize()}Duration"
    seconds = None
    if match := _DURATION.search(hold.reason):
        seconds = sum(int(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1)))
    return f"allowed_{word}_duration", attribute, seconds or expressions.size(job, attribute)


def has_crlf_script(job: JobAd, reason: str) -> bool:
    """The kernel takes the carriage return for a part of the interpreter's name, and HTCondor then
    prints that name without it."""
    if "Windows line end" in reason:
        return True
    named = _INTERPRETER.search(reason)
    if not named:
        return False
    head = read_part(job_file(job, "Cmd"), job, _FIRST_LINE_BYTES, from_end=False)
    if head and head[0].partition(b"\n")[0].endswith(b"\r"):
        return True
    return os.path.normpath(named[1] or named[2] or "") in _ON_EVERY_NODE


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
