"""Sending back the stdout and stderr of a job that is about to be held, which a hold would discard.

Rejected: letting the job exit, and holding it on the submit node. That hold has code 26, on which
retry_request_memory does not act; half-written files replace good ones; and a missing output file
turns it into a transfer failure.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import BinaryIO

from condor_hooks.condor.ads import Ad
from condor_hooks.condor.chirp import ChirpError
from condor_hooks.protocol.jobcontext import JobContext

MOST_BYTES = 10 << 20  # of each stream. The starter does nothing else while it passes them on.
_CHUNK_BYTES = 1 << 18
# The starter gives a stream one of these names only if it would transfer it at the job's exit.
_SANDBOX_NAMES = ("_condor_stdout", "_condor_stderr")


def _tail(file: BinaryIO) -> Iterator[bytes]:
    size = os.fstat(file.fileno()).st_size
    start = max(0, size - MOST_BYTES)
    if start:
        yield f"[condor-hooks left out the first {start} bytes]\n".encode()
    for at in range(start, size, _CHUNK_BYTES):
        yield os.pread(file.fileno(), min(_CHUNK_BYTES, size - at), at)


def is_possible(job: Ad) -> bool:
    return job.flag("WantIOProxy") and "OutputDestination" not in job


def send_back(context: JobContext) -> None:
    job = context.job
    streams = {
        job.text(stream): stream
        for stream in ("Out", "Err")
        if job.text(stream) in _SANDBOX_NAMES and job.get(f"Transfer{stream}") is not False
    }
    folder = job.text("OutputDirectory")
    if folder and streams:  # The shadow makes it only for a job that exits.
        context.chirp.make_folders(folder)
    for name, stream in streams.items():
        path = os.path.join(context.sandbox, name)
        try:
            # Only the shadow's copy of the ad has the name that the submitter gave.
            destination = context.chirp.get_from_shadow(stream).text(stream)
            if destination and os.path.isfile(path):
                with open(path, "rb") as file:
                    context.chirp.write_file(os.path.join(folder, destination), _tail(file))
        except (OSError, ChirpError) as error:
            context.warn(f"cannot send back {name}: {error}")
