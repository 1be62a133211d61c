"""What became of the work of a run that HTCondor stopped."""

from __future__ import annotations

from condor_hooks.display.wording import duration, local_time
from condor_hooks.protocol import attributes
from condor_hooks.reading.jobad import JobAd
from condor_hooks.reading.runs import Runs, Standing
from condor_hooks.reading.streams import used_shared_files

ATTRIBUTES = (
    "WhenToTransferOutput", "TransferOutFinished", "JobMaxVacateTime",
    "SuccessCheckpointExitCode", "JobLastCheckpointTime", "CheckpointDestination",
)  # fmt: skip

_SPOOL_FAN_OUT = 10_000


def _grace(job: JobAd, runs: Runs) -> str:
    if not runs.is_current:
        return ""
    if (seconds := job.integer(attributes.STOPPED_AFTER)) is not None:
        return f"It stopped within its grace period, {duration(seconds)} after the signal."
    # An earlier release published neither of the two.
    if runs.standing == Standing.STOPPED or job.text(attributes.NEXT_STEP):
        return (
            "It did not stop within its grace period, or was given none, and was killed. "
            "`job_max_vacate_time` asks for a longer one, up to what the node allows."
        )
    return ""


def _spool(job: JobAd) -> str:
    cluster, proc = job.cluster, job.proc
    folder = f"{cluster % _SPOOL_FAN_OUT}/{proc % _SPOOL_FAN_OUT}"
    return f"$(SPOOL)/{folder}/cluster{cluster}.proc{proc}.subproc0 on the submit node"


def _files(job: JobAd, started: int) -> str:
    when = job.text("WhenToTransferOutput")
    if used_shared_files(job):
        return "It worked on a shared file system, so what it had written is still there."
    if "SuccessCheckpointExitCode" in job and (saved := job.time("JobLastCheckpointTime")):
        place = job.text("CheckpointDestination") or _spool(job)
        return f"Its next run starts from its checkpoint of {local_time(saved)}, in {place}."
    if when == "ON_EXIT_OR_EVICT" and (job.time("TransferOutFinished") or 0) >= started:
        return f"Its files were sent back to {_spool(job)}, and its next run starts with them."
    if when == "ON_EXIT_OR_EVICT":
        return "No files came back from this run: HTCondor sends them only if it stops in time."
    if "SuccessCheckpointExitCode" in job:
        return "It had made no checkpoint, so its next run starts from the beginning."
    return when and (
        "Its sandbox was discarded, with anything that it had saved there. To have that kept for "
        "the next run, put `when_to_transfer_output = ON_EXIT_OR_EVICT` in its submit file."
    )


def account(job: JobAd, runs: Runs) -> list[str]:
    """An event log does not tell how a job transfers files, and so gives nothing on those."""
    told = " ".join(filter(None, [_grace(job, runs), _files(job, runs.started or 0)]))
    return [told] if told else []
