"""Where HTCondor puts a job's stdout and stderr on the submit node."""

from __future__ import annotations

import os

from condor_hooks.condor.ads import Ad

STREAMS = ("Out", "Err")
# The schedd saves the value of an attribute that has `$$()` in it under this prefix.
_EXPANDED = "MATCH_EXP_"
_NAMES = (*STREAMS, "OutputDirectory")
ATTRIBUTES = (
    *_NAMES, *(_EXPANDED + name for name in _NAMES), *(f"Stream{name}" for name in STREAMS),
    "Iwd", "ShouldTransferFiles", "TransferInFinished", "JobCurrentStartDate",
)  # fmt: skip


def _expanded(job: Ad, name: str) -> str:
    """A subclass's `text` makes a name safe to print, after which it may name no file."""
    return Ad.text(job, _EXPANDED + name) or Ad.text(job, name)


def used_shared_files(job: Ad) -> bool:
    """Whether the job's last run worked in its own folder, with no file transfer."""
    wish, started = job.text("ShouldTransferFiles"), job.integer("JobCurrentStartDate") or 0
    has_transferred = (job.integer("TransferInFinished") or 0) >= started
    return wish == "NO" or (wish == "IF_NEEDED" and not has_transferred)


def stream_file(job: Ad, stream: str) -> str:
    """Gives the path of a job's stdout or stderr, or "" if it has none on this machine."""
    name = _expanded(job, stream)
    is_transferred = not used_shared_files(job) and not job.flag(f"Stream{stream}")
    folder = _expanded(job, "OutputDirectory") if is_transferred else ""
    # The "." keeps a relative name from passing for an option.
    path = os.path.join(Ad.text(job, "Iwd") or ".", folder, name)
    return "" if name in ("", os.devnull) or "$$(" in path else path
