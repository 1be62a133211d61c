"""HTCondor's commands for exactly some jobs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from condor_hooks.reading.jobad import JobAd

# Each of these marks the jobs of a tool that would not learn of a job submitted by hand.
_WORKFLOW_ATTRIBUTES = {
    "pegasus_wf_uuid": "Pegasus", "CRAB_ReqName": "CRAB", "WMAgent_RequestName": "WMAgent",
    "JobsubJobId": "jobsub", "bps_run": "BPS", "DaskWorkerName": "Dask", "IsHTMapJob": "HTMap",
}  # fmt: skip
_WORKFLOW_FILES = {
    ".command.condor": "Nextflow", "snakemake": "Snakemake", "parsl.": "Parsl",
    "htcondor_wrapper": "law", "_toil_worker": "Toil",
}  # fmt: skip
ATTRIBUTES = ("JobSubmitFile", "TotalSubmitProcs", *_WORKFLOW_ATTRIBUTES)

_LISTED_IDS = 4
_SHORTEST_RANGE = 4
_LONGEST_QUOTE = 200
# Linux takes 128 kB in one argument, and `sh -c` gets a line with two constraints as one.
_LONGEST_CONSTRAINT = 50_000
# The ClassAd parser recurses once for each `||`.
_MOST_ALTERNATIVES = 500

JobIds = Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Fix:
    advice: str
    command: str | None = None
    # This is the value to which the fix raises a request or a limit.
    size: int = 0


def stretches(numbers: Iterable[int]) -> list[range]:
    found: list[range] = []
    for number in sorted(numbers):
        start = found.pop().start if found and found[-1].stop == number else number
        found.append(range(start, number + 1))
    return found


def procs_by_cluster(ids: JobIds) -> dict[int, list[int]]:
    procs: dict[int, list[int]] = {}
    for cluster, proc in ids:
        procs.setdefault(cluster, []).append(proc)
    return procs


def _among(attribute: str, numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"{attribute} == {numbers[0]}"
    found = stretches(numbers)
    long = (some for some in found if len(some) >= _SHORTEST_RANGE)
    tests = [f"{attribute} >= {some[0]} && {attribute} <= {some[-1]}" for some in long]
    if rest := [str(n) for some in found if len(some) < _SHORTEST_RANGE for n in some]:
        tests.append(f"member({attribute}, {{{','.join(rest)}}})")
    return f"({' || '.join(tests)})" if tests[1:] else tests[0]


def _constraint(ids: JobIds) -> str:
    """Selects by number, since a constraint on the ending could catch a job that was not shown."""
    clusters: dict[tuple[int, ...], list[int]] = {}
    for cluster, procs in procs_by_cluster(ids).items():
        clusters.setdefault(tuple(procs), []).append(cluster)
    return " || ".join(
        f"{_among('ClusterId', alike)} && {_among('ProcId', procs)}"
        for procs, alike in clusters.items()
    )


def _batches(ids: JobIds) -> list[JobIds]:
    """Splits the jobs until each part fits one command."""
    constraint = _constraint(ids)
    if len(constraint) <= _LONGEST_CONSTRAINT and constraint.count("||") <= _MOST_ALTERNATIVES:
        return [ids]
    return _batches(ids[: len(ids) // 2]) + _batches(ids[len(ids) // 2 :])


def as_an_operand(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def workflow_tool(job: JobAd) -> str:
    files = f"{job.text('JobSubmitFile')} {job.command}"
    tools = [tool for attribute, tool in _WORKFLOW_ATTRIBUTES.items() if attribute in job]
    tools += [tool for part, tool in _WORKFLOW_FILES.items() if part in files]
    return tools[0] if tools else ""


class Commands:
    def __init__(self, jobs: Sequence[JobAd], schedd: Sequence[str]) -> None:
        """`schedd` has the arguments that lead HTCondor's tools to the jobs' schedd."""
        self._example = jobs[0]
        self._ids = sorted({(job.cluster, job.proc) for job in jobs})
        self.schedd = schedd

    def in_the_queue(self, *calls: Sequence[str]) -> str:
        """Each call is a tool, and the arguments that follow the jobs."""
        selectors = [[f"{cluster}.{proc}" for cluster, proc in self._ids]]
        if len(self._ids) > _LISTED_IDS:
            selectors = [["-constraint", _constraint(batch)] for batch in _batches(self._ids)]
        return "\n".join(
            " && ".join(shlex.join([tool, *self.schedd, *jobs, *rest]) for tool, *rest in calls)
            for jobs in selectors
        )

    def _skipping(self, ids: JobIds) -> list[str]:
        """The other jobs are queued too, so that each keeps its ProcId and its item."""
        procs = [proc for _, proc in ids]
        is_whole = len(procs) >= (self._example.integer("TotalSubmitProcs") or procs[-1] + 1)
        return [] if is_whole else [f"noop_job = !({_among('ProcId', procs)})"]

    @property
    def _is_one_cluster(self) -> bool:
        return self._ids[0][0] == self._ids[-1][0]

    @property
    def line_that_skips_the_rest(self) -> str:
        """Gives "" where it is not needed, or would be too long for a sentence."""
        line = "".join(self._skipping(self._ids)) if self._is_one_cluster else ""
        return line if len(line) <= _LONGEST_QUOTE else ""

    def _submit(self, file: str, ids: JobIds, setting: str) -> str:
        skipping = self._skipping(ids)
        appended = [word for line in (setting, *skipping) if line for word in ("-append", line)]
        # Where a site has file checks on, they would empty the output of the skipped jobs.
        appended += ["-disable"] * len(skipping)
        tool = ["condor-hooks", "submit"] if self._example.is_carried else ["condor_submit"]
        command = shlex.join([*tool, *self.schedd, *appended, as_an_operand(file)])
        folder = self._example.text("Iwd")
        # Under initialdir the file is not in Iwd, and the ad does not say where it is.
        is_there = not os.path.isabs(file) and os.path.isfile(os.path.join(folder, file))
        if is_there and os.path.isabs(folder) and folder != os.getcwd():
            return f"cd {shlex.quote(folder)} && {command}"
        return command

    def submit_again(self, setting: str) -> str | None:
        """Gives None without a submit file, and for several clusters: what made those differ was
        on their command lines."""
        file = self._example.text("JobSubmitFile")
        if file in ("", "-") or file.startswith("/dev/") or not self._is_one_cluster:
            return None
        return "\n".join(self._submit(file, batch, setting) for batch in _batches(self._ids))
